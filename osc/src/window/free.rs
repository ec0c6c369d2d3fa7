//! The end of a window.
//!
//! `free` completes this rank's operations and runs a barrier, with the agent still serving. The drop then takes the
//! window from its drivers, deregisters regions and data, and lets the memory go. After a successful `free` only the
//! control block has to wait for the neighbours; after any other end, all the memory does. Loom models: `free`,
//! `completion`.

use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::control::Part;
use super::core::Core;
use super::directory::Mapped;
use super::fence::Call;
use super::flush;
use super::kinds::Flavour;
use super::leniency::Lapse;
use super::memory::{Exposure, Owner};
use super::remote::Remote;
use super::retired::{self, Ending, Registered, Retired};
use crate::protocol::epoch::Mode;
use crate::report::activity::Activity;
use crate::report::meter::Timer;
use crate::transport::driver::{KeysAre, OnRelease};
use crate::{Error, Result};

/// A window. Dropping it without [`Window::free`] never waits, tells the other ranks that this one is lost, and says
/// so on standard error.
pub struct Window(pub(super) Arc<Core>);

impl Deref for Window {
    type Target = Core;

    #[inline(always)]
    fn deref(&self) -> &Core {
        &self.0
    }
}

impl Window {
    /// Ends the window's use on all ranks, after which it is good only for dropping. Collective.
    ///
    /// It is refused, with the window as it was, while this rank has an epoch open.
    pub fn free(&mut self) -> Result<()> {
        self.free_and_vote(true).map(drop)
    }

    /// The same, and says whether all ranks have voted yes. One that gets an error has voted no.
    pub fn free_and_vote(&mut self, is_yes: bool) -> Result<bool> {
        let _timer = Timer::start(Activity::Free);
        let before = match self.claim_whole("free", Mode::Closed) {
            Ok(before) => before,
            Err(refusal) => self.close_for_free(refusal)?,
        };
        let completed = flush::complete_all(&self.common);
        let is_no = !is_yes || completed.is_err();
        let any_no = self.fence.meet_and_vote(&self.common, Call::Free, is_no.into(), &completed, before)?;
        self.common.epoch.set(Mode::Broken);
        self.check_counts()?;
        self.ending.get_or_init(|| Ending::Freed);
        completed.map(|()| any_no == 0)
    }

    /// Whether [`Self::free`] has ended all access, which it can have done while reporting an earlier operation.
    pub fn is_freed(&self) -> bool {
        matches!(self.ending.get(), Some(Ending::Freed))
    }

    /// Drops it on purpose, and so in silence.
    pub fn abandon(self) {
        self.is_in_use.store(false, Relaxed);
    }
}

impl Core {
    /// Closes whatever is open, if the window tolerates that. Gives the claim as [`Core::claim_whole`] does.
    #[cold]
    fn close_for_free(&self, refusal: Error) -> Result<Mode> {
        let mode = self.common.epoch.get();
        if mode == Mode::Busy || !self.tolerates(Lapse::FreeInEpoch) {
            return Err(refusal);
        }
        match mode {
            Mode::LockAll => self.unlock_all()?,
            Mode::Started => self.complete()?,
            _ => {}
        }
        while let Some(rank) = self.common.locked_rank() {
            self.unlock(rank)?;
        }
        // The barrier of the free ends the origins' accesses as well.
        self.pscw.forget_post();
        self.claim_whole("free", Mode::Fence)
    }

    fn check_counts(&self) -> Result<()> {
        for remote in Remote::all(&self.common) {
            let (issued, completed) = remote.channel().counts();
            if issued != completed {
                return Err(Error::Unfinished { rank: remote.peer().rank, issued, completed });
            }
        }
        let members = &self.common.members;
        match members.network().and_then(|network| network.driver().unserved(members.token())) {
            Some((rank, left)) => Err(Error::Unfinished { rank, issued: left as u64, completed: 0 }),
            None => Ok(()),
        }
    }

    /// Names a lock or epoch that will now never be closed, and lets those who wait for it know.
    pub(super) fn report_open_lock(&self, when: &str) {
        let common = &self.common;
        if common.members.loss().is_none()
            && let Some(epoch) = common.open_epoch(common.epoch.get())
        {
            common.members.say(format_args!("has reached {when}, but {epoch}"));
            common.members.leave();
            common.epoch.set(Mode::Broken);
        }
    }

