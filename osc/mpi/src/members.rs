//! A window's group, and the translation of post's and start's groups into its ranks.
//!
//! Translations are remembered by handle. The host reuses handles, so all are forgotten when any group is freed.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use osc::Rank;
use parking_lot::Mutex;

use crate::failure::{Failure, Outcome, ask, passed_on};
use crate::ffi::*;

/// Enough for a halo exchange that has a group for each face.
const REMEMBERED: usize = 8;

/// Whatever gives a thread a reused handle also orders it after this count.
static GROUPS_FREED: AtomicU64 = AtomicU64::new(0);

/// Call it before the host frees any group.
pub fn forget_translations() {
    GROUPS_FREED.fetch_add(1, Relaxed);
}

pub struct Members {
    pub group: MPI_Group,
    /// Apart, since a start may wait for another thread's post.
    recent: [Mutex<Recent>; 2],
}

#[derive(Clone, Copy)]
pub enum Role {
    Origins,
    Targets,
}

#[derive(Default)]
struct Recent {
    groups_freed: u64,
    groups: Vec<(MPI_Group, Vec<Rank>)>,
}

impl Members {
    pub unsafe fn of(comm: MPI_Comm) -> Outcome<Self> {
        // SAFETY: the caller's promise.
        Ok(Self { group: ask(|group| unsafe { PMPI_Comm_group(comm, group) })?, recent: Default::default() })
    }

    /// Calls `run` with the window's ranks of `group`.
    #[inline(always)]
    pub unsafe fn with_ranks(&self, role: Role, group: MPI_Group, run: impl FnOnce(&[Rank]) -> Outcome) -> Outcome {
        let (recent, freed) = (&mut *self.recent[role as usize].lock(), GROUPS_FREED.load(Relaxed));
        let known = recent.groups.iter().position(|known| known.0 == group).filter(|_| recent.groups_freed == freed);
        // SAFETY: the caller's promise.
        let place = known.map_or_else(|| unsafe { self.translate(group, recent, freed) }, Ok)?;
        run(&recent.groups[place].1)
    }

    #[cold]
    unsafe fn translate(&self, group: MPI_Group, recent: &mut Recent, freed: u64) -> Outcome<usize> {
        if group == handles().group_null || group.key() == 0 {
            return Err(Failure::new(MPI_ERR_GROUP, "the group is MPI_GROUP_NULL"));
        }
        // SAFETY: the caller's promise.
        let size = ask(|size| unsafe { PMPI_Group_size(group, size) })?;
        let (own, mut ranks) = (Vec::from_iter(0..size), vec![0; size as usize]);
        if size != 0 {
            // SAFETY: both arrays have `size` ranks.
            passed_on(unsafe {
                PMPI_Group_translate_ranks(group, size, own.as_ptr(), self.group, ranks.as_mut_ptr())
            })?;
        }
        if let Some(stranger) = ranks.iter().position(|&rank| rank == MPI_UNDEFINED) {
            return Err(Failure::new(MPI_ERR_GROUP, format_args!("rank {stranger} of the group is not in the window")));
        }
        if std::mem::replace(&mut recent.groups_freed, freed) != freed {
            recent.groups.clear();
        }
        recent.groups.truncate(REMEMBERED - 1);
        recent.groups.insert(0, (group, ranks));
        Ok(0)
    }
}

impl Drop for Members {
    fn drop(&mut self) {
        // SAFETY: the reference is our own.
        unsafe { next!(PMPI_Group_free(&raw mut self.group => *mut MPI_Group)) };
    }
}
