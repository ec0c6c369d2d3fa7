//! A window's ranks: how each is reached, and which are lost.
//!
//! A neighbour is alive while it holds its heap's lock, and says in its control block if it has given up or left. Of a
//! rank on another node, the protocol finds the same out. A rank that has lost another gives up on collective calls, and
//! passes the cause on so that all name the same. It stays good for everything else.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use osc_exchange::{FAN_OUT, Health, Loss, Token};
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::control::{Control, Part};
use super::directory::{Directory, Local};
use super::kinds::Flavour;
use super::peer::Peer;
use super::peers::Peers;
use crate::bootstrap::Supervisor;
use crate::invariant::{impossible, say};
use crate::protocol::pin;
use crate::transport::channel::Channel;
use crate::transport::driver::Driver;
use crate::transport::network::Network;
use crate::transport::port::Port;
use crate::{Error, Rank, Result};

/// Marks the word of a [`Loss::Transport`] in a control block.
const TRANSPORT: u64 = 1 << 32;

/// What a wait needs of the ranks that it lists.
#[derive(Clone, Copy)]
pub(super) enum Need<'a> {
    /// That they go on at all.
    Presence,
    /// The same of all ranks. It lists [`Members::anybody`].
    Anybody,
    /// That they take part in a collective call.
    Participation,
    /// The same, and that this finds no other reason why they never will.
    ParticipationAnd(&'a dyn Fn(&[Rank]) -> Option<Loss>),
    /// That this neighbour's lock changes hands, whoever has it.
    Lock(&'a Local),
    /// That this neighbour goes on, whatever becomes of the others.
    Owner(&'a Local),
}

/// The ways out of this process.
pub(super) struct Ways {
    pub(super) port: Arc<Port>,
    /// Unless the network alone serves the window.
    pub(super) mailbox: Option<Arc<Driver>>,
    /// If the window spans nodes.
    pub(super) network: Option<Arc<Network>>,
}

/// Who this rank is, and in which window.
#[derive(Clone, Copy)]
pub(super) struct Identity {
    pub(super) token: Token,
    pub(super) flavour: Flavour,
    pub(super) rank: Rank,
    pub(super) size: Rank,
}

/// See the module.
pub(super) struct Members {
    peers: Peers<Peer>,
    identity: Identity,
    /// This rank's own.
    control: Control,
    directory: Directory,
    ways: Ways,
    /// The ranks that have a channel, and whether there are any.
    with_channel: Mutex<Vec<Rank>>,
    has_channels: AtomicBool,
    /// The first failure of the network that this rank has heard of in words, which a control block has no room for.
    words: OnceLock<(Rank, Arc<str>)>,
    /// What this rank calls the window. Nothing else is locked while this is.
    name: Mutex<Option<Arc<str>>>,
    supervisor: Option<Arc<dyn Supervisor>>,
}

impl Members {
    pub(super) fn new(
        identity: Identity,
        directory: Directory,
        ways: Ways,
        peer_array: usize,
        supervisor: Option<Arc<dyn Supervisor>>,
    ) -> Self {
        Self {
            peers: Peers::new(identity.size as usize, peer_array),
            identity,
            control: directory.me().control,
            directory,
            ways,
            with_channel: Mutex::default(),
            has_channels: false.into(),
            words: OnceLock::new(),
            name: Mutex::default(),
            supervisor,
        }
    }

    #[inline(always)]
    pub(super) fn rank(&self) -> Rank {
        self.identity.rank
    }

    #[inline(always)]
    pub(super) fn size(&self) -> Rank {
        self.identity.size
    }

    #[inline(always)]
    pub(super) fn flavour(&self) -> Flavour {
        self.identity.flavour
    }

    pub(super) fn token(&self) -> Token {
        self.identity.token
    }

    #[inline(always)]
    pub(super) fn control(&self) -> &Control {
        &self.control
    }

    #[inline(always)]
    pub(super) fn directory(&self) -> &Directory {
        &self.directory
    }

    #[inline(always)]
    pub(super) fn port(&self) -> &Arc<Port> {
        &self.ways.port
    }

    #[inline(always)]
    pub(super) fn network(&self) -> Option<&Arc<Network>> {
        self.ways.network.as_ref()
    }

    /// The driver of the window's tree, if that saves any rank a connection.
    pub(super) fn tree(&self) -> Option<&Driver> {
        self.network().filter(|_| self.size() as usize > FAN_OUT + 1).map(|network| &**network.driver())
    }

    /// The ranks that a wait for anybody has to watch itself. Where there is a tree, that watches the rest.
    pub(super) fn anybody(&self) -> Vec<Rank> {
        match self.tree() {
            Some(_) => self.directory.node.iter().map(|local| local.rank).collect(),
            None => (0..self.size()).collect(),
        }
    }

    pub(super) fn supervisor(&self) -> Option<&dyn Supervisor> {
        self.supervisor.as_deref()
    }

    pub(super) fn mailbox(&self) -> Option<&Arc<Driver>> {
        self.ways.mailbox.as_ref()
    }

    /// The drivers that serve the window.
    pub(super) fn drivers(&self) -> impl Iterator<Item = &Arc<Driver>> {
        self.mailbox().into_iter().chain(self.network().map(|network| network.driver()))
    }

    /// The peer, if it is at hand. Any number may be asked for.
    #[inline(always)]
    pub(super) fn cached_peer(&self, rank: Rank) -> Option<&Peer> {
        self.peers.cached(rank)
    }

    #[inline(always)]
    pub(super) fn peer(&self, rank: Rank) -> Result<&Peer> {
        match self.peers.cached(rank) {
            Some(peer) => Ok(peer),
            None => self.find_peer(rank),
        }
    }

    /// The peer of a rank that has been checked.
    #[inline(always)]
    pub(super) fn known_peer(&self, rank: Rank) -> &Peer {
        self.peer(rank).unwrap_or_else(|error| impossible(error))
    }

    #[cold]
    fn find_peer(&self, rank: Rank) -> Result<&Peer> {
        self.check_rank(rank)?;
        self.peers.get_or_make(rank, || {
            if let (Some(local), Flavour::Dynamic) = (self.directory.local(rank), self.flavour()) {
                pin::watch(&local.control.flags(Part::Watchers), self.directory.seat);
            }
            Ok(Peer::new(&self.directory, self.flavour(), rank))
        })
    }

    pub(super) fn check_rank(&self, rank: Rank) -> Result<()> {
        if (0..self.size()).contains(&rank) { Ok(()) } else { Err(Error::InvalidRank { rank, size: self.size() }) }
    }

    /// The rank of a peer that has been made, and for which `test` holds.
    pub(super) fn find(&self, test: impl Fn(&Peer) -> bool) -> Option<Rank> {
        let mut found = None;
        self.peers.any(|peer| {
            found = test(peer).then_some(peer.rank);
            found.is_some()
        });
        found
    }

    #[inline]
    pub(super) fn channel<'a>(&self, peer: &'a Peer) -> Result<&'a Arc<Channel>> {
        match peer.channel.get() {
            Some(channel) => Ok(channel),
            None => self.open_channel(peer),
        }
    }

    #[cold]
    fn open_channel<'a>(&self, peer: &'a Peer) -> Result<&'a Arc<Channel>> {
        let driver = match (&peer.local, self.network()) {
            (Some(local), _) => {
                self.ways.port.open_mailbox()?;
                local.control.flags(Part::Senders).raise(self.directory.seat);
                self.mailbox().unwrap_or_else(|| impossible("a window with neighbours has no mailbox"))
            }
            (None, Some(network)) => network.driver(),
            (None, None) => impossible("a window with ranks on other nodes has no network"),
        };
        let mut ranks = self.with_channel.lock();
        if let Some(channel) = peer.channel.get() {
            return Ok(channel);
        }
        let channel = Arc::new(Channel::open(driver.clone(), self.token(), peer.rank)?);
        ranks.push(peer.rank);
        self.has_channels.store(true, Relaxed);
        Ok(peer.channel.get_or_init(|| channel))
    }

    #[inline(always)]
    pub(super) fn has_channels(&self) -> bool {
        self.has_channels.load(Relaxed)
    }

    /// Every peer that has a channel.
    #[inline]
    pub(super) fn peers_with_channels(&self) -> impl Iterator<Item = &Peer> {
        let mut ranks = SmallVec::<[Rank; 8]>::new();
        if self.has_channels() {
            ranks.extend_from_slice(&self.with_channel.lock());
        }
        ranks.into_iter().map(|rank| self.known_peer(rank))
    }

    pub(super) fn name(&self) -> Option<Arc<str>> {
        self.name.lock().clone()
    }

    /// An empty name is none.
    pub(super) fn set_name(&self, name: &str) {
        *self.name.lock() = (!name.is_empty()).then(|| name.into());
    }

    /// The window in a message: by its name, or else by a number that is the same on all ranks.
    pub(super) fn label(&self) -> String {
        match self.name() {
            Some(name) => format!("window {name:?}"),
            None => format!("window {:04x}", self.token().0 as u16),
        }
    }

    /// Prints one line that names this rank and the window.
    pub(super) fn say(&self, text: std::fmt::Arguments<'_>) {
        say(format_args!("rank {} of {} {text}", self.rank(), self.label()));
    }
}

