//! Copies that may race.
//!
//! Window memory can be written by another thread or process at any time: in a correct program at other addresses,
//! in an erroneous but safe one at the same. A racing `ptr::copy` or volatile access is undefined, so the engine
//! touches that memory in two ways only:
//!
//! - with inline assembly, whose effect on the abstract machine is that of relaxed atomic accesses to each byte;
//! - by calling a routine through a pointer that has passed through assembly. The compiler cannot see which routine,
//!   so the call is as opaque as the assembly, and what runs is machine code whose addresses and loop counts do not
//!   depend on the data. A race can change the values that it moves and nothing else.
//!
//! Every bit pattern is a valid element, so any mix of old and new bytes is a wrong value at worst.

use std::arch::asm;
use std::mem::MaybeUninit;

/// Hides which function this is.
///
/// # Safety
/// `F` is a function pointer.
#[inline(always)]
pub(super) unsafe fn opaque<F: Copy>(function: F) -> F {
    const { assert!(size_of::<F>() == size_of::<*const ()>()) };
    // SAFETY: `F` is a function pointer, and the empty assembly hands it back unchanged.
    unsafe {
        let mut pointer: *const () = std::mem::transmute_copy(&function);
        #[allow(clippy::pointers_in_nomem_asm_block, reason = "nothing is read through it")]
        {
            asm!("/* {0} */", inout(reg) pointer, options(pure, nomem, nostack, preserves_flags));
        }
        std::mem::transmute_copy(&pointer)
    }
}

/// A value that moves in one instruction.
pub trait Word: Copy {
    /// # Safety
    /// `from` is valid for reads of one value. It need not be aligned.
    unsafe fn load(from: *const u8) -> MaybeUninit<Self>;

    /// # Safety
    /// `to` is valid for writes of one value. It need not be aligned.
    unsafe fn store(to: *mut u8, value: MaybeUninit<Self>);
}

macro_rules! word {
    ($type:ty, $class:ident, $load:literal, $store:literal) => {
        #[cfg(target_arch = "x86_64")]
        impl Word for $type {
            #[inline(always)]
            unsafe fn load(from: *const u8) -> MaybeUninit<Self> {
                let value;
                // SAFETY: the caller's promise.
                unsafe { asm!($load, at = in(reg) from, v = lateout($class) value, options(readonly, nostack, preserves_flags)) };
                value
            }

            #[inline(always)]
            unsafe fn store(to: *mut u8, value: MaybeUninit<Self>) {
                // SAFETY: the caller's promise.
                unsafe { asm!($store, at = in(reg) to, v = in($class) value, options(nostack, preserves_flags)) };
            }
        }
    };
}

word!(u8, reg_byte, "mov {v}, [{at}]", "mov [{at}], {v}");
word!(u16, reg, "movzx {v:e}, word ptr [{at}]", "mov [{at}], {v:x}");
word!(u32, reg, "mov {v:e}, [{at}]", "mov [{at}], {v:e}");
word!(u64, reg, "mov {v}, [{at}]", "mov [{at}], {v}");

#[cfg(not(target_arch = "x86_64"))]
impl<T: Copy> Word for T {
    #[inline(always)]
    unsafe fn load(from: *const u8) -> MaybeUninit<Self> {
        let mut value = MaybeUninit::uninit();
        // SAFETY: the caller's promise, and `value` has room.
        unsafe { portable::<T>(value.as_mut_ptr() as *mut u8, from) };
        value
    }

    #[inline(always)]
    unsafe fn store(to: *mut u8, value: MaybeUninit<Self>) {
        // SAFETY: the caller's promise.
        unsafe { portable::<T>(to, value.as_ptr().cast()) };
    }
}

/// Moves one `T` on any processor.
#[cfg(any(test, not(target_arch = "x86_64")))]
#[inline(always)]
unsafe fn portable<T>(to: *mut u8, from: *const u8) {
    unsafe fn one<T>(to: *mut u8, from: *const u8) {
        // SAFETY: the caller's promise.
        unsafe { from.copy_to(to, size_of::<T>()) };
    }
    // SAFETY: the caller vouches for both sides, and the call is opaque.
    unsafe { opaque(one::<T> as unsafe fn(*mut u8, *const u8))(to, from) };
}

