//! Why a wait will never end: a rank is lost, or the way between two live ranks has failed.
//!
//! A neighbour is alive while it holds its heap's lock. A rank on another node is alive while it answers pings. A
//! failed send or transfer says nothing by itself, since a dead peer and a broken connection look the same: the next
//! ping decides. A rank that gives up records why in its control block and tells those who may be waiting for it, so
//! that all name the same cause.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Core;
use super::peer::Peer;
use super::wait::{CHECK_EVERY, Wait};
use crate::protocol::Atom;
use crate::transport::channel::Channel;
use crate::transport::link::{Failure, Suspect};
use crate::transport::wire::{Header, Loss, Purpose};
use crate::{Error, Rank};

/// After this many pings in a row have failed at this end, the fault is taken to be here and not with the peer.
const FAILED_PINGS: u32 = 3;

/// The first [`Loss::Transport`] whose cause this rank has learnt, with the provider's words.
#[derive(Default)]
pub(super) struct Cause(OnceLock<(Rank, String)>);

/// What is known of a rank on another node.
#[derive(Default)]
pub(super) struct Probe(Mutex<Answers>);

#[derive(Default)]
struct Answers {
    /// The first ping that is unanswered, and the last ping.
    asked: Option<Instant>,
    pinged: Option<Instant>,
    /// When the answer was first found to be late.
    overdue: Option<Instant>,
    /// The serial number of the last ping, and that of the last answer.
    last_ping: u16,
    last_answer: u16,
    failed_here: Option<FailedPings>,
    loss: Option<Loss>,
}

/// Pings that have failed at this end, one after another.
struct FailedPings {
    count: u32,
    last: Instant,
    error: Error,
}

impl Answers {
    fn note_failed_ping(&mut self, failure: Failure) {
        let before = self.failed_here.take().map_or(0, |failed| failed.count);
        if failure.suspect == Suspect::ThisEnd {
            self.failed_here = Some(FailedPings { count: before + 1, last: Instant::now(), error: failure.error });
        }
    }
}

impl Probe {
    /// Takes the news that a ping could not be delivered.
    pub(super) fn ping_failed(&self, failure: Failure) {
        self.0.lock().note_failed_ping(failure);
    }
}

impl Core {
    /// What has made one of these ranks give up, or the first of them that is lost.
    pub(super) fn first_loss(&self, ranks: &[Rank]) -> Option<Loss> {
        ranks.iter().filter(|&&rank| rank != self.rank).find_map(|&rank| match self.directory.local(rank) {
            Some(local) => {
                let dead = || (!local.process.is_alive()).then_some(Loss::Rank(rank));
                self.loss_in(&local.control.head().lost).or_else(dead)
            }
            None => self.probe(self.known_peer(rank)),
        })
    }

    /// Pings a rank on another node if it is time, and says what its answers or its silence have shown.
    fn probe(&self, peer: &Peer) -> Option<Loss> {
        let (now, timeout) = (Instant::now(), self.waiting.settings.peer_timeout);
        let mut answers = peer.probe.0.lock();
        // It may be this process that has been stopped, with the answer waiting, so it takes a second look.
        let silent = answers.asked.is_some_and(|asked| now - asked > timeout)
            && now - *answers.overdue.get_or_insert(now) >= CHECK_EVERY;
        // One failure may be a dead peer's doing, after which later pings just find no room.
        answers.failed_here.take_if(|failed| now - failed.last > 10 * CHECK_EVERY);
        let pause = if answers.failed_here.is_some() { CHECK_EVERY } else { Duration::from_secs(1) };
        if answers.pinged.is_none_or(|pinged| now - pinged > pause.min(timeout / 4)) {
            self.ping(peer, &mut answers);
        }
        if answers.loss.is_some() {
            return answers.loss;
        }
        // Silence proves nothing about the peer if this end cannot ask, or cannot hear.
        let cannot_ask =
            answers.failed_here.as_ref().filter(|failed| failed.count >= FAILED_PINGS || silent && failed.count > 1);
        let cannot_hear = || self.network.as_ref().and_then(|network| network.link.fault());
        if let Some(error) = cannot_ask.map(|failed| failed.error.clone()).or_else(cannot_hear) {
            let first_error = peer.channel.get().and_then(|channel| channel.failure());
            answers.loss = Some(self.transport_loss(peer.rank, &first_error.unwrap_or(error)));
        } else if silent {
            answers.loss = Some(Loss::Rank(peer.rank));
        }
        answers.loss
    }

    fn ping(&self, peer: &Peer, answers: &mut Answers) {
        let now = Instant::now();
        answers.pinged = Some(now);
        answers.asked.get_or_insert(now);
        answers.last_ping = answers.last_ping.wrapping_add(1);
        let header = Header { sequence: answers.last_ping, ..self.header.with(Purpose::Ping, 0) };
        if let Err(failure) = self.try_signal(peer, header, &[]) {
            answers.note_failed_ping(failure);
        }
    }

