//! The general path of a communication call: check every argument, and describe each side as a layout.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use osc::internal::ops::reduce::{Kind, Reduction};
use osc::internal::ops::update::Action;
use osc::internal::{Core, Lapse, Pending, Report};
use osc::{Flavour, Layout, Op};

use crate::datatype::Datatype;
use crate::decode::Elements;
use crate::element::{self, Element};
use crate::failure::{Failure, Outcome};
use crate::ffi::*;

#[derive(Clone, Copy)]
pub struct Buffer {
    pub at: *mut u8,
    pub count: MPI_Count,
    pub datatype: MPI_Datatype,
}

#[derive(Clone, Copy)]
pub struct Target {
    pub rank: c_int,
    pub displacement: MPI_Aint,
    pub count: MPI_Count,
    pub datatype: MPI_Datatype,
}

impl Buffer {
    #[inline(always)]
    pub fn new(at: *const c_void, count: MPI_Count, datatype: MPI_Datatype) -> Self {
        Self { at: at.cast_mut().cast(), count, datatype }
    }

    /// A copy for a call out of line, so that the original can stay in registers on the inlined path.
    #[inline(always)]
    pub fn rebuilt(self) -> Self {
        Self { at: self.at, count: self.count, datatype: self.datatype }
    }
}

impl Target {
    /// As [`Buffer::rebuilt`].
    #[inline(always)]
    pub fn rebuilt(self) -> Self {
        Self { rank: self.rank, displacement: self.displacement, count: self.count, datatype: self.datatype }
    }

    /// The displacement for the engine. In a dynamic window the layout may hold the addresses, and takes up a
    /// negative one.
    fn place(self, core: &Core, layout: Layout) -> Outcome<(u64, Layout)> {
        match u64::try_from(self.displacement) {
            Ok(displacement) => Ok((displacement, layout)),
            Err(_) if core.flavour() == Flavour::Dynamic => Ok((0, layout.shift(self.displacement)?)),
            Err(_) => {
                Err(Failure::new(MPI_ERR_DISP, format_args!("the displacement {} is negative", self.displacement)))
            }
        }
    }
}

/// One side of an operation.
struct Side {
    at: *mut u8,
    layout: Layout,
    elements: Elements,
}

impl Side {
    fn unused() -> Self {
        Self { at: null_mut(), layout: Layout::contiguous(0), elements: Elements::None }
    }

    #[inline]
    unsafe fn new(Buffer { at, count, datatype }: Buffer, whole: bool) -> Outcome<Self> {
        let negative = |_| Failure::new(MPI_ERR_COUNT, format_args!("the count {count} is negative"));
        let count = usize::try_from(count).map_err(negative)?;
        if count == 0 && datatype == handles().datatype_null {
            return Ok(Self::unused());
        }
        // SAFETY: the caller's promise.
        let shape = unsafe { Datatype::shape_of(datatype) }?;
        let elements = if count == 0 { Elements::None } else { shape.elements };
        Ok(Self { at, layout: shape.layout(count, whole)?, elements })
    }

    #[inline]
    unsafe fn target(target: Target, whole: bool) -> Outcome<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::new(Buffer { at: null_mut(), count: target.count, datatype: target.datatype }, whole) }
    }

    /// A null pointer is `MPI_BOTTOM`, for which the datatype must hold addresses.
    fn check_address(&self) -> Outcome {
        let null = self.at.is_null() && !self.layout.is_empty() && self.layout.span().start <= 0;
        if null { Err(null_buffer()) } else { Ok(()) }
    }

    /// As in a receive, the side that takes data may have room for more. The engine refuses one that has less.
    fn fit(&mut self, len: usize) -> Outcome {
        if self.layout.len() > len {
            let mut left = len;
            self.layout = Layout::indexed(self.layout.blocks().map_while(|block| {
                let taken = block.len().min(left);
                left -= taken;
                (taken != 0).then_some((block.start, taken))
            }))?;
        }
        Ok(())
    }

    fn overlaps(&self, other: &Self) -> bool {
        let [first, second] = [self, other].map(|side| {
            let at = |offset| side.at.addr().wrapping_add_signed(offset);
            at(side.layout.span().start)..at(side.layout.span().end)
        });
        first.start.max(second.start) < first.end.min(second.end)
    }

    unsafe fn pack(&self) -> Vec<u8> {
        let mut packed = Vec::with_capacity(self.layout.len());
        for block in self.layout.blocks() {
            // SAFETY: the caller's promise.
            packed.extend(unsafe { std::slice::from_raw_parts(self.at.wrapping_offset(block.start), block.len()) });
        }
        packed
    }

    /// Stores the two fields of each `MPI_SHORT_INT`.
    unsafe fn unpack_short_pairs(&self, pairs: &[u8]) {
        for (offset, pair) in self.layout.blocks().flat_map(|block| block.step_by(8)).zip(pairs.chunks_exact(8)) {
            let at = self.at.wrapping_offset(offset);
            // SAFETY: the caller's promise.
            unsafe {
                at.copy_from(pair.as_ptr(), 2);
                at.add(4).copy_from(pair[4..].as_ptr(), 4);
            }
        }
    }
}

