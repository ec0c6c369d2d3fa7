//! The general path of a communication call: check every argument, and describe each side as a layout.

use std::ffi::c_int;
use std::ptr::null_mut;

use osc::internal::ops::reduce::{Kind, Reduction};
use osc::internal::ops::update::Action;
use osc::internal::{Core, Lapse, Pending, Report};
use osc::{Flavour, Layout, Op};

use crate::decode::shape_of;
use crate::element::{self, Element};
use crate::failure::{Failure, Outcome};
use crate::ffi::*;
use crate::shapes::Elements;
pub use crate::side::Buffer;
use crate::side::{Side, null_buffer};

#[derive(Clone, Copy)]
pub struct Target {
    pub rank: c_int,
    pub displacement: MPI_Aint,
    pub count: MPI_Count,
    pub datatype: MPI_Datatype,
}

impl Target {
    /// As [`Buffer::rebuilt`].
    #[inline(always)]
    pub fn rebuilt(self) -> Self {
        Self { count: std::hint::black_box(self.count), ..self }
    }

    /// Its count and datatype.
    #[inline(always)]
    fn as_buffer(self) -> Buffer {
        Buffer { at: null_mut(), count: self.count, datatype: self.datatype }
    }

    /// The displacement for the engine. In a dynamic window the layout may hold the addresses, and takes up a
    /// negative one.
    #[inline(always)]
    fn place(self, core: &Core, layout: &mut Layout) -> Outcome<u64> {
        match u64::try_from(self.displacement) {
            Ok(displacement) => Ok(displacement),
            Err(_) if core.flavour() == Flavour::Dynamic => {
                *layout = layout.clone().shift(self.displacement)?;
                Ok(0)
            }
            Err(_) => {
                Err(Failure::new(MPI_ERR_DISP, format_args!("the displacement {} is negative", self.displacement)))
            }
        }
    }
}

/// A put or a get.
#[inline(never)]
pub unsafe fn copy(core: &Core, action: Action, buffer: Buffer, target: Target, report: Report) -> Outcome<Pending> {
    // SAFETY: the caller's promise. Fitting only shortens a layout.
    unsafe {
        let (mut local, mut remote) = (Side::unused(), Side::unused());
        local.describe(buffer, false)?;
        remote.describe(target.as_buffer(), false)?;
        if target.rank == MPI_PROC_NULL {
            return Ok(Pending::DONE);
        }
        local.check_address()?;
        if action.fetches() { local.fit(remote.shape.bytes.len()) } else { remote.fit(local.shape.bytes.len()) }?;
        let displacement = target.place(core, &mut remote.shape.bytes)?;
        let side = (local.at, &local.shape.bytes);
        Ok(core.access(target.rank, displacement, &remote.shape.bytes, action, side, side, 1, report)?)
    }
}

