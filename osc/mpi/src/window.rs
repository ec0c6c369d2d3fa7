//! From an `MPI_Win` to the engine's window, and to what this layer keeps beside it.
//!
//! A window that the host serves has no core. So a call asks whose window it is only once its look-up has missed.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use osc::internal::{Core, Window};
use parking_lot::Mutex;

use crate::choice;
use crate::failure::{Failure, Outcome};
use crate::ffi::*;
use crate::hints::Hints;
use crate::members::Members;
use crate::overlaps::Overlaps;
use crate::table::Table;

static CORES: Table<Core> = Table::new();
/// An entry outlasts its core, for the delete callbacks of the window's attributes. Both kinds share the table, so that
/// a new window replaces the entry of one whose handle the host has just reused.
static ENTRIES: Table<Entry> = Table::new();

#[allow(clippy::large_enum_variant, reason = "each is in a box of its own")]
pub enum Entry {
    Engine(State),
    /// With the reason.
    Hosted(String),
}

pub struct State {
    pub engine: Mutex<Option<Window>>,
    pub predefined: Predefined,
    pub members: Members,
    pub hints: Mutex<Hints>,
    /// How many locks on `MPI_PROC_NULL` are open.
    pub null_locks: AtomicUsize,
    pub overlaps: Mutex<Overlaps>,
    /// What decides whether its handle becomes a spare: its numbers, this rank's objection, and the vote of all.
    pub numbers: Option<u64>,
    pub may_have_attributes: AtomicBool,
    pub may_be_kept: AtomicBool,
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
pub unsafe fn find_core<'a>(win: MPI_Win) -> Option<&'a Core> {
    // SAFETY: an entry lasts until its window is freed.
    unsafe { CORES.get(win.key()) }
}

/// The same, but it may miss one that is there.
#[inline(always)]
pub unsafe fn core_at_home<'a>(win: MPI_Win) -> Option<&'a Core> {
    // SAFETY: an entry lasts until its window is freed.
    unsafe { CORES.at_home(win.key()) }
}

#[inline(always)]
pub unsafe fn entry<'a>(win: MPI_Win) -> Option<&'a Entry> {
    // SAFETY: an entry lasts until its window is freed.
    unsafe { ENTRIES.get(win.key()) }
}

#[inline(always)]
pub unsafe fn core<'a>(win: MPI_Win) -> Outcome<&'a Core> {
    // SAFETY: the caller's promise.
    unsafe { find_core(win).ok_or_else(|| not_the_engines(win)) }
}

#[inline(always)]
pub unsafe fn state<'a>(win: MPI_Win) -> Outcome<&'a State> {
    // SAFETY: the caller's promise.
    unsafe {
        match entry(win) {
            Some(Entry::Engine(state)) => Ok(state),
            _ => Err(not_the_engines(win)),
        }
    }
}

/// Whether calls on this handle go to the host. With `OSC_ENGINE=off`, those on one that is not valid do too.
pub unsafe fn is_hosted(win: MPI_Win) -> bool {
    // SAFETY: the caller's promise.
    unsafe { entry(win) }.map_or_else(choice::is_off, |entry| matches!(entry, Entry::Hosted(_)))
}

/// The failure of a call that needs a window of the engine's.
#[cold]
#[inline(never)]
pub unsafe fn not_the_engines(win: MPI_Win) -> Failure {
    // SAFETY: the caller's promise.
    if let Some(Entry::Hosted(reason)) = unsafe { entry(win) } {
        let cause =
            format_args!("this needs a window of the engine's, but the host MPI serves this one, because {reason}");
        return Failure::new(MPI_ERR_RMA_FLAVOR, cause);
    }
    let cause = if win == handles().win_null { "MPI_WIN_NULL" } else { "not valid, or has been freed" };
    Failure::new(MPI_ERR_WIN, format_args!("the window is {cause}"))
}

pub fn publish(
    win: MPI_Win,
    numbers: Option<u64>,
    engine: Window,
    predefined: Predefined,
    members: Members,
    hints: Hints,
) {
    CORES.insert(win.key(), &raw const *engine);
    let (engine, hints) = (Some(engine).into(), hints.into());
    let state = State {
        engine,
        predefined,
        members,
        hints,
        null_locks: 0.into(),
        overlaps: Mutex::default(),
        numbers,
        may_be_kept: false.into(),
        may_have_attributes: false.into(),
    };
    ENTRIES.insert(win.key(), Box::into_raw(Box::new(Entry::Engine(state))));
}

pub fn publish_hosted(win: MPI_Win, reason: String) {
    ENTRIES.insert(win.key(), Box::into_raw(Box::new(Entry::Hosted(reason))));
}

/// Makes the handle name no engine any more. Its state stays.
pub fn withdraw_core(win: MPI_Win, core: &Core) {
    CORES.remove(win.key(), core);
}

/// # Safety
/// The entry is the handle's, and nothing uses it any more.
pub unsafe fn drop_entry(win: MPI_Win, entry: *const Entry) {
    ENTRIES.remove(win.key(), entry);
    // SAFETY: it is the box that was made when the window was published.
    drop(unsafe { Box::from_raw(entry.cast_mut()) });
}
