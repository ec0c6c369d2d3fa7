//! The calls that act on both the engine's window and the host's handle for it.

use crate::failure::{Blame, Outcome, ends_the_job, output, passed_on};
use crate::ffi::*;
use crate::host;
use crate::window::{self, core, state};

unsafe fn free(place: &mut MPI_Win) -> Outcome {
    let win = *place;
    // SAFETY: the caller's promise.
    let state = unsafe { state(win) }?;
    let mut engine = state.engine.lock();
    if let Some(window) = engine.as_mut().filter(|window| !window.is_freed()) {
        // After an error the handle stays valid, as the error handler needs it; another call finishes the job.
        window.free()?;
    }
    if let Some(core) = engine.as_deref() {
        window::withdraw_core(win, core);
    }
    // A delete callback may free the program's own memory, but may still read the engine's.
    if matches!(state.predefined.flavour, MPI_WIN_FLAVOR_CREATE | MPI_WIN_FLAVOR_DYNAMIC) {
        *engine = None;
    }
    drop(engine);
    // SAFETY: the handle is ours, and nobody else may be using it or its state.
    unsafe {
        host::free_handle(win)?;
        window::drop_state(win, state);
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
        if let Ok(core) = core(win) {
            core.set_fatal(ends_the_job(handler));
        }
        Ok(())
    }
}
