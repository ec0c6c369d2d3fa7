//! The only caller of the protocol: one [`Exchange`] under a lock, with its medium and the clock.
//!
//! Every call takes the lock, tells the protocol something, and then does what that asks for: it transmits, publishes
//! progress, and moves the next tick. None waits for another rank. Polling an idle medium does not take the lock, so a
//! thread that spins in a wait does not hold up one that submits.
//!
//! Locks are taken in the order service, driver, a window's regions, link.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use osc_exchange::{
    ChannelId, Config, Delivery, Ending, Event, Exchange, Health, Loss, ProcessId, Regions, Revocation, Suspect, Token,
    TransferId, Transfers, Wire,
};
use parking_lot::Mutex;
use slotmap::SecondaryMap;

use super::buffers::Lent;
use super::link::{COPIED_WRITE, Done, Link};
use super::mailbox::{self, Outbox};
use super::medium::{Medium, Route, Sending, in_words};
use super::node::{Neighbour, is_due_for_a_sweep};
use super::progress::Progress;
use super::served::{Distance, Served, ServedAt};
use crate::invariant::abort_on_panic;
use crate::settings::Settings;
use crate::{Error, Rank, Result};

/// How long a batch may wait. An agent that stands back adds up to one nap.
pub const GATHER_DELAY: Duration = Duration::from_millis(1);

/// The bounds on queued work: for one window and target, and for all on a medium.
const CHANNEL_QUEUE: usize = 4 << 20;
const ALL_QUEUES: usize = 64 << 20;

/// A slow link shows a sign of life for each transfer, and holds a message up for all that are on their way.
const LONGEST_TRANSFER: usize = 1 << 20;
const TRANSFERS_IN_FLIGHT: usize = 2 << 20;

/// Up to this size, a copy into a message costs less than the system calls of a transfer on TCP.
const GATHERED: usize = 20 << 10;

/// How often a neighbour that takes no messages is asked whether it is alive.
const NEIGHBOUR_CHECK: Duration = Duration::from_millis(100);

/// A panic here stops the process. It would leave the protocol half way, with buffers that their owners then free.
const RUNNING: &str = "running the message protocol";

/// In place of the time of the next tick.
const NEVER: u64 = u64::MAX;

pub(super) type Protocol = Exchange<Lent, ServedAt>;

/// What has become of the keys to an abandoned window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeysAre {
    /// No transfer will touch its memory again.
    Returned,
    /// A silent rank has one, and a write of its may still be landing.
    WithTheLost,
}

/// Told that, under the driver's lock.
pub type OnRelease = Box<dyn FnOnce(KeysAre) + Send>;

struct State {
    protocol: Protocol,
    /// For the channels that this process's own calls use.
    progress: SecondaryMap<ChannelId, Arc<Progress>>,
    abandoned: HashMap<Token, OnRelease>,
    neighbours_checked: Duration,
}

/// See the module.
pub struct Driver {
    state: Mutex<State>,
    medium: Medium,
    config: Config,
    this: Weak<Self>,
    started: Instant,
    /// Copies of the protocol's state, to spare the lock. The tick is in nanoseconds since the start.
    next_tick: AtomicU64,
    is_gathering: AtomicBool,
    wants_polls: AtomicBool,
}

impl Driver {
    pub(super) fn for_mailbox() -> Result<Arc<Self>> {
        let me = Neighbour::me()?;
        let config = Config {
            process: ProcessId(me.id()),
            delivery: Delivery::Reliable,
            longest_packet: mailbox::MAX_MESSAGE + osc_exchange::wire::PACKET,
            transfers: None,
            gather_delay: GATHER_DELAY,
            peer_timeout: Settings::get()?.peer_timeout,
            channel_queue: CHANNEL_QUEUE,
            all_queues: ALL_QUEUES,
        };
        Ok(Self::new(Medium::Mailbox(me), config, Vec::new()))
    }

