//! An operation that is too long for a batch. It waits in the queue as a few words, and is cut as it leaves.

use super::request::Request;
use crate::host::{Buffer, Local};
use crate::ids::Number;
use crate::operation::{Action, Operation};
use crate::run::{Run, Touch};

/// How its parts travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Way {
    /// As transfers, wherever there is a key.
    Direct,
    Messages,
}

/// The protocol's own copy of what is left to send.
struct Copied {
    bytes: Vec<u8>,
    taken: usize,
}

/// See the module.
pub(super) struct Bulk<B> {
    pub(super) number: Number,
    pub(super) way: Way,
    /// The blocks that are not finished with.
    rest: Operation<B>,
    /// How much of the first of those has left.
    skipped: usize,
    /// If there is one, the origin's buffer is not used.
    copied: Option<Copied>,
}

impl<B: Buffer> Bulk<B> {
    pub(super) fn new(number: Number, operation: Operation<B>, way: Way) -> Self {
        Self { number, way, rest: operation, skipped: 0, copied: None }
    }

    pub(super) fn action(&self) -> Action {
        self.rest.action
    }

    pub(super) fn is_finished(&self) -> bool {
        self.rest.target.count == 0
    }

    /// The target's bytes that have not left, in whole blocks.
    pub(super) fn touch(&self) -> Touch {
        self.rest.action.touch(self.rest.target)
    }

    /// What is left of the first block, up to `longest` bytes.
    pub(super) fn next_block(&self, longest: usize) -> Run {
        let Run { offset, len, .. } = self.rest.target;
        Run::block(offset.wrapping_add_unsigned(self.skipped), longest.min(len - self.skipped))
    }

    /// As much as fits a record of `capacity` bytes.
    pub(super) fn next_record(&self, capacity: usize) -> Run {
        let run = self.rest.target;
        if self.skipped == 0 && run.len <= capacity {
            return Run { count: run.count.min(capacity / run.len).min(u16::MAX.into()), ..run };
        }
        self.next_block(capacity - capacity % self.rest.action.grain(run.len))
    }

    /// Makes `part`, which is next, the last record of `request`. Gives its data if that has been left where it is.
    pub(super) fn cut_record(&mut self, part: Run, request: &mut Request<B>) -> Option<(B, usize)> {
        let operation = self.part(part);
        let sent = part.len * part.count * operation.action.sends();
        let mut tail = None;
        request.describe(&operation);
        if let Some(copied) = &self.copied {
            request.bytes_mut().extend_from_slice(&copied.bytes[copied.taken..][..sent]);
        } else if sent != 0 && part.count == 1 {
            tail = Some((operation.origin, sent));
        } else if sent != 0 {
            operation.origin.read(part.len, part.count, request.bytes_mut());
        }
        self.advance(part);
        tail
    }

    /// Splits off `part`, which is the next block or the start of it.
    pub(super) fn cut_block(&mut self, part: Run) -> Self {
        let mut block = Self::new(self.number, self.part(part), self.way);
        if let Some(copied) = &self.copied {
            block.copied = Some(Copied { bytes: copied.bytes[copied.taken..][..part.len].to_vec(), taken: 0 });
        }
        self.advance(part);
        block
    }

    /// Whether `part` is all that is left.
    pub(super) fn ends_with(&self, part: Run) -> bool {
        self.rest.target.count == part.count && self.skipped + part.len == self.rest.target.len
    }

    /// The local side of what is left, which is one block.
    pub(super) fn local_side(&self) -> Local<'_, B> {
        match &self.copied {
            Some(copied) => Local::Bytes(&copied.bytes[copied.taken..]),
            None if self.rest.action == Action::Put => Local::From(self.rest.origin.skip_bytes(self.skipped)),
            None => Local::Into(self.rest.result.skip_bytes(self.skipped)),
        }
    }

    /// How many bytes it has yet to take from the origin's buffer.
    pub(super) fn lent_bytes(&self) -> usize {
        let Run { len, count, .. } = self.rest.target;
        if self.copied.is_some() { 0 } else { (len * count - self.skipped) * self.rest.action.sends() }
    }

    /// Copies those, and lets go of the origin's buffer.
    pub(super) fn copy_origin(&mut self) {
        if self.lent_bytes() == 0 {
            return;
        }
        let Run { len, count, .. } = self.rest.target;
        let mut bytes = Vec::with_capacity(self.lent_bytes());
        self.rest.origin.skip_bytes(self.skipped).read(len - self.skipped, 1, &mut bytes);
        if count > 1 {
            self.rest.origin.skip_blocks(1).read(len, count - 1, &mut bytes);
        }
        self.copied = Some(Copied { bytes, taken: 0 });
    }

    pub(super) fn memory(&self) -> usize {
        size_of::<Self>() + self.copied.as_ref().map_or(0, |copied| copied.bytes.capacity())
    }

    fn part(&self, target: Run) -> Operation<B> {
        let origin = self.rest.origin.skip_bytes(self.skipped);
        let result = self.rest.result.skip_bytes(self.skipped);
        Operation { target, origin, result, ..self.rest }
    }

    fn advance(&mut self, part: Run) {
        if let Some(copied) = &mut self.copied {
            copied.taken += part.len * part.count;
        }
        self.skipped += part.len;
        if self.skipped == self.rest.target.len {
            self.skipped = 0;
            self.rest.target.offset = self.rest.target.start(part.count);
            self.rest.target.count -= part.count;
            self.rest.origin = self.rest.origin.skip_blocks(part.count);
            self.rest.result = self.rest.result.skip_blocks(part.count);
        }
    }
}
