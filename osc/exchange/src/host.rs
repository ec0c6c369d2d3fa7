//! What the protocol needs from its driver: local buffers, the windows that it serves, and a medium.

use bytemuck::{Pod, Zeroable};

use crate::ids::{ProcessId, Rank, TransferId};
use crate::loss::Loss;
use crate::operation::{Action, Fault};
use crate::run::Run;
use crate::wire::STAMP;

/// A name for equally spaced blocks of a caller's memory.
///
/// The protocol stays within the blocks of the operation that it came with, and uses it only for as long as
/// [`Lending`](crate::Lending) says. The simulator checks both.
pub trait Buffer: Copy {
    /// The same, from a later block on.
    fn skip_blocks(self, blocks: usize) -> Self;

    /// The same, with each block starting that much later.
    fn skip_bytes(self, bytes: usize) -> Self;

    /// Appends the first `len` bytes of `count` blocks to `out`.
    fn read(self, len: usize, count: usize, out: &mut Vec<u8>);

    /// Fills the first `len` bytes of `count` blocks from `data`, which is just that long.
    fn write(self, len: usize, count: usize, data: &[u8]);
}

/// Who may hold a lock together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockMode {
    /// Other shared holders.
    Shared,
    /// Nobody else.
    Exclusive,
}

/// A rank that was lost while it had a lock, or was waiting for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LostUser {
    /// Which.
    pub rank: Rank,
    /// `None` if it was waiting.
    pub held: Option<LockMode>,
}

/// How to reach a region with the network's own reads and writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Key {
    /// The region's first offset.
    pub start: u64,
    /// Its length, which is not 0.
    pub len: u64,
    /// What a transfer must present.
    pub key: u64,
    /// The remote address of its first byte.
    pub base: u64,
    /// 0 if the region is not registered, so that only messages reach it.
    pub registered: u64,
}

impl Key {
    /// Whether `len` bytes at `offset` lie in the region.
    #[inline]
    pub fn covers(&self, offset: u64, len: usize) -> bool {
        let into = offset.wrapping_sub(self.start);
        into < self.len && len as u64 <= self.len - into
    }
}

/// A part of a put or get that its target may copy by means of its own. Only the window knows what the words mean.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[allow(missing_docs, reason = "see above")]
#[repr(C)]
pub struct Half {
    pub serial: u64,
    pub offset: u64,
    pub len: u64,
    pub address: u64,
    pub is_put: u64,
}

/// A step of a synchronisation call at another rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// It has posted to this rank.
    Post,
    /// It has completed its access epoch at this rank.
    Complete,
    /// It has reached a round of a barrier.
    Barrier {
        /// Counting from 0.
        round: u8,
        /// What it brings.
        stamp: u64,
    },
    /// It offers a share in a copy.
    Offer(Half),
    /// This rank's own [`lock_all`](crate::Exchange::lock_all) has an outcome.
    AllDecided,
}

/// This rank's part of a window, as other ranks reach it.
pub trait Window {
    /// The way to another process.
    type Route;
    /// A place in the queue for the lock.
    type Ticket: Copy;

    /// The process of another rank, if it is reached by this medium.
    fn process_of(&self, rank: Rank) -> Option<ProcessId>;

    /// How many ranks the window has.
    fn ranks(&self) -> Rank;

    /// The process of a rank that is reached by other means, but gets the tree's notes by this medium.
    fn process_of_neighbour(&self, rank: Rank) -> Option<ProcessId>;

    /// Whether such a rank has died or left.
    fn neighbour_is_gone(&self, rank: Rank) -> bool;

    /// The way to a rank of either kind, or why there is none.
    fn route_to(&self, rank: Rank) -> Result<Self::Route, String>;

    /// Runs a record whole, and appends what it fetches to `reply`; or refuses it, and changes nothing.
    /// `data` is as long as the action asks, and `run.len` a multiple of its grain. Nothing else has been checked.
    fn access(&self, origin: Rank, action: Action, run: Run, data: &[u8], reply: &mut Vec<u8>) -> Result<(), Fault>;

    /// As [`Self::access`], for the blocks of a [`List`](crate::List) in their order. `offsets` has a `u64` for each,
    /// unaligned, which [`list_offsets`](crate::wire::list_offsets) reads.
    fn access_list(
        &self,
        origin: Rank,
        action: Action,
        len: usize,
        offsets: &[u8],
        data: &[u8],
        reply: &mut Vec<u8>,
    ) -> Result<(), Fault>;

