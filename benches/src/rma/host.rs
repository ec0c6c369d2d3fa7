//! The host MPI's own windows, through `mpi::ffi`.
//!
//! A call on a window that fails ends the job, by MPI's default handler, so no code is looked at after creation.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use mpi::ffi;
use mpi::topology::{SimpleCommunicator, UserGroup};
use mpi::traits::{AsRaw, Communicator, Group as _};
use osc::{LockKind, Rank, Result};

use super::{Lacking, Place, Rma};
use crate::cli::Flavour;
use crate::group::Group;
use crate::memory::{Aligned, Cell};

/// Makes an MPI call on a live window.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {{
        // SAFETY: the handles are live, and by the rule of `Rma` each buffer outlasts its operation.
        unsafe { ffi::$function($($argument),*) };
        Ok(())
    }};
}

pub struct Host<E> {
    win: ffi::MPI_Win,
    flavour: Flavour,
    rank: Rank,
    memory: *mut E,
    len: usize,
    bases: Vec<u64>,
    partner: UserGroup,
    _heap: Option<Aligned<E>>,
}

// SAFETY: the cases that use threads are never given to the host: see `Work::suits_host`.
unsafe impl<E> Sync for Host<E> {}

/// Open MPI 4's default component crashes in compare-and-swap between neighbours, and would take the run with it.
pub fn check_compare_swap() -> Result<(), Lacking> {
    let is_open_mpi_4 = mpi::environment::library_version().is_ok_and(|version| version.starts_with("Open MPI v4"));
    let avoids_rdma = std::env::var("OMPI_MCA_osc").is_ok_and(|list| list.starts_with('^') == list.contains("rdma"));
    if is_open_mpi_4 && !avoids_rdma {
        return Err(Lacking("host left out: osc/rdma crashes here, so pass --mca osc sm,pt2pt".into()));
    }
    Ok(())
}

impl<E: Cell> Host<E> {
    /// Fails with [`Lacking`] on all ranks if the host cannot make such a window.
    pub fn open(group: Group<'_>, flavour: Flavour, len: usize) -> anyhow::Result<Self> {
        let world = SimpleCommunicator::world();
        let mut heap = (flavour == Flavour::Heap).then(|| Aligned::<E>::new(len, |_| 0));
        let mut memory: *mut c_void = heap.as_mut().map_or(null_mut(), |heap| heap.as_mut_ptr().cast());
        let (bytes, comm) = ((len * size_of::<E>()) as ffi::MPI_Aint, world.as_raw());
        // SAFETY: each pointer is to a live local, or to `bytes` of memory that is kept until `free`.
        let (win, code) = unsafe {
            let (mut win, info, out) = (ffi::RSMPI_WIN_NULL, ffi::RSMPI_INFO_NULL, (&raw mut memory).cast());
            if from_allocator(flavour) {
                ffi::MPI_Alloc_mem(bytes, info, out);
            }
            ffi::MPI_Comm_set_errhandler(comm, ffi::RSMPI_ERRORS_RETURN);
            let code = match flavour {
                Flavour::Allocate => ffi::MPI_Win_allocate(bytes, 1, info, comm, out, &mut win),
                Flavour::Shared => ffi::MPI_Win_allocate_shared(bytes, 1, info, comm, out, &mut win),
                Flavour::Create | Flavour::Heap => ffi::MPI_Win_create(memory, bytes, 1, info, comm, &mut win),
                Flavour::Dynamic => ffi::MPI_Win_create_dynamic(info, comm, &mut win),
            };
            ffi::MPI_Comm_set_errhandler(comm, ffi::RSMPI_ERRORS_ARE_FATAL);
            if code == 0 && flavour == Flavour::Dynamic {
                ffi::MPI_Win_attach(win, memory, bytes);
            } else if code != 0 && from_allocator(flavour) {
                ffi::MPI_Free_mem(memory);
            }
            (win, code)
        };
        if group.gather(code)?.iter().any(|&code| code != 0) {
            // A window that only some ranks got cannot be freed, and is never used.
            return Err(Lacking(format!("the host has no {} window here", flavour.name())).into());
        }
        let bases = group.gather(if flavour == Flavour::Dynamic { memory.addr() as u64 } else { 0 })?;
        let partner = world.group().include(&[group.partner().unwrap_or(0)]);
        Ok(Self { win, flavour, rank: group.rank(), memory: memory.cast(), len, bases, partner, _heap: heap })
    }

