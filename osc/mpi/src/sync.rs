//! The synchronisation calls.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use osc::internal::{Core, Lapse};
use osc::{Assert, LockKind};

use crate::failure::{Failure, Outcome, output};
use crate::ffi::*;
use crate::freed::{self, Targets};
use crate::members::Role;
use crate::window::state;

const FENCE: c_int = MPI_MODE_NOSTORE | MPI_MODE_NOPUT | MPI_MODE_NOPRECEDE | MPI_MODE_NOSUCCEED;
const POST: c_int = MPI_MODE_NOCHECK | MPI_MODE_NOSTORE | MPI_MODE_NOPUT;

#[inline(always)]
fn assertions(core: &Core, given: c_int, allowed: c_int) -> Outcome<Assert> {
    if given & !allowed != 0 && !core.tolerates(Lapse::Assertion) {
        return Err(invalid(MPI_ERR_ASSERT, "assertion", given));
    }
    let one = |mode, assert| if given & allowed & mode != 0 { assert } else { Assert::empty() };
    Ok(one(MPI_MODE_NOCHECK, Assert::NO_CHECK)
        | one(MPI_MODE_NOSTORE, Assert::NO_STORE)
        | one(MPI_MODE_NOPUT, Assert::NO_PUT)
        | one(MPI_MODE_NOPRECEDE, Assert::NO_PRECEDE)
        | one(MPI_MODE_NOSUCCEED, Assert::NO_SUCCEED))
}

#[cold]
#[inline(never)]
fn invalid(class: c_int, what: &str, value: c_int) -> Failure {
    Failure::new(class, format_args!("{value} is not a valid {what} for this call"))
}

/// Counts a lock or unlock of `MPI_PROC_NULL`.
#[cold]
unsafe fn count_null_lock(win: MPI_Win, change: isize) -> Outcome {
    // SAFETY: the caller's promise.
    let locks = &unsafe { state(win) }?.null_locks;
    let _ = locks.fetch_update(Relaxed, Relaxed, |open| open.checked_add_signed(change));
    Ok(())
}

/// A lock on `MPI_PROC_NULL` opens an epoch that the engine knows nothing of, and that has nothing to flush.
#[inline(always)]
unsafe fn only_null_is_locked(win: MPI_Win, core: &Core) -> Outcome<bool> {
    // SAFETY: the caller's promise.
    Ok(!core.is_passive() && unsafe { state(win) }?.null_locks.load(Relaxed) != 0)
}

on_window! {
    fn MPI_Win_fence(assert: c_int, win: MPI_Win) => win, |core| {
        freed::report(core, win, Targets::All, core.fence(assertions(core, assert, FENCE)?))
    }

    fn MPI_Win_post(group: MPI_Group, assert: c_int, win: MPI_Win) => win, |core| {
        let assert = assertions(core, assert, POST)?;
        state(win)?.members.with_ranks(Role::Origins, group, |ranks| Ok(core.post(ranks, assert)?))
    }

    fn MPI_Win_start(group: MPI_Group, assert: c_int, win: MPI_Win) => win, |core| {
        let assert = assertions(core, assert, MPI_MODE_NOCHECK)?;
        state(win)?.members.with_ranks(Role::Targets, group, |ranks| Ok(core.start(ranks, assert)?))
    }

    fn MPI_Win_complete(win: MPI_Win) => win, |core| {
        freed::report(core, win, Targets::All, core.complete())
    }

    fn MPI_Win_wait(win: MPI_Win) => win, |core| {
        Ok(core.wait_exposure()?)
    }

    fn MPI_Win_test(win: MPI_Win, flag: *mut c_int) => win, |core| {
        let flag = output(flag, "flag")?;
        *flag = core.test_exposure()?.into();
        Ok(())
    }

    fn MPI_Win_lock(kind: c_int, rank: c_int, assert: c_int, win: MPI_Win) => win, |core| {
        let assert = assertions(core, assert, MPI_MODE_NOCHECK)?;
        let kind = match kind {
            MPI_LOCK_EXCLUSIVE => LockKind::Exclusive,
            MPI_LOCK_SHARED => LockKind::Shared,
            _ => return Err(invalid(MPI_ERR_LOCKTYPE, "lock type", kind)),
        };
        if rank == MPI_PROC_NULL { count_null_lock(win, 1) } else { Ok(core.lock(kind, rank, assert)?) }
    }

    fn MPI_Win_unlock(rank: c_int, win: MPI_Win) => win, |core| {
        if rank == MPI_PROC_NULL {
            return count_null_lock(win, -1);
        }
        freed::report(core, win, Targets::One(rank), core.unlock(rank))
    }

    fn MPI_Win_lock_all(assert: c_int, win: MPI_Win) => win, |core| {
        Ok(core.lock_all(assertions(core, assert, MPI_MODE_NOCHECK)?)?)
    }

    fn MPI_Win_unlock_all(win: MPI_Win) => win, |core| {
        freed::report(core, win, Targets::All, core.unlock_all())
    }

    fn MPI_Win_flush(rank: c_int, win: MPI_Win) => win, |core| quickly(core.flush_quickly(rank)) {
        if rank == MPI_PROC_NULL { Ok(()) } else { freed::report(core, win, Targets::One(rank), core.flush(rank)) }
    }

    fn MPI_Win_flush_local(rank: c_int, win: MPI_Win) => win, |core| quickly(core.flush_local_quickly(rank)) {
        if rank == MPI_PROC_NULL { Ok(()) } else { freed::report(core, win, Targets::One(rank), core.flush_local(rank)) }
    }

    fn MPI_Win_flush_all(win: MPI_Win) => win, |core| {
        if only_null_is_locked(win, core)? { Ok(()) } else { freed::report(core, win, Targets::All, core.flush_all()) }
    }

    fn MPI_Win_flush_local_all(win: MPI_Win) => win, |core| {
        if only_null_is_locked(win, core)? { Ok(()) } else { freed::report(core, win, Targets::All, core.flush_local_all()) }
    }

    fn MPI_Win_sync(win: MPI_Win) => win, |core| {
        core.sync();
        Ok(())
    }
}
