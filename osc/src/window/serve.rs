//! The target's side of the messages: run each origin's requests in order, and answer.
//!
//! A handler never waits for the window's lock. It takes a ticket for the origin and parks the origin's requests
//! until the ticket is granted. Whatever is malformed, out of order by more than flow control allows, or out of
//! bounds is dropped or refused, and changes nothing.

use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use hashbrown::{HashMap, HashSet};
use parking_lot::RwLockReadGuard;

use super::control::Part;
use super::dynamic::Regions;
use super::peer::Peer;
use super::wait::CHECK_EVERY;
use super::{Core, Flavour};
use crate::invariant::{impossible, invariant};
use crate::ops::copy::Strided;
use crate::ops::runs::Run;
use crate::ops::update::{Action, Piece};
use crate::protocol::lock::{LockKind, Ticket};
use crate::protocol::{self};
use crate::transport::channel::{Channel, MAX_AHEAD};
use crate::transport::link::{Failure, Message};
use crate::transport::port::{Handler, Route, Source};
use crate::transport::wire::{self, Fault, HEADER, Header, Purpose, Record, Refusals, flag};
use crate::{Error, Rank, Result};

/// How often a parked lock request is looked at: a neighbour's unlock sends no message.
const LOCK_POLL: Duration = Duration::from_micros(100);

#[derive(Default)]
pub(super) struct Inbound {
    origins: HashMap<Rank, Origin>,
    /// The origins whose ticket has not been granted, and those that hold the lock.
    queued: Vec<Rank>,
    holders: HashSet<Rank>,
    checked: Option<Instant>,
    reply: Vec<u8>,
}

#[derive(Default)]
struct Origin {
    next: u16,
    parked: Vec<(Header, Vec<u8>)>,
    lock: Option<(LockKind, Ticket)>,
    /// To go with the next reply.
    refusals: Option<Refusals>,
}

impl Inbound {
    /// An origin whose requests have not all been run, and how many it has left.
    pub(super) fn unserved(&self) -> Option<(Rank, usize)> {
        self.origins.iter().map(|(&rank, origin)| (rank, origin.parked.len())).find(|left| left.1 != 0)
    }

    fn tick(&self) -> Option<Duration> {
        if self.queued.is_empty() { (!self.holders.is_empty()).then_some(CHECK_EVERY) } else { Some(LOCK_POLL) }
    }
}

impl Handler for Core {
    fn has_lost(&self, rank: Rank) -> bool {
        self.first_loss(&[rank]).is_some()
    }

    fn receive(&self, source: Source, header: Header, body: &[u8]) -> bool {
        // Neighbours may do more than other nodes, so none of those may pass for one.
        let plausible = |peer: &&Peer| peer.rank != self.rank && peer.local.is_some() == (source == Source::Mailbox);
        let Some(peer) = self.peer(header.source).ok().filter(plausible) else { return false };
        let Ok(channel) = self.channel(peer) else { return false };
        match header.purpose {
            Purpose::Request => return self.take_request(peer, &channel.route, header, body),
            Purpose::Reply => channel.receive(header, body),
            Purpose::Post => self.control.flags(Part::Epochs).toggle(2 * peer.rank as usize),
            Purpose::Barrier => self.rounds.receive(peer.rank, header.sequence.into(), header.number),
            Purpose::Ping => self.answer_ping(peer, channel, header.sequence),
            Purpose::Status => self.take_status(peer, channel, header, body),
            Purpose::Revoke => {
                let Some(start) = wire::take(&mut { body }) else { return false };
                let (port, route) = (self.port.clone(), channel.route.clone());
                let answer = self.header.with(Purpose::Revoked, header.number);
                channel.grants.revoke(start, header.number, move || port.send_or_give_back(&route, answer));
            }
            Purpose::Revoked => self.regions.read().key_returned(header.number, peer.rank),
        }
        false
    }

    fn undelivered(&self, header: Header, route: &Route, failure: Failure) {
        let Some((peer, channel)) = self.channels().find(|(_, channel)| channel.route.leads_as(route)) else {
            impossible("a window has sent a message without a channel");
        };
        match header.purpose {
            Purpose::Ping => peer.probe.ping_failed(failure),
            // Whoever misses it asks again.
            Purpose::Status => {}
            _ => self.note_failed_send(peer, channel, failure),
        }
    }

    fn tick(&self) -> Option<Duration> {
        let inbound = &mut *self.inbound.lock();
        let lock = &self.control.head().lock;
        let granted =
            |inbound: &Inbound, rank| inbound.origins[&rank].lock.is_some_and(|(_, ticket)| lock.is_granted(ticket));
        while let Some(&rank) = inbound.queued.first().filter(|&&rank| granted(inbound, rank)) {
            inbound.queued.remove(0);
            self.run_parked(inbound, rank);
        }
        // Those who wait for this lock cannot see who holds it, so the target watches the holders for them.
        if lock.is_contended() && inbound.checked.is_none_or(|at| at.elapsed() > CHECK_EVERY) {
            let first_look = inbound.checked.replace(Instant::now()).is_none_or(|at| at.elapsed() > 3 * CHECK_EVERY);
            let suspects = self.directory.node.iter().map(|local| local.rank).chain(inbound.holders.iter().copied());
            if !first_look && let Some(loss) = self.first_loss(&Vec::from_iter(suspects)) {
                self.lose(loss);
            }
        }
        inbound.tick()
    }