    /// The address of `len` of this rank's elements.
    #[inline(always)]
    fn range(&self, start: usize, len: usize) -> *mut E {
        assert!(start + len <= self.len);
        self.memory.wrapping_add(start)
    }
}

fn from_allocator(flavour: Flavour) -> bool {
    matches!(flavour, Flavour::Create | Flavour::Dynamic)
}

#[inline(always)]
fn parts<E: Cell>(slice: &[E], place: Place) -> (c_int, ffi::MPI_Datatype, ffi::MPI_Aint) {
    (slice.len() as c_int, E::datatype(), place.offset as ffi::MPI_Aint)
}

impl<E: Cell> Rma<E> for Host<E> {
    const UNIT: u64 = size_of::<E>() as u64;

    type Epoch<'w> = ();
    type LockAll<'w> = &'w ();
    type Lock<'w> = &'w ();
    type Fence<'w> = &'w ();
    type Started<'w> = &'w ();

    fn base(&self, rank: Rank) -> Place {
        Place { rank, offset: self.bases[rank as usize] }
    }

    fn path(&self, _: Rank) -> Option<osc::Path> {
        None
    }

    fn free(mut self) -> Result<()> {
        // SAFETY: no epoch is open, and the memory is released after its window.
        unsafe {
            if self.flavour == Flavour::Dynamic {
                ffi::MPI_Win_detach(self.win, self.memory.cast());
            }
            ffi::MPI_Win_free(&mut self.win);
            if from_allocator(self.flavour) {
                ffi::MPI_Free_mem(self.memory.cast());
            }
        }
        Ok(())
    }

    fn write(&self, start: usize, from: &[E]) -> Result<()> {
        let epoch = self.lock(LockKind::Exclusive, self.rank)?;
        // SAFETY: the range is in the window, which is locked.
        unsafe { self.range(start, from.len()).copy_from(from.as_ptr(), from.len()) };
        self.unlock(epoch, self.rank)
    }

    fn read(&self, start: usize, into: &mut [E]) -> Result<()> {
        let epoch = self.lock(LockKind::Exclusive, self.rank)?;
        // SAFETY: the range is in the window, which is locked.
        unsafe { self.range(start, into.len()).copy_to(into.as_mut_ptr(), into.len()) };
        self.unlock(epoch, self.rank)
    }

    #[inline(always)]
    fn load(&self, index: usize) -> Result<E> {
        // SAFETY: the element is in the window. This is how C programs poll one.
        Ok(unsafe { self.range(index, 1).read_volatile() })
    }

    #[inline(always)]
    fn poll(&self, turn: u32) {
        // SAFETY: the window is live and in a passive epoch.
        unsafe { ffi::MPI_Win_sync(self.win) };
        // Not every MPI makes progress in a sync.
        if turn.is_multiple_of(16) {
            mpi::traits::Source::immediate_probe(&SimpleCommunicator::world().any_process());
        }
    }

    #[inline(always)]
    fn lock_all(&self) -> Result<&()> {
        call!(MPI_Win_lock_all(0, self.win)).map(|()| &())
    }

    #[inline(always)]
    fn flush(&self, (): &&(), rank: Rank) -> Result<()> {
        call!(MPI_Win_flush(rank, self.win))
    }

    #[inline(always)]
    fn unlock_all(&self, (): &()) -> Result<()> {
        call!(MPI_Win_unlock_all(self.win))
    }

