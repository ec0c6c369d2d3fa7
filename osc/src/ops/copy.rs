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

use bytemuck::Pod;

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
    ($arch:literal, $type:ty, $class:ident, $load:literal, $store:literal) => {
        #[cfg(target_arch = $arch)]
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

word!("x86_64", u8, reg_byte, "mov {v}, [{at}]", "mov [{at}], {v}");
word!("x86_64", u16, reg, "movzx {v:e}, word ptr [{at}]", "mov [{at}], {v:x}");
word!("x86_64", u32, reg, "mov {v:e}, [{at}]", "mov [{at}], {v:e}");
word!("x86_64", u64, reg, "mov {v}, [{at}]", "mov [{at}], {v}");

// Unlike the exclusive and ordered accesses, these take any alignment.
word!("aarch64", u8, reg, "ldrb {v:w}, [{at}]", "strb {v:w}, [{at}]");
word!("aarch64", u16, reg, "ldrh {v:w}, [{at}]", "strh {v:w}, [{at}]");
word!("aarch64", u32, reg, "ldr {v:w}, [{at}]", "str {v:w}, [{at}]");
word!("aarch64", u64, reg, "ldr {v}, [{at}]", "str {v}, [{at}]");

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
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
#[cfg(any(test, not(any(target_arch = "x86_64", target_arch = "aarch64"))))]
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

/// As [`bytes`], but only the commonest lengths are inlined.
///
/// # Safety
/// As for that.
#[inline(always)]
pub unsafe fn word_or_more(to: *mut u8, from: *const u8, len: usize) {
    #[inline(never)]
    unsafe extern "C" fn any(to: *mut u8, from: *const u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { bytes(to, from, len) };
    }
    // SAFETY: each arm stays within `len` bytes.
    unsafe {
        match len {
            8 => ends::<u64>(to, from, 8),
            4 => ends::<u32>(to, from, 4),
            _ => any(to, from, len),
        }
    }
}

/// Whether [`read`] and [`write()`] move a value through registers. Otherwise it goes by [`bytes`].
const fn in_registers<V>() -> bool {
    // On a big-endian processor `ldr` would reverse a vector's lanes.
    let has_vectors = cfg!(any(target_arch = "x86_64", all(target_arch = "aarch64", target_endian = "little")));
    has_vectors && size_of::<V>() <= 128
}

/// Runs `$move!(type, offset)` for each word of a `$value` that follows its last whole vector.
macro_rules! each_word {
    ($value:ty, $move:ident) => {
        each_word!($value, $move, u64 u32 u16 u8)
    };
    ($value:ty, $move:ident, $($word:ty)*) => {$(
        if const { size_of::<$value>() & size_of::<$word>() != 0 } {
            $move!($word, size_of::<$value>() & !(2 * size_of::<$word>() - 1));
        }
    )*};
}

/// Runs `$move!(type, register class, instruction, offset)` for each vector of a `$value`. The short form is x86-64's.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! each_vector {
    ($value:ty, $move:ident) => {
        #[cfg(not(target_feature = "avx"))]
        each_vector!($value, $move, __m128, xmm_reg, "movups", 16: 0 16 32 48 64 80 96 112);
        // Older instructions among those of AVX are very slow on some processors.
        #[cfg(target_feature = "avx")]
        {
            each_vector!($value, $move, __m256, ymm_reg, "vmovups", 32: 0 32 64 96);
            if const { size_of::<$value>() % 32 >= 16 } {
                $move!(__m128, xmm_reg, "vmovups", size_of::<$value>() / 32 * 32);
            }
        }
    };
    ($value:ty, $move:ident, $vector:ident, $class:ident, $instruction:literal, $width:literal: $($at:literal)*) => {{$(
        if const { size_of::<$value>() >= $at + $width } {
            $move!($vector, $class, $instruction, $at);
        }
    )*}};
}