    fn outlived(&self) {
        self.report_open_lock("the end of the program");
    }
}

impl Core {
    /// Makes sure that whoever waits for a message that could not be sent finds out.
    #[cold]
    fn note_failed_send(&self, peer: &Peer, channel: &Channel, failure: Failure) {
        // A rank on another node learns of it when it pings. A neighbour only reads the control block.
        if peer.local.as_ref().is_some_and(|local| local.process.is_alive()) {
            self.lose(self.transport_loss(peer.rank, &failure.error));
        }
        channel.fail(failure.error);
    }

    #[inline]
    fn take_request(&self, peer: &Peer, route: &Route, header: Header, body: &[u8]) -> bool {
        if wire::check_request(body, route.max_message() - HEADER - Refusals::FIXED).is_none() {
            return false;
        }
        let inbound = &mut *self.inbound.lock();
        let origin = inbound.origins.entry(peer.rank).or_default();
        let (ahead, anything_parked) = (header.sequence.wrapping_sub(origin.next), !origin.parked.is_empty());
        if usize::from(ahead) > MAX_AHEAD || origin.parked.iter().any(|parked| parked.0.sequence == header.sequence) {
            return false;
        }
        if ahead != 0 || !self.run_request(inbound, header, body) {
            inbound.origins.entry(peer.rank).or_default().parked.push((header, body.to_vec()));
        } else if anything_parked {
            self.run_parked(inbound, peer.rank);
        }
        inbound.tick().is_some()
    }

    fn run_parked(&self, inbound: &mut Inbound, rank: Rank) {
        loop {
            let origin = inbound.origins.entry(rank).or_default();
            let Some(place) = origin.parked.iter().position(|parked| parked.0.sequence == origin.next) else { return };
            let (header, body) = origin.parked.swap_remove(place);
            if !self.run_request(inbound, header, &body) {
                return inbound.origins.entry(rank).or_default().parked.push((header, body));
            }
        }
    }

    /// Runs a well-formed request whose turn it is, unless it must wait for the lock.
    #[inline]
    fn run_request(&self, inbound: &mut Inbound, header: Header, mut body: &[u8]) -> bool {
        let Inbound { origins, queued, holders, reply, .. } = inbound;
        let (rank, lock) = (header.source, &self.control.head().lock);
        let origin = origins.entry(rank).or_default();
        if header.flags & (flag::SHARED | flag::EXCLUSIVE) != 0 {
            let kind = if header.flags & flag::SHARED != 0 { LockKind::Shared } else { LockKind::Exclusive };
            let (_, ticket) = *origin.lock.get_or_insert_with(|| (kind, lock.request(kind)));
            if !lock.is_granted(ticket) {
                queued.extend((!queued.contains(&rank)).then_some(rank));
                return false;
            }
            holders.insert(rank);
        }
        origin.next = origin.next.wrapping_add(1);

        reply.clear();
        reply.resize(HEADER, 0);
        let (mut fetches, mut last_refused) = (0, None);
        while let Some((record, data)) = Record::decode(&mut body) {
            let outcome = self.run_record(rank, record, data, last_refused.take(), reply);
            if let Err(fault) = outcome {
                let refusals = origin.refusals.get_or_insert_default();
                match record.fetched() {
                    0 => refusals.add_other(fault),
                    _ => refusals.add_fetch(fetches, fault),
                }
                last_refused = record.touch().map(|touch| touch.run);
            }
            fetches += usize::from(record.fetched() != 0);
        }
        invariant!(body.is_empty(), "a request that passed the check does not decode");
        // Delivered means visible to the target's other processors.
        protocol::flush::<AtomicU64>();
        if header.flags & flag::UNLOCK != 0
            && holders.remove(&rank)
            && let Some((kind, _)) = origin.lock.take()
        {
            lock.release(kind);
        }
        if header.flags & flag::QUIET == 0 {
            let mut answer = self.header.with(Purpose::Reply, header.number);
            if let Some(refusals) = origin.refusals.take() {
                refusals.encode(fetches, reply);
                answer.flags = flag::REFUSED;
            }
            reply[..HEADER].copy_from_slice(bytemuck::bytes_of(&answer));
            let peer = self.known_peer(rank);
            let Some(channel) = peer.channel.get() else { impossible("a request has come without a channel") };
            if let Err(failure) = self.port.send(&channel.route, Message::new(reply)) {
                self.note_failed_send(peer, channel, failure);
            }
        }
        if header.flags & flag::COMPLETE != 0 {
            self.control.flags(Part::Completes).toggle(rank as usize);
        }
        true
    }

