//! The hub's record of communicators, which matches their collective calls. It does no I/O.
//!
//! A process is named by its index, which is its rank among all. It blocks in each call, so it is in at most one.

use std::collections::{BTreeMap, HashMap};

use super::wire::{Call, EVERYONE, GroupId, Reply, Writer};
use crate::Rank;

/// Frames to send, each with the process it is for.
pub(super) type Replies = Vec<(usize, Vec<u8>)>;

struct Entry {
    call: Call,
    data: Vec<u8>,
}

impl Entry {
    fn describe(&self) -> String {
        let len = self.data.len();
        match self.call {
            Call::Engine => format!("a window's collective call with {len} bytes"),
            Call::Barrier => "barrier".to_owned(),
            Call::AllGather => format!("all_gather of {len} bytes"),
            Call::Split => "split".to_owned(),
            Call::Broadcast { root } => format!("broadcast of {len} bytes from rank {root}"),
        }
    }
}

struct Group {
    /// The process of each rank, until it leaves.
    members: Vec<Option<usize>>,
    /// The ranks that are in the current call.
    arrived: BTreeMap<usize, Entry>,
    /// The first rank to leave. No call can complete after that.
    lost: Option<Rank>,
}

impl Group {
    fn new(processes: impl Iterator<Item = usize>) -> Self {
        Self { members: processes.map(Some).collect(), arrived: BTreeMap::new(), lost: None }
    }

    fn rank_of(&self, process: usize) -> Option<usize> {
        self.members.iter().position(|&member| member == Some(process))
    }

    /// Says whether any member remains.
    fn leave(&mut self, process: usize, replies: &mut Replies) -> bool {
        if let Some(rank) = self.rank_of(process) {
            self.members[rank] = None;
            let lost = *self.lost.get_or_insert(rank as Rank);
            let waiting = std::mem::take(&mut self.arrived).into_keys().filter_map(|rank| self.members[rank]);
            replies.extend(waiting.map(|process| (process, Reply::Lost(lost).encode())));
        }
        self.members.iter().any(Option::is_some)
    }
}

pub(super) struct Groups {
    groups: HashMap<GroupId, Group>,
    last_id: GroupId,
}

impl Groups {
    pub fn new(processes: usize) -> Self {
        Self { groups: HashMap::from([(EVERYONE, Group::new(0..processes))]), last_id: EVERYONE }
    }

    /// `process` enters a call. `None` if it is no member of the group.
    pub fn arrive(&mut self, process: usize, id: GroupId, call: Call, data: &[u8]) -> Option<Replies> {
        let group = self.groups.get_mut(&id)?;
        let rank = group.rank_of(process)?;
        if let Some(lost) = group.lost {
            return Some(vec![(process, Reply::Lost(lost).encode())]);
        }
        group.arrived.insert(rank, Entry { call, data: data.to_vec() });
        if group.arrived.len() < group.members.len() {
            return Some(Replies::new());
        }
        let entries: Vec<_> = std::mem::take(&mut group.arrived).into_values().collect();
        let members: Vec<_> = group.members.iter().flatten().copied().collect();
        self.complete(&members, &entries)
    }

    /// `process` has dropped one communicator.
    pub fn leave(&mut self, process: usize, id: GroupId) -> Replies {
        let mut replies = Replies::new();
        if self.groups.get_mut(&id).is_some_and(|group| !group.leave(process, &mut replies)) {
            self.groups.remove(&id);
        }
        replies
    }

    /// `process` will make no more calls.
    pub fn leave_all(&mut self, process: usize) -> Replies {
        let mut replies = Replies::new();
        self.groups.retain(|_, group| group.leave(process, &mut replies));
        replies
    }

    /// Whether `process` is waiting for others in a call.
    pub fn is_waiting(&self, process: usize) -> bool {
        self.groups.values().any(|group| group.arrived.keys().any(|&rank| group.members[rank] == Some(process)))
    }

    fn complete(&mut self, members: &[usize], entries: &[Entry]) -> Option<Replies> {
        let first = entries.first()?;
        let odd = entries.iter().position(|entry| (entry.call, entry.data.len()) != (first.call, first.data.len()));
        let frame = match (odd, first.call) {
            (Some(rank), _) => {
                let (first, other) = (first.describe(), entries[rank].describe());
                Reply::Mismatch(&format!("rank 0 is in {first} but rank {rank} in {other}")).encode()
            }
            (None, Call::Split) => return self.split(members, entries),
            (None, Call::Broadcast { root }) => {
                Reply::Data(entries.get(root as usize).map_or(&[], |entry| &entry.data)).encode()
            }
            (None, Call::Engine | Call::Barrier | Call::AllGather) => {
                Reply::Data(&entries.iter().map(|entry| &entry.data[..]).collect::<Vec<_>>().concat()).encode()
            }
        };
        Some(members.iter().map(|&process| (process, frame.clone())).collect())
    }

    fn split(&mut self, members: &[usize], entries: &[Entry]) -> Option<Replies> {
        let mut colors = BTreeMap::<i32, Vec<(i32, usize)>>::new();
        for (entry, &process) in entries.iter().zip(members) {
            let [color, key]: [i32; 2] = bytemuck::try_pod_read_unaligned(&entry.data).ok()?;
            colors.entry(color).or_default().push((key, process));
        }
        let mut replies = Replies::new();
        for mut part in colors.into_values() {
            // Stable, so equal keys keep their old order.
            part.sort_by_key(|&(key, _)| key);
            self.last_id += 1;
            self.groups.insert(self.last_id, Group::new(part.iter().map(|&(_, process)| process)));
            for (rank, &(_, process)) in part.iter().enumerate() {
                let place = Writer::default().number(self.last_id).number(rank as Rank).number(part.len() as Rank);
                replies.push((process, Reply::Data(&place.0).encode()));
            }
        }
        Some(replies)
    }
}