    pub(super) fn for_network(link: Arc<dyn Link>, process: ProcessId, gather_delay: Duration) -> Result<Arc<Self>> {
        let longest = link.max_transfer().min(LONGEST_TRANSFER);
        let gathered = if link.is_software() { GATHERED } else { 0 };
        let config = Config {
            process,
            delivery: Delivery::Lossy,
            longest_packet: link.max_message(),
            transfers: Some(Transfers { longest, copied: COPIED_WRITE, gathered, in_flight: TRANSFERS_IN_FLIGHT }),
            gather_delay,
            peer_timeout: Settings::get()?.peer_timeout,
            channel_queue: CHANNEL_QUEUE,
            all_queues: ALL_QUEUES,
        };
        let address = link.address().to_vec();
        Ok(Self::new(Medium::Network(link), config, address))
    }

    fn new(medium: Medium, config: Config, address: Vec<u8>) -> Arc<Self> {
        // Callers rely on this to lend a short origin only for the call.
        assert!(config.capacity() >= osc_exchange::COMBINE, "the medium's messages are too short");
        let state = State {
            protocol: Exchange::new(config, address),
            progress: SecondaryMap::new(),
            abandoned: HashMap::new(),
            neighbours_checked: Duration::ZERO,
        };
        Arc::new_cyclic(|this| Self {
            state: Mutex::new(state),
            medium,
            config,
            this: this.clone(),
            started: Instant::now(),
            next_tick: NEVER.into(),
            is_gathering: false.into(),
            wants_polls: false.into(),
        })
    }

    #[inline(always)]
    pub(super) fn config(&self) -> &Config {
        &self.config
    }

    /// Runs a call of the protocol, and what that asks for.
    #[inline(always)]
    pub(super) fn call<R>(&self, call: impl FnOnce(&mut Protocol) -> R) -> R {
        self.with_state(
            #[inline(always)]
            |state| call(&mut state.protocol),
        )
    }

    /// Runs a call that asks for nothing.
    #[inline(always)]
    pub(super) fn call_quietly<R>(&self, call: impl FnOnce(&mut Protocol) -> R) -> R {
        abort_on_panic(
            RUNNING,
            #[inline(always)]
            || call(&mut self.state.lock().protocol),
        )
    }

    #[inline(always)]
    fn with_state<R>(&self, call: impl FnOnce(&mut State) -> R) -> R {
        abort_on_panic(
            RUNNING,
            #[inline(always)]
            || {
                let state = &mut *self.state.lock();
                let outcome = call(state);
                if state.protocol.wants_attention() && self.attend(state) {
                    self.medium.wake_agent();
                }
                self.is_gathering.store(state.protocol.is_gathering(), Relaxed);
                self.wants_polls.store(state.protocol.wants_polls(), Relaxed);
                outcome
            },
        )
    }

    /// Transmits, and takes the events. Says whether the next tick has moved forward.
    #[inline(never)]
    fn attend(&self, state: &mut State) -> bool {
        state.protocol.transmit(&mut self.wire());
        Self::publish_progress(state);
        while let Some(event) = state.protocol.poll_event() {
            Self::take_event(state, event);
        }
        let Some(delay) = state.protocol.take_next_tick() else { return false };
        let due = u64::try_from(self.now().saturating_add(delay).as_nanos()).unwrap_or(NEVER);
        self.next_tick.fetch_min(due, Relaxed) > due
    }

    #[inline(always)]
    fn wire(&self) -> impl Wire<Lent, Route> {
        Sending { medium: &self.medium, on_end: |id| self.on_transfer_end(id) }
    }

    #[inline(always)]
    fn publish_progress(state: &mut State) {
        while let Some(channel) = state.protocol.poll_progress() {
            if let (Some(progress), Some(status)) = (state.progress.get(channel), state.protocol.status(channel)) {
                progress.publish(status);
            }
        }
    }

    #[cold]
    fn take_event(state: &mut State, event: Event) {
        match event {
            Event::Severed(channel, loss) => {
                let label = || state.protocol.window_of(channel).map(|served| served.window.label());
                log::info!("a channel of {} has been severed: {loss:?}", label().unwrap_or("a closed window".into()));
                if let Some(progress) = state.progress.get(channel) {
                    progress.sever(loss);
                }
            }
            Event::Released { token, all_keys_returned } => {
                let keys = if all_keys_returned { KeysAre::Returned } else { KeysAre::WithTheLost };
                if let Some(on_release) = state.abandoned.remove(&token) {
                    on_release(keys);
                }
            }
            Event::Resending(process, count) => log::info!("sending {count} lost messages to {process:x?} again"),
        }
    }

