//! The messages between a rank and the hub.
//!
//! A frame is its length and then its fields. Numbers are 8 native-endian bytes, and byte strings follow their length.
//! The hub speaks first, with the script that `replay` reads; after that it only answers a [`Request::Collective`].

use std::io::{self, Read};

use crate::Rank;

/// Names a communicator within a job.
pub(super) type GroupId = i64;

/// The communicator of all ranks.
pub(super) const EVERYONE: GroupId = 0;

const WORD: usize = size_of::<i64>();

/// Writes fields.
#[derive(Default)]
pub(super) struct Writer(pub Vec<u8>);

impl Writer {
    pub fn number(mut self, number: impl Into<i64>) -> Self {
        self.0.extend(number.into().to_ne_bytes());
        self
    }

    pub fn bytes(self, bytes: impl AsRef<[u8]>) -> Self {
        let mut this = self.number(bytes.as_ref().len() as i64);
        this.0.extend_from_slice(bytes.as_ref());
        this
    }

    fn frame(self) -> Vec<u8> {
        Self::default().bytes(self.0).0
    }
}

/// Reads fields, or frames, which are laid out as byte strings. `None` means that the input is short or wrong.
pub(super) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn number<T: TryFrom<i64>>(&mut self) -> Option<T> {
        let (word, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        i64::from_ne_bytes(*word).try_into().ok()
    }

    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.number()?;
        self.0.split_off(..len)
    }

    pub fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }
}

/// Blocks for one frame and returns its fields.
pub(super) fn read_frame(mut input: impl Read) -> io::Result<Vec<u8>> {
    let mut len = [0; WORD];
    input.read_exact(&mut len)?;
    let mut fields = vec![0; Reader(&len).number().ok_or(io::ErrorKind::InvalidData)?];
    input.read_exact(&mut fields)?;
    Ok(fields)
}

/// Which collective a rank is in. Calls match only if equal, so no user's bytes reach the engine's gather.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Call {
    Engine,
    Barrier,
    AllGather,
    Split,
    Broadcast { root: Rank },
}

/// From a rank to the hub.
pub(super) enum Request<'a> {
    Joined,
    Collective { group: GroupId, call: Call, data: &'a [u8] },
    Leave { group: GroupId },
    Finished,
    Failed(&'a str),
    Panicked(&'a str),
}

impl<'a> Request<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let out = Writer::default();
        match *self {
            Self::Joined => out.number(0),
            Self::Collective { group, call, data } => {
                let out = out.number(1).number(group).bytes(data);
                match call {
                    Call::Engine => out.number(0),
                    Call::Barrier => out.number(1),
                    Call::AllGather => out.number(2),
                    Call::Split => out.number(3),
                    Call::Broadcast { root } => out.number(4).number(root),
                }
            }
            Self::Leave { group } => out.number(2).number(group),
            Self::Finished => out.number(3),
            Self::Failed(message) => out.number(4).bytes(message),
            Self::Panicked(message) => out.number(5).bytes(message),
        }
        .frame()
    }

    pub fn decode(fields: &'a [u8]) -> Option<Self> {
        let mut input = Reader(fields);
        Some(match input.number::<u8>()? {
            0 => Self::Joined,
            1 => Self::Collective {
                group: input.number()?,
                data: input.bytes()?,
                call: match input.number::<u8>()? {
                    0 => Call::Engine,
                    1 => Call::Barrier,
                    2 => Call::AllGather,
                    3 => Call::Split,
                    4 => Call::Broadcast { root: input.number()? },
                    _ => return None,
                },
            },
            2 => Self::Leave { group: input.number()? },
            3 => Self::Finished,
            4 => Self::Failed(input.text()?),
            5 => Self::Panicked(input.text()?),
            _ => return None,
        })
    }
}

/// The hub's answer to a collective call.
pub(super) enum Reply<'a> {
    Data(&'a [u8]),
    Lost(Rank),
    Mismatch(&'a str),
}

impl<'a> Reply<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let out = Writer::default();
        match *self {
            Self::Data(data) => out.number(0).bytes(data),
            Self::Lost(rank) => out.number(1).number(rank),
            Self::Mismatch(detail) => out.number(2).bytes(detail),
        }
        .frame()
    }

    pub fn decode(fields: &'a [u8]) -> Option<Self> {
        let mut input = Reader(fields);
        Some(match input.number::<u8>()? {
            0 => Self::Data(input.bytes()?),
            1 => Self::Lost(input.number()?),
            2 => Self::Mismatch(input.text()?),
            _ => return None,
        })
    }
}
