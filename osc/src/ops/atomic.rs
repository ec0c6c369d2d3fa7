//! Updates of one aligned word by the processor's own atomics.
//!
//! Copies of any width may race with these, so they too are assembly or opaque calls: see [`super::copy`].

use std::mem::MaybeUninit;

use bytemuck::Pod;

use super::copy;
use super::reduce::{Kind, Op, Reduction};

/// Whether elements of `size` bytes, of which the first is at `target`, are aligned words.
#[inline(always)]
pub fn are_words(target: *const u8, size: usize) -> bool {
    matches!(size, 1 | 2 | 4 | 8) && target.addr() & (size - 1) == 0
}

/// An unsigned integer. For each call, `at` is aligned and valid; each acquires what it reads and releases what it writes.
trait Atomic: Pod + PartialEq + copy::Word {
    unsafe fn acquire(at: *mut u8) -> Self;
    unsafe fn release(at: *mut u8, value: Self);
    unsafe fn fetch_add(at: *mut u8, value: Self) -> Self;
    /// Gives the old value, whether or not that was `expected`.
    unsafe fn compare_exchange(at: *mut u8, expected: Self, new: Self) -> Self;
}

#[cfg(target_arch = "x86_64")]
macro_rules! atomic {
    ($type:ty, $_atomic:ident, $class:ident, $register:literal, $accumulator:tt) => {
        impl Atomic for $type {
            #[inline(always)]
            unsafe fn acquire(at: *mut u8) -> Self {
                let value;
                // SAFETY: the word is valid. Without `readonly`, no access of the compiler's moves across it.
                unsafe {
                    std::arch::asm!(concat!("mov ", $register, ", [{at}]"), at = in(reg) at, v = lateout($class) value,
                        options(nostack, preserves_flags));
                }
                value
            }

            #[inline(always)]
            unsafe fn release(at: *mut u8, value: Self) {
                // SAFETY: the word is valid.
                unsafe {
                    std::arch::asm!(concat!("mov [{at}], ", $register), at = in(reg) at, v = in($class) value,
                        options(nostack, preserves_flags));
                }
            }

            #[inline(always)]
            unsafe fn fetch_add(at: *mut u8, mut value: Self) -> Self {
                // SAFETY: the word is valid.
                unsafe {
                    std::arch::asm!(concat!("lock xadd [{at}], ", $register), at = in(reg) at, v = inout($class) value,
                        options(nostack));
                }
                value
            }

            #[inline(always)]
            unsafe fn compare_exchange(at: *mut u8, mut expected: Self, new: Self) -> Self {
                // SAFETY: the word is valid.
                unsafe {
                    std::arch::asm!(concat!("lock cmpxchg [{at}], ", $register), at = in(reg) at, v = in($class) new,
                        inout($accumulator) expected, options(nostack));
                }
                expected
            }
        }
    };
}

#[cfg(not(target_arch = "x86_64"))]
macro_rules! atomic {
    ($type:ty, $atomic:ident, $($_x86:tt)*) => {
        const _: () = {
            use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
            use std::sync::atomic::$atomic;

            /// Runs `call` on the word, out of the compiler's sight.
            #[inline(always)]
            unsafe fn opaquely(at: *mut u8, values: [$type; 2], call: fn(&$atomic, [$type; 2]) -> $type) -> $type {
                // SAFETY: the word is aligned and valid, and `call` is a function pointer.
                unsafe { copy::opaque(call)($atomic::from_ptr(at.cast()), values) }
            }

            impl Atomic for $type {
                #[inline(always)]
                unsafe fn acquire(at: *mut u8) -> Self {
                    // SAFETY: the word is aligned and valid.
                    unsafe { opaquely(at, [0; 2], |word, _| word.load(Acquire)) }
                }

                #[inline(always)]
                unsafe fn release(at: *mut u8, value: Self) {
                    let store = |word: &$atomic, [value, _]: [$type; 2]| {
                        word.store(value, Release);
                        value
                    };
                    // SAFETY: the word is aligned and valid.
                    unsafe { opaquely(at, [value, 0], store) };
                }

                #[inline(always)]
                unsafe fn fetch_add(at: *mut u8, value: Self) -> Self {
                    // SAFETY: the word is aligned and valid.
                    unsafe { opaquely(at, [value, 0], |word, [value, _]| word.fetch_add(value, AcqRel)) }
                }

                #[inline(always)]
                unsafe fn compare_exchange(at: *mut u8, expected: Self, new: Self) -> Self {
                    // SAFETY: the word is aligned and valid.
                    unsafe {
                        opaquely(at, [expected, new], |word, [expected, new]| {
                            word.compare_exchange(expected, new, AcqRel, Acquire).unwrap_or_else(|old| old)
                        })
                    }
                }
            }
        };
    };
}