    fn on_transfer_end(&self, id: TransferId) -> Done {
        let this = self.this.clone();
        Box::new(move |outcome: Result<()>| {
            if let Err(error) = &outcome {
                log::info!("a transfer has failed, and is done again by messages: {error}");
            }
            let outcome = outcome.map_err(|error| in_words(&error, Suspect::Connection));
            if let Some(driver) = this.upgrade() {
                driver.call(|protocol| protocol.transfer_ended(id, outcome));
            }
        })
    }

    fn now(&self) -> Duration {
        self.started.elapsed()
    }

    /// Starts serving a window.
    pub fn open_window(&self, token: Token, rank: Rank, regions: Regions, window: Arc<dyn Served>) {
        let distance = if matches!(self.medium, Medium::Mailbox(_)) { Distance::SameNode } else { Distance::OtherNode };
        self.call(|protocol| protocol.open_window(token, rank, regions, ServedAt { window, distance }));
    }

    /// Stops serving a window, and returns once no call of it is running. An abandoned one's keys are then recalled.
    pub fn close_window(&self, token: Token, ending: Ending, on_release: Option<OnRelease>) {
        let window = self.with_state(|state| {
            if let Some(on_release) = on_release {
                state.abandoned.insert(token, on_release);
            }
            state.protocol.close_window(token, ending)
        });
        // Its end may call this driver.
        drop(window);
    }

    /// The windows that are open.
    pub(super) fn windows(&self) -> Vec<Arc<dyn Served>> {
        self.call(|protocol| protocol.windows().map(|served| served.window.clone()).collect())
    }

    /// The channel to a rank of an open window, whose progress is published from now on. Ask once for each.
    pub(super) fn open_channel(&self, token: Token, rank: Rank) -> Result<(ChannelId, Arc<Progress>)> {
        self.with_state(|state| {
            let known_before = state.protocol.processes().len();
            let id = state.protocol.channel(token, rank).map_err(Error::fabric)?;
            let known = state.protocol.processes().len();
            if known > known_before && is_due_for_a_sweep(known) {
                forget_ended_neighbours(&mut state.protocol, Suspects::All);
            }
            let progress = Arc::<Progress>::default();
            if let Some(loss) = state.protocol.severance(id) {
                progress.sever(loss.clone());
            }
            state.progress.insert(id, progress.clone());
            Ok((id, progress))
        })
    }

    /// Stops publishing that.
    pub(super) fn forget_channel(&self, id: ChannelId) {
        self.with_state(|state| state.progress.remove(id));
    }

    /// Says that somebody is waiting for a channel's rank. `None` if its window has gone.
    pub(super) fn watch(&self, id: ChannelId) -> Option<Health> {
        let fault = self.fault();
        self.call(|protocol| {
            if !protocol.has_channel(id) {
                return None;
            }
            // Silence proves nothing about the peer if this end cannot hear.
            if let Some(error) = fault.filter(|_| protocol.severance(id).is_none()) {
                protocol.endpoint_failed(&error.fabric_reason());
            }
            Some(protocol.watch(id, self.now()))
        })
    }

    fn fault(&self) -> Option<Error> {
        match &self.medium {
            Medium::Network(link) => link.fault(),
            Medium::Mailbox(_) => None,
        }
    }

    /// Says that somebody is waiting for any rank of a window, and gives a loss that its tree has found.
    pub fn watch_all(&self, token: Token) -> Option<Loss> {
        let fault = self.fault();
        self.call(|protocol| {
            let loss = protocol.watch_all(token);
            if let Some(error) = fault.filter(|_| loss.is_none()) {
                protocol.endpoint_failed(&error.fabric_reason());
            }
            loss
        })
    }

    /// Asks a window's tree for a shared lock on every rank.
    pub fn lock_all(&self, token: Token) {
        self.call(|protocol| protocol.lock_all(token));
    }

