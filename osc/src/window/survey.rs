//! The first step of creation: the ranks check that they agree, and learn which of them share a node.
//!
//! It starts with a [`Poll`]. If that shows that all remember each other, it is all but done. Otherwise, and to say
//! just what is wrong, each rank gathers every other's [`Hello`].

use std::sync::{Arc, Once};

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use shm_segment::Capacity;

use super::extents::Extents;
use super::gather::{Stamped, gather};
use super::hello::{Hello, check_agreement, hello};
use super::kinds::{Flavour, Spec};
use super::meeting::{Meeting, Whereabouts};
use super::poll::{Poll, Recollection, Verdict, Wishes};
use crate::bootstrap::Bootstrap;
use crate::invariant::say;
use crate::protocol::barrier::dissemination;
use crate::protocol::pin::Fences;
use crate::settings::{Settings, strays};
use crate::transport::node::Neighbour;
use crate::transport::placement::{Placement, Position};
use crate::transport::port::Port;
use crate::transport::roster::{Geography, Partners, Viewpoint};
use crate::{Error, Rank, Result};

/// What all ranks know after the first step.
pub(super) struct Survey {
    pub(super) settings: &'static Settings,
    pub(super) token: u64,
    pub(super) viewpoint: Viewpoint,
    pub(super) geography: Arc<Geography>,
    pub(super) extents: Extents,
    /// For a contiguous shared window: the alignment of its start.
    pub(super) contiguous: Option<usize>,
    pub(super) fences: Fences,
    pub(super) has_an_unbounded_rank: bool,
    pub(super) tags_are_equal: bool,
    /// Unless it is the first window of these ranks.
    pub(super) recollection: Option<Recollection>,
    /// Empty unless some ranks of this machine do not share /proc.
    pub(super) meeting: Meeting,
    /// Empty unless some rank has yet to open the network, and the window needs it.
    pub(super) placement: Placement,
}

impl Survey {
    /// `None` if a rank has objected to the window instead.
    pub(super) fn take(group: &dyn Bootstrap, port: &Port, spec: &Spec) -> Result<Option<Self>> {
        let own = hello(group, port, spec);
        let recollection = own.as_ref().ok().and_then(|(hello, _)| Recollection::of(group, port, hello));
        let poll = Poll::take(group, own.as_ref().ok().map(|own| &own.0).zip(recollection.as_ref()), spec.tag)?;
        let survey = match (poll.verdict, &own) {
            (Verdict::Objection, _) => return Ok(None),
            (Verdict::Agreed { token, wishes, are_equal }, &Ok((hello, settings))) if recollection.is_some() => {
                let extents = match are_equal {
                    true => Extents::Equal((hello.len, hello.unit)),
                    false => gather_extents(&Stamped(group, token), &hello)?,
                };
                let geography = recollection.as_ref().expect("it has just been seen").roster.geography.clone();
                let viewpoint = hello.viewpoint(group);
                Self { recollection, ..Self::new(settings, token, viewpoint, geography, extents, wishes) }
            }
            _ => {
                drop(recollection);
                Self::of_strangers(group, own)?
            }
        };
        match survey.geography.elsewhere.filter(|_| spec.memory.flavour() == Flavour::Shared) {
            Some(rank) => Err(Error::NotShared { rank: if survey.geography.node[0] == 0 { rank } else { 0 } }),
            None => Ok(Some(Self { tags_are_equal: poll.tags_are_equal, ..survey })),
        }
    }

    fn new(
        settings: &'static Settings,
        token: u64,
        viewpoint: Viewpoint,
        geography: Arc<Geography>,
        extents: Extents,
        wishes: Wishes,
    ) -> Self {
        Self {
            settings,
            token,
            viewpoint,
            geography,
            extents,
            contiguous: wishes.contiguous_alignment(),
            fences: wishes.fences(),
            has_an_unbounded_rank: wishes.has_an_unbounded_rank(),
            tags_are_equal: false,
            recollection: None,
            meeting: Meeting::default(),
            placement: Placement::default(),
        }
    }

