//! The tables of an [`Exchange`]: opening windows and channels, and reading their state.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use rustc_hash::FxHashMap;
use slotmap::SlotMap;

use super::agenda::{ReadyList, Schedule, Worklist};
use super::channel::{Channel, lazy_origin};
use super::hosted::Hosted;
use super::peers::Peers;
use crate::host::{Buffer, Key, Window};
use crate::ids::{ChannelId, PeerId, ProcessId, Rank, Token};
use crate::limits::{Config, Regions};
use crate::loss::Loss;
use crate::operation::{Asker, Fault};
use crate::origin::Stock;
use crate::run::Touch;
use crate::target::Target;
use crate::wire::{Address, Message};

/// Something that the driver should know.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// The channel has been severed.
    Severed(ChannelId, Loss),
    /// No rank will start another transfer to this abandoned window.
    Released {
        /// The window.
        token: Token,
        /// If not, a silent rank has a key, and a transfer of its may still be landing.
        all_keys_returned: bool,
    },
    /// This many messages to a process have been lost, and are sent again.
    Resending(ProcessId, usize),
}

/// How far a channel's operations have come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// How many numbers it has given out.
    pub issued: u64,
    /// How many of those are complete.
    pub completed: u64,
    /// Whether [`Exchange::take_fault`] has anything for anybody.
    pub has_faults: bool,
}

/// One process's end of the protocol, on one medium.
///
/// No call waits. After any, the driver calls [`Self::transmit`], takes [`Self::poll_progress`] and then
/// [`Self::poll_event`] until they are empty, and looks at [`Self::take_next_tick`]. [`Self::wants_attention`] says
/// whether there is a point in that.
pub struct Exchange<B, W: Window> {
    pub(super) stock: Stock<B>,
    pub(super) windows: FxHashMap<Token, Box<Hosted<W>>>,
    pub(super) channels: SlotMap<ChannelId, Channel<B, W::Ticket>>,
    pub(super) peers: Peers<B, W::Route>,
    /// The channels that may have something to send, and those that have opened a batch since the last sweep.
    pub(super) ready: ReadyList<ChannelId>,
    pub(super) gathering: Worklist<ChannelId>,
    pub(super) last_sweep: Duration,
    /// The windows whose lock an origin waits for, and those with other ranks to be watched.
    pub(super) lock_queues: BTreeSet<Token>,
    pub(super) watching: BTreeSet<Token>,
    pub(super) last_watch: Duration,
    /// Whose message came last, and its channel. The next is most often the same one's.
    pub(super) last_heard: Option<(ProcessId, Token, ChannelId)>,
    pub(super) schedule: Schedule,
    /// For [`Self::poll_progress`].
    pub(super) progressed: ReadyList<ChannelId>,
    pub(super) events: VecDeque<Event>,
}

impl<B: Buffer, W: Window> Exchange<B, W> {
    /// `own_address` is what lets another process's driver find the way here. Time starts at 0.
    pub fn new(config: Config, own_address: Vec<u8>) -> Self {
        Self {
            stock: Stock::new(config),
            windows: FxHashMap::default(),
            channels: SlotMap::default(),
            peers: Peers::new(own_address, config.delivery),
            ready: ReadyList::default(),
            gathering: Worklist::default(),
            last_sweep: Duration::ZERO,
            lock_queues: BTreeSet::new(),
            watching: BTreeSet::new(),
            last_watch: Duration::ZERO,
            last_heard: None,
            schedule: Schedule::default(),
            progressed: ReadyList::default(),
            events: VecDeque::new(),
        }
    }

    /// Starts serving a window, in which this process has that rank. No other rank may use it before.
    pub fn open_window(&mut self, token: Token, rank: Rank, regions: Regions, window: W) {
        let before = self.windows.insert(token, Box::new(Hosted::new(window, rank, regions)));
        assert!(before.is_none(), "two windows have one token");
    }

    /// The channel to another rank of an open window, made if need be; or why there is no way to it.
    pub fn channel(&mut self, token: Token, rank: Rank) -> Result<ChannelId, String> {
        self.find_channel(token, rank, |_| None)
    }

    /// The same for any rank, even one that is reached by other means.
    pub(super) fn channel_for_notes(&mut self, token: Token, rank: Rank) -> Result<ChannelId, String> {
        self.find_channel(token, rank, |window| window.process_of_neighbour(rank))
    }

    fn find_channel(
        &mut self,
        token: Token,
        rank: Rank,
        as_neighbour: impl FnOnce(&W) -> Option<ProcessId>,
    ) -> Result<ChannelId, String> {
        let hosted = self.windows.get_mut(&token).ok_or("the window has been closed")?;
        let window = hosted.window().ok_or("the window has been closed")?;
        let served = window.process_of(rank);
        let process = served.or_else(|| as_neighbour(window)).ok_or("the rank is not reached by this medium")?;
        if let Some(&id) = hosted.channels.get(&process) {
            return Ok(id);
        }
        let peer = match self.peers.find(process) {
            Some(peer) => peer,
            None => self.peers.insert(process, window.route_to(rank)?, &self.stock.config),
        };
        self.peers.get(peer).channels += 1;
        let id = self.channels.insert(Channel {
            address: Address { token, source: hosted.rank },
            rank,
            peer,
            is_for_notes_only: served.is_none(),
            origin: lazy_origin(hosted.regions),
            target: Target::new(),
            bids: 0,
            bid: None,
            silence: None,
            gave_up: None,
            severed: None,
        });
        hosted.channels.insert(process, id);
        self.bring_up_to_date(id);
        Ok(id)
    }

