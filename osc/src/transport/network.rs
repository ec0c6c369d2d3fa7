//! The open network of a process: its link, the link's agent, and what windows share. It closes when the last
//! reference goes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Once, Weak};
use std::thread::JoinHandle;

use parking_lot::Mutex;
use shm_segment::Block;

use super::agent;
use super::link::{Link, Registration};
use super::port::Port;
use crate::Result;

/// The memory of the last few allocated windows stays registered where registering pins it, which is slow.
const SPARES: usize = 4;
const SPARE_SIZE: usize = 16 << 20;

/// See the module. Fields drop in the order of closing.
pub struct Network {
    agent: Mutex<Option<JoinHandle<()>>>,
    stop: Arc<AtomicBool>,
    aborted: AtomicBool,
    pid: u32,
    addresses: Mutex<Vec<Weak<[u8]>>>,
    spares: Mutex<Vec<(Registration, Arc<Block>)>>,
    /// The endpoint.
    pub(crate) link: Arc<dyn Link>,
}

impl Network {
    pub(super) fn start(port: Arc<Port>, link: Arc<dyn Link>) -> Result<Self> {
        // libfabric's destructors must not run under a live agent. Handlers that are registered later run earlier.
        extern "C" fn at_exit() {
            if let Some(network) = Port::global().open_network().filter(|network| network.pid == std::process::id()) {
                Port::global().drain(&*network.link);
                network.stop_agent();
            }
        }
        static AT_EXIT: Once = Once::new();
        // SAFETY: the handler takes no arguments and does not unwind.
        AT_EXIT.call_once(|| _ = unsafe { libc::atexit(at_exit) });

        let stop = Arc::<AtomicBool>::default();
        let agent = Mutex::new(Some(agent::for_link(port, link.clone(), stop.clone())?));
        let (addresses, spares) = Default::default();
        Ok(Self { agent, stop, aborted: false.into(), pid: std::process::id(), addresses, spares, link })
    }

    /// One copy of a table of addresses for all windows over the same ranks.
    pub fn share_addresses(&self, table: &[u8]) -> Arc<[u8]> {
        let mut tables = self.addresses.lock();
        tables.retain(|known| known.strong_count() != 0);
        tables.iter().filter_map(Weak::upgrade).find(|known| **known == *table).unwrap_or_else(|| {
            let table = Arc::from(table);
            tables.push(Arc::downgrade(&table));
            table
        })
    }

    /// Keeps a freed window's memory for [`Self::take_spare`].
    pub(crate) fn keep_spare(&self, registration: Registration, block: Arc<Block>) {
        let mut spares = self.spares.lock();
        if self.link.pins() && block.len() <= SPARE_SIZE {
            spares.insert(0, (registration, block));
            spares.truncate(SPARES);
        }
    }

    /// Zeroed, registered memory of just this size, if some was kept.
    pub(crate) fn take_spare(&self, len: usize, align: usize) -> Option<(Registration, Arc<Block>)> {
        let mut spares = self.spares.lock();
        let fits = |block: &Block| block.len() == len && block.as_ptr().addr().is_multiple_of(align);
        let index = spares.iter().position(|spare| fits(&spare.1))?;
        let spare = spares.remove(index);
        // SAFETY: the block's last window has been freed on all ranks, so nobody else uses it.
        unsafe { spare.1.as_ptr().write_bytes(0, len) };
        Some(spare)
    }

    /// Gives up the endpoint, for all windows: the only way to take a buffer back from a transfer that is stuck.
    pub fn abort(&self) {
        self.link.abort();
        self.aborted.store(true, Release);
        self.stop_agent();
    }

    /// Whether [`Self::abort`] has taken every buffer back, so that any thread may reuse its own.
    pub fn is_aborted(&self) -> bool {
        self.aborted.load(Acquire)
    }

    fn stop_agent(&self) {
        // A forked child has no agent to wait for.
        if self.pid == std::process::id()
            && let Some(agent) = self.agent.lock().take()
        {
            self.stop.store(true, Relaxed);
            self.link.wake();
            // A panic of the agent's has been printed already.
            let _ = agent.join();
        }
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.stop_agent();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::OnceLock;
    use std::time::Duration;

    use super::super::link::{Done, Endpoint, Failure, Message, Transfer};
    use super::*;

    /// Carries nothing, and notes what its network says while it is being aborted.
    #[derive(Default)]
    struct Witness {
        network: OnceLock<Weak<Network>>,
        said_aborted: OnceLock<bool>,
    }

    // SAFETY: it touches no memory.
    unsafe impl Link for Witness {
        fn name(&self) -> &str {
            "witness"
        }
        fn address(&self) -> &[u8] {
            &[]
        }
        fn resolve(&self, _: &[u8]) -> Result<Endpoint> {
            unreachable!()
        }
        fn max_message(&self) -> usize {
            4096
        }
        fn max_transfer(&self) -> usize {
            4096
        }
        fn send(&self, _: Endpoint, _: Message<'_>) -> Result<bool, Failure> {
            unreachable!()
        }
        unsafe fn register(&self, _: *mut u8, _: usize) -> Result<Registration> {
            unreachable!()
        }
        unsafe fn transfer(&self, _: Transfer, _: Done) -> Result<Option<Done>> {
            unreachable!()
        }
        fn poll(&self, _: &mut dyn FnMut(&[u8])) -> bool {
            false
        }
        fn is_drained(&self) -> bool {
            true
        }
        fn wait(&self, _: Duration) {
            std::thread::sleep(Duration::from_millis(1));
        }
        fn wake(&self) {}
        fn abort(&self) {
            self.said_aborted.get_or_init(|| self.network.wait().upgrade().unwrap().is_aborted());
        }
    }

    #[test]
    fn it_is_not_aborted_until_the_link_has_let_go_of_the_buffers() {
        let link = Arc::<Witness>::default();
        let network = Arc::new(Network::start(Arc::default(), link.clone()).unwrap());
        link.network.set(Arc::downgrade(&network)).unwrap();
        network.abort();
        assert_eq!((link.said_aborted.get(), network.is_aborted()), (Some(&false), true));
    }
}
