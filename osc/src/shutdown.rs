//! Releasing what a process keeps between windows.

use crate::{transport, window};

/// Closes the network if no window is using it, and releases what abandoned windows have left.
///
/// Call it only while no epoch is open: a window that has one is reported, and this rank is lost to its peers.
/// The launcher and `MPI_Finalize` call it by themselves. Windows can still be made afterwards.
pub fn shutdown() {
    let port = transport::port::Port::global();
    port.outlive_windows();
    port.close_network();
    window::reap();
}
