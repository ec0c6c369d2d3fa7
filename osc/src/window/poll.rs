//! The exchange with which every window begins: one bitwise or of a few words, however many ranks there are.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::gather::Equal;
use super::hello::{Hello, VERSION};
use super::kinds::Flavour;
use crate::Result;
use crate::bootstrap::Bootstrap;
use crate::protocol::pin::Fences;
use crate::transport::node::{Neighbour, Noticeboard};
use crate::transport::port::Port;
use crate::transport::roster::Roster;

/// A roster that this rank could use, with all that it takes.
pub(super) struct Recollection {
    pub(super) roster: Arc<Roster>,
    /// By seat.
    pub(super) processes: Vec<Arc<Neighbour>>,
    /// If this rank has neighbours.
    pub(super) noticeboard: Option<Noticeboard>,
}

impl Recollection {
    pub(super) fn of(group: &dyn Bootstrap, port: &Port, hello: &Hello) -> Option<Self> {
        let roster = port.rosters.guess(group.label(), &hello.viewpoint(group))?;
        let geography = &roster.geography;
        // A file crosses into another container only at a meeting.
        if hello.flavour == Flavour::File as u8 && !geography.all_share_proc {
            return None;
        }
        if geography.elsewhere.is_some() && !port.is_open_as(&roster.network) {
            return None;
        }
        let processes = roster.processes.iter().map(|process| process.upgrade()).collect::<Option<_>>()?;
        let noticeboard = if geography.node.len() > 1 { Some(Noticeboard::take()?) } else { None };
        Some(Self { roster, processes, noticeboard })
    }
}

/// What holds for a window if it holds for any of its ranks.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Wishes {
    /// A bit for each alignment.
    alignments: u32,
    contiguous: u8,
    lacks_membarrier: u8,
    is_unbounded: u16,
}

impl Wishes {
    pub(super) fn of(hello: &Hello) -> Self {
        Self {
            alignments: 1 << (hello.align_log2 % 32),
            contiguous: hello.contiguous,
            lacks_membarrier: (hello.membarrier == 0).into(),
            is_unbounded: hello.is_unbounded,
        }
    }

    pub(super) fn join(self, other: Self) -> Self {
        bytemuck::cast(bytemuck::cast::<_, u64>(self) | bytemuck::cast::<_, u64>(other))
    }

    pub(super) fn contiguous_alignment(self) -> Option<usize> {
        (self.contiguous != 0).then(|| 1 << self.alignments.ilog2())
    }

    pub(super) fn has_an_unbounded_rank(self) -> bool {
        self.is_unbounded != 0
    }

    pub(super) fn fences(self) -> Fences {
        if self.lacks_membarrier == 0 { Fences::Asymmetric } else { Fences::Symmetric }
    }
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Ballot {
    version: Equal,
    /// The roster, the element, and the rest of what is checked in a [`Hello`].
    terms: [Equal; 3],
    extent: [Equal; 2],
    tag: Equal,
    token: u64,
    wishes: Wishes,
    is_stranger: u32,
    objects: u32,
}

/// The outcome, which is the same on all ranks.
pub(super) struct Poll {
    pub(super) verdict: Verdict,
    pub(super) tags_are_equal: bool,
}

pub(super) enum Verdict {
    /// A rank does not want the engine's window at all.
    Objection,
    /// Some rank has no roster or no valid arguments, or they differ.
    Undecided,
    /// `are_equal` is of the sizes and the units.
    Agreed { token: u64, wishes: Wishes, are_equal: bool },
}

impl Poll {
    /// Collective.
    pub(super) fn take(group: &dyn Bootstrap, own: Option<(&Hello, &Recollection)>, tag: u64) -> Result<Self> {
        let tag = Equal::to(tag);
        let Some((hello, recollection)) = own else {
            return Self::count(group, Ballot { tag, is_stranger: 1, ..Ballot::default() });
        };
        let kind = u64::from(hello.counters) << 32 | u64::from(hello.reports) << 8 | u64::from(hello.flavour);
        let ballot = Ballot {
            terms: [recollection.roster.id, hello.element, kind].map(Equal::to),
            extent: [hello.len, hello.unit].map(Equal::to),
            tag,
            token: hello.token,
            wishes: Wishes::of(hello),
            ..Ballot::default()
        };
        Self::count(group, ballot)
    }

    /// Takes the place of a rank's whole creation.
    pub(super) fn object(group: &dyn Bootstrap) -> Result<()> {
        Self::count(group, Ballot { objects: 1, ..Ballot::default() }).map(drop)
    }

    fn count(group: &dyn Bootstrap, mut ballot: Ballot) -> Result<Self> {
        ballot.version = Equal::to(VERSION);
        // SAFETY: every rank's creation starts here, with a record that the engine has made.
        unsafe { group.or_all(bytemuck::bytes_of_mut(&mut ballot)) }?;
        let verdict = if !ballot.version.holds() {
            Verdict::Undecided
        } else if ballot.objects != 0 {
            Verdict::Objection
        } else if ballot.is_stranger != 0 || !ballot.terms.into_iter().all(Equal::holds) {
            Verdict::Undecided
        } else {
            let are_equal = ballot.extent.into_iter().all(Equal::holds);
            Verdict::Agreed { token: ballot.token, wishes: ballot.wishes, are_equal }
        };
        Ok(Self { verdict, tags_are_equal: ballot.tag.holds() })
    }
}