fn null_buffer() -> Failure {
    Failure::new(MPI_ERR_BUFFER, "a buffer is a null pointer")
}

/// A put or a get.
#[inline(never)]
pub unsafe fn copy(core: &Core, action: Action, buffer: Buffer, target: Target, report: Report) -> Outcome<Pending> {
    // SAFETY: the caller's promise. Fitting only shortens a layout.
    unsafe {
        let (mut local, mut remote) = (Side::new(buffer, false)?, Side::target(target, false)?);
        if target.rank == MPI_PROC_NULL {
            return Ok(Pending::DONE);
        }
        local.check_address()?;
        if action.fetches() { local.fit(remote.layout.len()) } else { remote.fit(local.layout.len()) }?;
        let ((displacement, layout), side) = (target.place(core, remote.layout)?, (local.at, &local.layout));
        Ok(core.access(target.rank, displacement, &layout, action, side, side, 1, report)?)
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
        let sides = |whole| -> Outcome<_> {
            let origin = if op == Op::NoOp { Side::unused() } else { Side::new(origin, whole)? };
            let result = result.map_or(Ok(Side::unused()), |result| Side::new(result, whole))?;
            Ok((origin, result, Side::target(target, whole)?))
        };
        let (mut origin, mut result, mut remote) = sides(true)?;
        let elements = remote.elements.and(origin.elements).and(result.elements);
        let reduction = match elements {
            Elements::One(element) => element.reduction(op, core)?,
            Elements::None => Reduction::new(Kind::U8, Op::NoOp)?,
            Elements::Mixed if matches!(op, Op::Replace | Op::NoOp) && core.tolerates(Lapse::MixedTypes) => {
                (origin, result, remote) = sides(false)?;
                Reduction::new(Kind::U8, op)?
            }
            Elements::Mixed => mixed_integers(core, remote.elements, [origin.elements, result.elements], op)?,
        };
        if target.rank == MPI_PROC_NULL {
            return Ok(Pending::DONE);
        }
        origin.check_address().and(result.check_address())?;
        if op != Op::NoOp {
            remote.fit(origin.layout.len())?;
        }
        result.fit(remote.layout.len())?;

        let mut copied = origin.overlaps(&result).then(|| origin.pack());
        if let Some(copied) = &mut copied {
            (origin.at, origin.layout) = (copied.as_mut_ptr(), Layout::contiguous(copied.len()));
        }
        let (displacement, layout) = target.place(core, remote.layout)?;
        let action = if fetches { Action::Fetch(reduction) } else { Action::Accumulate(reduction) };
        let origin = (origin.at, &origin.layout);
        if fetches && matches!(elements, Elements::One(element) if element.kind == Kind::I16_I32) {
            // The engine fetches whole elements, which would fill the holes of the result.
            let mut pairs = vec![0; result.layout.len()];
            let staged = (pairs.as_mut_ptr(), &Layout::contiguous(pairs.len()));
            core.wait_for(core.access(
                target.rank,
                displacement,
                &layout,
                action,
                origin,
                staged,
                1,
                Report::ToWaiter,
            )?)?;
            result.unpack_short_pairs(&pairs);
            return Ok(Pending::DONE);
        }
        let result = (result.at, &result.layout);
        // An accumulate has read its origin when it returns, so the copy may go.
        Ok(core.access(target.rank, displacement, &layout, action, origin, result, 1, report)?)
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
        if !Datatype::shape_of(target.datatype)?.is_predefined && !core.tolerates(Lapse::AtomicType) {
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
    // SAFETY: the caller's promise.
    let shape = unsafe { Datatype::shape_of(target.datatype) }?;
    let allowed = shape.elements.one().filter(|element| shape.is_predefined && element.is_comparable());
    // Hosts compare the bytes of anything.
    let by_bytes = || element::unsigned(shape.dense_size()?).filter(|_| core.tolerates(Lapse::AtomicType));
    let kind = allowed.map(|element| element.kind).or_else(by_bytes).ok_or_else(unfit)?;
    if target.rank == MPI_PROC_NULL {
        return Ok(None);
    }
    target.place(core, Layout::contiguous(0))?;
    if has_buffers { Ok(Some(kind)) } else { Err(null_buffer()) }
}