atomic!(u8, AtomicU8, reg_byte, "{v}", "al");
atomic!(u16, AtomicU16, reg, "{v:x}", "ax");
atomic!(u32, AtomicU32, reg, "{v:e}", "eax");
atomic!(u64, AtomicU64, reg, "{v}", "rax");

/// Calls a generic function with the word of this size.
macro_rules! by_size {
    ($size:expr, $function:ident($($argument:expr),*)) => {
        match $size {
            8 => $function::<u64>($($argument),*),
            4 => $function::<u32>($($argument),*),
            2 => $function::<u16>($($argument),*),
            _ => $function::<u8>($($argument),*),
        }
    };
}

/// # Safety
/// `from` is valid as for [`copy::bytes`].
#[inline(always)]
unsafe fn read<W: Atomic>(from: *const u8) -> W {
    // SAFETY: the caller vouches for the source, and any bytes are a `W`.
    unsafe { <W as copy::Word>::load(from).assume_init() }
}

/// # Safety
/// `to` is valid as for [`copy::bytes`].
#[inline(always)]
unsafe fn write<W: Atomic>(to: *mut u8, value: W) {
    // SAFETY: the caller vouches for the destination.
    unsafe { <W as copy::Word>::store(to, MaybeUninit::new(value)) };
}

/// Combines `count` elements into the target, each atomically. The old ones go to `result`, unless that is null.
///
/// # Safety
/// The pointers are valid as for [`copy::bytes`], and the target's elements [`are_words`]. `NoOp` does not use `origin`.
#[inline(always)]
pub unsafe fn reduce(reduction: Reduction, target: *mut u8, origin: *const u8, result: *mut u8, count: usize) {
    #[inline(always)]
    unsafe fn each<W: Atomic>(reduction: Reduction, target: *mut u8, origin: *const u8, result: *mut u8, count: usize) {
        for skip in (0..count).map(|index| index * size_of::<W>()) {
            // SAFETY: it is one of the caller's elements, which are of this size.
            unsafe {
                if reduction.op == Op::Replace && reduction.kernel.is_none() && result.is_null() {
                    W::release(target.add(skip), read(origin.add(skip)));
                    continue;
                }
                let old = reduce_word::<W>(reduction, target.add(skip), origin.wrapping_add(skip));
                if !result.is_null() {
                    write(result.add(skip), old);
                }
            }
        }
    }
    // SAFETY: the caller vouches for the elements, and for their size.
    unsafe { by_size!(reduction.size(), each(reduction, target, origin, result, count)) }
}

/// # Safety
/// As for [`reduce`], and the element is a `W`.
#[inline(always)]
unsafe fn reduce_word<W: Atomic>(reduction: Reduction, target: *mut u8, origin: *const u8) -> W {
    // SAFETY: the caller vouches for the target and the origin, and the kernel is given two words of its size.
    unsafe {
        if reduction.op == Op::NoOp {
            return W::acquire(target);
        }
        let value = read::<W>(origin);
        if reduction.op == Op::Sum && reduction.kind.is_integer() {
            return W::fetch_add(target, value);
        }
        let mut old = W::acquire(target);
        loop {
            let mut new = old;
            if size_of::<W>() == size_of::<f64>() && (reduction.op, reduction.kind) == (Op::Sum, Kind::F64) {
                // Worth saving the call.
                new = bytemuck::cast(bytemuck::cast::<W, f64>(old) + bytemuck::cast::<W, f64>(value));
            } else {
                reduction.apply((&raw mut new).cast(), (&raw const value).cast(), std::ptr::null_mut(), 1);
            }
            match W::compare_exchange(target, old, new) {
                seen if seen == old => return old,
                seen => old = seen,
            }
        }
    }
}

