//! Copying to and from another process's private memory, where the system allows it.

use std::io::Error;

use crate::Result;
use crate::error::io;

type Call = unsafe extern "C" fn(
    libc::pid_t,
    *const libc::iovec,
    libc::c_ulong,
    *const libc::iovec,
    libc::c_ulong,
    libc::c_ulong,
) -> isize;

/// Copies `len` bytes from `remote` in process `pid` to `local`.
///
/// # Safety
/// `local` is valid for `len` bytes of writes.
pub unsafe fn read(pid: u32, remote: usize, local: *mut u8, len: usize) -> Result<()> {
    // SAFETY: the caller's promise; the other process is only read.
    unsafe { copy(libc::process_vm_readv, pid, remote, local, len) }
}

/// Copies `len` bytes from `local` to `remote` in process `pid`.
///
/// # Safety
/// That process expects the range to be written.
pub unsafe fn write(pid: u32, remote: usize, local: *const u8, len: usize) -> Result<()> {
    // SAFETY: the caller's promise; this process is only read.
    unsafe { copy(libc::process_vm_writev, pid, remote, local.cast_mut(), len) }
}

unsafe fn copy(call: Call, pid: u32, remote: usize, local: *mut u8, len: usize) -> Result<()> {
    let mut done = 0;
    // One call moves at most 2 GiB.
    while done < len {
        let here = libc::iovec { iov_base: local.wrapping_add(done).cast(), iov_len: len - done };
        let there = libc::iovec { iov_base: std::ptr::without_provenance_mut(remote + done), iov_len: len - done };
        // SAFETY: the vectors describe what is left of the ranges that the caller vouches for.
        match unsafe { call(pid as libc::pid_t, &here, 1, &there, 1, 0) } {
            moved @ 1.. => done += moved as usize,
            _ => return Err(io("cross-process copy")(Error::last_os_error())),
        }
    }
    Ok(())
}