    #[inline(always)]
    fn lock(&self, kind: LockKind, rank: Rank) -> Result<&()> {
        let kind = if kind == LockKind::Shared { ffi::MPI_LOCK_SHARED } else { ffi::MPI_LOCK_EXCLUSIVE };
        call!(MPI_Win_lock(kind as c_int, rank, 0, self.win)).map(|()| &())
    }

    #[inline(always)]
    fn unlock(&self, (): &(), rank: Rank) -> Result<()> {
        call!(MPI_Win_unlock(rank, self.win))
    }

    #[inline(always)]
    fn first_fence(&self) -> Result<&()> {
        call!(MPI_Win_fence(0, self.win)).map(|()| &())
    }

    #[inline(always)]
    fn fence(&self, (): &mut &()) -> Result<()> {
        call!(MPI_Win_fence(0, self.win))
    }

    #[inline(always)]
    fn last_fence(&self, (): &()) -> Result<()> {
        call!(MPI_Win_fence(ffi::MPI_MODE_NOSUCCEED as c_int, self.win))
    }

    #[inline(always)]
    fn post(&self, _: Rank) -> Result<()> {
        call!(MPI_Win_post(self.partner.as_raw(), 0, self.win))
    }

    #[inline(always)]
    fn wait(&self) -> Result<()> {
        call!(MPI_Win_wait(self.win))
    }

    #[inline(always)]
    fn start(&self, _: Rank) -> Result<&()> {
        call!(MPI_Win_start(self.partner.as_raw(), 0, self.win)).map(|()| &())
    }

    #[inline(always)]
    fn complete(&self, (): &()) -> Result<()> {
        call!(MPI_Win_complete(self.win))
    }

    #[inline(always)]
    fn put(&self, (): &(), origin: &[E], to: Place) -> Result<()> {
        let (count, kind, at) = parts(origin, to);
        call!(MPI_Put(origin.as_ptr().cast(), count, kind, to.rank, at, count, kind, self.win))
    }

    #[inline(always)]
    fn get(&self, (): &(), result: &mut [E], from: Place) -> Result<()> {
        let (count, kind, at) = parts(result, from);
        call!(MPI_Get(result.as_mut_ptr().cast(), count, kind, from.rank, at, count, kind, self.win))
    }

    #[inline(always)]
    fn add(&self, (): &(), origin: &[E], to: Place) -> Result<()> {
        let (count, kind, at) = parts(origin, to);
        call!(MPI_Accumulate(origin.as_ptr().cast(), count, kind, to.rank, at, count, kind, ffi::RSMPI_SUM, self.win))
    }

    #[inline(always)]
    fn get_add(&self, (): &(), origin: &[E], result: &mut [E], place: Place) -> Result<()> {
        let ((n, kind, at), from, into) = (parts(origin, place), origin.as_ptr().cast(), result.as_mut_ptr().cast());
        call!(MPI_Get_accumulate(from, n, kind, into, n, kind, place.rank, at, n, kind, ffi::RSMPI_SUM, self.win))
    }

    #[inline(always)]
    fn fetch_add(&self, (): &(), value: &E, old: &mut E, at: Place) -> Result<()> {
        let (value, old) = ((&raw const *value).cast(), (&raw mut *old).cast());
        call!(MPI_Fetch_and_op(value, old, E::datatype(), at.rank, at.offset as _, ffi::RSMPI_SUM, self.win))
    }

    #[inline(always)]
    fn compare_swap(&self, (): &(), new: &E, compare: &E, old: &mut E, at: Place) -> Result<()> {
        let (new, compare, old) = ((&raw const *new).cast(), (&raw const *compare).cast(), (&raw mut *old).cast());
        call!(MPI_Compare_and_swap(new, compare, old, E::datatype(), at.rank, at.offset as _, self.win))
    }
}
