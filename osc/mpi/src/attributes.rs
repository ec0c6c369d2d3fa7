//! The five predefined attributes of a window, in C and Fortran. The host keeps all others.

use std::ffi::{c_int, c_void};

use crate::failure::{Blame, Outcome, output, passed_on};
use crate::ffi::*;
use crate::window::state;

/// A predefined attribute as C sees it, and as Fortran does.
unsafe fn predefined(win: MPI_Win, key: c_int) -> Option<(*const c_void, MPI_Aint)> {
    // SAFETY: the caller's promise.
    let values = &unsafe { state(win) }.ok()?.predefined;
    let integer = |value: &c_int| (std::ptr::from_ref(value).cast(), *value as MPI_Aint);
    Some(match key {
        MPI_WIN_BASE => (values.base.cast_const(), values.base.addr() as MPI_Aint),
        MPI_WIN_SIZE => ((&raw const values.size).cast(), values.size),
        MPI_WIN_DISP_UNIT => integer(&values.unit),
        MPI_WIN_CREATE_FLAVOR => integer(&values.flavour),
        MPI_WIN_MODEL => integer(&values.model),
        _ => return None,
    })
}

unsafe fn answer<T>(found: T, value: *mut c_void, flag: *mut c_int) -> Outcome {
    // SAFETY: the caller's promise.
    unsafe { (*output(value.cast(), "attribute_val")?, *output(flag, "flag")?) = (found, 1) };
    Ok(())
}

export! {
    fn MPI_Win_get_attr(win: MPI_Win, key: c_int, value: *mut c_void, flag: *mut c_int) => Blame::Win(win), {
        match predefined(win, key) {
            Some((found, _)) => answer(found, value, flag),
            None => passed_on(next!(PMPI_Win_get_attr(
                win => MPI_Win, key => c_int, value => *mut c_void, flag => *mut c_int
            ))),
        }
    }
}

/// MPICH's Fortran bindings reach attributes through a function of its own.
#[cfg(not(open_mpi))]
mod fortran {
    use super::*;

    export!(@as "MPII_Win_get_attr",
        MPI_Win_get_attr(win: MPI_Win, key: c_int, value: *mut c_void, flag: *mut c_int, form: c_int) Blame::Win(win), {
        // Each predefined key of Fortran's is one more than C's.
        match (predefined(win, key), predefined(win, key.wrapping_sub(1))) {
            (Some((found, _)), _) => answer(found, value, flag),
            (_, Some((_, found))) => answer(found, value, flag),
            _ => passed_on(next!(MPII_Win_get_attr(
                win => MPI_Win, key => c_int, value => *mut c_void, flag => *mut c_int, form => c_int
            ))),
        }
    });
}

/// Open MPI's Fortran bindings reach attributes through no C function at all.
#[cfg(open_mpi)]
mod fortran {
    use super::*;

    macro_rules! get_attr {
        ($($symbol:literal)*) => {$(
            const _: () = {
                #[unsafe(export_name = $symbol)]
                unsafe extern "C-unwind" fn exported(win: &c_int, key: &c_int, value: *mut c_void, flag: *mut c_int, code: *mut c_int) {
                    // SAFETY: the caller keeps to the MPI standard.
                    unsafe { get_attr(win, key, value, flag, code) }
                }
            };
        )*};
    }

    get_attr!("mpi_win_get_attr" "mpi_win_get_attr_" "mpi_win_get_attr__" "MPI_WIN_GET_ATTR");
    get_attr!("pmpi_win_get_attr" "pmpi_win_get_attr_" "pmpi_win_get_attr__" "PMPI_WIN_GET_ATTR");

    unsafe fn get_attr(win: &c_int, key: &c_int, value: *mut c_void, flag: *mut c_int, code: *mut c_int) {
        // SAFETY: the caller's promise. The host's function returns nothing, so its result is not looked at.
        unsafe {
            let handle = PMPI_Win_f2c(*win);
            if let Some((_, found)) = predefined(handle, *key) {
                let outcome =
                    crate::entry::guard("MPI_Win_get_attr", Blame::Win(handle), || answer(found, value, flag));
                code.as_mut().into_iter().for_each(|code| *code = outcome);
            } else {
                next!(ompi_win_get_attr_f(
                    win => &c_int, key => &c_int, value => *mut c_void, flag => *mut c_int, code => *mut c_int
                ));
            }
        }
    }
}

/// The ways in which a window can get an attribute, after which its handle cannot be a spare.
/// Fortran's calls cannot be seen, but first it must have the number.
#[cfg(open_mpi)]
mod marking {
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;
    use crate::window::{Entry, entry};

    unsafe fn mark(win: MPI_Win) {
        // SAFETY: the caller vouches for the window.
        if let Some(Entry::Engine(state)) = unsafe { entry(win) } {
            state.may_have_attributes.store(true, Relaxed);
        }
    }

    export! {
        fn MPI_Win_set_attr(win: MPI_Win, key: c_int, value: *mut c_void) => Blame::Win(win), {
            mark(win);
            passed_on(next!(PMPI_Win_set_attr(win => MPI_Win, key => c_int, value => *mut c_void)))
        }
    }

    #[unsafe(export_name = "PMPI_Win_c2f")]
    unsafe extern "C-unwind" fn to_fortran(win: MPI_Win) -> c_int {
        // SAFETY: the caller keeps to the MPI standard.
        unsafe {
            mark(win);
            next!(PMPI_Win_c2f(win => MPI_Win))
        }
    }

    #[unsafe(export_name = "MPI_Win_c2f")]
    unsafe extern "C-unwind" fn to_fortran_profiled(win: MPI_Win) -> c_int {
        // SAFETY: the caller keeps to the MPI standard.
        unsafe { to_fortran(win) }
    }
}
