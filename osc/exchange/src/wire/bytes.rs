//! Reading values from bytes that need not be aligned.

use bytemuck::{CheckedBitPattern, Pod};

/// Takes a value off the front of `bytes`.
#[inline(always)]
pub(super) fn take<T: Pod>(bytes: &mut &[u8]) -> Option<T> {
    bytes.split_off(..size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

/// As [`take`], for a type of which not all bytes are a value.
#[inline(always)]
pub(super) fn take_checked<T: CheckedBitPattern>(bytes: &mut &[u8]) -> Option<T> {
    bytemuck::checked::try_pod_read_unaligned(bytes.split_off(..size_of::<T>())?).ok()
}

/// The value that is all of `bytes`.
#[inline]
pub(super) fn whole<T: Pod>(bytes: &[u8]) -> Option<T> {
    bytemuck::try_pod_read_unaligned(bytes).ok()
}
