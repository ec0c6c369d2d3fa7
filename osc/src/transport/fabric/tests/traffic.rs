//! One end of mixed traffic that checks its own data, and carries on through failures as the engine does.
//!
//! Each end has slots in the other's memory. It writes a slot and reads it back. If the write fails, it asks the target
//! by message to clear the slot, pauses, and reads it back: anything but zeros has landed after that message.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use super::suite::Pair;
use crate::Result;
use crate::transport::link::{Direction, Message, Registration, Transfer};

const SLOTS: [usize; 10] = [8, 8, 100, 1000, 8192, 8193, 1 << 16, 300_000, 1 << 20, 1 << 20];
const STRIDE: usize = 1 << 20;
pub const MEMORY: usize = SLOTS.len() * STRIDE;

/// How long a message may go unanswered, and how long a failed write is given to land late.
const PAUSE: Duration = Duration::from_millis(10);

/// The first byte of a message.
const FILLER: u8 = 0;
const CLEAR: u8 = 1;
const CLEARED: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Write,
    Clear,
    Read { expected: u8 },
}

struct Slot {
    step: Step,
    /// Counts its writes.
    round: u64,
    buffer: Vec<u8>,
    in_flight: Option<Receiver<Result<()>>>,
    not_before: Instant,
}

/// What other threads may watch.
#[derive(Debug, Default)]
pub struct Progress {
    /// How often each slot has been read back.
    pub checks: [AtomicUsize; SLOTS.len()],
    pub messages: AtomicUsize,
    pub failed_writes: AtomicUsize,
    pub failed_reads: AtomicUsize,
}

pub struct Traffic<'a> {
    /// This end is `a`.
    pair: &'a Pair,
    remote: &'a Registration,
    /// The [`MEMORY`] bytes that the other end writes to.
    exposed: *mut u8,
    progress: &'a Progress,
    slots: Vec<Slot>,
    /// The last round in which each of the other end's slots was cleared.
    cleared: [u64; SLOTS.len()],
    fillers: usize,
}

impl<'a> Traffic<'a> {
    /// # Safety
    /// `exposed` is valid for `'a`, and is touched only by this and by polls of `pair.a`.
    pub unsafe fn new(pair: &'a Pair, remote: &'a Registration, exposed: *mut u8, progress: &'a Progress) -> Self {
        let not_before = Instant::now();
        let slot = |len| Slot { step: Step::Write, round: 0, buffer: vec![0; len], in_flight: None, not_before };
        Self { pair, remote, exposed, progress, slots: SLOTS.map(slot).into(), cleared: [0; SLOTS.len()], fillers: 0 }
    }

    /// Starts what can be started.
    pub fn post(&mut self) {
        for index in 0..SLOTS.len() {
            if self.slots[index].in_flight.is_none() && Instant::now() >= self.slots[index].not_before {
                self.start(index);
            }
        }
        let mut filler = vec![self.fillers as u8; [9, self.pair.a.max_message(), 200][self.fillers % 3]];
        filler[0] = FILLER;
        self.fillers += usize::from(self.pair.a.send(self.pair.to_b, Message::new(&filler)) == Ok(true));
    }

    fn start(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        let direction = match slot.step {
            Step::Write => {
                slot.round += 1;
                slot.buffer.fill(slot.round as u8 | 0x80);
                Direction::Write
            }
            Step::Clear => {
                if tell(self.pair, CLEAR, index, slot.round) {
                    slot.not_before = Instant::now() + PAUSE;
                }
                return;
            }
            Step::Read { .. } => {
                slot.buffer.fill(1);
                Direction::Read
            }
        };
        let (local, len) = (slot.buffer.as_mut_ptr(), slot.buffer.len());
        let (remote, key) = (self.remote.base + (index * STRIDE) as u64, self.remote.key);
        let transfer = Transfer { direction, endpoint: self.pair.to_b, local, len, remote, key };
        let (tell, told) = mpsc::channel();
        // SAFETY: the buffer is left alone until the transfer ends, or until `drop` has aborted the link.
        if let Ok(None) = unsafe { self.pair.a.transfer(transfer, Box::new(move |end| tell.send(end).unwrap())) } {
            slot.in_flight = Some(told);
        }
    }