/// The value at `offset` bytes from `base`. It arrives in vector registers, so that the compiler can vectorise what
/// is done with it. The address has two parts so that a loop over several arrays needs only one counter.
///
/// # Safety
/// As for [`bytes`].
#[inline(always)]
pub unsafe fn read<V: Pod>(base: *const u8, offset: usize) -> V {
    let mut value = MaybeUninit::<V>::uninit();
    let to = value.as_mut_ptr().cast::<u8>();
    // SAFETY: the vectors and words are the caller's bytes, and together fill `value`. Any bytes are a `V`.
    unsafe {
        if const { !in_registers::<V>() } {
            bytes(to, base.add(offset), size_of::<V>());
            return value.assume_init();
        }
        #[cfg(target_arch = "x86_64")]
        {
            macro_rules! load {
                ($vector:ident, $class:ident, $instruction:literal, $at:expr) => {
                    let vector: std::arch::x86_64::$vector;
                    asm!(
                        concat!($instruction, " {v}, [{base} + {offset} + {at}]"),
                        v = lateout($class) vector, base = in(reg) base, offset = in(reg) offset, at = const $at,
                        options(readonly, nostack, preserves_flags),
                    );
                    to.add($at).cast::<std::arch::x86_64::$vector>().write_unaligned(vector);
                };
            }
            each_vector!(V, load);
        }
        #[cfg(target_arch = "aarch64")]
        {
            macro_rules! load {
                ($vector:ident, $class:ident, $instruction:literal, $at:expr) => {
                    let vector: std::arch::aarch64::$vector;
                    asm!(
                        concat!($instruction, " {v:q}, [{block}, #{at}]"),
                        v = lateout($class) vector, block = in(reg) base.add(offset), at = const $at,
                        options(readonly, nostack, preserves_flags),
                    );
                    to.add($at).cast::<std::arch::aarch64::$vector>().write_unaligned(vector);
                };
            }
            each_vector!(V, load, float32x4_t, vreg, "ldr", 16: 0 16 32 48 64 80 96 112);
        }
        macro_rules! load_word {
            ($word:ty, $at:expr) => {
                to.add($at).cast::<MaybeUninit<$word>>().write_unaligned(<$word>::load(base.add(offset + $at)))
            };
        }
        each_word!(V, load_word);
        value.assume_init()
    }
}

/// Stores a value, as [`read`] loads one. It writes no other byte.
///
/// # Safety
/// As for [`bytes`].
#[inline(always)]
pub unsafe fn write<V: Pod>(base: *mut u8, offset: usize, value: V) {
    let from = (&raw const value).cast::<u8>();
    // SAFETY: the vectors and words lie within `value`, which has no padding, and within the caller's bytes.
    unsafe {
        if const { !in_registers::<V>() } {
            return bytes(base.add(offset), from, size_of::<V>());
        }
        #[cfg(target_arch = "x86_64")]
        {
            macro_rules! store {
                ($vector:ident, $class:ident, $instruction:literal, $at:expr) => {
                    let vector = from.add($at).cast::<std::arch::x86_64::$vector>().read_unaligned();
                    asm!(
                        concat!($instruction, " [{base} + {offset} + {at}], {v}"),
                        v = in($class) vector, base = in(reg) base, offset = in(reg) offset, at = const $at,
                        options(nostack, preserves_flags),
                    );
                };
            }
            each_vector!(V, store);
        }
        #[cfg(target_arch = "aarch64")]
        {
            macro_rules! store {
                ($vector:ident, $class:ident, $instruction:literal, $at:expr) => {
                    let vector = from.add($at).cast::<std::arch::aarch64::$vector>().read_unaligned();
                    asm!(
                        concat!($instruction, " {v:q}, [{block}, #{at}]"),
                        v = in($class) vector, block = in(reg) base.add(offset), at = const $at,
                        options(nostack, preserves_flags),
                    );
                };
            }
            each_vector!(V, store, float32x4_t, vreg, "str", 16: 0 16 32 48 64 80 96 112);
        }
        macro_rules! store_word {
            ($word:ty, $at:expr) => {
                <$word>::store(base.add(offset + $at), from.add($at).cast::<MaybeUninit<$word>>().read_unaligned())
            };
        }
        each_word!(V, store_word);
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
    fn a_value_of_any_size_moves_whole_and_alone() {
        fn check<const LEN: usize>() {
            let (from, mut to) = (Vec::from_iter(1..=200u8), [0u8; 200]);
            // SAFETY: both ranges end before byte 200.
            unsafe { write(to.as_mut_ptr().add(1), 2, read::<[u8; LEN]>(from.as_ptr().add(4), 1)) };
            let mut expected = [0; 200];
            expected[3..][..LEN].copy_from_slice(&from[5..][..LEN]);
            assert_eq!(to, expected, "{LEN} bytes");
        }
        macro_rules! lengths {
            ($($len:literal)*) => { $(check::<$len>();)* };
        }
        lengths!(0 1 3 8 15 16 17 24 32 47 48 64 80 96 112 127 128 129 160);
    }

    #[test]
    fn the_portable_move_takes_one_unaligned_value() {
        let mut to = [0u8; 6];
        // SAFETY: four bytes, from and to where there are four.
        unsafe { portable::<u32>(to.as_mut_ptr().add(1), [1u8, 2, 3, 4].as_ptr()) };
        assert_eq!(to, [0, 1, 2, 3, 4, 0]);
    }
}
