//! What the first window on a communicator has learnt of its ranks, kept so that later ones need not gather it again.

use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::link::MAX_ADDRESS;
use super::network::{INCARNATION, Network};
use super::node::Neighbour;
use crate::Rank;

/// How many communicators a process remembers.
const MOST_KEPT: usize = 16;

/// The ranks of one round of the barrier between nodes.
#[derive(Clone, Copy)]
pub(crate) struct Partners {
    pub(crate) tells: Rank,
    pub(crate) hears: Rank,
}

/// Where the ranks are, as far as this one needs to know. Nothing in it grows faster than a logarithm of the job.
pub(crate) struct Geography {
    /// The ranks of this node, in order.
    pub(crate) node: Vec<Rank>,
    /// The first rank that is not on rank 0's node.
    pub(crate) elsewhere: Option<Rank>,
    /// Whether any node has several ranks.
    pub(crate) has_neighbours: bool,
    /// Empty unless this rank is the first of its node.
    pub(crate) rounds: Vec<Partners>,
    /// Whether this machine has more of the ranks than processors for them.
    pub(crate) crowded: bool,
    /// How many processors the ranks of this node may run on, up to 256.
    pub(crate) processors: usize,
    /// The ranks whose memory comes out of the same limit as this one's, in runs.
    pub(crate) sharers: Vec<RangeInclusive<Rank>>,
    /// Whether the ranks of every node can open each other's files through /proc.
    pub(crate) all_share_proc: bool,
}

/// Each rank's name on the network. It is empty on one node.
#[derive(Clone, Default)]
pub(crate) struct Addresses {
    table: Arc<[u8]>,
    stride: usize,
    /// Whether each entry starts with its name's length. Otherwise all names fill theirs.
    has_lengths: bool,
}

impl Addresses {
    /// From every rank's [`entry`](Self::entry), with any padding.
    pub(crate) fn new<'a>(network: &Network, entries: impl Iterator<Item = &'a [u8]> + Clone) -> Self {
        let longest = entries.clone().fold(0, |longest, entry| longest.max(entry[0]));
        let has_lengths = entries.clone().any(|entry| entry[0] != longest);
        let kept = usize::from(!has_lengths)..1 + usize::from(longest);
        let table = Vec::from_iter(entries.map(|entry| &entry[kept.clone()])).concat();
        Self { table: network.share_addresses(&table), stride: kept.len(), has_lengths }
    }

    /// The longest [`Self::entry`].
    pub(crate) const LONGEST_ENTRY: usize = 1 + INCARNATION + MAX_ADDRESS;

    /// A byte that gives the length of the network's name for this process, and that name.
    pub(crate) fn entry(network: &Network) -> Vec<u8> {
        [&[network.name().len() as u8], network.name()].concat()
    }

    pub(crate) fn name_of(&self, rank: Rank) -> &[u8] {
        let entry = &self.table[rank as usize * self.stride..][..self.stride];
        if self.has_lengths { &entry[1..][..entry[0].into()] } else { entry }
    }
}

/// What a process must have as it was, for a roster to be of use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Viewpoint {
    pub(crate) rank: Rank,
    pub(crate) size: Rank,
    /// Names its node.
    pub(crate) node: u64,
    /// The processors that it may run on, folded.
    pub(crate) cpus: [u64; 4],
}

/// See the module. It keeps no process's heap mapped, and no network open.
pub(crate) struct Roster {
    /// The token of that first window. Ranks that all have it, each in its old place, are the same ranks.
    pub(crate) id: u64,
    pub(crate) viewpoint: Viewpoint,
    pub(crate) geography: Arc<Geography>,
    /// By seat.
    pub(crate) processes: Vec<Weak<Neighbour>>,
    pub(crate) addresses: Addresses,
    /// The one whose name is among the addresses.
    pub(crate) network: Weak<Network>,
}

/// A process's rosters, each under its communicator's label. The last used comes first.
#[derive(Default)]
pub(crate) struct Rosters(Mutex<Vec<(u64, Arc<Roster>)>>);

impl Rosters {
    /// The likeliest. A label is only a hint: a duplicate has a new one, and the host uses old ones again.
    pub(crate) fn guess(&self, label: u64, viewpoint: &Viewpoint) -> Option<Arc<Roster>> {
        let kept = self.0.lock();
        let mut fitting = kept.iter().filter(|(_, roster)| roster.viewpoint == *viewpoint);
        let found = fitting.clone().find(|(known, _)| *known == label).or_else(|| fitting.next());
        found.map(|(_, roster)| roster.clone())
    }

    pub(crate) fn keep(&self, label: u64, roster: Arc<Roster>) {
        let mut kept = self.0.lock();
        kept.retain(|(known, old)| (*known, old.viewpoint.node) != (label, roster.viewpoint.node));
        kept.truncate(MOST_KEPT - 1);
        kept.insert(0, (label, roster));
    }
}
