//! Makes a step of creation or attach fail, so that tests can see each one unwind.

use std::cell::Cell;

use crate::{Error, Result};

/// A step that can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Reserving the window's memory, or a region's table entry.
    Memory,
    /// Reserving the control block.
    Control,
    /// Opening a neighbour's heap.
    Descriptor,
    /// Mapping a neighbour's blocks.
    Mapping,
    /// Opening the network.
    Network,
    /// Registering memory with the network.
    Registration,
    /// Starting the mailbox's agent.
    Agent,
}

thread_local!(static ARMED: Cell<Option<Step>> = const { Cell::new(None) });

/// Makes this thread fail at its next `step`, or at none. Gives the step that was armed and never reached.
pub fn fail_at(step: Option<Step>) -> Option<Step> {
    ARMED.replace(step)
}

pub(crate) fn reach(step: Step) -> Result<()> {
    if ARMED.get() != Some(step) {
        return Ok(());
    }
    ARMED.set(None);
    Err(Error::system("a step of set-up", format!("injected at {step:?}")))
}