    /// Says that the window has been dropped unfreed, and what has probably made the program do that.
    fn report_drop(&self) {
        let error = self.last_error.take().map(|error| format!(". The last error was: {error}")).unwrap_or_default();
        self.common.members.say(format_args!("has dropped it without free, and is lost to the other ranks{error}"));
    }

    /// Tells this process's registration caches that the neighbours' pages may change.
    ///
    /// The program may have sent from or received into them, here or through its MPI. Their owner frees them in its
    /// own address space, which no cache in this one would see.
    fn withdraw_views(&self) {
        if !self.has_lent_views.load(Relaxed) {
            return;
        }
        let node = &self.common.members.directory().node;
        for local in node {
            let Mapped { pointer, len, .. } = local.mapped;
            // A part lies in its own rank's heap, or in a contiguous window in the first rank's.
            let heaps = [local, &node[0]];
            let owner = heaps.iter().find(|owner| owner.process.segment().offset_of(pointer.addr()).is_some());
            if let Some(owner) = owner.filter(|owner| owner.rank != self.rank()) {
                owner.process.segment().forget_pages(pointer.addr(), len as usize);
            }
        }
    }

    /// Keeps an allocated window's memory registered for the next one.
    fn recycle(&self, mut exposure: Exposure) {
        if let (Flavour::Allocated, Some(network)) = (self.flavour(), self.common.members.network())
            && let Some(registration) = exposure.take_registrations().next()
            && let Some(Owner::Block(block)) = exposure.owner.take()
        {
            network.keep_spare(registration, block);
        }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        self.withdraw();
    }
}

impl Window {
    /// Takes the window from the threads that serve it. Unless it has been freed, it is abandoned.
    pub(super) fn withdraw(&mut self) {
        if matches!(self.ending.get(), Some(Ending::Abandoned(_))) {
            return;
        }
        self.withdraw_from_waking();
        let members = &self.common.members;
        let mut ending = osc_exchange::Ending::Freed;
        let mut on_release = None;
        if let Ending::Abandoned(keys) = self.ending.get_or_init(|| Ending::Abandoned(Arc::default())) {
            // This comes first, since the launcher may end the job as soon as another rank hears of the loss.
            if self.is_in_use.load(Relaxed) {
                self.report_drop();
            }
            self.report_open_lock("the drop of the window");
            // Only a forgotten request can still have a buffer with the network, and that buffer has been leaked.
            members.leave();
            self.fence.inform_listeners(members);
            ending = osc_exchange::Ending::Abandoned;
            on_release = Some(reap_on_release(keys.clone(), members.label()));
        }
        if let Some(mailbox) = members.mailbox() {
            mailbox.close_window(members.token(), ending, None);
        }
        if let Some(network) = members.network() {
            network.driver().close_window(members.token(), ending, on_release);
        }
    }
}

fn reap_on_release(cell: Arc<OnceLock<KeysAre>>, label: String) -> OnRelease {
    Box::new(move |keys| {
        log::debug!("the keys of the abandoned {label} are {keys:?}");
        cell.get_or_init(|| keys);
        retired::reap();
    })
}

impl Drop for Core {
    fn drop(&mut self) {
        self.withdraw_views();
        let (regions, mut memory, mut blocks) = self.regions.dismantle();
        let own = self.exposure.take();
        let members = &self.common.members;
        let mut registered = None;
        match self.ending.get() {
            Some(Ending::Abandoned(keys)) => {
                let mut registrations = Vec::new();
                for mut exposure in regions.into_iter().chain(own) {
                    registrations.extend(exposure.take_registrations());
                    memory.extend(exposure.abandon());
                }
                if let Some(network) = members.network().filter(|_| !memory.is_empty()) {
                    let link = Arc::downgrade(&network.link);
                    registered = Some(Registered { keys: keys.clone(), link, registrations });
                }
            }
            Some(Ending::Freed) => {
                drop(regions);
                memory.clear();
                if let Some(exposure) = own {
                    self.recycle(exposure);
                }
            }
            // The rank that failed has released its control block, so no flag may be raised there.
            Some(Ending::CreationFailed) | None => return,
        }
        let directory = members.directory();
        for local in &directory.node {
            local.control.flags(Part::Departed).raise(directory.seat);
        }
        blocks.extend(self.control_block.take());
        blocks.extend(self.roll_block.take());
        let neighbours = directory.node.iter().map(|local| (local.seat, local.process.clone())).collect();
        Retired { control: *members.control(), neighbours, since: Instant::now(), registered, memory, _blocks: blocks }
            .keep();
    }
}
