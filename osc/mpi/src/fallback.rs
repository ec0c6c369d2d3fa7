//! Whether a window that the engine could not make goes to the host.
//!
//! It does if the engine is what fell short. It stays an error if the program is wrong, if the user has asked for the
//! very thing that failed, or if the host would fail too: hosts then tend to fail on one rank and leave the rest waiting.
//! A rank knows only its own cause in full, so each judges that, and all must consent.

use osc::internal::host::Communicator;
use osc::internal::settings::{Settings, Transport};
use osc::{Bootstrap, Error};

use crate::calls::Pmpi;
use crate::failure::Failure;
use crate::family::is_open_mpi;

/// Why this rank has no window of the engine's. Then no rank has one.
pub enum Refusal {
    /// Its arguments or settings are not valid.
    Invalid(Failure),
    /// The host would not make the empty window that serves as the handle.
    NoHandle(Failure),
    Engine(Error),
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Invalid(failure) | Refusal::NoHandle(failure) => failure,
            Refusal::Engine(error) => error.into(),
        }
    }
}

impl Refusal {
    /// For the other ranks, which wait in the engine's first exchange.
    pub fn to_engine(&self) -> Error {
        match self {
            Self::Invalid(failure) | Self::NoHandle(failure) => failure.to_engine(),
            Self::Engine(error) => error.clone(),
        }
    }

    /// Whether all ranks leave the window to the host. Collective.
    ///
    /// `is_allowed` is false if this rank has demanded the engine, and `allocates` true if the call makes the memory.
    pub unsafe fn goes_to_host(&self, ranks: &Communicator<Pmpi>, is_allowed: bool, allocates: bool) -> bool {
        if self.ranks_are_out_of_step() {
            return false;
        }
        let consents = is_allowed && self.is_the_engines_limit(allocates);
        // SAFETY: all ranks have left the engine's exchanges at the same step, and come here next.
        let all = unsafe { ranks.allgather(&[consents.into()]) };
        if !all.is_ok_and(|all| all.iter().all(|&consent| consent == 1)) {
            return false;
        }
        // SAFETY: as above. The ranks find this error in the same records, so all have it or none.
        !matches!(self, Self::Engine(Error::NotShared { .. })) || unsafe { on_one_machine(ranks) }
    }

    /// Then one more exchange might never end.
    fn ranks_are_out_of_step(&self) -> bool {
        matches!(
            self,
            Self::Engine(Error::Disagreement { .. } | Error::System { action: "MPI_Allgather" | "MPI_Allreduce", .. })
        )
    }

    fn is_the_engines_limit(&self, allocates: bool) -> bool {
        let Ok(settings) = Settings::get() else { return false };
        match self {
            Self::Invalid(_) => false,
            // Some of Open MPI's components refuse a window of one rank. MPICH has no handle left, and may crash.
            Self::NoHandle(_) => is_open_mpi(),
            // That rank judges.
            Self::Engine(Error::OnRank { .. }) => true,
            Self::Engine(Error::System { .. }) => true,
            Self::Engine(Error::Fabric { .. }) => !chooses_the_network(settings),
            Self::Engine(Error::NotShared { .. }) => settings.node.is_empty(),
            // Otherwise it was only the engine's own bookkeeping that found no room.
            Self::Engine(Error::OutOfMemory { .. }) => !allocates,
            Self::Engine(_) => false,
        }
    }
}

fn chooses_the_network(settings: &Settings) -> bool {
    settings.transport != Transport::Auto || !settings.provider.is_empty() || !settings.nic.is_empty()
}

/// Whether the ranks run on one kernel, where the host may share memory by means that the engine lacks. Collective.
unsafe fn on_one_machine(ranks: &Communicator<Pmpi>) -> bool {
    let own = osc::internal::machine().to_ne_bytes();
    // SAFETY: the caller has every rank come here, outside the engine's exchanges.
    let all = unsafe { ranks.allgather(&own) };
    all.is_ok_and(|all| all.chunks(own.len()).all(|other| other == own))
}
