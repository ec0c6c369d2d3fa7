//! Errors, and their way to the right error handler.

use std::ffi::c_int;
use std::fmt;
use std::io::Write;

use osc::ErrorClass;
use osc::internal::settings::Settings;

use crate::ffi::*;
use crate::{host, window};

pub type Outcome<T = ()> = Result<T, Failure>;

/// One word, so that an [`Outcome`] fits a register.
pub struct Failure(Box<Details>);

struct Details {
    code: c_int,
    /// None if the host has called the handler already.
    cause: Option<String>,
}

/// Whose error handler hears of a failure.
#[derive(Clone, Copy)]
pub enum Blame {
    Win(MPI_Win),
    Comm(MPI_Comm),
    Nobody,
}

impl Failure {
    #[cold]
    #[inline(never)]
    pub fn new(class: c_int, cause: impl fmt::Display) -> Self {
        Self(Box::new(Details { code: class, cause: Some(cause.to_string()) }))
    }

    /// For the other ranks of a collective call.
    pub fn to_engine(&self) -> osc::Error {
        let reason = self.0.cause.clone().unwrap_or_else(|| format!("the host MPI gave error {}", self.0.code));
        match self.0.code {
            MPI_ERR_SIZE | MPI_ERR_DISP | MPI_ERR_ARG | MPI_ERR_INFO => osc::Error::InvalidArgument { reason },
            _ => osc::Error::System { action: "making a window", reason },
        }
    }

    /// Calls the error handler, and gives the code to return.
    #[cold]
    #[inline(never)]
    pub fn raise(self, call: &str, blame: Blame) -> c_int {
        let Details { code, cause: Some(cause) } = *self.0 else { return self.0.code };
        if !host::is_running() && !matches!(blame, Blame::Comm(_)) {
            stop(format_args!("{call}: {}", host::NOT_RUNNING));
        }
        let known = handles();
        // SAFETY: each handle has been checked, or is predefined.
        unsafe {
            let explain = |fatal: bool| {
                if fatal || Settings::get().is_ok_and(|settings| settings.log) {
                    say(format_args!("{call}: {cause}"));
                }
            };
            let comm = match blame {
                Blame::Win(win) if window::state(win).is_ok() => {
                    explain(is_fatal(|handler| PMPI_Win_get_errhandler(win, handler)));
                    PMPI_Win_call_errhandler(win, code);
                    return code;
                }
                Blame::Comm(comm) if comm != known.comm_null => comm,
                // With only sessions it would go to the initial handler, which is fatal.
                _ if !host::has_world() => stop(format_args!("{call}: {cause}")),
                // MPI 4 names MPI_COMM_SELF and MPI 3 the world, so a program may have prepared either.
                _ if !comm_is_fatal(known.comm_self) => known.comm_self,
                _ => known.comm_world,
            };
            explain(!host::is_running() || comm_is_fatal(comm));
            PMPI_Comm_call_errhandler(comm, code);
        }
        code
    }
}

/// Whether a handler ends the job.
pub fn ends_the_job(handler: MPI_Errhandler) -> bool {
    handler == handles().errors_are_fatal || handler == handles().errors_abort
}

pub unsafe fn comm_is_fatal(comm: MPI_Comm) -> bool {
    // SAFETY: the caller vouches for the communicator.
    is_fatal(|handler| unsafe { PMPI_Comm_get_errhandler(comm, handler) })
}

fn is_fatal(get: impl FnOnce(*mut MPI_Errhandler) -> c_int) -> bool {
    let Ok(mut handler) = ask(get) else { return true };
    let fatal = ends_the_job(handler);
    // SAFETY: the query gave a reference of our own.
    unsafe { PMPI_Errhandler_free(&raw mut handler) };
    fatal
}

impl From<osc::Error> for Failure {
    #[cold]
    #[inline(never)]
    fn from(error: osc::Error) -> Self {
        let class = match error.class() {
            ErrorClass::Rank => MPI_ERR_RANK,
            ErrorClass::RmaRange => MPI_ERR_RMA_RANGE,
            ErrorClass::RmaAttach => MPI_ERR_RMA_ATTACH,
            ErrorClass::RmaSync => MPI_ERR_RMA_SYNC,
            ErrorClass::RmaFlavor => MPI_ERR_RMA_FLAVOR,
            ErrorClass::RmaShared => MPI_ERR_RMA_SHARED,
            ErrorClass::Op => MPI_ERR_OP,
            ErrorClass::Type => MPI_ERR_TYPE,
            ErrorClass::Arg => MPI_ERR_ARG,
            ErrorClass::NotSame => MPI_ERR_NOT_SAME,
            ErrorClass::NoMem => MPI_ERR_NO_MEM,
            ErrorClass::Io => MPI_ERR_IO,
            ErrorClass::ProcAborted => MPI_ERR_PROC_ABORTED,
            ErrorClass::Intern => MPI_ERR_INTERN,
            _ => MPI_ERR_OTHER,
        };
        Self::new(class, error)
    }
}

/// The outcome of a host call, which has dealt with its own error handler.
pub fn passed_on(code: c_int) -> Outcome {
    if code == MPI_SUCCESS { Ok(()) } else { Err(Failure(Box::new(Details { code, cause: None }))) }
}

/// The answer of a host call that gives a number or a handle through a pointer.
pub fn ask<T: Copy>(call: impl FnOnce(*mut T) -> c_int) -> Outcome<T> {
    // SAFETY: zero is a value of every number and handle.
    let mut answer = unsafe { std::mem::zeroed() };
    passed_on(call(&raw mut answer)).map(|()| answer)
}

/// The place for a result.
#[inline(always)]
pub unsafe fn output<'a, T>(pointer: *mut T, name: &'static str) -> Outcome<&'a mut T> {
    // SAFETY: the caller's promise.
    unsafe { pointer.as_mut() }.ok_or_else(|| Failure::new(MPI_ERR_ARG, format_args!("{name} is a null pointer")))
}

/// One line in one write, so that ranks do not interleave.
pub fn say(text: fmt::Arguments<'_>) {
    let _ = std::io::stderr().write_all(format!("osc: {text}\n").as_bytes());
}

/// Ends the process, where there is no MPI to report to.
pub fn stop(text: fmt::Arguments<'_>) -> ! {
    say(text);
    std::process::exit(1)
}
