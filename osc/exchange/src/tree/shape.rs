//! One rank's place in the tree.
//!
//! A rank's subtree is itself and a run of the ranks that follow it, which its children share out in order. So a walk
//! that takes each rank before its children goes in rank order.

use crate::ids::Rank;

/// The most children that a rank has.
pub const FAN_OUT: usize = 4;

/// A rank next to this one in the tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Edge {
    Parent,
    /// Counting from 0.
    Child(usize),
}

/// See the module.
#[derive(Clone, Debug)]
pub(crate) struct Shape {
    parent: Option<Rank>,
    children: Vec<Rank>,
}

impl Shape {
    pub(crate) fn of(rank: Rank, ranks: Rank) -> Self {
        let mut parent = None;
        let mut subtree = 0..ranks;
        while subtree.start != rank {
            parent = Some(subtree.start);
            subtree = shares(subtree).find(|share| share.contains(&rank)).expect("the rank is one of the window's");
        }
        Self { parent, children: shares(subtree).map(|share| share.start).collect() }
    }

    pub(crate) fn is_root(&self) -> bool {
        self.parent.is_none()
    }

    pub(crate) fn children(&self) -> usize {
        self.children.len()
    }

    /// The children that have a bit in `mask`.
    pub(crate) fn children_in(&self, mask: u8) -> impl Iterator<Item = Rank> {
        self.children.iter().enumerate().filter(move |(index, _)| mask >> index & 1 != 0).map(|(_, &rank)| rank)
    }

    pub(crate) fn edges(&self) -> impl Iterator<Item = (Edge, Rank)> {
        let children = self.children.iter().enumerate().map(|(index, &rank)| (Edge::Child(index), rank));
        self.parent.map(|rank| (Edge::Parent, rank)).into_iter().chain(children)
    }

    pub(crate) fn edge_to(&self, rank: Rank) -> Option<Edge> {
        self.edges().find(|&(_, other)| other == rank).map(|(edge, _)| edge)
    }

    pub(crate) fn rank_at(&self, edge: Edge) -> Rank {
        match edge {
            Edge::Parent => self.parent.expect("the root tells no parent"),
            Edge::Child(index) => self.children[index],
        }
    }
}

/// The subtrees of the children of the first of these ranks.
fn shares(subtree: std::ops::Range<Rank>) -> impl Iterator<Item = std::ops::Range<Rank>> {
    let below = i64::from(subtree.end - subtree.start - 1);
    let border = move |index: usize| subtree.start + 1 + (below * index as i64 / FAN_OUT as i64) as Rank;
    (0..FAN_OUT).map(move |index| border(index)..border(index + 1)).filter(|share| !share.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives the depth.
    fn walk(rank: Rank, ranks: Rank, order: &mut Vec<Rank>) -> u32 {
        order.push(rank);
        let mut depth = 0;
        for child in Shape::of(rank, ranks).children {
            assert_eq!(Shape::of(child, ranks).parent, Some(rank));
            depth = depth.max(1 + walk(child, ranks, order));
        }
        depth
    }

    #[test]
    fn a_walk_goes_in_rank_order_and_is_shallow() {
        for ranks in (1..200).chain([4096]) {
            let mut order = Vec::new();
            assert!(walk(0, ranks, &mut order) <= ranks.ilog(FAN_OUT as Rank) + 1);
            assert_eq!(order, Vec::from_iter(0..ranks));
        }
        assert_eq!(Shape::of(Rank::MAX - 1, Rank::MAX).children(), 0);
    }
}
