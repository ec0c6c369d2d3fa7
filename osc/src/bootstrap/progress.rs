//! Serving messages from Open MPI's own progress loop.
//!
//! The agent alone makes a rank that waits in the host correct. Polling from the host's loop makes it fast, since
//! no thread need be woken. Other MPIs have no such hook that works on every thread level, and get the agent.

use std::ffi::{CStr, c_int};

use crate::transport::port::Port;

type Callback = extern "C" fn() -> c_int;

extern "C" fn poll() -> c_int {
    Port::global().poll().into()
}

fn call(name: &CStr) {
    // SAFETY: in every Open MPI, both functions take a callback and may be called between init and finalize.
    unsafe {
        let function = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        if !function.is_null() {
            std::mem::transmute::<*mut libc::c_void, unsafe extern "C" fn(Callback) -> c_int>(function)(poll);
        }
    }
}

/// Call once, from a thread that may call MPI, while MPI is running.
pub fn join_host_loop() {
    call(c"opal_progress_register");
}

/// Call once, at the start of `MPI_Finalize`.
pub fn leave_host_loop() {
    call(c"opal_progress_unregister");
}
