//! What a window can say about itself.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::CheckedBitPattern;

use super::Core;
use super::memory::Owner;
use super::peer::Peer;
use super::route::Way;
use crate::protocol::epoch::Mode;
use crate::settings::NodePath;
use crate::{Error, Rank, Result};

/// How a window was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, CheckedBitPattern)]
#[repr(u8)]
#[non_exhaustive]
pub enum Flavour {
    /// Over new memory.
    Allocated,
    /// Over new memory that every rank maps.
    Shared,
    /// Over the user's memory.
    Created,
    /// Over the regions that are attached.
    Dynamic,
    /// Over files.
    File,
}

impl Flavour {
    /// With its article, for messages.
    pub(crate) fn name(self) -> &'static str {
        ["an allocated", "a shared", "a created", "a dynamic", "a file-backed"][self as usize]
    }
}

/// How operations reach a target, fastest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Path {
    /// Loads and stores.
    Mapped,
    /// Loads and stores for whole pages, and the mailbox for the partial ones at the ends (`OSC_REMAP`).
    PartlyMapped,
    /// Cross-process copy for large puts and gets, and the mailbox for the rest.
    Copy,
    /// Messages through shared memory, which the target or its agent serves.
    Mailbox,
    /// libfabric.
    Fabric,
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["mapped", "partly-mapped", "copy", "mailbox", "fabric"][*self as usize])
    }
}

impl Core {
    /// This process's rank.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> Rank {
        self.size
    }

    /// How the window was made.
    pub fn flavour(&self) -> Flavour {
        self.flavour
    }

    /// This rank's memory; null and 0 in a dynamic window.
    #[inline]
    pub fn memory(&self) -> (*mut u8, usize) {
        let mapped = self.directory.me().mapped;
        (mapped.pointer, mapped.len as usize)
    }

    /// A rank's size in bytes, and its displacement unit.
    pub fn extent(&self, rank: Rank) -> Result<(usize, usize)> {
        self.check_rank(rank)?;
        let (len, unit) = self.directory.extent(rank);
        Ok((len as usize, unit as usize))
    }

    /// A rank's memory as mapped here, with its size and unit. With no rank, the lowest whose size is not 0.
    /// [`Error::NotShared`] if it cannot all be mapped. The pointer may be null if the size is 0.
    pub fn shared_query(&self, rank: Option<Rank>) -> Result<(*mut u8, usize, usize)> {
        if self.flavour == Flavour::Dynamic {
            return Err(Error::Flavour { call: "shared_query", flavour: self.flavour.name() });
        }
        let rank = rank.or_else(|| (0..self.size).find(|&rank| self.directory.extent(rank).0 != 0)).unwrap_or(0);
        let (len, unit) = self.extent(rank)?;
        // The owner may have passed a barrier that this rank gave up in, and be using its memory alone or freeing it.
        if rank != self.rank && self.epoch.get() == Mode::Broken {
            return Err(self.refuse("shared_query", format_args!("the window has been freed")));
        }
        let local = self.directory.local(rank).filter(|local| local.mapped.len == len as u64);
        let local = local.ok_or(Error::NotShared { rank })?;
        if rank != self.rank && !self.views_lent.load(Relaxed) {
            self.views_lent.store(true, Relaxed);
        }
        Ok((local.mapped.pointer, len, unit))
    }

    /// How this rank reaches `rank`. In a dynamic window: how it reaches regions from the shared allocator.
    pub fn path(&self, rank: Rank) -> Result<Path> {
        let (len, _) = self.extent(rank)?;
        let Some(local) = self.directory.local(rank) else { return Ok(Path::Fabric) };
        Ok(match local.mapped.len {
            _ if self.flavour == Flavour::Dynamic && local.path != NodePath::Auto => {
                self.private_path(self.peer(rank)?)
            }
            mapped if mapped == len as u64 => Path::Mapped,
            0 => self.private_path(self.peer(rank)?),
            _ => Path::PartlyMapped,
        })
    }

    /// How this rank reaches the byte at `address` of a dynamic window.
    pub fn path_at(&self, rank: Rank, address: u64) -> Result<Path> {
        let peer = self.peer(rank)?;
        let stretch = if self.flavour == Flavour::Dynamic { self.stretch(peer, address)? } else { None };
        Ok(match stretch.ok_or(Error::NotAttached { rank, address, len: 1 })?.way {
            Way::Mapped(..) => Path::Mapped,
            Way::Private(..) => self.private_path(peer),
            Way::Network => Path::Fabric,
        })
    }

    fn private_path(&self, peer: &Peer) -> Path {
        match &peer.local {
            _ if peer.rank == self.rank => Path::Mapped,
            Some(local) if local.path != NodePath::Mailbox && local.process.allows_copy() => Path::Copy,
            _ => Path::Mailbox,
        }
    }

    /// The paths to the other ranks, or to itself for a rank that is alone, as in `mapped,fabric`.
    pub fn paths(&self) -> String {
        let others = (0..self.size).filter(|&rank| rank != self.rank || self.size == 1);
        let paths = std::collections::BTreeSet::from_iter(others.filter_map(|rank| self.path(rank).ok()));
        Vec::from_iter(paths.iter().map(Path::to_string)).join(",")
    }

    /// Returns once this rank's file holds what has been written to its part of the window.
    pub fn persist(&self) -> Result<()> {
        let Some(Owner::File(file, path)) = self.exposure.as_ref().and_then(|exposure| exposure.owner.as_ref()) else {
            return Err(Error::Flavour { call: "persist", flavour: self.flavour.name() });
        };
        file.persist().map_err(|error| Error::Storage { path: path.clone(), reason: error.to_string() })
    }

    pub(super) fn announce(&self, log: bool) {
        if log && self.rank == 0 {
            let provider =
                self.network.as_ref().map(|network| format!(" ({})", network.link.name())).unwrap_or_default();
            self.say(format_args!(
                "made {} window of {} ranks; paths: {}{provider}",
                self.flavour.name(),
                self.size,
                self.paths()
            ));
        }
    }
}
