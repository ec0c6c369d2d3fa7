//! The table of a dynamic window's attached regions: an AVL tree that neighbours search in place.
//!
//! The owner alone writes, one change at a time, while `sequence` is odd. A reader walks the tree and keeps its
//! answer only if `sequence` was even and did not move. Nodes never move and are recycled only as nodes, so a walk
//! that races sees nonsense at worst, and a reader may remember a node: [`Node::enter`] says what it holds now.
//! A node is reused only after [`super::pin`] has shown that nobody is reading it. Loom models: `regions`.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::Atom;
use super::pin::{Fences, Pinned, Slot};

/// No AVL tree that fits in memory is deeper.
const MAX_DEPTH: usize = 96;

/// Attached memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Region {
    /// The first address.
    pub start: u64,
    /// The number of bytes.
    pub len: u64,
    /// The first address of the part that neighbours can map.
    pub shared_start: u64,
    /// The size of that part, perhaps 0.
    pub shared_len: u64,
    /// Where that part lies in the owner's heap. In a table it is a `shm_segment::Place`.
    pub shared_offset: u64,
}

/// A region and its place in the tree.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Node<A> {
    tag: A,
    /// 0 while the node holds no region.
    len: A,
    start: A,
    shared_start: A,
    shared_len: A,
    shared_offset: A,
    children: [A; 2],
    height: A,
}

impl<A: Atom> Node<A> {
    /// Gives a new node the tag that readers pin, for good.
    pub fn set_tag(&self, tag: u64) {
        self.tag.store(tag, Relaxed);
    }

    /// What readers pin.
    #[inline(always)]
    pub fn tag(&self) -> u64 {
        self.tag.load(Relaxed)
    }

    /// The node's region, if it has one, which stays attached for as long as the pin is kept.
    #[inline(always)]
    pub fn enter<'s>(&self, slot: &'s Slot<A>, fences: Fences) -> Option<(Region, Pinned<'s, A>)> {
        let pinned = slot.pin(self.tag(), fences);
        Some((self.region()?, pinned))
    }

    #[inline(always)]
    fn region(&self) -> Option<Region> {
        // Acquires `insert`'s store, and with it the fields below and the region's contents.
        let len = self.len.load(Acquire);
        (len != 0).then(|| Region {
            start: self.start.load(Relaxed),
            len,
            shared_start: self.shared_start.load(Relaxed),
            shared_len: self.shared_len.load(Relaxed),
            shared_offset: self.shared_offset.load(Relaxed),
        })
    }
}

/// The words of the table itself.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Header<A> {
    sequence: A,
    root: A,
}

/// The owner was changing the table: search again.
#[derive(Debug, PartialEq, Eq)]
pub struct Changing;

/// The table, with the function that finds a node by its number (never 0).
#[derive(Debug)]
pub struct Table<'a, A, F> {
    /// The table's own words.
    pub header: &'a Header<A>,
    /// `None` if the node cannot be reached. The owner reaches all.
    pub nodes: F,
}

