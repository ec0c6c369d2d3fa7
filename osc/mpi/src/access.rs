//! The communication calls. Equal counts of one dense datatype go straight to the engine's inlined path; everything
//! else goes to [`crate::patch`], and what is not rows, errors included, on to [`crate::transfer`].

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use osc::Op;
use osc::internal::ops::update::Action;
use osc::internal::{Core, Pending, Report};

use crate::datatype::Datatype;
use crate::element;
use crate::failure::{Failure, Outcome};
use crate::ffi::*;
use crate::request::issue;
use crate::transfer::{self, Buffer, Target};
use crate::{patch, quick};

/// The target's datatype, if the buffer has the same, and neither needs a closer look.
#[inline(always)]
unsafe fn matching<'a>(buffer: Buffer, target: Target) -> Option<&'a Datatype> {
    let same = buffer.datatype == target.datatype && buffer.count == target.count;
    let plain = (1..=c_int::MAX.into()).contains(&target.count) && target.rank >= 0 && target.displacement >= 0;
    // SAFETY: the caller's promise.
    if same && plain && !buffer.at.is_null() { unsafe { Datatype::known(target.datatype) } } else { None }
}

/// The bytes of a transfer that is one block on both sides.
#[inline(always)]
unsafe fn block(buffer: Buffer, target: Target) -> Option<usize> {
    // SAFETY: the caller's promise.
    unsafe { matching(buffer, target) }?.dense.checked_mul(target.count as usize).filter(|&len| len != 0)
}

#[inline(always)]
unsafe fn put(core: &Core, origin: Buffer, target: Target, report: Report) -> Outcome<Pending> {
    // SAFETY: the caller's promise.
    unsafe {
        match block(origin, target) {
            Some(len) => Ok(core.put(target.rank, target.displacement as u64, origin.at, len, report)?),
            None => patch::copy(core, Action::Put, origin.rebuilt(), target.rebuilt(), report),
        }
    }
}

#[inline(always)]
unsafe fn get(core: &Core, result: Buffer, target: Target, report: Report) -> Outcome<Pending> {
    // SAFETY: the caller's promise.
    unsafe {
        match block(result, target) {
            Some(len) => Ok(core.get(target.rank, target.displacement as u64, result.at, len, report)?),
            None => patch::copy(core, Action::Get, result.rebuilt(), target.rebuilt(), report),
        }
    }
}

#[inline(always)]
unsafe fn accumulate(core: &Core, origin: Buffer, target: Target, op: MPI_Op, report: Report) -> Outcome<Pending> {
    // SAFETY: the caller's promise.
    unsafe {
        if let Some(datatype) = matching(origin, target)
            && let Some(reduction) = element::op(op).filter(|&op| op != Op::NoOp).and_then(|op| datatype.packed(op))
        {
            let (displacement, count) = (target.displacement as u64, target.count as usize);
            return Ok(core.accumulate(target.rank, displacement, reduction, origin.at, null_mut(), count, report)?);
        }
        patch::accumulate(core, origin.rebuilt(), target.rebuilt(), op, report)
    }
}

/// A fetching accumulate that needs no closer look.
#[inline(always)]
unsafe fn fetch_packed(
    core: &Core,
    origin: Buffer,
    result: Buffer,
    target: Target,
    op: MPI_Op,
    report: Report,
) -> Option<Outcome<Pending>> {
    // SAFETY: the caller's promise.
    unsafe {
        let op = element::op(op)?;
        let (reduction, count) = (matching(result, target)?.packed(op)?, target.count as usize);
        let apart = origin.at.addr().abs_diff(result.at.addr()) >= count * reduction.size();
        let same = origin.datatype == result.datatype && origin.count == result.count;
        if op != Op::NoOp && !(same && apart && !origin.at.is_null()) {
            return None;
        }
        let issued =
            core.accumulate(target.rank, target.displacement as u64, reduction, origin.at, result.at, count, report);
        Some(issued.map_err(Failure::from))
    }
}

#[inline(always)]
unsafe fn get_accumulate(
    core: &Core,
    origin: Buffer,
    result: Buffer,
    target: Target,
    op: MPI_Op,
    report: Report,
) -> Outcome<Pending> {
    // SAFETY: the caller's promise.
    unsafe {
        match fetch_packed(core, origin, result, target, op, report) {
            Some(outcome) => outcome,
            None => patch::get_accumulate(core, origin.rebuilt(), result.rebuilt(), target.rebuilt(), op, report),
        }
    }
}