    /// `None` while that is undecided.
    pub fn lock_all_outcome(&self, token: Token) -> Option<Result<(), Loss>> {
        self.call_quietly(|protocol| protocol.lock_all_outcome(token))
    }

    /// Gives those up, or stops waiting for them.
    pub fn unlock_all(&self, token: Token) {
        self.call(|protocol| protocol.unlock_all(token));
    }

    /// Ends one whose operations may yet land at a target that it has lost.
    pub fn fail_lock_all(&self, token: Token, loss: Loss) {
        self.call(|protocol| protocol.fail_lock_all(token, loss));
    }

    /// Tells a window's tree that a thread waits for an exclusive lock on this node. Gives a number for that wait.
    pub fn add_writer(&self, token: Token) -> u64 {
        self.call(|protocol| protocol.add_writer(token))
    }

    /// Tells it that the wait has ended.
    pub fn remove_writer(&self, token: Token, number: u64) {
        self.call(|protocol| protocol.remove_writer(token, number));
    }

    /// Tells a window's other ranks that this one takes part in no more collective calls.
    pub fn give_up(&self, token: Token, loss: Loss) {
        self.call(|protocol| protocol.give_up(token, loss));
    }

    /// Severs all of a window's channels.
    pub fn leave(&self, token: Token) {
        self.call(|protocol| protocol.leave(token));
    }

    /// Asks for the key of the region at `start` back.
    pub fn revoke(&self, token: Token, start: u64) -> Revocation {
        self.call(|protocol| protocol.revoke(token, start))
    }

    /// The ranks that have yet to give it.
    pub fn key_holders(&self, token: Token, revocation: Revocation) -> Vec<Rank> {
        self.call(|protocol| protocol.key_holders(token, revocation).collect())
    }

    /// Calls `renew` with the start of each region whose key a severed rank has. If that says that the region has a new
    /// key, the old one is asked back from everybody. It runs under the lock, so nobody is given the old one after that.
    pub fn recall_keys_of_the_severed(&self, token: Token, renew: impl Fn(u64) -> bool) -> Vec<(u64, Revocation)> {
        self.call(|protocol| {
            let renewed = protocol.regions_lent_to_the_severed(token).into_iter().filter(|&start| renew(start));
            renewed.filter_map(|start| Some((start, protocol.recall(token, start)?))).collect()
        })
    }

    /// Whether a rank that is not severed has yet to give it.
    pub fn sound_rank_has_key(&self, token: Token, revocation: Revocation) -> bool {
        self.call(|protocol| protocol.sound_rank_has_key(token, revocation))
    }

    /// Serves a rank no more in a window, from when this returns.
    pub fn sever_rank(&self, token: Token, rank: Rank, loss: Loss) {
        self.call(|protocol| {
            // A window that has been closed serves nobody.
            if let Ok(id) = protocol.channel(token, rank) {
                protocol.sever(id, loss);
            }
        });
    }

    /// An origin whose requests to a window have not all been run, and how many it has left.
    pub fn unserved(&self, token: Token) -> Option<(Rank, usize)> {
        self.call(|protocol| protocol.unserved(token))
    }

    /// Sends the batches of all windows.
    #[inline]
    pub(super) fn send_gathered(&self) {
        if self.is_gathering.load(Relaxed) {
            self.send_batches();
        }
    }

    #[inline(never)]
    fn send_batches(&self) {
        self.call(Protocol::send_gathered);
    }

    /// Takes a message from the mailbox.
    #[inline(never)]
    pub(super) fn receive_from(&self, sender: &Arc<Neighbour>, process: ProcessId, message: &[u8]) {
        let route = || Route::Mailbox(Box::new(Outbox::new(sender.clone())));
        self.with_state(|state| {
            state.protocol.receive_message(process, message, route, &mut self.wire());
            // After a reply that is all there is to do, most often.
            Self::publish_progress(state);
        });
    }