    /// Runs a record, and appends what it fetches to the reply: zeros, if it fails.
    /// `refused` has the bytes of the record before it, if that has failed.
    #[inline]
    fn run_record(
        &self,
        origin: Rank,
        record: Record,
        data: &[u8],
        refused: Option<Run>,
        reply: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        let (start, fetched) = (reply.len(), record.fetched());
        match record {
            Record::Access(action, target) => {
                reply.reserve(fetched);
                let result = Strided::packed(reply.as_mut_ptr().wrapping_add(start), target.len);
                let piece = Piece { target, origin: Strided::packed(data.as_ptr(), target.len), result };
                // SAFETY: decoding has checked the length of the data, and the reply has room for what is fetched.
                if let Err(error) = unsafe { self.serve_piece(self.known_peer(origin), &action, &piece) } {
                    reply.resize(start + fetched, 0);
                    return Err(match error {
                        Error::PeerLost { rank } => Fault::Lost(rank),
                        _ => Fault::NotExposed { offset: target.offset as u64, len: target.len },
                    });
                }
                // SAFETY: the piece has filled those bytes.
                unsafe { reply.set_len(start + fetched) };
            }
            Record::Notify { counter, offset, len } => {
                if len != 0 {
                    // That access has its own fault.
                    if refused.is_some_and(|run| run.overlaps(offset, len)) {
                        return Ok(());
                    }
                    // Part of the access may have come, and been refused, in an earlier message.
                    if !self.is_exposed(self.attached().as_deref(), Run::block(offset as isize, len)) {
                        return Err(Fault::NotExposed { offset, len });
                    }
                }
                if let Some(counter) = self.control.counters().get(counter as usize) {
                    counter.notify();
                }
            }
            Record::Arrive(stamp) => self.rounds.receive(origin, 0, stamp),
            Record::Lookup(offset) => {
                let key = match &self.exposure {
                    Some(exposure) if self.flavour != Flavour::Dynamic => exposure.key(0, 0),
                    _ => self.regions.read().lend_key(offset, origin),
                };
                reply.extend_from_slice(bytemuck::bytes_of(&key));
            }
        }
        Ok(())
    }

    /// The regions of a dynamic window, which stay attached while the guard lives.
    #[inline]
    fn attached(&self) -> Option<RwLockReadGuard<'_, Regions>> {
        (self.flavour == Flavour::Dynamic).then(|| self.regions.read())
    }

    #[inline]
    fn is_exposed(&self, regions: Option<&Regions>, run: Run) -> bool {
        run.reach().is_some_and(|(low, reach)| match regions {
            None => self.directory.me().mapped.locate(low, reach).is_some(),
            Some(regions) => {
                regions.covers(low, reach)
                    || (0..run.count).all(|index| regions.covers(run.start(index) as u64, run.len))
            }
        })
    }

    /// The address of a run that lies in no region, if the window is open to `origin` and the kernel allows the access.
    #[cold]
    fn probe_unexposed(&self, origin: &Peer, action: &Action, run: Run) -> Result<*mut u8> {
        let me = self.known_peer(self.rank);
        let address = |offset: isize| (self.directory.me().address as usize).wrapping_add_signed(offset);
        let in_window = self.flavour == Flavour::Dynamic || run.span().end <= me.len;
        let accessible = |offset, len| shm_segment::is_accessible(address(offset), len, action.writes());
        // Short gaps cannot hide a page, so one look at the whole span serves.
        let valid = || match run.reach() {
            Some((low, reach)) if run.stride.unsigned_abs() <= 4096 => accessible(low as isize, reach),
            Some(_) => (0..run.count).all(|index| accessible(run.start(index), run.len)),
            None => false,
        };
        if self.is_open_to(origin) && in_window && valid() {
            return Ok(std::ptr::with_exposed_provenance_mut(address(run.offset)));
        }
        Err(self.not_exposed(me, run.offset as i128, run.len))
    }

    /// Runs a piece on this rank's own memory, if all of it is exposed to `origin`.
    ///
    /// # Safety
    /// Its local blocks are valid, and their length is a multiple of the action's grain.
    #[inline]
    pub(super) unsafe fn serve_piece(&self, origin: &Peer, action: &Action, piece: &Piece) -> Result<()> {
        let (me, run) = (self.directory.me(), piece.target);
        let regions = self.attached();
        let target = match (self.is_exposed(regions.as_deref(), run), &regions) {
            (true, None) => me.mapped.pointer.wrapping_offset(run.offset),
            (true, Some(_)) => std::ptr::with_exposed_provenance_mut(run.offset as usize),
            (false, _) => self.probe_unexposed(origin, action, run)?,
        };
        // SAFETY: the caller's promise. The target is exposed, and `regions` keeps it attached; or the
        // program has named those addresses, and they are mapped.
        unsafe { self.apply(me, action, piece, target) }
    }
}