/// Copies `len` bytes, from one to two words' worth, as two words that may overlap.
#[inline(always)]
unsafe fn ends<W: Word>(to: *mut u8, from: *const u8, len: usize) {
    let last = len - size_of::<W>();
    // SAFETY: both words lie within the caller's `len` bytes.
    unsafe {
        if last == 0 {
            return W::store(to, W::load(from));
        }
        let (head, tail) = (W::load(from), W::load(from.add(last)));
        W::store(to, head);
        W::store(to.add(last), tail);
    }
}

/// Copies `len` bytes. The ranges may overlap, and others may be using them.
///
/// # Safety
/// Both ranges are valid, and no Rust reference that another thread is using covers them.
#[inline(always)]
pub unsafe fn bytes(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: each arm stays within `len` bytes, by the means that the module describes.
    unsafe {
        if len.wrapping_sub(8) <= 8 {
            ends::<u64>(to, from, len);
        } else if len > 16 {
            opaque(super::bulk::routine(len))(to.cast(), from.cast(), len);
        } else if len >= 4 {
            ends::<u32>(to, from, len);
        } else if len >= 2 {
            ends::<u16>(to, from, len);
        } else if len == 1 {
            u8::store(to, u8::load(from));
        }
    }
}

/// The first of some equally spaced blocks, and the distance to each next one.
#[derive(Clone, Copy, Debug)]
pub struct Strided {
    /// The first block.
    pub at: *mut u8,
    /// In bytes.
    pub stride: isize,
}

impl Strided {
    /// Blocks of `len` bytes with no gaps.
    #[inline(always)]
    pub fn packed(at: *const u8, len: usize) -> Self {
        Self { at: at.cast_mut(), stride: len as isize }
    }

    /// Block number `index`.
    #[inline(always)]
    pub fn block(self, index: usize) -> *mut u8 {
        self.at.wrapping_offset(self.stride.wrapping_mul(index as isize))
    }
}

/// Copies `count` blocks of `len` bytes.
///
/// # Safety
/// As for [`bytes`], for each block.
#[inline(always)]
pub unsafe fn strided(to: Strided, from: Strided, len: usize, count: usize) {
    /// `LEN` is `len` made constant, or 0 for any.
    #[inline(never)]
    unsafe fn blocks<const LEN: usize>(mut to: Strided, mut from: Strided, len: usize, count: usize) {
        let len = if LEN == 0 { len } else { LEN };
        // Loops that hold assembly are not unrolled for us.
        const UNROLL: usize = 4;
        // SAFETY: each copy is of one of the caller's blocks.
        unsafe {
            for _ in 0..count / UNROLL {
                for index in 0..UNROLL {
                    bytes(to.block(index), from.block(index), len);
                }
                (to.at, from.at) = (to.block(UNROLL), from.block(UNROLL));
            }
            for index in 0..count % UNROLL {
                bytes(to.block(index), from.block(index), len);
            }
        }
    }
    // SAFETY: the caller's promise.
    unsafe {
        match len {
            _ if count == 1 => bytes(to.at, from.at, len),
            1 => blocks::<1>(to, from, len, count),
            2 => blocks::<2>(to, from, len, count),
            4 => blocks::<4>(to, from, len, count),
            8 => blocks::<8>(to, from, len, count),
            16 => blocks::<16>(to, from, len, count),
            _ => blocks::<0>(to, from, len, count),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_and_overlap_matches_copy_within() {
        for (len, from, to) in (0..40).flat_map(|len| [(len, 0, 50), (len, 3, 4), (len, 9, 2)]) {
            let mut actual = Vec::from_iter(0..100u8);
            let mut expected = actual.clone();
            expected.copy_within(from..from + len, to);
            let base = actual.as_mut_ptr();
            // SAFETY: both ranges end before byte 100.
            unsafe { bytes(base.add(to), base.add(from), len) };
            assert_eq!(actual, expected);
        }
    }

    #[test]
    fn the_portable_move_takes_one_unaligned_value() {
        let mut to = [0u8; 6];
        // SAFETY: four bytes, from and to where there are four.
        unsafe { portable::<u32>(to.as_mut_ptr().add(1), [1u8, 2, 3, 4].as_ptr()) };
        assert_eq!(to, [0, 1, 2, 3, 4, 0]);
    }
}
