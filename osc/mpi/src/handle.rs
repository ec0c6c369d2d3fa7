//! The calls that act on both the engine's window and the host's handle for it.

use std::ffi::{CStr, c_char};
use std::sync::atomic::Ordering::Relaxed;

use crate::entry::raise;
use crate::failure::{Blame, Outcome, ends_the_job, output, passed_on};
use crate::ffi::*;
use crate::freed::{self, Targets};
use crate::spares::Stand;
use crate::window::{self, Entry, State, core};
use crate::{choice, outstanding};

unsafe fn free(place: *mut MPI_Win) -> Outcome {
    // SAFETY: the caller's promise, by which nobody else is using the window or its entry.
    unsafe {
        let by_host = || passed_on(next!(PMPI_Win_free(place => *mut MPI_Win)));
        let entry = place.as_ref().and_then(|&win| window::entry(win));
        if entry.is_none() && choice::is_off() {
            return by_host();
        }
        let win = *output(place, "win")?;
        let entry = entry.ok_or_else(|| window::not_the_engines(win))?;
        match entry {
            Entry::Hosted(_) => by_host()?,
            Entry::Engine(state) => {
                end_engine(win, state)?;
                Stand::of(win, state.numbers).end(state.may_be_kept.load(Relaxed))?;
                *place = handles().win_null;
            }
        }
        window::drop_entry(win, entry);
    }
    Ok(())
}

/// Frees the engine's window, which leaves the handle and the state.
fn end_engine(win: MPI_Win, state: &State) -> Outcome {
    let mut engine = state.engine.lock();
    if let Some(window) = engine.as_mut().filter(|window| !window.is_freed()) {
        // After an error the handle stays valid, as the error handler needs it; another call finishes the job.
        let is_fit = window.tags_are_equal() && !state.may_have_attributes.load(Relaxed);
        let completed = window.free_and_vote(is_fit).map(|all_are_fit| state.may_be_kept.store(all_are_fit, Relaxed));
        freed::report(window, win, Targets::All, completed)?;
    }
    drop(engine);
    // The waits for these requests will come too late for the window's handler.
    for failure in outstanding::end_window(win) {
        raise(failure, "MPI_Win_free", Blame::Win(win));
    }
    let mut engine = state.engine.lock();
    if let Some(core) = engine.as_deref() {
        // Another thread may have freed a request since.
        freed::report(core, win, Targets::All, Ok(()))?;
        window::withdraw_core(win, core);
    }
    // A delete callback may free the program's own memory, but may still read the engine's.
    if matches!(state.predefined.flavour, MPI_WIN_FLAVOR_CREATE | MPI_WIN_FLAVOR_DYNAMIC) {
        *engine = None;
    }
    Ok(())
}

export! {
    fn MPI_Win_free(win: *mut MPI_Win) => win.as_ref().map_or(Blame::Nobody, |win| Blame::Win(*win)), {
        free(win)
    }

    fn MPI_Win_set_name(win: MPI_Win, name: *const c_char) => Blame::Win(win), {
        passed_on(next!(PMPI_Win_set_name(win => MPI_Win, name => *const c_char)))?;
        if let Ok(core) = core(win)
            && !name.is_null()
        {
            core.set_name(&CStr::from_ptr(name).to_string_lossy());
        }
        Ok(())
    }

    fn MPI_Win_set_errhandler(win: MPI_Win, handler: MPI_Errhandler) => Blame::Win(win), {
        passed_on(next!(PMPI_Win_set_errhandler(win => MPI_Win, handler => MPI_Errhandler)))?;
        if let Ok(core) = core(win) {
            core.set_fatal(ends_the_job(handler));
        }
        Ok(())
    }
}