macro_rules! with_count {
    ($count:ty: $put:ident $get:ident $accumulate:ident $get_accumulate:ident, $finish:ident $($request:ident)?, quickly: $tries:literal) => {
        on_window! {
            fn $put(
                origin: *const c_void, origin_count: $count, origin_type: MPI_Datatype,
                rank: c_int, displacement: MPI_Aint, count: $count, datatype: MPI_Datatype,
                win: MPI_Win $(, $request: *mut MPI_Request)?
            ) => win, |core| quickly($tries && quick::put(
                core, Buffer::new(origin, origin_count as _, origin_type),
                Target { rank, displacement, count: count as _, datatype },
            ).is_some()) {
                let target = Target { rank, displacement, count: count as _, datatype };
                let origin = Buffer::new(origin, origin_count as _, origin_type);
                $finish(core, win, rank, $($request,)? #[inline(always)] |report| put(core, origin, target, report))
            }

            fn $get(
                result: *mut c_void, result_count: $count, result_type: MPI_Datatype,
                rank: c_int, displacement: MPI_Aint, count: $count, datatype: MPI_Datatype,
                win: MPI_Win $(, $request: *mut MPI_Request)?
            ) => win, |core| quickly($tries && quick::get(
                core, Buffer::new(result, result_count as _, result_type),
                Target { rank, displacement, count: count as _, datatype },
            ).is_some()) {
                let target = Target { rank, displacement, count: count as _, datatype };
                let result = Buffer::new(result, result_count as _, result_type);
                $finish(core, win, rank, $($request,)? #[inline(always)] |report| get(core, result, target, report))
            }

            fn $accumulate(
                origin: *const c_void, origin_count: $count, origin_type: MPI_Datatype,
                rank: c_int, displacement: MPI_Aint, count: $count, datatype: MPI_Datatype,
                op: MPI_Op, win: MPI_Win $(, $request: *mut MPI_Request)?
            ) => win, |core| quickly($tries && quick::accumulate(
                core, Buffer::new(origin, origin_count as _, origin_type),
                Target { rank, displacement, count: count as _, datatype }, op,
            ).is_some()) {
                let target = Target { rank, displacement, count: count as _, datatype };
                let origin = Buffer::new(origin, origin_count as _, origin_type);
                $finish(core, win, rank, $($request,)? #[inline(always)] |report| accumulate(core, origin, target, op, report))
            }

            fn $get_accumulate(
                origin: *const c_void, origin_count: $count, origin_type: MPI_Datatype,
                result: *mut c_void, result_count: $count, result_type: MPI_Datatype,
                rank: c_int, displacement: MPI_Aint, count: $count, datatype: MPI_Datatype,
                op: MPI_Op, win: MPI_Win $(, $request: *mut MPI_Request)?
            ) => win, |core| {
                let target = Target { rank, displacement, count: count as _, datatype };
                let origin = Buffer::new(origin, origin_count as _, origin_type);
                let result = Buffer::new(result, result_count as _, result_type);
                $finish(core, win, rank, $($request,)? #[inline(always)] |report| get_accumulate(core, origin, result, target, op, report))
            }
        }
    };
}

/// Runs an operation that the next synchronisation call will complete.
#[inline(always)]
fn leave(_: &Core, _: MPI_Win, _: c_int, operation: impl FnOnce(Report) -> Outcome<Pending>) -> Outcome {
    operation(Report::AtFlush).map(drop)
}

with_count!(c_int: MPI_Put MPI_Get MPI_Accumulate MPI_Get_accumulate, leave, quickly: true);
with_count!(c_int: MPI_Rput MPI_Rget MPI_Raccumulate MPI_Rget_accumulate, issue request, quickly: false);
#[cfg(large_counts)]
with_count!(MPI_Count: MPI_Put_c MPI_Get_c MPI_Accumulate_c MPI_Get_accumulate_c, leave, quickly: true);
#[cfg(large_counts)]
with_count!(MPI_Count: MPI_Rput_c MPI_Rget_c MPI_Raccumulate_c MPI_Rget_accumulate_c, issue request, quickly: false);

on_window! {
    fn MPI_Fetch_and_op(
        origin: *const c_void, result: *mut c_void, datatype: MPI_Datatype,
        rank: c_int, displacement: MPI_Aint, op: MPI_Op, win: MPI_Win,
    ) => win, |core| quickly(quick::fetch(core, origin, result, Target { rank, displacement, count: 1, datatype }, op).is_some()) {
        let target = Target { rank, displacement, count: 1, datatype };
        let (origin, result) = (Buffer::new(origin, 1, datatype), Buffer::new(result, 1, datatype));
        match fetch_packed(core, origin, result, target, op, Report::AtFlush) {
            Some(outcome) => outcome.map(drop),
            None => transfer::fetch_one(core, origin.at, result.at, target.rebuilt(), op),
        }
    }

    fn MPI_Compare_and_swap(
        new: *const c_void, compare: *const c_void, result: *mut c_void, datatype: MPI_Datatype,
        rank: c_int, displacement: MPI_Aint, win: MPI_Win,
    ) => win, |core| quickly(quick::swap(core, [new, compare], result, Target { rank, displacement, count: 1, datatype }).is_some()) {
        let target = Target { rank, displacement, count: 1, datatype };
        let complete = !new.is_null() && !compare.is_null();
        let known = matching(Buffer::new(result, 1, datatype), target).and_then(|datatype| datatype.comparable);
        let kind = match known.filter(|_| complete) {
            Some(kind) => kind,
            None => match transfer::check_swap(core, complete && !result.is_null(), target.rebuilt())? {
                Some(kind) => kind,
                None => return Ok(()),
            },
        };
        core.compare_swap(rank, displacement as u64, kind, [new.cast(), compare.cast()], result.cast(), Report::AtFlush)?;
        Ok(())
    }
}