    fn of_strangers(group: &dyn Bootstrap, own: Result<(Hello, &'static Settings)>) -> Result<Self> {
        let (mut all, settings) = gather(group, own)?;
        check_agreement(&all)?;
        warn_of_strays(&all, group.own_rank());
        Neighbour::forget_the_dead();
        let viewpoint = all[group.own_rank() as usize].viewpoint(group);
        let (mut leaders, all_share_proc) = find_leaders(&all);
        let mut meeting = Meeting::default();
        if !all_share_proc {
            let mut places = Vec::from_iter(all.iter().map(|hello| hello.place));
            meeting = Meeting::hold(&Stamped(group, all[0].token), &mut places)?;
            for (hello, place) in all.iter_mut().zip(places) {
                hello.place = place;
            }
            leaders = find_leaders(&all).0;
        }
        let needs_network = leaders.len() > 1 && all[0].flavour != Flavour::Shared as u8;
        let opens_network = needs_network && all.iter().any(|hello| hello.has_network == 0);
        let placement = if opens_network { find_placement(group, &all)? } else { Placement::default() };
        let geography = Arc::new(find_geography(&all, group.own_rank(), &leaders, all_share_proc));
        let extents = Extents::new(all.iter().map(|hello| (hello.len, hello.unit)));
        let wishes = all.iter().map(Wishes::of).fold(Wishes::default(), Wishes::join);
        Ok(Self { meeting, placement, ..Self::new(settings, all[0].token, viewpoint, geography, extents, wishes) })
    }

    /// What the ranks that share this one's memory ask for together, if none of them asks for more than it does.
    pub(super) fn demand(&self) -> Option<u64> {
        let sharers = || self.geography.sharers.iter().cloned().flatten();
        (self.extents.longest(sharers()) == self.extents.of(self.viewpoint.rank).0)
            .then(|| self.extents.total(sharers()))
    }
}

/// Collective.
fn gather_extents(group: &dyn Bootstrap, own: &Hello) -> Result<Extents> {
    let (all, ()) = gather(group, Ok(([own.len, own.unit], ())))?;
    Ok(Extents::new(all.iter().map(|&[len, unit]| (len, unit))))
}

fn find_geography(all: &[Hello], rank: Rank, leaders: &[Rank], all_share_proc: bool) -> Geography {
    let mine = &all[rank as usize];
    let ranks_with =
        |test: &dyn Fn(&Hello) -> bool| Vec::from_iter((0..).zip(all).filter(|it| test(it.1)).map(|it| it.0));
    let processors_of = |ranks: &[Rank]| count_processors(ranks.iter().map(|&rank| &all[rank as usize]));
    let node = ranks_with(&|hello| hello.place.node == mine.place.node);
    let machine = ranks_with(&|hello| hello.machine == mine.machine);
    let shares_limit = |hello: &Hello| hello.memory_group == mine.memory_group || Capacity::get().group.is_none();
    let sharers = ranks_with(&|hello| hello.machine == mine.machine && shares_limit(hello));
    let mut rounds = Vec::new();
    if let Ok(place) = leaders.binary_search(&rank) {
        for (to, from) in dissemination(place, leaders.len()) {
            rounds.push(Partners { tells: leaders[to], hears: leaders[from] });
        }
    }
    Geography {
        elsewhere: leaders.get(1).copied(),
        has_neighbours: leaders.len() < all.len(),
        rounds,
        crowded: processors_of(&machine) < machine.len().min(256),
        processors: processors_of(&node),
        sharers: sharers.chunk_by(|rank, next| rank + 1 == *next).map(|run| run[0]..=run[run.len() - 1]).collect(),
        all_share_proc,
        node,
    }
}

/// At each process's first window. The first rank that has any speaks for all, which mostly have the same.
fn warn_of_strays(all: &[Hello], rank: Rank) {
    static FIRST_WINDOW: Once = Once::new();
    FIRST_WINDOW.call_once(|| {
        if all.iter().position(|hello| hello.has_strays != 0) == Some(rank as usize) {
            strays().iter().for_each(|warning| say(format_args!("{warning}")));
        }
    });
}

/// The first rank of each node, and whether all others share /proc with theirs.
fn find_leaders(all: &[Hello]) -> (Vec<Rank>, bool) {
    let (mut leaders, mut all_share_proc) = (Vec::new(), true);
    let mut seen = HashMap::<u64, Whereabouts>::new();
    for (rank, hello) in (0..).zip(all) {
        match seen.entry(hello.place.node) {
            Entry::Occupied(leader) => all_share_proc &= leader.get().shares_proc_with(hello.place),
            Entry::Vacant(node) => {
                node.insert(hello.place);
                leaders.push(rank);
            }
        }
    }
    (leaders, all_share_proc)
}

/// Collective.
fn find_placement(group: &dyn Bootstrap, all: &[Hello]) -> Result<Placement> {
    let (positions, ()) = gather(&Stamped(group, all[0].token), Ok((Position::own(), ())))?;
    let me = group.own_rank() as usize;
    let here = Vec::from_iter((0..all.len()).filter(|&rank| all[rank].machine == all[me].machine));
    Ok(Placement::of(
        &Vec::from_iter(here.iter().map(|&rank| positions[rank])),
        here.partition_point(|&rank| rank < me),
    ))
}

fn count_processors<'a>(ranks: impl Iterator<Item = &'a Hello>) -> usize {
    let mut all = [0u64; 4];
    for hello in ranks {
        all = std::array::from_fn(|word| all[word] | hello.cpus[word]);
    }
    all.iter().map(|word| word.count_ones() as usize).sum()
}
