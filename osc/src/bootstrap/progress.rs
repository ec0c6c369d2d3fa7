//! Serving messages from Open MPI's own progress loop.
//!
//! The agent alone makes a rank that waits in the host correct. Polling from the host's loop makes it fast, since
//! no thread need be woken. Other MPIs have no such hook that works on every thread level, and get the agent.

use std::ffi::{CStr, c_int};

use crate::transport::port::Port;

/// The most rounds of messages that one call serves, and how many empty polls end it after the first.
const BURST: usize = 16;
const PATIENCE: usize = 32;

type Callback = extern "C" fn() -> c_int;

extern "C" fn poll() -> c_int {
    let port = Port::global();
    // The program is inside its MPI, perhaps to wait for the answer to an operation that it has not flushed.
    port.send_gathered();
    let mut served = false;
    // An origin that has had its reply often sends again at once, and the host's loop is slow to come round.
    for _ in 0..BURST {
        let patience = if served { PATIENCE } else { 1 };
        if !(0..patience).any(|_| port.poll()) {
            break;
        }
        served = true;
    }
    served.into()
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
