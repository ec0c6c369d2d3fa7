//! Asking the kernel whether this process's own addresses may be touched, without a signal if they may not.

use std::ptr;

use rustix::param::page_size;

/// Whether every page of `len` bytes at `start` can be read, and written too if `writes`. It changes nothing.
///
/// The answer holds until somebody unmaps or protects those pages.
pub fn is_accessible(start: usize, len: usize, writes: bool) -> bool {
    let Some(end) = start.checked_add(len) else { return false };
    // A word within the range, or the one that holds its first byte.
    let words = (start / page_size() * page_size()..end).step_by(page_size()).map(|page| page.max(start & !3));
    words.into_iter().all(|word| probe(word, writes))
}

/// Futex calls work on every kernel and under every container's filter, which cross-process copy does not.
fn probe(word: usize, writes: bool) -> bool {
    let (word, own) = (ptr::without_provenance::<u32>(word), 0u32);
    // SAFETY: the kernel checks the address. The first call adds 0 to the word, atomically, and the second only compares
    // it. At worst one wakes a sleeper for nothing, which futexes allow.
    let answer = unsafe {
        if writes {
            let add_nothing = libc::FUTEX_OP(libc::FUTEX_OP_ADD, 0, libc::FUTEX_OP_CMP_EQ, 0x7a5);
            libc::syscall(
                libc::SYS_futex,
                &raw const own,
                libc::FUTEX_WAKE_OP | libc::FUTEX_PRIVATE_FLAG,
                0,
                0,
                word,
                add_nothing,
            )
        } else {
            libc::syscall(
                libc::SYS_futex,
                word,
                libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG,
                0,
                0,
                &raw const own,
                0x7a5,
            )
        }
    };
    answer >= 0 || std::io::Error::last_os_error().raw_os_error() == Some(libc::EAGAIN)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pages;

    #[test]
    fn each_page_counts_and_nothing_changes() {
        let (page, start) = (page_size(), pages::map_private(3 * page_size()).unwrap());
        // SAFETY: the three pages are ours.
        unsafe {
            start.write_bytes(7, 3 * page);
            assert_eq!(libc::mprotect(start.add(page).cast(), page, libc::PROT_READ), 0);
            assert_eq!(libc::mprotect(start.add(2 * page).cast(), page, libc::PROT_NONE), 0);
        }
        let access = |from: usize, len| [false, true].map(|writes| is_accessible(start.addr() + from, len, writes));
        assert_eq!(access(1, page - 1), [true, true]);
        assert_eq!(access(1, page), [true, false]);
        assert_eq!(access(2 * page - 1, 2), [false, false]);
        assert!(!is_accessible(8, 8, false) && !is_accessible(usize::MAX - 3, 8, false));
        // SAFETY: the first page is readable.
        assert!(unsafe { std::slice::from_raw_parts(start, page) }.iter().all(|&byte| byte == 7));
    }
}
