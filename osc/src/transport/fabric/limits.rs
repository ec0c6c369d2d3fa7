//! How long a message may be, and how many receives wait for one.

/// With the provider's header it fits one 64 KiB segment of the kernel's; a few bytes more would cost a second.
pub const MAX_MESSAGE: usize = (64 << 10) - 256;

/// Receives kept posted. The provider holds back or buffers messages that find none.
pub const RECEIVES: usize = 32;
