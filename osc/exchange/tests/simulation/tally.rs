//! Counts of the situations that the checks are about. A check whose situation never arises proves nothing.

use std::cell::Cell;

macro_rules! situations {
    ($($name:ident,)*) => {
        #[derive(Clone, Copy, Debug)]
        pub enum Seen { $($name,)* }

        pub const ALL: &[Seen] = &[$(Seen::$name,)*];
    };
}

situations! {
    // The network.
    PacketLost, PacketDuplicated, PacketOvertaken, PacketTruncated, Garbage, NoRoom, RingFull, SendRefused,
    SendFailedLate, Reset, LongPacketLost, Partitioned, Resent, TailSent, PacketForPredecessor,
    // Transfers.
    WriteLanded, CopiedWriteLanded, ReadLanded, TransferFailed, TransferRefused, TransferFoundNoRoom, LandedAfterError,
    TransferUnderLock, TransferWhileRevoking, TransferOutlivedChannel, UnderWayAtRestart,
    // Operations.
    ResultChecked, EffectChecked, NegativeStride, Swapped, QueueFull, Reclaimed, ReclaimWaited, FaultForWaiter,
    FaultForFlush, RefusedAfterDetach, LeftByItself, RoundTripTimed, KeyLookedUp, OvertakingRuledOut,
    // Lists.
    ListResultChecked, ListEffectChecked, ListWithDuplicates, LongestList, ListOfTwoRegions, ListRefused,
    // Logged updates.
    StampChecked, LoggedRefused, LongestLogged, StampNeverCame,
    // Synchronisation.
    LockWaited, LockShared, EpochChecked, OutsiderReleased, PassedWaitingLock, Notified, Posted, Completed,
    ArrivedBehindData, RevocationWaited,
    // Bids and take-overs.
    BidGranted, BidWithdrawn, BidFoundNoRoom, BidMetLoss, LockGivenBack, TakenOver, TakenFromSeveral,
    TakeOverWithdrawn, OutsiderTookOver, TransferWithVoidKey,
    // Endings.
    Freed, ReleasedWithKeys, ReleasedWithoutKeys, SilentRankLost, DeadRankLost, StreamBroken, LockLost, HeardGiveUp,
    LongStopSurvived, WaitOutlivedLoss, Replaced, EndpointClosed, FellIdle, PacketAfterTheEnd, KeysReclaimed,
}

pub struct Tally([Cell<u64>; ALL.len()]);

impl Tally {
    pub fn new() -> Self {
        Self([const { Cell::new(0) }; ALL.len()])
    }

    pub fn note(&self, seen: Seen) {
        self.0[seen as usize].update(|count| count + 1);
    }

    pub fn note_if(&self, condition: bool, seen: Seen) {
        if condition {
            self.note(seen);
        }
    }

    pub fn count(&self, seen: Seen) -> u64 {
        self.0[seen as usize].get()
    }
}