/// Losses.
impl Members {
    /// Why a wait for these ranks will never end, if that is so. It calls no driver for a rank of this node.
    pub(super) fn first_loss(&self, ranks: &[Rank], need: Need<'_>) -> Option<Loss> {
        if let Need::Lock(owner) = need {
            return self.loss_of_neighbour(owner, Need::Presence).or_else(|| self.lock_loss(owner));
        }
        if let Need::Owner(owner) = need {
            return self.loss_of_neighbour(owner, Need::Presence);
        }
        if let Need::ParticipationAnd(other_reason) = need {
            return self.first_loss(ranks, Need::Participation).or_else(|| other_reason(ranks));
        }
        if let (Need::Anybody, Some(tree)) = (need, self.tree()) {
            let severed = || self.peers_with_channels().find_map(|peer| peer.channel.get()?.severance().cloned());
            return self.first_loss(ranks, Need::Presence).or_else(severed).or_else(|| tree.watch_all(self.token()));
        }
        let mut first = None;
        // All are looked at, so that all are pinged.
        for &rank in ranks {
            let loss = match self.directory.local(rank) {
                Some(local) => self.loss_of_neighbour(local, need),
                None => self.loss_of_remote(self.known_peer(rank), need),
            };
            first = first.or(loss);
        }
        first
    }

