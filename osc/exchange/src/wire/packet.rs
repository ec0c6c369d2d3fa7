//! What a stream puts before a message, and says by itself, on a lossy medium.

use bytemuck::{CheckedBitPattern, NoUninit};

use super::bytes::take_checked;
use crate::ids::ProcessId;

/// The size of a [`Packet`].
pub const PACKET: usize = size_of::<Packet>();

/// What a packet is for, and what its `sequence` means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(u32)]
pub enum PacketKind {
    /// A message follows, and this is its place in the stream.
    Message,
    /// It only acknowledges.
    Acknowledgement,
    /// Asks for an `Answer` with the same number. The sender's address follows, for a receiver that has had nothing else.
    Probe,
    /// Eight bytes follow, whose bit `n` says that the message at `acknowledged + n` has arrived.
    /// With the number 0, it answers a message that has come early.
    Answer,
}

/// The start of every packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(C)]
pub struct Packet {
    /// The sender.
    pub from: ProcessId,
    /// The receiver.
    pub to: ProcessId,
    /// What it is for.
    pub kind: PacketKind,
    /// How many bytes follow. A request that has been cut between two records looks whole without it.
    pub len: u32,
    /// See [`PacketKind`].
    pub sequence: u64,
    /// How many of the receiver's messages the sender has taken, in order.
    pub acknowledged: u64,
}

impl Packet {
    /// A packet's start, and the rest of it. `None` if it is malformed, or has been cut short.
    #[inline]
    pub fn split(mut bytes: &[u8]) -> Option<(Self, &[u8])> {
        let packet: Self = take_checked(&mut bytes)?;
        (packet.len as usize == bytes.len()).then_some((packet, bytes))
    }
}