    /// As [`Self::access`], for one block that is `entry` of the origin's log. It gives the stamp.
    fn access_logged(
        &self,
        origin: Rank,
        entry: u64,
        action: Action,
        block: Run,
        data: &[u8],
        reply: &mut Vec<u8>,
    ) -> Result<[u8; STAMP], Fault>;

    /// Makes the accesses so far visible to this rank's other processors.
    fn publish(&self);

    /// Whether all these bytes are exposed.
    fn exposes(&self, run: Run) -> bool;

    /// Adds one to a counter, if there is such a counter.
    fn notify(&self, counter: u32);

    /// The key of the region that holds `offset`.
    fn key_at(&self, offset: u64) -> Option<Key>;

    /// Takes a signal. Each comes exactly once.
    fn signal(&self, from: Rank, signal: Signal);

    /// Joins the queue for this rank's lock, which ranks outside this exchange use too. It serves in order.
    fn request_lock(&self, mode: LockMode) -> Self::Ticket;

    /// Whether the queue can take another request that may be withdrawn.
    fn lock_has_room(&self) -> bool;

    /// Whether the ticket holds the lock. Once it has said so, the ticket cannot be withdrawn.
    fn is_granted(&self, ticket: Self::Ticket) -> bool;

    /// The same for an exclusive ticket that passes lost users once they are cut off. It gives those, and forgets them.
    fn take_over(&self, ticket: Self::Ticket) -> Option<Vec<LostUser>>;

    /// Leaves the queue.
    fn withdraw(&self, ticket: Self::Ticket);

    /// Leaves the lock.
    fn release_lock(&self, mode: LockMode);

    /// Whether anybody seems to be waiting for the lock.
    fn lock_is_contended(&self) -> bool;

    /// A lost rank, in this exchange or outside it, that has or awaits the lock and has not been taken over from.
    fn lost_lock_holder(&self) -> Option<Loss>;

    /// Hears that a holder in this exchange will never release the lock. Whoever takes it over is to be told of `users`.
    fn lock_is_lost(&self, mode: LockMode, users: &[LostUser], loss: &Loss);

    /// Hears that those of the last [`Self::lock_is_lost`] had been taken over from, so that nothing of theirs can land.
    fn keep_cut_off(&self);

    /// Sees to it, soon, that nothing more lands from the lock's lost users, for a taker that waits.
    fn cut_off_lost_users(&self);

    /// Does so if a taker outside this exchange waits. Says whether one of this exchange has yet to be cut off.
    fn cut_off_if_asked(&self) -> bool;

    /// Hears that messages from here to a rank that may be alive do not arrive.
    fn cannot_reach(&self, loss: &Loss);
}

/// Where a [`Failure`] seems to lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suspect {
    /// The connection was refused or has broken, as it would if the peer had died.
    Connection,
    /// It would have happened whatever had become of the peer.
    ThisEnd,
}

/// Why the medium could not send.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// In its own words.
    pub cause: String,
    /// Where the fault seems to lie.
    pub suspect: Suspect,
}

/// Why the medium did not take something.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// It may later.
    NoRoom,
    /// Nothing has moved.
    Failed(Failure),
}

/// The local side of a [`Transfer`].
#[derive(Clone, Copy, Debug)]
pub enum Local<'a, B> {
    /// Write these bytes. They are at most [`Transfers::copied`](crate::Transfers), and the medium copies them.
    Bytes(&'a [u8]),
    /// Write from this buffer, which the medium may use until the transfer has ended.
    From(B),
    /// Read into this buffer, likewise.
    Into(B),
}

/// A direct read or write of one block.
#[derive(Clone, Copy, Debug)]
pub struct Transfer<'a, B> {
    /// For [`Exchange::transfer_ended`](crate::Exchange::transfer_ended).
    pub id: TransferId,
    /// The local side, and so the direction.
    pub local: Local<'a, B>,
    /// Not 0.
    pub len: usize,
    /// [`Key::base`] plus the offset into the region.
    pub remote: u64,
    /// [`Key::key`].
    pub key: u64,
}

/// A medium. Neither call may block.
pub trait Wire<B, Route> {
    /// Sends a copy of `head`, followed by that many bytes of `tail`.
    fn send(&mut self, route: &mut Route, head: &[u8], tail: Option<(B, usize)>) -> Result<(), Refusal>;

    /// Starts a transfer. A write that ends well is in the target's memory. Each must end: none has a deadline here.
    ///
    /// One that ends in an error may have moved any of its bytes. It may still move more at the target, but only until a
    /// packet that was sent after the error arrives there.
    fn start(&mut self, route: &mut Route, transfer: Transfer<'_, B>) -> Result<(), Refusal>;
}
