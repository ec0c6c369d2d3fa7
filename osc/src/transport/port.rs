//! A process's one way in and out for messages, shared by all its windows.
//!
//! Whoever holds `service` polls the mailbox and the network, and runs the handlers: a waiting user thread, the host
//! MPI's progress loop, or an agent. Taking a window off the port takes the same lock, and so waits for its handlers.
//! Sending never blocks, so two handlers cannot deadlock: what finds no room goes to a backlog, which flow control
//! bounds. A message that can never be sent goes back to its window, and a handler that panics stops the process.
//! Locks are taken in the order service, window, channel, backlog or link.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use parking_lot::Mutex;

use super::agent;
use super::gathering::{Gatherer, Gathering};
use super::link::{Endpoint, Failure, Link, Message, Suspect};
use super::mailbox::{self, Inboxes};
use super::network::Network;
use super::node::Neighbour;
use super::wire::{Header, Loss, Purpose};
use crate::inject::{self, Step};
use crate::invariant::{abort_on_panic, impossible};
use crate::settings::Settings;
use crate::{Error, Rank, Result};

/// How soon a backlog is tried again.
const RETRY: Duration = Duration::from_micros(100);

/// Where a message has come from, whatever its header says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Source {
    Mailbox,
    Network,
}

/// A window, as the port sees it.
pub trait Handler: Send + Sync {
    /// Handles a message that bears the window's token. Says whether [`Handler::tick`] now has work.
    fn receive(&self, source: Source, header: Header, body: &[u8]) -> bool;

    /// Looks, as a long wait does, whether one of the window's ranks is lost.
    fn has_lost(&self, rank: Rank) -> bool;

    /// Hears that a message of the window's, which the port had accepted, could not be sent along `route`.
    fn undelivered(&self, header: Header, route: &Route, failure: Failure);

    /// Does what no message will prompt, and says how soon to call again.
    fn tick(&self) -> Option<Duration>;

    /// The process is ending, and the window has not been freed.
    fn outlived(&self);
}

/// The way to one process.
#[derive(Clone)]
pub enum Route {
    /// On this node.
    Mailbox(Arc<Neighbour>),
    /// On another.
    Network(Arc<dyn Link>, Endpoint),
}

impl Route {
    /// The longest message.
    #[inline]
    pub fn max_message(&self) -> usize {
        match self {
            Self::Mailbox(_) => mailbox::MAX_MESSAGE,
            Self::Network(link, _) => link.max_message(),
        }
    }

    /// Wakes this process's agent for the route's kind.
    fn wake_agent(&self) {
        match self {
            Self::Mailbox(_) => Neighbour::me().map_or((), |me| mailbox::kick(me)),
            Self::Network(link, _) => link.wake(),
        }
    }

    /// Whether both lead to the same process.
    pub fn leads_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Mailbox(this), Self::Mailbox(other)) => Arc::ptr_eq(this, other),
            (Self::Network(_, this), Self::Network(_, other)) => this == other,
            _ => false,
        }
    }

    #[inline]
    fn try_send(&self, message: Message<'_>) -> Result<bool, Failure> {
        match self {
            Self::Mailbox(neighbour) => Ok(mailbox::send(neighbour, message)?),
            Self::Network(link, endpoint) => link.send(*endpoint, message),
        }
    }
}

/// By token.
type Handlers = HashMap<u64, Arc<dyn Handler>>;

struct Delayed {
    route: Route,
    message: Vec<u8>,
    since: Instant,
}

impl Delayed {
    /// Sends it if there is room now, and fails once there can be no point in trying again.
    fn retry(&self, now: Instant) -> Result<bool, Failure> {
        if self.route.try_send(Message::new(&self.message))? {
            return Ok(true);
        }
        let waited = now - self.since;
        let timeout = Settings::get()?.peer_timeout;
        let hopeless = match &self.route {
            Route::Mailbox(neighbour) => waited >= Duration::from_millis(100) && !neighbour.is_alive(),
            Route::Network(..) => waited >= timeout.saturating_mul(2),
        };
        if !hopeless {
            return Ok(false);
        }
        let error = Error::fabric(format_args!("a message found no room for {:.1} s", waited.as_secs_f64()));
        Err(Failure { error, suspect: Suspect::Connection })
    }
}

#[derive(Default)]
struct Service {
    handlers: Handlers,
    /// The tokens of the handlers that want ticks.
    ticking: Vec<u64>,
    inboxes: Option<Inboxes>,
    link: Option<Arc<dyn Link>>,
    /// How long the agent that served last may be sleeping.
    unattended: Duration,
}

