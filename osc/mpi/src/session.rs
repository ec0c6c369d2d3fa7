//! The library's own session, which it opens when the program has one.

pub use self::host::Session;

#[cfg(sessions)]
mod host {
    use std::ffi::c_int;

    use parking_lot::Mutex;

    use crate::failure::{Outcome, ask, passed_on};
    use crate::ffi::*;
    use crate::generalized;

    pub struct Session {
        handle: Shared<MPI_Session>,
        /// Never complete, so that a test of it turns the progress engine. A probe would need a communicator of several
        /// ranks for that.
        idle: Mutex<Shared<MPI_Request>>,
    }

    impl Session {
        /// A new session, and a communicator of this process alone in it.
        pub fn open() -> Outcome<(Self, MPI_Comm)> {
            let (info, fatal) = (handles().info_null, handles().errors_are_fatal);
            // SAFETY: the names are C strings, and each handle is one that the call before has given.
            unsafe {
                let handle = ask(
                    |session| next!(PMPI_Session_init(info => MPI_Info, fatal => MPI_Errhandler, session => *mut MPI_Session)),
                )?;
                let mut group = ask(|group| PMPI_Group_from_session_pset(handle, c"mpi://SELF".as_ptr(), group))?;
                let comm = ask(|comm| PMPI_Comm_create_from_group(group, c"osc".as_ptr(), info, fatal, comm))?;
                passed_on(PMPI_Group_free(&raw mut group))?;
                Ok((Self { handle: Shared(handle), idle: Mutex::new(Shared(generalized::incomplete()?)) }, comm))
            }
        }

        pub fn poll(&self) {
            if let Some(mut idle) = self.idle.try_lock() {
                let status = handles().status_ignore;
                // SAFETY: the request is ours, and no other thread is testing it.
                unsafe {
                    next!(PMPI_Test(&raw mut idle.0 => *mut MPI_Request, &mut 0 => *mut c_int, status => *mut MPI_Status))
                };
            }
        }

        pub fn close(mut self) -> Outcome {
            // SAFETY: both handles are ours, and nothing uses them any more.
            unsafe {
                generalized::discard(self.idle.into_inner().0)?;
                passed_on(next!(PMPI_Session_finalize(&raw mut self.handle.0 => *mut MPI_Session)))
            }
        }
    }
}

/// A host of MPI 3 has none.
#[cfg(not(sessions))]
mod host {
    use crate::failure::Outcome;
    use crate::ffi::MPI_Comm;

    pub enum Session {}

    impl Session {
        pub fn open() -> Outcome<(Self, MPI_Comm)> {
            unreachable!("no session is ever open")
        }

        pub fn poll(&self) {
            match *self {}
        }

        pub fn close(self) -> Outcome {
            match self {}
        }
    }
}
