//! What the ranks of a tree tell each other.

use crate::loss::Loss;

/// A step of one of the tree's protocols. "The locks" are those of the child's whole subtree.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Note {
    /// To a child: take the locks in rank order, however long that takes.
    Take,
    /// To a child: take them if all can be had at once.
    Try,
    /// To the parent: they are held.
    Taken,
    /// To the parent: a try has failed, and none is held.
    Refused,
    /// To a child: let go of them.
    Release,
    /// To the parent: somebody in the subtree wants a pass.
    Want,
    /// To a child: here is one, for all in the subtree who want one now.
    Pass,
    /// To the parent: nobody in the subtree is inside any more, and this many passes come back.
    Done(u64),
    /// To the parent: writers in the subtree are being kept waiting, or those that were at the last such note have gone.
    Writers(bool),
    /// Somebody on the sender's side is waiting, so the ranks on the other side are to be watched for a while.
    Watch,
    /// The tree has broken.
    Broken(Loss),
    /// To any rank: the tree has broken, so say when you are outside.
    Ask(Loss),
    /// The answer: the sender is outside for good, and so is each child that has a bit here.
    Outside(u8),
}
