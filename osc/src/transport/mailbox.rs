//! Messages between processes of one node, for memory that cannot be mapped.
//!
//! Each sender makes a queue in its own heap at its first message to a receiver, and announces it in the receiver's
//! root block. A sender that dies thus spoils nobody else's queue. The protocol is [`crate::protocol::ring`].

use std::cell::UnsafeCell;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use osc_exchange::ProcessId;
use shm_segment::{Block, Heap, futex};

use super::link::Message;
use super::node::{Neighbour, is_due_for_a_sweep};
use crate::Result;
use crate::protocol::Atom;
use crate::protocol::ring::{Receiver, Sender};

/// The messages that a queue holds. One may stay with a receiver that has stopped polling, so there must be more.
pub const SLOTS: usize = 8;

/// The longest message: 16 KiB of data, and room to describe it.
pub const MAX_MESSAGE: usize = (16 << 10) + 120;

/// Queues are aligned to this, so that the one word that announces one has room for the sender's tag beside the
/// offset, which has 47 bits.
const ALIGN: u64 = 1 << 15;
const TAG_BITS: u32 = u32::BITS;

#[repr(C, align(128))]
struct Slot {
    stamp: AtomicU64,
    message: UnsafeCell<[u8; MAX_MESSAGE]>,
}

#[repr(C)]
struct Queue {
    consumed: CachePadded<AtomicU64>,
    slots: [Slot; SLOTS],
}

/// This process's way to one neighbour. It must last as long as that does, once it has sent anything.
#[derive(Debug)]
pub struct Outbox {
    receiver: Arc<Neighbour>,
    queue: Option<Block>,
    sender: Sender<SLOTS>,
    is_announced: bool,
}

impl Outbox {
    /// One that takes no shared memory until it is used.
    pub fn new(receiver: Arc<Neighbour>) -> Self {
        Self { receiver, queue: None, sender: Sender::default(), is_announced: false }
    }

    pub(super) fn receiver(&self) -> &Neighbour {
        &self.receiver
    }

    /// Sends a message, unless there is no room now.
    #[inline]
    pub(super) fn send(&mut self, message: Message<'_>) -> Result<bool> {
        let block = match &mut self.queue {
            Some(block) => block,
            none => none.insert(Heap::global()?.allocate(size_of::<Queue>(), ALIGN as usize)?),
        };
        let root = self.receiver.root();
        if !self.is_announced {
            let announcement = (block.offset() / ALIGN) << TAG_BITS | u64::from(Neighbour::me()?.tag());
            self.is_announced = root.new_queue.replace(0, announcement, Release);
            if !self.is_announced {
                return Ok(false);
            }
        }
        // SAFETY: the block holds a queue, for which zero is valid.
        let queue = unsafe { &*block.as_ptr().cast::<Queue>() };
        let Some(index) = self.sender.claim(&*queue.consumed) else { return Ok(false) };
        let slot = &queue.slots[index];
        assert!(message.size() <= MAX_MESSAGE);
        // SAFETY: a claimed slot is the sender's alone, and has room.
        unsafe { message.copy_to(slot.message.get().cast()) };
        self.sender.publish(&slot.stamp, message.size() as u32);
        root.bell.ring();
        // If the queue now looks full, this reads the receiver's count, so that the next message need not wait for that.
        self.sender.claim(&*queue.consumed);
        Ok(true)
    }
}

/// Makes a neighbour's agent look at its mailbox, even if it is standing back.
pub fn kick(to: &Neighbour) {
    to.root().bell.kick();
}

/// Sleeps as the agent does: until a message comes, or else if `standing_back` only until kicked.
pub(super) fn sleep(me: &Neighbour, standing_back: bool, look: impl FnOnce() -> Option<Duration>) {
    let bell = &me.root().bell;
    if standing_back {
        return bell.nap(|word, value| futex::wait(word, value, look().unwrap_or_default()));
    }
    let timeout = std::cell::Cell::new(None);
    let found_work = || {
        timeout.set(look());
        timeout.get().is_none()
    };
    bell.sleep_unless(found_work, |word, value| futex::wait(word, value, timeout.get().unwrap_or_default()));
}

struct Inbox {
    from: Arc<Neighbour>,
    process: ProcessId,
    queue: *const Queue,
    receiver: Receiver<SLOTS>,
    /// The last message has been read, but its slot is given back only by the next poll. That may miss the cache, which
    /// would hold up a thread that has just had its reply.
    holds_a_slot: bool,
}

// SAFETY: the queue is in `from`'s heap, and only the holder of this value receives from it.
unsafe impl Send for Inbox {}

/// The queues that lead to this process.
pub(super) struct Inboxes {
    me: &'static Neighbour,
    inboxes: Vec<Inbox>,
}

impl Inboxes {
    pub(super) fn new(me: &'static Neighbour) -> Self {
        Self { me, inboxes: Vec::new() }
    }

    /// Hands over what has arrived, and says whether anything had.
    #[inline]
    pub(super) fn poll(&mut self, mut receive: impl FnMut(&Arc<Neighbour>, ProcessId, &[u8])) -> bool {
        let mut worked = self.me.root().new_queue.load(Relaxed) != 0 && self.accept_queue();
        for Inbox { from, process, queue, receiver, holds_a_slot } in &mut self.inboxes {
            // SAFETY: the sender keeps its queue for as long as this process lives, and `from` keeps it mapped.
            let queue = unsafe { &**queue };
            if *holds_a_slot {
                *holds_a_slot = false;
                receiver.finish(&*queue.consumed);
            }
            let slot = &queue.slots[receiver.slot()];
            if let Some(len) = receiver.peek(&slot.stamp) {
                // SAFETY: a published slot is not written again until `finish`.
                receive(from, *process, unsafe { &*slot.message.get() }.get(..len as usize).unwrap_or_default());
                *holds_a_slot = true;
                worked = true;
            }
        }
        worked
    }

    #[cold]
    fn accept_queue(&mut self) -> bool {
        let announcement = self.me.root().new_queue.load(Acquire);
        if is_due_for_a_sweep(self.inboxes.len() + 1) {
            self.inboxes.retain(|inbox| inbox.from.is_alive());
        }
        // A live sender is known, since it shares a window with this process.
        if let Some(from) = Neighbour::with_tag(announcement as u32) {
            // If the queue cannot be mapped just now, the announcement stays for the next poll.
            let Ok(queue) = from.segment().pointer((announcement >> TAG_BITS) * ALIGN, size_of::<Queue>()) else {
                return false;
            };
            let process = ProcessId(from.id());
            self.inboxes.push(Inbox {
                from,
                process,
                queue: queue.cast(),
                receiver: Receiver::default(),
                holds_a_slot: false,
            });
        }
        self.me.root().new_queue.store(0, Relaxed);
        true
    }
}
