//! What a window can say about itself.

use std::sync::atomic::Ordering::Relaxed;

use super::core::Core;
use super::kinds::Flavour;
use super::memory::Owner;
use super::peer::Peer;
use crate::path::Path;
use crate::protocol::epoch::Mode;
use crate::repeats::Repeats;
use crate::settings::NodePath;
use crate::{Error, Rank, Result};

impl Core {
    /// This process's rank.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.common.members.rank()
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> Rank {
        self.common.members.size()
    }

    /// How the window was made.
    #[inline]
    pub fn flavour(&self) -> Flavour {
        self.common.members.flavour()
    }

    /// Whether all ranks gave the same [`Spec::tag`](super::Spec::tag).
    pub fn tags_are_equal(&self) -> bool {
        self.tags_are_equal
    }

    /// This rank's memory; null and 0 in a dynamic window.
    #[inline]
    pub fn memory(&self) -> (*mut u8, usize) {
        let mapped = self.common.members.directory().me().mapped;
        (mapped.pointer, mapped.len as usize)
    }

    /// A rank's size in bytes, and its displacement unit.
    pub fn extent(&self, rank: Rank) -> Result<(usize, usize)> {
        self.common.members.check_rank(rank)?;
        let (len, unit) = self.common.members.directory().extent(rank);
        Ok((len as usize, unit as usize))
    }

    /// A rank's memory as mapped here, with its size and unit. With no rank, the lowest whose size is not 0.
    /// [`Error::NotShared`] if it cannot all be mapped. The pointer may be null if the size is 0.
    pub fn shared_query(&self, rank: Option<Rank>) -> Result<(*mut u8, usize, usize)> {
        if self.common.members.flavour() == Flavour::Dynamic {
            return Err(Error::Flavour { call: "shared_query", flavour: self.common.members.flavour().name() });
        }
        let rank = rank
            .or_else(|| {
                (0..self.common.members.size()).find(|&rank| self.common.members.directory().extent(rank).0 != 0)
            })
            .unwrap_or(0);
        let (len, unit) = self.extent(rank)?;
        // The owner may have passed a barrier that this rank gave up in, and be using its memory alone or freeing it.
        if rank != self.common.members.rank() && self.common.epoch.get() == Mode::Broken {
            return Err(self.common.refuse("shared_query", format_args!("the window has been freed")));
        }
        let local = self.common.members.directory().local(rank).filter(|local| local.mapped.len == len as u64);
        let local = local.ok_or(Error::NotShared { rank })?;
        if rank != self.common.members.rank() && !self.has_lent_views.load(Relaxed) {
            self.has_lent_views.store(true, Relaxed);
        }
        Ok((local.mapped.pointer, len, unit))
    }

    /// How this rank reaches `rank`. In a dynamic window: how it reaches regions from the shared allocator.
    pub fn path(&self, rank: Rank) -> Result<Path> {
        let (len, _) = self.extent(rank)?;
        let Some(local) = self.common.members.directory().local(rank) else { return Ok(Path::Fabric) };
        Ok(match local.mapped.len {
            _ if self.common.members.flavour() == Flavour::Dynamic && local.path != NodePath::Auto => {
                self.private_path(self.common.members.peer(rank)?)
            }
            mapped if mapped == len as u64 => Path::Mapped,
            0 => self.private_path(self.common.members.peer(rank)?),
            _ => Path::PartlyMapped,
        })
    }

    pub(super) fn private_path(&self, peer: &Peer) -> Path {
        match &peer.local {
            _ if peer.rank == self.common.members.rank() => Path::Mapped,
            Some(local) if local.path != NodePath::Mailbox && local.process.allows_copy() => Path::Copy,
            _ => Path::Mailbox,
        }
    }

    /// The paths to the other ranks, or to itself for a rank that is alone, as in `mapped,fabric`.
    pub fn paths(&self) -> String {
        let others = (0..self.common.members.size())
            .filter(|&rank| rank != self.common.members.rank() || self.common.members.size() == 1);
        let paths = std::collections::BTreeSet::from_iter(others.filter_map(|rank| self.path(rank).ok()));
        Vec::from_iter(paths.iter().map(Path::to_string)).join(",")
    }

    /// Returns once this rank's file holds what has been written to its part of the window.
    /// In a logged window, that file is its log.
    pub fn persist(&self) -> Result<()> {
        if let Some(journal) = &self.journal {
            return journal.writer.sync();
        }
        let Some(Owner::File(file, path)) = self.exposure.as_ref().and_then(|exposure| exposure.owner.as_ref()) else {
            return Err(Error::Flavour { call: "persist", flavour: self.common.members.flavour().name() });
        };
        file.persist().map_err(|error| Error::Storage { path: path.clone(), reason: error.to_string() })
    }

    /// Says what kind of window this is, if it is the first, tenth, hundredth and so on of that kind.
    pub(super) fn announce(&self, log: bool) {
        static ANNOUNCED: Repeats = Repeats::new();
        let members = &self.common.members;
        if !log || members.rank() != 0 {
            return;
        }
        let provider = members.network().map(|network| format!(" ({})", network.link.name())).unwrap_or_default();
        let (flavour, size, paths) = (members.flavour().name(), members.size(), self.paths());
        if let Some(line) = ANNOUNCED.thin(format!("made {flavour} window of {size} ranks; paths: {paths}{provider}")) {
            members.say(format_args!("{line}"));
        }
    }
}
