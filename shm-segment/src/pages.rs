//! Every call that changes which pages lie under an address.
//!
//! An RDMA stack keeps pages pinned in a cache, by address. It learns that they have changed only by hooking libc's
//! `mmap`, `munmap`, `mremap` and `madvise`, or by userfaultfd, which reports the same calls. So these go through libc
//! and are never raw system calls, and no hole is ever punched in a file with `fallocate`. A cache that missed a change
//! would go on reading and writing the old pages.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::null_mut;

use rustix::io::{Errno, Result};
use rustix::param::page_size;

const READ_WRITE: libc::c_int = libc::PROT_READ | libc::PROT_WRITE;

fn last_error() -> Errno {
    Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::INVAL)
}

fn mapped(address: *mut libc::c_void) -> Result<*mut u8> {
    if address == libc::MAP_FAILED { Err(last_error()) } else { Ok(address.cast()) }
}

/// Address space that cannot be touched.
fn map_placeholder(len: usize) -> Result<*mut u8> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: the kernel picks the address, so nothing is replaced.
    mapped(unsafe { libc::mmap(null_mut(), len, libc::PROT_NONE, flags, -1, 0) })
}

/// New private memory.
pub(crate) fn map_private(len: usize) -> Result<*mut u8> {
    map_anonymous(len, 0)
}

/// The same with its pages, for memory that is about to be filled.
pub(crate) fn map_populated(len: usize) -> Result<*mut u8> {
    map_anonymous(len, libc::MAP_POPULATE)
}

fn map_anonymous(len: usize, more_flags: libc::c_int) -> Result<*mut u8> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | more_flags;
    // SAFETY: the kernel picks the address, so nothing is replaced.
    mapped(unsafe { libc::mmap(null_mut(), len, READ_WRITE, flags, -1, 0) })
}

/// Maps a range of a file at a new address, which is a multiple of `align`.
pub(crate) fn map_file_aligned(len: usize, align: usize, file: BorrowedFd<'_>, offset: u64) -> Result<*mut u8> {
    // The kernel puts a mapping next to the last one. So of many that are alike, most are aligned at the first try.
    // SAFETY: the kernel picks the address, so nothing is replaced.
    let start = mapped(unsafe {
        libc::mmap(null_mut(), len, READ_WRITE, libc::MAP_SHARED, file.as_raw_fd(), offset as libc::off_t)
    })?;
    if start.addr().is_multiple_of(align) {
        return Ok(start);
    }
    // SAFETY: all these ranges lie in mappings that nothing else knows of.
    unsafe {
        unmap(start, len);
        let space = map_placeholder(len + align)?;
        let lead = space.addr().next_multiple_of(align) - space.addr();
        let start = space.add(lead);
        unmap(space, lead);
        unmap(start.add(len), align - lead);
        map_file_over(start, len, file, offset).inspect_err(|_| unmap(start, len))?;
        Ok(start)
    }
}

/// Puts a range of a file in the place of whatever is at `start`.
///
/// # Safety
/// The caller owns those addresses.
pub(crate) unsafe fn map_file_over(start: *mut u8, len: usize, file: BorrowedFd<'_>, offset: u64) -> Result<()> {
    let flags = libc::MAP_SHARED | libc::MAP_FIXED;
    // SAFETY: the caller owns what is replaced.
    mapped(unsafe { libc::mmap(start.cast(), len, READ_WRITE, flags, file.as_raw_fd(), offset as libc::off_t) })?;
    // Some hooks ignore `mmap`, whatever it replaces.
    // SAFETY: the range is a shared mapping now.
    unsafe { announce_change(start, len) };
    Ok(())
}

/// Moves the mapping at `from` over the shared mapping at `to`.
///
/// # Safety
/// The caller owns both ranges.
pub(crate) unsafe fn move_over_shared(from: *mut u8, to: *mut u8, len: usize) -> Result<()> {
    // SAFETY: the caller owns both, and vouches that `to` is shared.
    unsafe {
        // Hooks on `mremap` look only at its source.
        announce_change(to, len);
        mapped(libc::mremap(from.cast(), len, len, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED, to)).map(drop)
    }
}

/// # Safety
/// Nothing uses the range again.
pub(crate) unsafe fn unmap(start: *mut u8, len: usize) {
    if len != 0 {
        // SAFETY: nothing uses the range. A failure only leaves address space in use.
        unsafe { libc::munmap(start.cast(), len) };
    }
}

/// Gives whole pages of a shared file mapping back to the system. They read as zeros afterwards.
///
/// # Safety
/// Nobody, in any process, needs their contents.
pub(crate) unsafe fn discard(start: *mut u8, len: usize) -> Result<()> {
    // SAFETY: nobody needs the contents, and the range stays mapped.
    if unsafe { libc::madvise(start.cast(), len, libc::MADV_REMOVE) } == 0 { Ok(()) } else { Err(last_error()) }
}

/// Makes this process's caches drop the pages that hold these bytes. The contents stay, in the file.
///
/// # Safety
/// All those pages belong to shared file mappings. Private ones would lose their contents.
pub(crate) unsafe fn announce_change(start: *mut u8, len: usize) {
    let lead = start.addr() % page_size();
    let (start, len) = (start.wrapping_sub(lead).cast(), (lead + len).next_multiple_of(page_size()));
    // SAFETY: on a shared mapping this only empties page tables, which the next touch fills again.
    unsafe {
        // After `mlockall` the first is refused, and only a hook would have seen it.
        if libc::madvise(start, len, libc::MADV_DONTNEED) != 0 {
            libc::madvise(start, len, libc::MADV_DONTNEED_LOCKED);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use rustix::fs::{MemfdFlags, memfd_create};

    use super::*;

    #[test]
    fn a_file_is_mapped_at_any_alignment() {
        let (file, page) = (memfd_create("aligned", MemfdFlags::CLOEXEC).unwrap(), page_size());
        rustix::io::pwrite(&file, &[7], page as u64).unwrap();
        for align in [page, 1 << 22, 1 << 30] {
            let start = map_file_aligned(page, align, file.as_fd(), page as u64).unwrap();
            // SAFETY: the page has just been mapped, and is used no more.
            unsafe {
                assert_eq!((start.addr() % align, start.read()), (0, 7));
                unmap(start, page);
            }
        }
    }
}