    /// Takes a [`Purpose::Ping`].
    pub(super) fn answer_ping(&self, peer: &Peer, channel: &Channel, serial: u16) {
        // The peer is alive after all, and may be waiting for what could not be sent.
        if let Some(error) = channel.failure() {
            self.lose(self.transport_loss(peer.rank, &error));
        }
        self.send_status(peer, serial);
    }

    fn send_status(&self, peer: &Peer, serial: u16) {
        let loss = self.loss();
        let cause = self.waiting.cause.0.get().filter(|(rank, _)| loss == Some(Loss::Transport(*rank)));
        let (header, body) = self.header.status(serial, loss, cause.map_or("", |(_, words)| words));
        // Whoever misses it asks again.
        let _ = self.try_signal(peer, header, body);
    }

    /// Takes a [`Purpose::Status`].
    pub(super) fn take_status(&self, peer: &Peer, channel: &Channel, header: Header, cause: &[u8]) {
        let loss = Loss::from_word(header.number, self.size);
        if let Some(Loss::Transport(rank)) = loss.filter(|_| !cause.is_empty()) {
            self.waiting.cause.0.get_or_init(|| (rank, String::from_utf8_lossy(cause).into_owned()));
        }
        let mut answers = peer.probe.0.lock();
        answers.asked = None;
        answers.overdue = None;
        answers.failed_here = None;
        answers.last_answer = header.sequence;
        answers.loss = answers.loss.or(loss);
        drop(answers);
        // A direct transfer would not notice that the window has gone.
        if loss == Some(Loss::Rank(peer.rank)) {
            channel.refuse_more();
        }
    }

    /// Gives up because the channel to `peer` is broken, and finds out whose fault that is.
    #[cold]
    pub(super) fn explain(&self, peer: &Peer, channel: &Channel) -> Error {
        let Some(error) = channel.failure() else { return self.lose(self.blame(peer)) };
        if peer.local.is_none() {
            // Only the answer to a ping that follows the failure shows that the peer has outlived it.
            let mut answers = peer.probe.0.lock();
            self.ping(peer, &mut answers);
            let serial = answers.last_ping;
            drop(answers);
            let decided = || {
                let answers = peer.probe.0.lock();
                answers.loss.is_some() || answers.last_answer.wrapping_sub(serial) as i16 >= 0
            };
            let wait = Wait::polling("a sign of life after a failed send");
            if let Err(error) = self.wait(wait, decided, || vec![peer.rank]) {
                return error;
            }
        }
        let known = match peer.local {
            Some(_) => self.first_loss(&[peer.rank]),
            None => peer.probe.0.lock().loss,
        };
        let known = known.filter(|&loss| loss != Loss::Rank(self.rank));
        self.lose(known.unwrap_or_else(|| self.transport_loss(peer.rank, &error)))
    }

    /// This rank's failure to send to `target`, whose cause is kept for [`Self::error_of`].
    pub(super) fn transport_loss(&self, target: Rank, error: &Error) -> Loss {
        let words = error.fabric_reason();
        self.waiting.cause.0.get_or_init(|| (self.rank, format!("rank {target}: {words}")));
        Loss::Transport(self.rank)
    }

    /// What to report when `peer` has let this rank down: what has made it give up, or else that it is lost.
    fn blame(&self, peer: &Peer) -> Loss {
        let cause = match &peer.local {
            Some(local) => self.loss_in(&local.control.head().lost).filter(|_| local.process.is_alive()),
            None => peer.probe.0.lock().loss,
        };
        cause.filter(|&cause| cause != Loss::Rank(self.rank)).unwrap_or(Loss::Rank(peer.rank))
    }

    /// What has made this rank give up, if anything has.
    pub(super) fn loss(&self) -> Option<Loss> {
        self.loss_in(&self.control.head().lost)
    }

    fn loss_in(&self, word: &AtomicU64) -> Option<Loss> {
        Loss::from_word(word.load(Acquire), self.size)
    }

    /// Gives up, and lets those who may be waiting for this rank know why.
    #[cold]
    pub(super) fn lose(&self, loss: Loss) -> Error {
        if self.control.head().lost.replace(0, loss.to_word(), Relaxed) {
            let known = self.channels().filter(|(peer, _)| peer.local.is_none()).map(|(peer, _)| peer.rank);
            for other in known.chain(self.rounds.listeners()).filter(|&other| loss != Loss::Rank(other)) {
                self.send_status(self.known_peer(other), 0);
            }
        }
        self.error_of(loss)
    }

    /// Gives up as one that has left the window.
    pub(super) fn leave(&self) {
        self.lose(Loss::Rank(self.rank));
    }

    #[cold]
    pub(super) fn error_of(&self, loss: Loss) -> Error {
        match (loss, self.waiting.cause.0.get()) {
            (Loss::Rank(rank), _) => Error::PeerLost { rank },
            (Loss::Transport(rank), Some((failed, words))) if *failed == rank => {
                Error::fabric(format_args!("rank {rank} could not reach {words}"))
            }
            (Loss::Transport(rank), _) => {
                Error::fabric(format_args!("rank {rank} could not reach another rank; its own error has the cause"))
            }
        }
    }
}