impl<'a, A: Atom, F: Fn(u64) -> Option<&'a Node<A>>> Table<'a, A, F> {
    /// The node whose region held `address` at some moment during the call.
    pub fn find(&self, address: u64) -> Result<Option<&'a Node<A>>, Changing> {
        // Acquires the end of the last change.
        let before = self.header.sequence.load(Acquire);
        let (mut at, mut found) = (self.header.root.load(Relaxed), None);
        for _ in 0..MAX_DEPTH {
            let Some(node) = self.get(at) else { break };
            let start = node.start.load(Relaxed);
            if address.wrapping_sub(start) < node.len.load(Relaxed) {
                found = Some(node);
                break;
            }
            at = node.children[usize::from(address > start)].load(Relaxed);
        }
        // Pairs with the fence in `change`: whoever saw part of a change sees the odd count.
        A::fence(Acquire);
        if before.is_multiple_of(2) && self.header.sequence.load(Relaxed) == before { Ok(found) } else { Err(Changing) }
    }

    /// Adds a region that is not empty and overlaps none, in the unused node `id`.
    pub fn insert(&self, id: u64, region: Region) {
        self.change(|root| {
            let node = self.node(id);
            node.start.store(region.start, Relaxed);
            node.shared_start.store(region.shared_start, Relaxed);
            node.shared_len.store(region.shared_len, Relaxed);
            node.shared_offset.store(region.shared_offset, Relaxed);
            node.len.store(region.len, Release);
            self.link(id, 0, 0);
            self.link(id, 1, 0);
            self.with(root, id)
        });
    }

    /// Takes out the region in node `id`.
    pub fn remove(&self, id: u64) {
        self.change(|root| {
            self.node(id).len.store(0, Relaxed);
            self.without(root, id)
        });
    }

    fn change(&self, new_root: impl FnOnce(u64) -> u64) {
        let Header { sequence, root } = self.header;
        let before = sequence.load(Relaxed);
        sequence.store(before + 1, Relaxed);
        A::fence(Release);
        root.store(new_root(root.load(Relaxed)), Relaxed);
        sequence.store(before + 2, Release);
    }

    fn with(&self, tree: u64, id: u64) -> u64 {
        if tree == 0 {
            return id;
        }
        let side = self.side(tree, id);
        self.link(tree, side, self.with(self.child(tree, side), id));
        self.balanced(tree)
    }

    fn without(&self, tree: u64, id: u64) -> u64 {
        if tree != id {
            let side = self.side(tree, id);
            self.link(tree, side, self.without(self.child(tree, side), id));
            return self.balanced(tree);
        }
        let (left, right) = (self.child(id, 0), self.child(id, 1));
        if left == 0 || right == 0 {
            return left | right;
        }
        let mut next = right;
        while self.child(next, 0) != 0 {
            next = self.child(next, 0);
        }
        self.link(next, 1, self.without(right, next));
        self.link(next, 0, left);
        self.balanced(next)
    }

    fn balanced(&self, tree: u64) -> u64 {
        let height = |id, side| self.height(self.child(id, side));
        let Some(side) = (0..2).find(|&side| height(tree, side) > height(tree, 1 - side) + 1) else { return tree };
        let child = self.child(tree, side);
        if height(child, 1 - side) > height(child, side) {
            self.link(tree, side, self.lift(child, 1 - side));
        }
        self.lift(tree, side)
    }

    /// Rotates the child on `side` into the place of `tree`.
    fn lift(&self, tree: u64, side: usize) -> u64 {
        let child = self.child(tree, side);
        self.link(tree, side, self.child(child, 1 - side));
        self.link(child, 1 - side, tree);
        child
    }

    fn link(&self, parent: u64, side: usize, child: u64) {
        let node = self.node(parent);
        node.children[side].store(child, Relaxed);
        node.height.store(1 + self.height(child).max(self.height(self.child(parent, 1 - side))), Relaxed);
    }

    fn side(&self, tree: u64, id: u64) -> usize {
        usize::from(self.node(id).start.load(Relaxed) > self.node(tree).start.load(Relaxed))
    }

    fn child(&self, id: u64, side: usize) -> u64 {
        self.node(id).children[side].load(Relaxed)
    }

    fn height(&self, id: u64) -> u64 {
        self.get(id).map_or(0, |node| node.height.load(Relaxed))
    }

    fn get(&self, id: u64) -> Option<&'a Node<A>> {
        (id != 0).then(|| (self.nodes)(id))?
    }

    fn node(&self, id: u64) -> &'a Node<A> {
        self.get(id).expect("the owner reaches all its nodes")
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn finds_exact_bytes_and_stays_shallow(toggles in prop::collection::vec(1..=200u64, 0..600), sorted: bool) {
            let nodes = Vec::from_iter((0..=200).map(|_| Node::<AtomicU64>::default()));
            let table = Table { header: &Header::default(), nodes: |id| nodes.get(id as usize) };
            let mut live = [false; 201];
            for id in (1..=200).filter(|_| sorted).chain(toggles) {
                live[id as usize] ^= true;
                if live[id as usize] {
                    table.insert(id, Region { start: id * 4, len: 3, ..Region::default() });
                } else {
                    table.remove(id);
                }
                prop_assert!(table.height(table.header.root.load(Relaxed)) <= 10);
            }
            for address in 0..804 {
                let found = table.find(address).unwrap().and_then(Node::region).map(|region| region.start);
                prop_assert_eq!(found, (live[address as usize / 4] && address % 4 < 3).then_some(address / 4 * 4));
            }
        }
    }
}