    fn loss_of_neighbour(&self, local: &Local, need: Need<'_>) -> Option<Loss> {
        if local.rank == self.rank() {
            return None;
        }
        let standing = &local.control.head().standing;
        let is_gone = standing.has_left() || !local.process.is_alive();
        let cause = self.loss_in(standing.cause());
        match need {
            // One that has given up on this rank has lost it for reasons of its own.
            _ if is_gone => cause.filter(|cause| *cause != Loss::Rank(self.rank())).or(Some(Loss::Rank(local.rank))),
            Need::Participation | Need::ParticipationAnd(_) => cause,
            Need::Presence | Need::Anybody | Need::Lock(_) | Need::Owner(_) => None,
        }
    }

    fn loss_of_remote(&self, peer: &Peer, need: Need<'_>) -> Option<Loss> {
        let health = match self.channel(peer) {
            // A window that has been given to a recovery can still be called, but its drivers have forgotten it.
            Ok(channel) => channel.watch().unwrap_or(Health::Severed(Loss::Rank(peer.rank))),
            Err(error) => {
                let cause = format!("rank {}: {}", peer.rank, error.fabric_reason()).into();
                Health::Severed(Loss::Transport { rank: self.rank(), cause })
            }
        };
        match (health, need) {
            (Health::Severed(loss), _) | (Health::GaveUp(loss), Need::Participation) => Some(loss),
            _ => None,
        }
    }

