//! Who serves a new window: the engine, or the host.
//!
//! One rank that wants the host is enough, since the host can serve any window. It objects in the engine's first exchange,
//! and then each rank says what it wants in one byte. A rank with `OSC_ENGINE=off` takes part too: a launcher may give
//! the variable to only some ranks.

use std::sync::{LazyLock, Once};

use osc::internal::host::Communicator;
use osc::internal::settings::{Engine, Settings};
use osc::{Bootstrap, Rank};

use crate::calls::Pmpi;
use crate::failure::{Failure, Outcome, say};
use crate::ffi::*;
use crate::gpu::{self, Sign};
use crate::hints::{ENGINE, info_value};

/// What one rank wants.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Vote {
    /// The engine, if that can serve the window.
    Auto,
    /// The engine, or else an error. Another rank that wants the host still gets it.
    On,
    /// It could not read its settings or its info, so the constructor fails.
    Broken,
    SettingOff,
    KeyOff,
    GpuHint,
    GpuCommunicator,
    GpuRuntime,
}

/// Whether `OSC_ENGINE` was off when this was first asked, which may be before the settings are fixed.
pub fn is_off() -> bool {
    static IS_OFF: LazyLock<bool> = LazyLock::new(|| Settings::peek(|settings| settings.engine) == Some(Engine::Off));
    *IS_OFF
}

/// What the info's `osc_engine` asks for. An invalid value is ignored, as for any hint, but not in silence.
pub unsafe fn asked_by(info: MPI_Info) -> Outcome<Option<Engine>> {
    static WARNED: Once = Once::new();
    // SAFETY: the caller vouches for the info.
    let Some(value) = unsafe { info_value(info, ENGINE) }? else { return Ok(None) };
    let asked = Engine::named(value.trim());
    if asked.is_none() {
        WARNED
            .call_once(|| say(format_args!("warning: the info osc_engine={value:?} is ignored; use auto, on or off")));
    }
    Ok(asked)
}

impl Vote {
    const ALL: [Self; 8] = [
        Self::Auto,
        Self::On,
        Self::Broken,
        Self::SettingOff,
        Self::KeyOff,
        Self::GpuHint,
        Self::GpuCommunicator,
        Self::GpuRuntime,
    ];

    /// The setting's `off` comes first, then the info key, then the setting's other values.
    pub unsafe fn own(info: MPI_Info, comm: MPI_Comm) -> Outcome<Self> {
        let setting = Settings::get()?.engine;
        if setting == Engine::Off {
            return Ok(Self::SettingOff);
        }
        // SAFETY: the caller vouches for both handles.
        unsafe {
            Ok(match asked_by(info)?.unwrap_or(setting) {
                Engine::Off => Self::KeyOff,
                Engine::On => Self::On,
                Engine::Auto => match gpu::sign(info, comm)? {
                    None => Self::Auto,
                    Some(Sign::Hint) => Self::GpuHint,
                    Some(Sign::Communicator) => Self::GpuCommunicator,
                    Some(Sign::Runtime) => Self::GpuRuntime,
                },
            })
        }
    }

    pub fn wants_the_host(self) -> bool {
        self.objection().is_some()
    }

    /// Why the rank wants the host, if it does. The words follow "rank 3".
    fn objection(self) -> Option<&'static str> {
        match self {
            Self::Auto | Self::On | Self::Broken => None,
            Self::SettingOff => Some("has OSC_ENGINE=off"),
            Self::KeyOff => Some("gave the info osc_engine=off"),
            Self::GpuHint => Some("may use GPU buffers, by the memory kinds of its info"),
            Self::GpuCommunicator => Some("may use GPU buffers, by the memory kinds of its communicator"),
            Self::GpuRuntime => Some("may use GPU buffers, since a GPU runtime is loaded and the host is GPU-aware"),
        }
    }
}

/// Counts the votes, once a rank has objected. Gives why the host is to serve, unless a vote is broken. Collective.
pub unsafe fn count(ranks: &Communicator<Pmpi>, own: Vote) -> Outcome<Option<String>> {
    // SAFETY: all ranks have left the engine's first exchange with the objection, and come here next.
    let bytes = unsafe { ranks.allgather(&[own as u8]) }?;
    let votes = (0..).zip(bytes).map(read_vote).collect::<Outcome<Vec<_>>>()?;
    if ranks.own_rank() == 0 {
        warn_if_partly_off(&votes);
    }
    let objection = votes.iter().enumerate().find_map(|(rank, vote)| Some((rank, vote.objection()?)));
    Ok(objection.filter(|_| !votes.contains(&Vote::Broken)).map(|(rank, why)| format!("rank {rank} {why}")))
}

fn read_vote((rank, byte): (Rank, u8)) -> Outcome<Vote> {
    let vote = Vote::ALL.into_iter().find(|&vote| vote as u8 == byte);
    vote.ok_or_else(|| {
        Failure::new(MPI_ERR_NOT_SAME, format_args!("rank {rank} is in another call on the communicator"))
    })
}

/// The other ranks' windows among themselves still run on the engine, which would spoil a comparison.
fn warn_if_partly_off(votes: &[Vote]) {
    static WARNED: Once = Once::new();
    let off = votes.iter().position(|&vote| vote == Vote::SettingOff);
    let other = votes.iter().position(|vote| !matches!(vote, Vote::SettingOff | Vote::Broken));
    if let (Some(off), Some(other)) = (off, other) {
        WARNED.call_once(|| {
            say(format_args!(
                "warning: OSC_ENGINE is off on rank {off} of a window but not on rank {other}; the host MPI serves \
                 only the windows that have such a rank. Does the launcher give the variable to all?"
            ));
        });
    }
}
