//! The host's communicator calls, for the engine's glue.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use osc::Op;
use osc::internal::host::{Mpi, OnCopy, OnDelete};

use crate::ffi::*;

/// The MPI that the library was built for, by the names that no profiler sees.
pub struct Pmpi;

// SAFETY: each method makes the call of its name.
unsafe impl Mpi for Pmpi {
    type Comm = MPI_Comm;

    fn comm_self() -> MPI_Comm {
        handles().comm_self
    }

    fn comm_world() -> MPI_Comm {
        handles().comm_world
    }

    fn comm_number(comm: MPI_Comm) -> u64 {
        comm.key() as u64
    }

    fn initialized(flag: &mut c_int) -> c_int {
        // SAFETY: it may be called at any time.
        unsafe { PMPI_Initialized(flag) }
    }

    fn finalized(flag: &mut c_int) -> c_int {
        // SAFETY: it may be called at any time.
        unsafe { PMPI_Finalized(flag) }
    }

    unsafe fn comm_test_inter(comm: MPI_Comm, flag: &mut c_int) -> c_int {
        // SAFETY: the caller vouches for the handle.
        unsafe { PMPI_Comm_test_inter(comm, flag) }
    }

    unsafe fn comm_rank(comm: MPI_Comm, rank: &mut c_int) -> c_int {
        // SAFETY: the caller vouches for the handle.
        unsafe { PMPI_Comm_rank(comm, rank) }
    }

    unsafe fn comm_size(comm: MPI_Comm, size: &mut c_int) -> c_int {
        // SAFETY: the caller vouches for the handle.
        unsafe { PMPI_Comm_size(comm, size) }
    }

    unsafe fn comm_create_keyval(copy: OnCopy<MPI_Comm>, delete: OnDelete<MPI_Comm>, key: &mut c_int) -> c_int {
        // SAFETY: the caller may call MPI, and the callbacks have the types that it asks for.
        unsafe { PMPI_Comm_create_keyval(Some(copy), Some(delete), key, std::ptr::null_mut()) }
    }

    unsafe fn comm_set_attr(comm: MPI_Comm, key: c_int, value: *mut c_void) -> c_int {
        // SAFETY: the caller vouches for the handle and the key.
        unsafe { PMPI_Comm_set_attr(comm, key, value) }
    }

    unsafe fn comm_free_keyval(key: &mut c_int) -> c_int {
        // SAFETY: the caller vouches for the key.
        unsafe { PMPI_Comm_free_keyval(key) }
    }

    unsafe fn allgather(comm: MPI_Comm, mine: *const c_void, all: *mut c_void, len: c_int) -> c_int {
        // SAFETY: the caller vouches for the handle and both buffers.
        unsafe { PMPI_Allgather(mine, len, handles().byte, all, len, handles().byte, comm) }
    }

    unsafe fn allreduce(comm: MPI_Comm, mine: *const c_void, all: *mut c_void, len: c_int) -> c_int {
        // SAFETY: the caller vouches for the handle and both buffers.
        unsafe { PMPI_Allreduce(mine, all, len, handles().byte, handles().ops[Op::BitOr as usize], comm) }
    }

    unsafe fn iprobe(comm: MPI_Comm, tag: c_int, flag: &mut c_int) -> c_int {
        let mut status = MaybeUninit::uninit();
        // SAFETY: the caller vouches for the handle, and the status is only written.
        unsafe { PMPI_Iprobe(MPI_ANY_SOURCE, tag, comm, flag, status.as_mut_ptr()) }
    }
}
