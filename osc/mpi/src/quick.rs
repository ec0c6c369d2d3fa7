//! The first try at the commonest operations on mapped memory. Each gives `None` if it has done nothing.
//!
//! It takes only what is plainly valid, so every error is the general path's to report.

use std::ffi::c_void;
use std::ptr::null_mut;

use osc::internal::{Core, Mapping};

use crate::datatype::Datatype;
use crate::element;
use crate::ffi::*;
use crate::transfer::{Buffer, Target};

#[inline(always)]
unsafe fn look_up<'a>(core: &'a Core, buffer: Buffer, target: Target) -> Option<(Mapping<'a>, &'a Datatype)> {
    let mapping = core.mapping(target.rank)?;
    let same = buffer.datatype == target.datatype && buffer.count == target.count;
    if !same || target.displacement < 0 || buffer.at.is_null() {
        return None;
    }
    // SAFETY: the caller vouches for the datatype.
    Some((mapping, unsafe { Datatype::at_home(target.datatype) }?))
}

/// The bytes of that many items, if they are one block.
#[inline(always)]
fn length(datatype: &Datatype, target: Target) -> Option<usize> {
    (datatype.dense as i64).checked_mul(target.count).filter(|&len| len > 0).map(|len| len as usize)
}

#[inline(always)]
pub unsafe fn put(core: &Core, origin: Buffer, target: Target) -> Option<()> {
    // SAFETY: the caller vouches for the origin, which is one block of that length.
    unsafe {
        let (mapping, datatype) = look_up(core, origin, target)?;
        mapping.put(target.displacement as u64, origin.at, length(datatype, target)?).then_some(())
    }
}

#[inline(always)]
pub unsafe fn get(core: &Core, result: Buffer, target: Target) -> Option<()> {
    // SAFETY: the caller vouches for the result, which is one block of that length.
    unsafe {
        let (mapping, datatype) = look_up(core, result, target)?;
        mapping.get(target.displacement as u64, result.at, length(datatype, target)?).then_some(())
    }
}

#[inline(always)]
pub unsafe fn accumulate(core: &Core, origin: Buffer, target: Target, op: MPI_Op) -> Option<()> {
    if target.count != 1 {
        return None;
    }
    // SAFETY: the caller vouches for the origin, which is one element.
    unsafe {
        let (mapping, datatype) = look_up(core, origin, target)?;
        let how = datatype.simple(element::op_at_home(op)?).filter(|how| how.sends())?;
        mapping.update(target.displacement as u64, how, origin.at, null_mut()).then_some(())
    }
}

#[inline(always)]
pub unsafe fn fetch(core: &Core, origin: *const c_void, result: *mut c_void, target: Target, op: MPI_Op) -> Option<()> {
    // SAFETY: the caller vouches for both buffers, which are one element. The origin is read before the result is written.
    unsafe {
        let (mapping, datatype) = look_up(core, Buffer::new(result, 1, target.datatype), target)?;
        let how = datatype.simple(element::op_at_home(op)?).filter(|how| !(origin.is_null() && how.sends()))?;
        mapping.update(target.displacement as u64, how, origin.cast(), result.cast()).then_some(())
    }
}

#[inline(always)]
pub unsafe fn swap(core: &Core, [new, compare]: [*const c_void; 2], result: *mut c_void, target: Target) -> Option<()> {
    // SAFETY: the caller vouches for the three buffers, which are one element.
    unsafe {
        let (mapping, datatype) = look_up(core, Buffer::new(result, 1, target.datatype), target)?;
        if datatype.comparable.is_none() || new.is_null() || compare.is_null() {
            return None;
        }
        let (at, values) = (target.displacement as u64, [new.cast(), compare.cast()]);
        // Each length has its own code, in which it is a constant.
        match datatype.dense {
            8 => mapping.compare_swap(at, values, result.cast(), 8).then_some(()),
            4 => mapping.compare_swap(at, values, result.cast(), 4).then_some(()),
            _ => None,
        }
    }
}
