//! What the first window on a communicator has learnt of its ranks, kept so that later ones need not gather it again.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::network::Network;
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
    /// The ranks whose memory comes out of the same limit as this one's.
    pub(crate) sharers: Vec<Rank>,
    /// Whether the ranks of every node can open each other's files through /proc.
    pub(crate) all_share_proc: bool,
}

/// Each rank's name on the network, in entries of one length. It is empty on one node.
#[derive(Clone, Default)]
pub(crate) struct Addresses {
    pub(crate) table: Arc<[u8]>,
    pub(crate) stride: usize,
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
