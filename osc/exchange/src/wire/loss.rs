//! The bytes of a loss.

use bytemuck::{Pod, Zeroable};

use super::bytes::take;
use crate::ids::Rank;
use crate::loss::Loss;

/// As much of a cause as travels. It fits the shortest packet that a medium may have.
const CAUSE_BYTES: usize = 182;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct LossHead {
    rank: Rank,
    is_transport: u32,
}

pub(super) fn encode_loss(loss: &Loss, out: &mut Vec<u8>) {
    let (head, cause) = match loss {
        Loss::Rank(rank) => (LossHead { rank: *rank, is_transport: 0 }, ""),
        Loss::Transport { rank, cause } => (LossHead { rank: *rank, is_transport: 1 }, &**cause),
    };
    out.extend_from_slice(bytemuck::bytes_of(&head));
    out.extend_from_slice(&cause.as_bytes()[..cause.len().min(CAUSE_BYTES)]);
}

pub(super) fn decode_loss(mut body: &[u8]) -> Option<Loss> {
    let LossHead { rank, is_transport } = take(&mut body)?;
    match is_transport {
        _ if rank < 0 => None,
        0 if body.is_empty() => Some(Loss::Rank(rank)),
        1 => Some(Loss::Transport { rank, cause: String::from_utf8_lossy(body).into() }),
        _ => None,
    }
}