    /// Whether the channel's window is still here.
    pub fn has_channel(&self, channel: ChannelId) -> bool {
        self.channels.contains_key(channel)
    }

    /// `None` once its window has gone.
    #[inline]
    pub fn status(&self, channel: ChannelId) -> Option<Status> {
        let origin = &self.channels.get(channel)?.origin;
        let ledger = origin.ledger();
        Some(Status { issued: ledger.issued(), completed: ledger.completed(), has_faults: origin.has_faults() })
    }

    /// Why the channel has been severed, if it has.
    pub fn severance(&self, channel: ChannelId) -> Option<&Loss> {
        self.channels.get(channel)?.severed.as_ref()
    }

    /// What the target has refused of the complete operations that concern `asker`.
    pub fn take_fault(&mut self, channel: ChannelId, asker: Asker) -> Option<Fault> {
        self.channels.get_mut(channel)?.origin.take_fault(asker)
    }

    /// The key of the target's region at `offset`, if it has been looked up and not revoked.
    pub fn key_at(&self, channel: ChannelId, offset: u64) -> Option<Key> {
        self.channels.get(channel)?.origin.key_at(offset)
    }

    /// Whether an access that does not go through the channel could overtake something that it conflicts with.
    pub fn would_overtake(&self, channel: ChannelId, touch: Touch) -> bool {
        self.channels.get(channel).is_some_and(|channel| channel.origin.would_be_overtaken_by(touch))
    }

    /// Whether the target has said that it exposes all that the channel's unfinished operations touch.
    pub fn stays_in_known_regions(&self, channel: ChannelId) -> bool {
        self.channels.get(channel).is_some_and(|channel| channel.origin.stays_in_known_regions())
    }

    /// Whether the medium has a caller's buffer. Nothing else has one once the channel is severed.
    pub fn transfers_hold_a_buffer(&self, channel: ChannelId) -> bool {
        self.channels.get(channel).is_some_and(|channel| channel.origin.transfers_hold_a_buffer())
    }

    /// An origin whose requests to a window have not all been run, and how many it has left.
    pub fn unserved(&self, token: Token) -> Option<(Rank, usize)> {
        let channels = self.windows.get(&token)?.channels.values().map(|&id| &self.channels[id]);
        channels.map(|channel| (channel.rank, channel.target.parked())).find(|&(_, parked)| parked != 0)
    }

    /// The channel's window, while that is open.
    pub fn window_of(&self, channel: ChannelId) -> Option<&W> {
        self.windows.get(&self.channels.get(channel)?.address.token)?.window()
    }

    /// The open windows.
    pub fn windows(&self) -> impl Iterator<Item = &W> {
        self.windows.values().filter_map(|hosted| hosted.window())
    }

    /// The processes that it has streams with, and whether all messages to each have arrived.
    pub fn processes(&self) -> impl ExactSizeIterator<Item = (ProcessId, &W::Route, bool)> {
        self.peers.iter().map(|(_, peer)| (peer.process, &peer.route, peer.stream.is_delivered()))
    }

    /// The memory that all queued work takes.
    pub fn queued_bytes(&self) -> usize {
        self.stock.queued()
    }

    /// The next channel whose [`Status`] may have changed, or [`Self::transfers_hold_a_buffer`].
    ///
    /// Take all of them before the events, so that what has completed is known ahead of a severance.
    #[inline(always)]
    pub fn poll_progress(&mut self) -> Option<ChannelId> {
        self.progressed.pop()
    }

    /// The next other thing that has happened.
    #[inline(always)]
    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// Whether there is anything to transmit, progress, an event, or a change of the next tick.
    #[inline(always)]
    pub fn wants_attention(&self) -> bool {
        let has_events = !self.progressed.is_empty() || !self.events.is_empty();
        !self.ready.is_empty() || self.peers.any_ready() || has_events || self.schedule.has_moved()
    }

    /// Puts a message that is no request or reply in a channel's stream.
    pub(super) fn tell(&mut self, id: ChannelId, message: &Message<'_>) {
        let Channel { peer, address, .. } = self.channels[id];
        self.tell_process(peer, address, message);
    }

    pub(super) fn tell_process(&mut self, peer: PeerId, address: Address, message: &Message<'_>) {
        let mut bytes = self.stock.bytes.take_for_message();
        message.encode(address, &mut bytes);
        self.peers.push(peer, bytes, None, &mut self.schedule);
    }

    /// Lists a channel as its origin's last call requires.
    #[inline(always)]
    pub(super) fn note_origin(&mut self, id: ChannelId) {
        if self.channels[id].origin.take_stirred() {
            self.ready.add(id);
        }
    }
}