    /// Polls until the link has nothing more, and acts on what has arrived and ended.
    pub fn poll(&mut self) {
        let link = &self.pair.a;
        if !link.poll(&mut |message| self.receive(message)) {
            link.wait(Duration::from_millis(1));
        }
        while link.poll(&mut |message| self.receive(message)) {}
        link.take_undelivered();
        assert_eq!(link.fault(), None);
        for (index, slot) in self.slots.iter_mut().enumerate() {
            let Some(Ok(result)) = slot.in_flight.as_ref().map(Receiver::try_recv) else { continue };
            slot.in_flight = None;
            let (next, counter) = match (slot.step, result) {
                (Step::Write, Ok(())) => (Step::Read { expected: slot.buffer[0] }, None),
                (Step::Write, Err(_)) => (Step::Clear, Some(&self.progress.failed_writes)),
                (Step::Read { expected }, Ok(())) => {
                    let fault = if expected == 0 { "a failed write landed late" } else { "data changed" };
                    assert!(is_all(&slot.buffer, expected), "{fault} in a slot of {} bytes", slot.buffer.len());
                    (Step::Write, Some(&self.progress.checks[index]))
                }
                (Step::Read { .. }, Err(_)) => (slot.step, Some(&self.progress.failed_reads)),
                (Step::Clear, _) => unreachable!("clearing takes no transfer"),
            };
            slot.step = next;
            if let Some(counter) = counter {
                counter.fetch_add(1, Ordering::SeqCst);
            }
        }
    }

    fn receive(&mut self, message: &[u8]) {
        if message[0] == FILLER {
            assert!([9, self.pair.a.max_message(), 200].contains(&message.len()), "a message was cut");
            assert!(is_all(&message[1..], message[1]), "a message changed");
            self.progress.messages.fetch_add(1, Ordering::SeqCst);
            return;
        }
        let (index, round) = (usize::from(message[1]), u64::from_le_bytes(message[2..].try_into().unwrap()));
        let slot = &mut self.slots[index];
        if message[0] == CLEAR {
            if round > self.cleared[index] {
                self.cleared[index] = round;
                // SAFETY: the slot lies within the exposed memory, and its writer has no write under way.
                unsafe { self.exposed.add(index * STRIDE).write_bytes(0, SLOTS[index]) };
            }
            tell(self.pair, CLEARED, index, round);
        } else if (slot.step, slot.round) == (Step::Clear, round) {
            slot.step = Step::Read { expected: 0 };
            slot.not_before = Instant::now() + PAUSE;
        }
    }

    /// Whether every send and transfer has ended.
    pub fn is_idle(&self) -> bool {
        self.pair.a.is_drained() && self.slots.iter().all(|slot| slot.in_flight.is_none())
    }

    /// Each slot's step, and whether it has a transfer in flight.
    pub fn describe(&self) -> String {
        let slots = Vec::from_iter(self.slots.iter().map(|slot| (slot.step, slot.in_flight.is_some())));
        format!("{slots:?}, drained: {}", self.pair.a.is_drained())
    }
}

impl Drop for Traffic<'_> {
    fn drop(&mut self) {
        if !self.is_idle() {
            self.pair.a.abort();
        }
    }
}

/// Whether the link took the message.
fn tell(pair: &Pair, kind: u8, index: usize, round: u64) -> bool {
    pair.a.send(pair.to_b, Message::new(&[&[kind, index as u8][..], &round.to_le_bytes()].concat())) == Ok(true)
}

/// As one `memcmp`, which is fast in a debug build too.
fn is_all(bytes: &[u8], value: u8) -> bool {
    bytes[0] == value && bytes[1..] == bytes[..bytes.len() - 1]
}
