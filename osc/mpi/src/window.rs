//! From an `MPI_Win` to the engine's window, and to what this layer keeps beside it.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicUsize;

use osc::internal::{Core, Window};
use parking_lot::Mutex;

use crate::failure::{Failure, Outcome};
use crate::ffi::*;
use crate::hints::Hints;
use crate::members::Members;
use crate::overlaps::Overlaps;
use crate::table::Table;

static CORES: Table<Core> = Table::new();
/// A state outlasts its core, for the delete callbacks of the window's attributes.
static STATES: Table<State> = Table::new();

pub struct State {
    pub engine: Mutex<Option<Window>>,
    pub predefined: Predefined,
    pub members: Members,
    pub hints: Mutex<Hints>,
    /// How many locks on `MPI_PROC_NULL` are open.
    pub null_locks: AtomicUsize,
    pub overlaps: Mutex<Overlaps>,
}

/// The predefined attributes. C gets pointers to these fields.
pub struct Predefined {
    pub base: *mut c_void,
    pub size: MPI_Aint,
    pub unit: c_int,
    pub flavour: c_int,
    pub model: c_int,
}

impl Predefined {
    pub fn new(flavour: c_int, base: *mut c_void, size: MPI_Aint, unit: MPI_Aint) -> Self {
        Self { base, size, unit: unit.try_into().unwrap_or(MPI_UNDEFINED), flavour, model: MPI_WIN_UNIFIED }
    }
}

#[inline(always)]
pub unsafe fn core<'a>(win: MPI_Win) -> Outcome<&'a Core> {
    // SAFETY: an entry lasts until its window is freed.
    unsafe { CORES.get(win.key()) }.ok_or_else(|| unknown(win))
}

#[inline(always)]
pub unsafe fn state<'a>(win: MPI_Win) -> Outcome<&'a State> {
    // SAFETY: an entry lasts until its window is freed.
    unsafe { STATES.get(win.key()) }.ok_or_else(|| unknown(win))
}

#[cold]
#[inline(never)]
fn unknown(win: MPI_Win) -> Failure {
    let cause = if win == handles().win_null { "MPI_WIN_NULL" } else { "not valid, or has been freed" };
    Failure::new(MPI_ERR_WIN, format_args!("the window is {cause}"))
}

pub fn publish(win: MPI_Win, engine: Window, predefined: Predefined, members: Members, hints: Hints) {
    CORES.insert(win.key(), &raw const *engine);
    let (engine, hints) = (Some(engine).into(), hints.into());
    let state = State { engine, predefined, members, hints, null_locks: 0.into(), overlaps: Mutex::default() };
    STATES.insert(win.key(), Box::into_raw(Box::new(state)));
}

/// Makes the handle name no engine any more. Its state stays.
pub fn withdraw_core(win: MPI_Win, core: &Core) {
    CORES.remove(win.key(), core);
}

/// # Safety
/// The state is the handle's, and nothing uses it any more.
pub unsafe fn drop_state(win: MPI_Win, state: *const State) {
    STATES.remove(win.key(), state);
    // SAFETY: it is the box that `publish` made.
    drop(unsafe { Box::from_raw(state.cast_mut()) });
}
