//! What all of a process's channels share, so that an idle one holds no buffer.

use super::request::Request;
use crate::host::Buffer;
use crate::ids::Number;
use crate::limits::Config;
use crate::spare::SpareBytes;

/// How many finished requests are kept for the room of their lists.
const KEPT: usize = 16;

pub(crate) struct Stock<B> {
    pub(crate) config: Config,
    pub(crate) bytes: SpareBytes,
    /// The memory of all queues.
    pub(super) queued: usize,
    #[allow(clippy::vec_box, reason = "they move between queues in their boxes")]
    requests: Vec<Box<Request<B>>>,
}

impl<B: Buffer> Stock<B> {
    pub(crate) fn new(config: Config) -> Self {
        Self { config, bytes: SpareBytes::default(), queued: 0, requests: Vec::new() }
    }

    pub(crate) fn queued(&self) -> usize {
        self.queued
    }

    #[inline(always)]
    pub(super) fn take_request(&mut self, number: Number) -> Box<Request<B>> {
        let bytes = self.bytes.take_for_message();
        let Some(mut request) = self.requests.pop() else { return Box::new(Request::new(number, bytes)) };
        request.renew(number, bytes);
        request
    }

    #[inline]
    pub(super) fn give_request(&mut self, mut request: Box<Request<B>>) {
        self.bytes.give(request.take_bytes());
        if self.requests.len() < KEPT {
            self.requests.push(request);
        }
    }
}
