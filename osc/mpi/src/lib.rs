//! MPI's one-sided calls on the osc engine, for programs that were built for the host MPI. See docs/drop-in.md.
//!
//! An `MPI_Win` is a real, empty window of the host's, which holds the user's attributes, name and error handler.
//! It is the key under which the engine's window is found. Or it is a whole window of the host's, if the ranks have
//! left it to the host, and then each call on it is passed on.
//!
//! # Safety
//! Every exported function asks what the MPI standard asks of its caller, and an `unsafe fn` here with no section of
//! its own passes that on: pointers are valid for what their arguments describe, and no handle is freed while a call
//! is using it.

#[macro_use]
mod entry;
#[macro_use]
mod extension;
#[macro_use]
mod next;

mod access;
mod attach;
mod attributes;
mod calls;
mod choice;
mod completion;
mod create;
mod datatype;
mod decode;
mod element;
mod failure;
mod fallback;
mod family;
mod ffi;
mod freed;
mod generalized;
mod gpu;
mod groups;
mod handle;
mod held;
mod hints;
mod host;
mod hosted;
mod info;
mod members;
mod memory;
mod outstanding;
mod overlaps;
mod patch;
mod presence;
mod quick;
mod report;
mod request;
mod running;
mod saved;
mod session;
#[cfg(sessions)]
mod sessions;
mod shapes;
mod side;
mod spares;
mod spawn;
mod state;
mod sync;
mod table;
mod transfer;
mod waits;
mod window;