    /// Takes what the network has, and says whether it had anything. One thread polls at a time.
    #[inline(never)]
    pub(super) fn poll_network(&self) -> bool {
        let Medium::Network(link) = &self.medium else { return false };
        let route_at = |address: &[u8]| link.resolve(address).ok().map(Route::Network);
        if !link.poll(&mut |packet| self.call(|protocol| protocol.receive_packet(packet, route_at, &mut self.wire()))) {
            return false;
        }
        for undelivered in link.take_undelivered() {
            log::info!("a packet could not be delivered: {}", undelivered.failure);
            if let Some((packet, _)) = osc_exchange::wire::Packet::split(&undelivered.message) {
                let failure = in_words(&undelivered.failure.error, undelivered.failure.suspect);
                self.call(|protocol| protocol.send_failed(packet.to, &failure));
            }
        }
        true
    }

    /// Tries again what has found no room, and looks at the locks that origins wait for. Says whether one was granted.
    #[inline(always)]
    pub(super) fn retry(&self) -> bool {
        self.wants_polls.load(Relaxed) && self.poll_protocol()
    }

    #[inline(never)]
    fn poll_protocol(&self) -> bool {
        self.call(Protocol::poll)
    }

    /// Runs the timers if they are due, and says how soon they next are.
    pub(super) fn tick(&self) -> Option<Duration> {
        if self.time_to_tick()?.is_zero() {
            self.with_state(|state| {
                let now = self.now();
                self.next_tick.store(NEVER, Relaxed);
                state.protocol.tick(now);
                if now - state.neighbours_checked >= NEIGHBOUR_CHECK {
                    state.neighbours_checked = now;
                    forget_ended_neighbours(&mut state.protocol, Suspects::WithBacklog);
                }
                // The caller is about to hear of the next tick, so no agent need be woken.
                self.attend(state);
            });
        }
        self.time_to_tick()
    }

    fn time_to_tick(&self) -> Option<Duration> {
        let due = self.next_tick.load(Relaxed);
        (due != NEVER).then(|| Duration::from_nanos(due).saturating_sub(self.now()))
    }

    /// Sends the acknowledgements that are owed, and asks for those that are missing.
    pub(super) fn prompt_all(&self) {
        self.call(Protocol::prompt_all);
    }

    /// Whether every message from here has arrived. A complete that nobody waits for may still be in a queue.
    pub(super) fn is_delivered(&self) -> bool {
        self.call(|protocol| {
            protocol.queued_bytes() == 0 && protocol.processes().all(|(_, _, is_delivered)| is_delivered)
        })
    }

    /// Severs the channels to a process, now and when they are made, and takes nothing more from it.
    pub(super) fn process_ended(&self, process: ProcessId) {
        self.call(|protocol| protocol.process_ended(process));
    }

    /// Hears that the link has restarted since these processes ended, and so holds nothing of theirs.
    pub(super) fn forget_processes(&self, ended: &[ProcessId]) {
        let Medium::Network(link) = &self.medium else { return };
        self.call(|protocol| {
            ended.iter().for_each(|&process| protocol.reclaim_keys(process));
            // Addresses are resolved only under this lock, so these are all that anybody has.
            let in_use = protocol.processes().filter_map(|(_, route, _)| match route {
                Route::Network(endpoint) => Some(*endpoint),
                Route::Mailbox(_) => None,
            });
            link.retain(&in_use.collect());
        });
    }

    /// Drops what is kept for neighbours that have ended.
    pub(super) fn forget_ended_neighbours(&self) {
        self.call(|protocol| forget_ended_neighbours(protocol, Suspects::All));
    }

    /// Hears that the link has been aborted, and has dropped its transfers.
    pub(super) fn endpoint_closed(&self, error: &Error) {
        self.call(|protocol| protocol.endpoint_closed(&error.fabric_reason()));
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Suspects {
    All,
    WithBacklog,
}

/// Drops what is kept for neighbours that have ended, which includes the mapping of their heaps.
fn forget_ended_neighbours(protocol: &mut Protocol, suspects: Suspects) {
    let mut ended = Vec::new();
    for (process, route, is_delivered) in protocol.processes() {
        if let Route::Mailbox(outbox) = route
            && (suspects == Suspects::All || !is_delivered)
            && !outbox.receiver().is_alive()
        {
            ended.push(process);
        }
    }
    for process in ended {
        protocol.process_ended(process);
    }
}
