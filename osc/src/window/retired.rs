//! The memory of windows that have ended, until nobody can touch it any more.
//!
//! Each rank's last act is to raise its flag in each neighbour's control block, and nothing is reused until all its
//! flags are raised or their ranks dead. The memory of an abandoned window also waits for its keys to come back from
//! other nodes. Loom model: `free`.

use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shm_segment::Block;

use super::control::{Control, Part};
use super::memory::Owner;
use crate::transport::driver::KeysAre;
use crate::transport::link::{Link, Registration};
use crate::transport::node::Neighbour;

/// Asking whether a process is alive is a system call, so neighbours get this long to depart by themselves.
const PATIENCE: Duration = Duration::from_millis(10);

/// How a window has ended.
pub(super) enum Ending {
    /// No rank will touch its memory again.
    Freed,
    /// No rank has had it, and all know that.
    CreationFailed,
    /// Other ranks may still be using it. The cell is filled when the network's driver has recalled its keys.
    Abandoned(Arc<OnceLock<KeysAre>>),
}

/// What keeps other nodes' transfers harmless.
pub(super) struct Registered {
    pub(super) keys: Arc<OnceLock<KeysAre>>,
    pub(super) link: Weak<dyn Link>,
    pub(super) registrations: Vec<Registration>,
}

/// What is left of one window. Fields drop in the order of release.
pub(super) struct Retired {
    pub(super) control: Control,
    /// Those that may still touch it, with their seats. Each keeps its process's whole heap mapped.
    pub(super) neighbours: Vec<(usize, Arc<Neighbour>)>,
    pub(super) since: Instant,
    pub(super) registered: Option<Registered>,
    pub(super) memory: Vec<Owner>,
    /// The control block, the roll, and the entries of the region table.
    pub(super) _blocks: Vec<Block>,
}

static RETIRED: Mutex<Vec<Retired>> = Mutex::new(Vec::new());

impl Retired {
    pub(super) fn keep(self) {
        RETIRED.lock().push(self);
        reap();
    }

    fn forget_departed_neighbours(&mut self) {
        let departed = self.control.flags(Part::Departed);
        let is_recent = self.since.elapsed() < PATIENCE;
        self.neighbours.retain(|(seat, process)| !departed.get(*seat) && (is_recent || process.is_alive()));
    }

    /// Releases what it can, and says whether anything must still be kept.
    fn is_still_needed(&mut self) -> bool {
        self.forget_departed_neighbours();
        if !self.neighbours.is_empty() {
            return true;
        }
        let Some(registered) = self.registered.as_mut().filter(|registered| registered.link.strong_count() != 0) else {
            return false;
        };
        match registered.keys.get() {
            Some(KeysAre::Returned) => return false,
            // A write that has begun can go on after deregistration, so the addresses wait for the link to close.
            Some(KeysAre::WithTheLost) if !registered.registrations.is_empty() => {
                registered.registrations.clear();
                self.discard_pages();
            }
            Some(KeysAre::WithTheLost) | None => {}
        }
        true
    }

    fn discard_pages(&mut self) {
        for owner in &mut self.memory {
            if let Owner::Block(block) = owner
                && let Some(block) = Arc::get_mut(block)
            {
                block.discard_pages();
            }
        }
    }
}

/// Releases the memory of ended windows that nobody can touch any more.
pub fn reap() {
    RETIRED.lock().retain_mut(Retired::is_still_needed);
}
