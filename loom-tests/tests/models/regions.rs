//! A dynamic window's table and pins: an access against attach and detach.

use loom_tests::{Data, Word, model, poll, threads};
use osc::internal::protocol::pin::{self, Fences, Slot};
use osc::internal::protocol::regions::{Header, Node, Region, Table};

use crate::pscw::Bitmap;

const FENCES: [Fences; 2] = [Fences::Asymmetric, Fences::Symmetric];

/// An owner, and one thread of a neighbour. Region `n` starts at `100 * n` and holds `memory[n]`.
struct Window {
    header: Header<Word>,
    nodes: [Node<Word>; 4],
    memory: [Data; 4],
    watchers: Bitmap,
    slot: Slot<Word>,
    fences: Fences,
}

fn region(number: u64) -> Region {
    let start = 100 * number;
    Region { start, len: number, shared_start: start, shared_len: number, shared_offset: number }
}

impl Window {
    /// With the first regions attached, each in the node of its number.
    fn new(fences: Fences, attached: u64) -> Self {
        let (header, nodes, watchers, slot) = Default::default();
        let window = Self { header, nodes, memory: [0; 4].map(Data::new), watchers, slot, fences };
        (0..).zip(&window.nodes).for_each(|(id, node)| node.set_tag(id));
        (1..=attached).for_each(|number| window.attach(number, number));
        window
    }

    fn table<'a>(&'a self) -> Table<'a, Word, impl Fn(u64) -> Option<&'a Node<Word>>> {
        Table { header: &self.header, nodes: |id| self.nodes.get(id as usize) }
    }

    fn attach(&self, id: u64, number: u64) {
        self.memory[number as usize].set(7);
        self.table().insert(id, region(number));
    }

    /// Takes out the region that `new` attached, and reuses its memory.
    fn detach(&self, id: u64) {
        self.table().remove(id);
        for _ in self.fences.watchers(&self.watchers.flags(), 1).unwrap() {
            poll(|| !self.slot.holds(id));
        }
        self.memory[id as usize].set(0);
    }

    fn watch(&self) {
        pin::watch(&self.watchers.flags(), 0);
    }

    /// Reads whatever region the node holds now.
    fn access(&self, node: &Node<Word>) {
        if let Some((found, _pinned)) = node.enter(&self.slot, self.fences) {
            assert_eq!(found, region(found.len));
            assert_eq!(self.memory[found.len as usize].get(), 7);
        }
    }
}

/// The neighbour is thread 0 in one run and thread 1 in the other, since loom starts from thread 0 running first.
fn race(window: fn(Fences) -> Window, owner: fn(&Window), neighbour: fn(&Window)) {
    for (fences, first) in FENCES.into_iter().flat_map(|fences| [(fences, 0), (fences, 1)]) {
        model(3, move || {
            threads(2, window(fences), move |window, me| if me == first { neighbour(window) } else { owner(window) });
        });
    }
}

fn watched(fences: Fences, attached: u64) -> Window {
    let window = Window::new(fences, attached);
    window.watch();
    window
}

#[test]
fn a_search_finds_a_region_while_an_attach_rotates_the_tree() {
    race(
        |fences| Window::new(fences, 2),
        |window| window.attach(3, 3),
        |window| {
            if let Ok(found) = window.table().find(region(2).start) {
                assert_eq!(found.map(Node::tag), Some(2));
            }
        },
    );
}

#[test]
fn a_first_access_against_detach() {
    race(
        |fences| Window::new(fences, 1),
        |window| window.detach(1),
        |window| {
            window.watch();
            if let Ok(Some(node)) = window.table().find(region(1).start) {
                window.access(node);
            }
        },
    );
}

#[test]
fn a_remembered_node_against_detach_and_reuse() {
    race(
        |fences| watched(fences, 1),
        |window| {
            window.detach(1);
            window.attach(1, 2);
        },
        |window| window.access(&window.nodes[1]),
    );
}

#[test]
fn the_next_pin_ends_the_last_access() {
    race(
        |fences| watched(fences, 2),
        |window| window.detach(1),
        |window| window.nodes[1..=2].iter().for_each(|node| window.access(node)),
    );
}
