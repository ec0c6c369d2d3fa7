//! The end of a window.
//!
//! `free` drains this rank's operations and runs a barrier, with the agent still serving. The drop then takes the
//! window off the port, deregisters regions and data, releases peers, and lets the memory go.
//!
//! Nothing that a neighbour could still touch is reused. Each rank's last act is to raise its flag in each
//! neighbour's control block, and a block waits in the graveyard until all its flags are raised or their ranks dead.
//! After a successful `free` only the control block need wait; after any other end, all the memory does.
//! Loom models: `free`, `completion`.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shm_segment::Block;

use super::collective::Call;
use super::control::{Control, Part};
use super::directory::Mapped;
use super::memory::{Exposure, Owner};
use super::{Core, Flavour, Window};
use crate::protocol::epoch::Mode;
use crate::transport::link::{Link, Registration};
use crate::transport::node::Neighbour;
use crate::{Error, Result};

/// Asking whether a process is alive is a system call, so a grave's ranks get this long to leave by themselves.
const PATIENCE: Duration = Duration::from_millis(10);

struct Grave {
    control: Control,
    /// By seat.
    ranks: Vec<Arc<Neighbour>>,
    /// A network write that has begun can go on after deregistration, until the link closes.
    link: Option<Weak<dyn Link>>,
    dug: Instant,
    /// A provider may answer a transfer with a dead key by closing the connection, which other windows share.
    _registrations: Vec<Registration>,
    _blocks: Vec<Block>,
    _memory: Vec<Owner>,
}

static GRAVEYARD: Mutex<Vec<Grave>> = Mutex::new(Vec::new());

/// Releases the memory of ended windows that nobody can touch any more.
pub fn reap() {
    GRAVEYARD.lock().retain(|grave| {
        let departed = grave.control.flags(Part::Departed);
        let present = |(seat, rank): (usize, &Arc<Neighbour>)| {
            !departed.get(seat) && (grave.dug.elapsed() < PATIENCE || rank.is_alive())
        };
        grave.link.as_ref().is_some_and(|link| link.strong_count() != 0) || grave.ranks.iter().enumerate().any(present)
    });
}

impl Window {
    /// Ends the window's use on all ranks, after which it is good only for dropping. Collective.
    ///
    /// It is refused, with the window as it was, while this rank has an epoch open.
    pub fn free(&mut self) -> Result<()> {
        let before = self.claim_whole("free", Mode::Closed).or_else(|refusal| self.close_for_free(refusal))?;
        let completed = self.complete_all();
        self.meet(Call::Free, &completed, before)?;
        self.epoch.set(Mode::Broken);
        self.check_counts()?;
        self.freed.store(true, Relaxed);
        completed
    }

    /// Whether [`Self::free`] has ended all access, which it can have done while reporting an earlier operation.
    pub fn is_freed(&self) -> bool {
        self.freed.load(Relaxed)
    }
}

impl Core {
    fn check_counts(&self) -> Result<()> {
        let mut counts =
            self.channels().map(|(peer, channel)| (peer.rank, channel.done.issued(), channel.done.completed()));
        let unserved = || self.inbound.lock().unserved().map(|(rank, left)| (rank, left as u64, 0));
        let unequal = counts.find(|counts| counts.1 != counts.2).or_else(unserved);
        unequal.map_or(Ok(()), |(rank, issued, completed)| Err(Error::Unfinished { rank, issued, completed }))
    }

    /// Names a lock or epoch that will now never be closed, and lets those who wait for it know.
    pub(super) fn report_open_lock(&self, when: &str) {
        if let Some(epoch) = self.open_epoch(self.epoch.get()).filter(|_| self.loss().is_none()) {
            self.say(format_args!("has reached {when}, but {epoch}"));
            self.leave();
            self.epoch.set(Mode::Broken);
        }
    }

    /// Tells this process's registration caches that the neighbours' pages may change.
    ///
    /// The program may have sent from or received into them, here or through its MPI. Their owner frees them in its
    /// own address space, which no cache in this one would see.
    fn withdraw_views(&self) {
        if self.views_lent.load(Relaxed) {
            let node = &self.directory.node;
            for local in node {
                let Mapped { pointer, len, .. } = local.mapped;
                // A part lies in its own rank's heap, or in a contiguous window in the first rank's.
                let heaps = [local, &node[0]];
                let owner = heaps.iter().find(|owner| owner.process.segment().offset_of(pointer.addr()).is_some());
                if let Some(owner) = owner.filter(|owner| owner.rank != self.rank) {
                    owner.process.segment().forget_pages(pointer.addr(), len as usize);
                }
            }
        }
    }

    /// Keeps an allocated window's memory registered for the next one.
    fn recycle(&self, mut exposure: Exposure) {
        if let (Flavour::Allocated, Some(network)) = (self.flavour, &self.network)
            && let (Some(registration), Some(Owner::Block(block))) =
                (exposure.registration.take(), exposure.owner.take())
        {
            network.keep_spare(registration, block);
        }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if !self.is_freed() {
            self.report_open_lock("the drop of the window");
            self.leave();
            // Only a forgotten request can still have a buffer with the network, and that buffer has been leaked.
            self.channels().for_each(|(_, channel)| _ = channel.cancel());
        }
        self.port.remove(self.header.token);
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        self.withdraw_views();
        let (regions, mut memory, mut blocks) = std::mem::take(self.regions.get_mut()).dismantle();
        let (own, mut registrations) = (self.exposure.take(), Vec::new());
        if *self.freed.get_mut() {
            drop((regions, memory.drain(..)));
            own.into_iter().for_each(|exposure| self.recycle(exposure));
        } else {
            for mut exposure in regions.into_iter().chain(own) {
                registrations.extend(exposure.registration.take());
                memory.extend(exposure.abandon());
            }
        }
        // No rank has had the window, and the one that failed has released its control block.
        if *self.stillborn.get_mut() {
            return;
        }
        blocks.extend(self.control_block.take());
        let node = &self.directory.node;
        node.iter().for_each(|local| local.control.flags(Part::Departed).raise(self.directory.seat));
        let ranks = node.iter().map(|local| local.process.clone()).collect();
        let link = self.network.as_ref().filter(|_| !memory.is_empty()).map(|network| Arc::downgrade(&network.link));
        GRAVEYARD.lock().push(Grave {
            control: self.control,
            ranks,
            link,
            dug: Instant::now(),
            _registrations: registrations,
            _blocks: blocks,
            _memory: memory,
        });
        reap();
    }
}