/// An accumulate, which fetches if it has a result.
#[inline(never)]
pub unsafe fn reduce(
    core: &Core,
    origin: Buffer,
    result: Option<Buffer>,
    target: Target,
    op: MPI_Op,
    report: Report,
) -> Outcome<Pending> {
    let fetches = result.is_some();
    let op = match element::op(op) {
        Some(Op::NoOp) if !fetches => return Err(Failure::new(MPI_ERR_OP, "MPI_NO_OP is only for calls that fetch")),
        Some(op) => op,
        None => return Err(Failure::new(MPI_ERR_OP, "one-sided calls take only predefined operators")),
    };
    // SAFETY: the caller's promise. The sides have one kind of element, so their blocks are whole numbers of it.
    unsafe {
        let describe = |[from, to, remote]: [&mut Side; 3], whole| {
            if op != Op::NoOp {
                from.describe(origin, whole)?;
            }
            if let Some(result) = result {
                to.describe(result, whole)?;
            }
            remote.describe(target.as_buffer(), whole)
        };
        let (mut origin, mut result, mut remote) = (Side::unused(), Side::unused(), Side::unused());
        describe([&mut origin, &mut result, &mut remote], true)?;
        let elements = remote.shape.elements.and(origin.shape.elements).and(result.shape.elements);
        let reduction = match elements {
            Elements::One(element) => element.reduction(op, core)?,
            Elements::None => Reduction::new(Kind::U8, Op::NoOp)?,
            Elements::Mixed if matches!(op, Op::Replace | Op::NoOp) && core.tolerates(Lapse::MixedTypes) => {
                describe([&mut origin, &mut result, &mut remote], false)?;
                Reduction::new(Kind::U8, op)?
            }
            Elements::Mixed => {
                mixed_integers(core, remote.shape.elements, [origin.shape.elements, result.shape.elements], op)?
            }
        };
        if target.rank == MPI_PROC_NULL {
            return Ok(Pending::DONE);
        }
        origin.check_address().and(result.check_address())?;
        if op != Op::NoOp {
            remote.fit(origin.shape.bytes.len())?;
        }
        result.fit(remote.shape.bytes.len())?;

        let mut copied = origin.overlaps(&result).then(|| origin.pack());
        if let Some(copied) = &mut copied {
            (origin.at, origin.shape.bytes) = (copied.as_mut_ptr(), Layout::contiguous(copied.len()));
        }
        let displacement = target.place(core, &mut remote.shape.bytes)?;
        let action = if fetches { Action::Fetch(reduction) } else { Action::Accumulate(reduction) };
        let origin = (origin.at, &origin.shape.bytes);
        if fetches && matches!(elements, Elements::One(element) if element.kind == Kind::I16_I32) {
            // The engine fetches whole elements, which would fill the holes of the result.
            let mut pairs = vec![0; result.shape.bytes.len()];
            let staged = (pairs.as_mut_ptr(), &Layout::contiguous(pairs.len()));
            core.wait_for(core.access(
                target.rank,
                displacement,
                &remote.shape.bytes,
                action,
                origin,
                staged,
                1,
                Report::ToWaiter,
            )?)?;
            result.unpack_short_pairs(&pairs);
            return Ok(Pending::DONE);
        }
        let result = (result.at, &result.shape.bytes);
        let pending = core.access(target.rank, displacement, &remote.shape.bytes, action, origin, result, 1, report)?;
        Ok(if copied.is_some() { core.release_origin(pending)? } else { pending })
    }
}

/// The reduction of the target's integers, if the other sides' differ from them only in their sign.
#[cold]
fn mixed_integers(core: &Core, target: Elements, others: [Elements; 2], op: Op) -> Outcome<Reduction> {
    let alike = |element: &Element| {
        others.iter().all(|other| {
            matches!(other, Elements::None) || other.one().is_some_and(|other| other.is_integer_as(*element))
        })
    };
    match target.one().filter(alike) {
        Some(element) if core.tolerates(Lapse::MixedTypes) => element.reduction(op, core),
        _ => Err(Failure::new(MPI_ERR_TYPE, "the datatypes are not all made of one predefined datatype")),
    }
}

/// `MPI_Fetch_and_op`.
#[cold]
#[inline(never)]
pub unsafe fn fetch_one(core: &Core, origin: *mut u8, result: *mut u8, target: Target, op: MPI_Op) -> Outcome {
    let one = |at| Buffer { at, count: 1, datatype: target.datatype };
    // SAFETY: the caller's promise.
    unsafe {
        if !shape_of(target.datatype)?.is_predefined && !core.tolerates(Lapse::AtomicType) {
            return Err(Failure::new(MPI_ERR_TYPE, "this call takes only predefined datatypes"));
        }
        reduce(core, one(origin), Some(one(result)), target, op, Report::AtFlush).map(drop)
    }
}

/// The kind of a compare-and-swap, or none if its target is `MPI_PROC_NULL`.
#[cold]
#[inline(never)]
pub unsafe fn check_swap(core: &Core, has_buffers: bool, target: Target) -> Outcome<Option<Kind>> {
    let unfit = || Failure::new(MPI_ERR_TYPE, "this call takes only predefined integer, logical and byte datatypes");
    // SAFETY: the caller vouches for the datatype.
    let shape = unsafe { shape_of(target.datatype) }?;
    let allowed = shape.elements.one().filter(|element| shape.is_predefined && element.is_comparable());
    // Hosts compare the bytes of anything.
    let by_bytes = || element::unsigned(shape.dense_size()?).filter(|_| core.tolerates(Lapse::AtomicType));
    let kind = allowed.map(|element| element.kind).or_else(by_bytes).ok_or_else(unfit)?;
    if target.rank == MPI_PROC_NULL {
        return Ok(None);
    }
    target.place(core, &mut Layout::contiguous(0))?;
    if has_buffers { Ok(Some(kind)) } else { Err(null_buffer()) }
}
