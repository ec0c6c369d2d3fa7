//! From an `MPI_Win` to the engine's window, and to what this layer keeps beside it.

use std::sync::atomic::AtomicUsize;

use osc::internal::{Core, Window};
use parking_lot::Mutex;

use crate::attach::Overlaps;
use crate::attributes::Predefined;
use crate::failure::{Blame, Failure, Outcome, ends_the_job, output, passed_on};
use crate::ffi::*;
use crate::groups::Members;
use crate::hints::Hints;
use crate::host;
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

unsafe fn free(place: &mut MPI_Win) -> Outcome {
    let win = *place;
    // SAFETY: the caller's promise.
    let state = unsafe { state(win) }?;
    let mut engine = state.engine.lock();
    if let Some(window) = engine.as_mut().filter(|window| !window.is_freed()) {
        // After an error the handle stays valid, as the error handler needs it; another call finishes the job.
        window.free()?;
    }
    engine.as_deref().inspect(|&core| CORES.remove(win.key(), core));
    // A delete callback may free the program's own memory, but may still read the engine's.
    if matches!(state.predefined.flavour, MPI_WIN_FLAVOR_CREATE | MPI_WIN_FLAVOR_DYNAMIC) {
        *engine = None;
    }
    drop(engine);
    // SAFETY: the handle is ours, and the state is the box that `publish` made. Nobody else may be using either.
    unsafe {
        host::free_handle(win)?;
        STATES.remove(win.key(), state);
        drop(Box::from_raw(std::ptr::from_ref(state).cast_mut()));
    }
    *place = handles().win_null;
    Ok(())
}

export! {
    fn MPI_Win_free(win: *mut MPI_Win) => win.as_ref().map_or(Blame::Nobody, |win| Blame::Win(*win)), {
        free(output(win, "win")?)
    }

    fn MPI_Win_set_errhandler(win: MPI_Win, handler: MPI_Errhandler) => Blame::Win(win), {
        passed_on(next!(PMPI_Win_set_errhandler(win => MPI_Win, handler => MPI_Errhandler)))?;
        if let Some(core) = CORES.get(win.key()) {
            core.set_fatal(ends_the_job(handler));
        }
        Ok(())
    }
}