    /// Why a neighbour's lock will never be released, if that is so.
    pub(super) fn lock_loss(&self, owner: &Local) -> Option<Loss> {
        let of_another_node = self.loss_in(owner.control.head().lost_holder.load(Relaxed));
        of_another_node.or_else(|| {
            let has_claim = |local: &Local| local.control.claim(owner.seat).get().is_some();
            self.directory.node.iter().filter(|local| has_claim(local)).find_map(|local| {
                let loss = self.loss_of_neighbour(local, Need::Presence)?;
                // Its claim is final only now that it is known to be gone.
                has_claim(local).then_some(loss)
            })
        })
    }

    /// The rank that the first such loss at a neighbour's lock names.
    pub(super) fn first_lost_holder(&self, owner: &Local) -> Option<Rank> {
        let (Loss::Rank(rank) | Loss::Transport { rank, .. }) =
            self.loss_in(owner.control.head().lost_holder.load(Relaxed))?;
        Some(rank)
    }

    /// Lets neighbours know that a rank of another node will never release this rank's lock.
    pub(super) fn lose_lock_holder(&self, loss: &Loss) {
        self.note_words(loss);
        // All name the first.
        let _ = self.control.head().lost_holder.compare_exchange(0, word_of(loss), Relaxed, Relaxed);
    }

    /// What has made this rank give up, if anything has.
    #[inline]
    pub(super) fn loss(&self) -> Option<Loss> {
        match self.control.head().standing.cause() {
            0 => None,
            word => self.loss_in(word),
        }
    }

    fn loss_in(&self, word: u64) -> Option<Loss> {
        let rank = Rank::try_from((word & !TRANSPORT).checked_sub(1)?).ok()?;
        if word & TRANSPORT == 0 {
            return Some(Loss::Rank(rank));
        }
        let known = self.words.get().filter(|(sender, _)| *sender == rank);
        Some(Loss::Transport { rank, cause: known.map_or_else(Arc::default, |(_, cause)| cause.clone()) })
    }

    fn note_words(&self, loss: &Loss) {
        if let Loss::Transport { rank, cause } = loss
            && !cause.is_empty()
        {
            self.words.get_or_init(|| (*rank, cause.clone()));
        }
    }

    /// Gives up on collective calls, and lets those who may be waiting in one know why.
    #[cold]
    pub(super) fn give_up(&self, loss: Loss) -> Error {
        if self.tell_neighbours(&loss)
            && let Some(network) = self.network()
        {
            network.driver().give_up(self.token(), loss.clone());
        }
        error_of(&loss)
    }

    /// Says whether it is the first loss.
    fn tell_neighbours(&self, loss: &Loss) -> bool {
        self.note_words(loss);
        let is_first = self.control.head().standing.give_up(word_of(loss));
        if is_first {
            log::warn!("rank {} gives up on {}: {}", self.rank(), self.label(), error_of(loss));
        }
        is_first
    }

    /// Lets neighbours know that nothing more will come from this rank, without calling a driver.
    pub(super) fn leave_the_node(&self, loss: &Loss) {
        self.tell_neighbours(loss);
        self.control.head().standing.leave();
    }

    /// Lets all ranks know that nothing more will come from this one.
    pub(super) fn leave(&self) {
        self.leave_the_node(&Loss::Rank(self.rank()));
        for driver in self.drivers() {
            driver.leave(self.token());
        }
    }
}

/// The form of a loss in a control block, where 0 is none.
fn word_of(loss: &Loss) -> u64 {
    match *loss {
        Loss::Rank(rank) => rank as u64 + 1,
        Loss::Transport { rank, .. } => (rank as u64 + 1) | TRANSPORT,
    }
}

#[cold]
pub(super) fn error_of(loss: &Loss) -> Error {
    match loss {
        &Loss::Rank(rank) => Error::PeerLost { rank },
        Loss::Transport { rank, cause } if cause.is_empty() => {
            Error::fabric(format_args!("rank {rank} could not reach another rank; its own error has the cause"))
        }
        Loss::Transport { rank, cause } => Error::fabric(format_args!("rank {rank} could not reach {cause}")),
    }
}