/// Adds to an integer of `len` bytes. The old one goes to `result`, unless that is null.
///
/// # Safety
/// The pointers are valid as for [`copy::bytes`], and [`are_words`] holds for the target.
#[inline(always)]
pub unsafe fn add(target: *mut u8, value: *const u8, result: *mut u8, len: usize) {
    #[inline(always)]
    unsafe fn one<W: Atomic>(target: *mut u8, value: *const u8, result: *mut u8) {
        // SAFETY: the caller vouches for a word at each.
        unsafe {
            let old = W::fetch_add(target, read(value));
            if !result.is_null() {
                write(result, old);
            }
        }
    }
    // SAFETY: the caller vouches for the words, and for their size.
    unsafe { by_size!(len, one(target, value, result)) }
}

/// A reduction of one word that needs no kernel.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Simple {
    Add64,
    Add32,
    AddF64,
    Read64,
    Read32,
}

impl Simple {
    /// The one that does the same as this reduction, if any does.
    pub fn of(reduction: Reduction) -> Option<Self> {
        match (reduction.op, reduction.size()) {
            (Op::Sum, 8) if reduction.kind.is_integer() => Some(Self::Add64),
            (Op::Sum, 4) if reduction.kind.is_integer() => Some(Self::Add32),
            (Op::Sum, _) if reduction.kind == Kind::F64 => Some(Self::AddF64),
            (Op::NoOp, 8) => Some(Self::Read64),
            (Op::NoOp, 4) => Some(Self::Read32),
            _ => None,
        }
    }

    /// Of the word.
    #[inline(always)]
    pub fn size(self) -> usize {
        if matches!(self, Self::Add32 | Self::Read32) { 4 } else { 8 }
    }

    /// Whether it uses the origin.
    #[inline(always)]
    pub fn sends(self) -> bool {
        !matches!(self, Self::Read64 | Self::Read32)
    }

    /// As [`reduce`], for one element.
    ///
    /// # Safety
    /// As for that. `result` is not null unless it [`sends`](Self::sends).
    #[inline(always)]
    pub unsafe fn apply(self, target: *mut u8, origin: *const u8, result: *mut u8) {
        // SAFETY: the caller vouches for a word of this size at each.
        unsafe {
            match self {
                Self::Add64 => add(target, origin, result, 8),
                Self::Add32 => add(target, origin, result, 4),
                Self::Read64 => write(result, u64::acquire(target)),
                Self::Read32 => write(result, u32::acquire(target)),
                Self::AddF64 => {
                    let old = add_f64(target, f64::from_bits(read(origin)));
                    if !result.is_null() {
                        write(result, old);
                    }
                }
            }
        }
    }
}

/// Gives the old value's bits.
///
/// # Safety
/// The target is a valid, aligned word.
#[inline(always)]
unsafe fn add_f64(target: *mut u8, value: f64) -> u64 {
    // SAFETY: the caller's promise.
    unsafe {
        let mut old = u64::acquire(target);
        loop {
            match u64::compare_exchange(target, old, (f64::from_bits(old) + value).to_bits()) {
                seen if seen == old => return old,
                seen => old = seen,
            }
        }
    }
}

/// Stores `new` if the target equals `compare`, and gives the old value.
///
/// # Safety
/// Each pointer is valid for `len` bytes as for [`copy::bytes`], and [`are_words`] holds for the target.
#[inline(always)]
pub unsafe fn compare_swap(target: *mut u8, new: *const u8, compare: *const u8, result: *mut u8, len: usize) {
    #[inline(always)]
    unsafe fn one<W: Atomic>(target: *mut u8, new: *const u8, compare: *const u8, result: *mut u8) {
        // SAFETY: the caller vouches for a word at each.
        unsafe {
            let old = W::compare_exchange(target, read(compare), read(new));
            write(result, old);
        }
    }
    // SAFETY: the caller vouches for the words, and for their size.
    unsafe { by_size!(len, one(target, new, compare, result)) }
}

/// Starts to bring the cache line at any address.
#[inline(always)]
pub fn prefetch(at: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(at.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{at}]", at = in(reg) at, options(readonly, nostack, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = at;
}

/// As [`prefetch`], for a line that will be written.
#[inline(always)]
pub fn prefetch_to_write(at: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it never faults, and an x86-64 processor that lacks it takes it for a no-op.
    unsafe {
        std::arch::asm!("prefetchw [{at}]", at = in(reg) at, options(readonly, nostack, preserves_flags));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{at}]", at = in(reg) at, options(readonly, nostack, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = at;
}