/// See the module.
#[derive(Default)]
pub struct Port {
    /// Whether there is anything to poll.
    active: AtomicBool,
    has_mailbox: AtomicBool,
    has_backlog: AtomicBool,
    /// Moves while a user thread polls, which tells the agents to stand back.
    pub(super) polls: AtomicU32,
    service: Mutex<Service>,
    backlog: Mutex<Vec<Delayed>>,
    /// The open batches, for the mailbox's agent and for the network's.
    pub(super) for_mailbox: Gathering,
    pub(super) for_network: Gathering,
    /// Kept after the last window has gone, for the next one.
    network: Mutex<Option<Arc<Network>>>,
}

/// What a round of service came to.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Round {
    pub(super) worked: bool,
    /// When to come back even if nothing arrives.
    pub(super) again: Option<Duration>,
}

impl Port {
    /// The process's port.
    pub fn global() -> &'static Arc<Self> {
        static PORT: LazyLock<Arc<Port>> = LazyLock::new(Arc::default);
        &PORT
    }

    /// A port on a link of the caller's, for simulating many nodes in one process. Batches wait for up to `delay`.
    pub fn with_link(link: Arc<dyn Link>, delay: Duration) -> Result<Arc<Self>> {
        let port = Arc::new(Self { for_network: Gathering::new(delay), ..Self::default() });
        port.network_from(|| Ok(link))?;
        Ok(port)
    }

    /// Starts giving `handler` the messages that bear `token`.
    pub fn insert(&self, token: u64, handler: Arc<dyn Handler>) {
        self.service.lock().handlers.insert(token, handler);
    }

    /// Stops that, and returns once no call of the handler is running.
    pub fn remove(&self, token: u64) {
        let handler = self.service.lock().handlers.remove(&token);
        drop(handler);
    }

    /// Starts serving the mailbox, unless that has been done.
    pub fn open_mailbox(self: &Arc<Self>) -> Result<()> {
        inject::reach(Step::Agent)?;
        if self.has_mailbox.load(Relaxed) {
            return Ok(());
        }
        let mut service = self.service.lock();
        if service.inboxes.is_none() {
            let me = Neighbour::me()?;
            agent::for_mailbox(self.clone(), me)?;
            service.inboxes = Some(Inboxes::new(me));
            self.active.store(true, Relaxed);
            self.has_mailbox.store(true, Relaxed);
        }
        Ok(())
    }

    /// The network, opened if need be.
    pub(crate) fn network(self: &Arc<Self>) -> Result<Arc<Network>> {
        inject::reach(Step::Network)?;
        self.network_from(super::open_link)
    }

    fn network_from(self: &Arc<Self>, open: impl FnOnce() -> Result<Arc<dyn Link>>) -> Result<Arc<Network>> {
        let mut slot = self.network.lock();
        if let Some(network) = slot.as_ref().filter(|network| !network.is_aborted()) {
            return Ok(network.clone());
        }
        let network = Arc::new(Network::start(self.clone(), open()?)?);
        self.service.lock().link = Some(network.link.clone());
        self.active.store(true, Relaxed);
        Ok(slot.insert(network).clone())
    }

    /// The network, if it is open.
    pub fn open_network(&self) -> Option<Arc<Network>> {
        self.network.lock().clone()
    }

    /// Sends what is still waiting, for a moment at most, and closes the network if no window is using it.
    pub fn close_network(&self) {
        let mut slot = self.network.lock();
        let Some(network) = &*slot else { return };
        self.drain(&*network.link);
        if Arc::strong_count(network) == 1 {
            self.service.lock().link = None;
            self.backlog.lock().retain(|delayed| matches!(delayed.route, Route::Mailbox(_)));
            *slot = None;
        }
    }

    /// Another rank may still need this one's last message of a barrier.
    pub(super) fn drain(&self, link: &dyn Link) {
        let deadline = Instant::now() + Duration::from_secs(1);
        while (self.has_backlog.load(Relaxed) || !link.is_drained()) && Instant::now() < deadline {
            self.poll();
            std::thread::yield_now();
        }
    }

    /// Tells the windows that are left that the process is ending.
    pub fn outlive_windows(&self) {
        self.service.lock().handlers.values().for_each(|handler| handler.outlived());
    }

    /// Sends a message now or later.
    #[inline]
    pub(crate) fn send(&self, route: &Route, message: Message<'_>) -> Result<(), Failure> {
        if !route.try_send(message)? {
            self.delay(route, message);
        }
        Ok(())
    }

    /// Sends a bare header for a caller that may hold any lock. A failure reaches the window later, from the backlog.
    pub(crate) fn send_or_give_back(&self, route: &Route, header: Header) {
        let message = Message::new(bytemuck::bytes_of(&header));
        if route.try_send(message) != Ok(true) {
            self.delay(route, message);
        }
    }

    #[cold]
    fn delay(&self, route: &Route, message: Message<'_>) {
        let mut backlog = self.backlog.lock();
        backlog.push(Delayed { route: route.clone(), message: message.to_vec(), since: Instant::now() });
        if !self.has_backlog.swap(true, Relaxed) {
            // The agent may be asleep with no time-out.
            route.wake_agent();
        }
    }

    /// Sees to it that a batch for `route` does not wait long.
    pub(super) fn watch(&self, route: &Route, gatherer: Weak<dyn Gatherer>) {
        let gathering = if matches!(route, Route::Mailbox(_)) { &self.for_mailbox } else { &self.for_network };
        if gathering.list(gatherer) {
            route.wake_agent();
        }
    }

    /// Sends the batches of all windows, for a thread that has nothing to add to them now.
    #[inline]
    pub(crate) fn send_gathered(&self) {
        self.for_mailbox.send_all();
        self.for_network.send_all();
    }

    /// Serves what has arrived, unless another thread is doing so, and tells the agents to stand back.
    /// Says whether there was anything.
    #[inline]
    pub fn poll(&self) -> bool {
        self.active.load(Relaxed) && {
            self.polls.store(self.polls.load(Relaxed).wrapping_add(1), Relaxed);
            self.glance()
        }
    }

    /// As [`Self::poll`], for a thread that will not be back soon.
    pub fn glance(&self) -> bool {
        if !self.active.load(Relaxed) {
            return false;
        }
        let Some(mut service) = self.service.try_lock() else { return false };
        let round = self.round(&mut service);
        // This thread may have taken the message that would have woken the agent, and left it ticks to run.
        if round.again.is_some_and(|again| again < service.unattended) {
            service.unattended = Duration::ZERO;
            service.link.as_ref().inspect(|link| link.wake());
        }
        round.worked
    }

    /// Whether the window of this token has lost `rank`, or has ended.
    pub(crate) fn has_lost(&self, token: u64, rank: Rank) -> bool {
        self.service.lock().handlers.get(&token).is_none_or(|handler| handler.has_lost(rank))
    }

    pub(super) fn serve(&self) -> Round {
        let mut service = self.service.lock();
        let round = self.round(&mut service);
        service.unattended = round.again.unwrap_or(Duration::MAX);
        round
    }

    fn round(&self, service: &mut Service) -> Round {
        abort_on_panic("serving messages", || self.run_handlers(service))
    }

    fn run_handlers(&self, Service { handlers, ticking, inboxes, link, .. }: &mut Service) -> Round {
        let mut receive = |source: Source, message: &[u8]| {
            if let Some((header, body)) = Header::split(message)
                && handlers.get(&header.token).is_some_and(|handler| handler.receive(source, header, body))
                && !ticking.contains(&header.token)
            {
                ticking.push(header.token);
            }
        };
        let mut worked = inboxes
            .as_mut()
            .is_some_and(|inboxes| inboxes.poll(&mut |message: &[u8]| receive(Source::Mailbox, message)));
        if let Some(link) = link.as_ref().filter(|link| link.poll(&mut |message| receive(Source::Network, message))) {
            worked = true;
            for lost in link.take_undelivered() {
                give_back(handlers, &lost.message, &Route::Network(link.clone(), lost.to), lost.failure);
            }
        }
        let mut again = None;
        ticking.retain(|token| {
            let next = handlers.get(token).and_then(|handler| handler.tick());
            again = again.into_iter().chain(next).min();
            next.is_some()
        });
        if self.has_backlog.load(Relaxed) {
            worked |= self.retry(handlers);
            again = Some(RETRY);
        }
        Round { worked, again }
    }

    fn retry(&self, handlers: &Handlers) -> bool {
        let mut backlog = self.backlog.lock();
        let (before, now) = (backlog.len(), Instant::now());
        let mut failed = Vec::new();
        backlog.retain_mut(|delayed| match delayed.retry(now) {
            Ok(sent) => !sent,
            Err(failure) => {
                failed.push((std::mem::take(&mut delayed.message), delayed.route.clone(), failure));
                false
            }
        });
        self.has_backlog.store(!backlog.is_empty(), Relaxed);
        let shrunk = backlog.len() < before;
        // A handler may send.
        drop(backlog);
        for (message, route, failure) in failed {
            give_back(handlers, &message, &route, failure);
        }
        shrunk
    }
}

/// Tells a message's window, if that is still here, and its addressee, that the message could not be sent.
#[cold]
fn give_back(handlers: &Handlers, message: &[u8], route: &Route, failure: Failure) {
    let Some((header, _)) = Header::split(message) else { impossible("a message of ours has no header") };
    // The window may be freed before the peer asks what has become of the message, and its silence would mean death.
    if !matches!(header.purpose, Purpose::Ping | Purpose::Status) {
        let cause = format!("a peer: {}", failure.error.fabric_reason());
        let (status, body) = header.status(0, Some(Loss::Transport(header.source)), &cause);
        // If this fails too, the peer is gone or cannot be told.
        let _ = route.try_send(Message::new(&[bytemuck::bytes_of(&status), body].concat()));
    }
    if let Some(handler) = handlers.get(&header.token) {
        handler.undelivered(header, route, failure);
    }
}
