//! A process's one way in and out for messages, shared by all its windows. Each medium opens when it is first needed.

use std::sync::{Arc, LazyLock, Once, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::agent;
use super::driver::{Driver, GATHER_DELAY};
use super::link::Link;
use super::network::Network;
use super::node::Neighbour;
use super::placement::Placement;
use super::roster::Rosters;
use super::service::Service;
use crate::Result;
use crate::inject::{self, Step};

/// See the module.
#[derive(Default)]
pub struct Port {
    service: Arc<Service>,
    mailbox: OnceLock<Arc<Driver>>,
    mailbox_is_served: Mutex<bool>,
    /// Kept after the last window has gone, for the next one.
    network: Mutex<Option<Arc<Network>>>,
    pub(crate) rosters: Rosters,
}

impl Port {
    /// The process's port.
    pub fn global() -> &'static Arc<Self> {
        static PORT: LazyLock<Arc<Port>> = LazyLock::new(Arc::default);
        &PORT
    }

    /// A port on a link of the caller's, for simulating many nodes in one process. Batches wait for up to `delay`.
    pub fn with_link(link: Arc<dyn Link>, delay: Duration) -> Result<Arc<Self>> {
        let port = Self::default();
        *port.network.lock() = Some(Arc::new(Network::start(port.service.clone(), link, delay)?));
        Ok(Arc::new(port))
    }

    /// The mailbox's driver. Nothing arrives there until [`Self::open_mailbox`].
    pub(crate) fn mailbox(&self) -> Result<&Arc<Driver>> {
        if let Some(driver) = self.mailbox.get() {
            return Ok(driver);
        }
        let driver = Driver::for_mailbox()?;
        Ok(self.mailbox.get_or_init(|| driver))
    }

    /// Starts serving the mailbox, unless that has been done.
    pub fn open_mailbox(&self) -> Result<()> {
        inject::reach(Step::Agent)?;
        let mut is_served = self.mailbox_is_served.lock();
        if !*is_served {
            let (me, driver) = (Neighbour::me()?, self.mailbox()?);
            // The agent's first look must find the inboxes, or it could sleep on a message that has come already.
            let start = agent::for_mailbox(self.service.clone(), driver.clone(), me)?;
            self.service.add_mailbox(me, driver.clone());
            drop(start);
            *is_served = true;
        }
        Ok(())
    }

    /// Whether [`Self::network`] would find it open.
    pub(crate) fn has_network(&self) -> bool {
        self.network.lock().as_ref().is_some_and(|network| !network.is_aborted())
    }

    /// Whether it would give this one.
    pub(crate) fn is_open_as(&self, network: &Weak<Network>) -> bool {
        self.network.lock().as_ref().is_some_and(|open| Arc::as_ptr(open) == network.as_ptr() && !open.is_aborted())
    }

    /// The network, opened if need be on the card that suits `placement`.
    pub(crate) fn network(&self, placement: &Placement) -> Result<Arc<Network>> {
        inject::reach(Step::Network)?;
        let mut slot = self.network.lock();
        if let Some(network) = slot.as_ref().filter(|network| !network.is_aborted()) {
            return Ok(network.clone());
        }
        let network = Network::start(self.service.clone(), open_link(placement)?, GATHER_DELAY)?;
        stop_network_at_exit();
        Ok(slot.insert(Arc::new(network)).clone())
    }

    /// The network, if it is open.
    pub fn open_network(&self) -> Option<Arc<Network>> {
        self.network.lock().clone()
    }

    /// Delivers what is still on its way, for a moment at most, and closes the network if no window is using it.
    pub fn close_network(&self) {
        let mut slot = self.network.lock();
        let Some(network) = &*slot else { return };
        network.drain();
        if Arc::strong_count(network) == 1 {
            self.service.set_network(None);
            *slot = None;
        }
    }

    /// Drops what is kept for processes that have ended. It may reset the network's connections.
    pub(crate) fn forget_ended(&self) {
        if let Some(mailbox) = self.mailbox.get() {
            mailbox.forget_ended_neighbours();
        }
        if let Some(network) = self.open_network() {
            network.forget_ended();
        }
    }

    /// Tells the windows that are left that the process is ending.
    pub fn outlive_windows(&self) {
        let network = self.open_network();
        let drivers = self.mailbox.get().into_iter().chain(network.as_ref().map(|network| network.driver()));
        for driver in drivers {
            for window in driver.windows() {
                window.outlived();
            }
        }
    }

    /// Sends the batches of all windows, for a thread that has nothing to add to them now.
    #[inline]
    pub(crate) fn send_gathered(&self) {
        self.service.send_gathered();
    }

    /// Serves what has arrived, unless another thread is doing so, and tells the agents to stand back.
    /// Says whether there was anything.
    #[inline]
    pub fn poll(&self) -> bool {
        self.service.poll()
    }

    /// As [`Self::poll`], for a thread that will not be back soon.
    #[inline]
    pub fn glance(&self) -> bool {
        self.service.glance()
    }
}

/// libfabric's destructors must not run under a live agent. Handlers that are registered later run earlier.
fn stop_network_at_exit() {
    extern "C" fn at_exit() {
        if let Some(network) = Port::global().open_network().filter(|network| network.is_of_this_process()) {
            network.drain();
            network.stop_agent();
        }
    }
    static AT_EXIT: Once = Once::new();
    // SAFETY: the handler takes no arguments and does not unwind.
    AT_EXIT.call_once(|| _ = unsafe { libc::atexit(at_exit) });
}

#[cfg(feature = "fabric")]
use super::fabric::open_for as open_link;

#[cfg(not(feature = "fabric"))]
fn open_link(_: &Placement) -> Result<Arc<dyn Link>> {
    Err(crate::Error::fabric("the window needs the network, but osc was built without its `fabric` feature"))
}
