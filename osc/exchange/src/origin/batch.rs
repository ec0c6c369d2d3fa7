//! The request that is being filled.

use super::queue::Work;
use super::request::{Reason, Request};
use crate::host::Buffer;
use crate::run::Touch;

pub(super) enum Batch<B> {
    Empty,
    /// Its only record is this put or get. If it stays alone, it may go as a transfer, which on real hardware needs no
    /// processor at the target.
    Lone(Box<Request<B>>, Touch),
    Open(Box<Request<B>>),
}

impl<B: Buffer> Batch<B> {
    #[inline(always)]
    pub(super) fn request(&self) -> Option<&Request<B>> {
        match self {
            Self::Empty => None,
            Self::Lone(request, _) | Self::Open(request) => Some(request),
        }
    }

    /// The request, for adding to it. `start` makes one if there is none.
    #[inline(always)]
    pub(super) fn open(&mut self, start: impl FnOnce() -> Box<Request<B>>) -> &mut Request<B> {
        if !matches!(self, Self::Open(_)) {
            *self = Self::Open(match std::mem::replace(self, Self::Empty) {
                Self::Empty => start(),
                Self::Lone(request, _) | Self::Open(request) => request,
            });
        }
        match self {
            Self::Open(request) => request,
            _ => unreachable!("it has just been opened"),
        }
    }

    /// Empties it.
    #[inline]
    pub(super) fn seal(&mut self, reason: Reason) -> Option<Work<B>> {
        match std::mem::replace(self, Self::Empty) {
            Self::Empty => None,
            Self::Lone(request, touch) if reason == Reason::Wanted => Some(Work::Lone(request, touch)),
            Self::Lone(mut request, _) | Self::Open(mut request) => {
                request.reason = reason;
                Some(Work::Request(request))
            }
        }
    }
}
