//! One window's traffic with one other rank, in both directions.

use std::cell::LazyCell;

use crate::bid::OpenBid;
use crate::host::Buffer;
use crate::ids::{PeerId, Rank};
use crate::limits::Regions;
use crate::liveness::Silence;
use crate::loss::Loss;
use crate::origin::Origin;
use crate::target::Target;
use crate::wire::Address;

pub(super) struct Channel<B, T> {
    /// What this rank's messages bear.
    pub(super) address: Address,
    /// The other rank, and its process.
    pub(super) rank: Rank,
    pub(super) peer: PeerId,
    /// The rank is reached by other means, so it is served nothing here.
    pub(super) is_for_notes_only: bool,
    /// Made at first use, since many channels carry nothing but a barrier.
    pub(super) origin: LazyCell<Box<Origin<B>>>,
    pub(super) target: Target<T>,
    /// How many bids this rank has made, and the last one until it is ended.
    pub(super) bids: u64,
    pub(super) bid: Option<Box<OpenBid>>,
    /// Made when its rank is first waited for.
    pub(super) silence: Option<Box<Silence>>,
    /// Why the other rank takes part in no more collective calls.
    pub(super) gave_up: Option<Loss>,
    /// Why nothing more is sent or served. It is never cleared.
    pub(super) severed: Option<Loss>,
}

pub(super) fn lazy_origin<B: Buffer>(regions: Regions) -> LazyCell<Box<Origin<B>>> {
    LazyCell::new(match regions {
        Regions::Fixed => || Box::new(Origin::new(Regions::Fixed)),
        Regions::Dynamic => || Box::new(Origin::new(Regions::Dynamic)),
    })
}
