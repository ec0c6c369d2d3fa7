//! The bytes of a request while records are added to it.

use super::wire::{HEADER, Header, RECORD, Record};
use crate::ops::copy::{self, Strided};
use crate::ops::update::Action;

/// Whether a put may become part of the record before it, where that ends just where it starts.
///
/// A target runs or refuses a record whole, so one record must not span two regions of a dynamic window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merge {
    /// The byte before it lies in the same region.
    Allowed,
    /// It may be the first of its region.
    Forbidden,
}

/// Room for a header, and then records with their data.
pub(super) struct Records {
    message: Vec<u8>,
    /// The most that they can add to the reply; 0 if none fetches.
    pub(super) reply_size: usize,
    /// If the last record is a contiguous put, which the next may continue: where that is, and its target's end.
    last_put: Option<(usize, isize)>,
}

impl Default for Records {
    fn default() -> Self {
        Self { message: vec![0; HEADER], reply_size: 0, last_put: None }
    }
}

impl Records {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.message.len() == HEADER
    }

    /// Whether the request and its reply both stay within `limit` bytes with this record.
    #[inline(always)]
    pub(super) fn has_room(&self, record: &Record, limit: usize) -> bool {
        self.message.len() + RECORD + record.sent() <= limit && HEADER + self.reply_size + record.reply_size() <= limit
    }

    /// Adds a record and its data.
    ///
    /// # Safety
    /// `origin` has the blocks that the record sends.
    #[inline(always)]
    pub(super) unsafe fn append(&mut self, record: Record, origin: Strided, merge: Merge) {
        let (sent, (len, count)) = (record.sent(), record.blocks());
        let put_at = match record {
            Record::Access(Action::Put, run) if count == 1 => Some(run.offset),
            _ => None,
        };
        let place = match self.last_put {
            Some((place, end)) if put_at == Some(end) && merge == Merge::Allowed => {
                Record::lengthen(&mut self.message[place..], len);
                place
            }
            _ => self.describe(record),
        };
        self.last_put = put_at.map(|offset| (place, offset.wrapping_add_unsigned(len)));
        self.reply_size += record.reply_size();
        if sent != 0 {
            self.message.reserve(sent);
            // Compare-and-swap sends two values for its one block.
            let (end, len) = (self.message.len(), if count == 1 { sent } else { len });
            // SAFETY: the message has room for the `sent` bytes, which the caller vouches for and the copy fills.
            unsafe {
                copy::strided(Strided::packed(self.message.as_mut_ptr().add(end), len), origin, len, count);
                self.message.set_len(end + sent);
            }
        }
    }

    /// Adds a record without its data, and says where it starts.
    #[inline(always)]
    pub(super) fn describe(&mut self, record: Record) -> usize {
        let place = self.message.len();
        record.encode(&mut self.message);
        place
    }

    /// The data of the last record, which is `len` bytes.
    pub(super) fn last_data(&self, len: usize) -> &[u8] {
        &self.message[self.message.len() - len..]
    }

    /// The message, under this header.
    #[inline]
    pub(super) fn message(&mut self, header: Header) -> &[u8] {
        self.message[..HEADER].copy_from_slice(bytemuck::bytes_of(&header));
        &self.message
    }

    #[inline]
    pub(super) fn clear(&mut self) {
        self.message.truncate(HEADER);
        (self.reply_size, self.last_put) = (0, None);
    }
}
