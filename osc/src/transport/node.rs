//! The processes of this node: each one's heap, and the root block through which the others find its mailbox
//! and its threads' pins.
//!
//! A neighbour stays open and mapped for as long as it lives, so that later windows cost no system call.

use std::hash::{Hash, Hasher};
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, fence};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crossbeam_utils::CachePadded;
use parking_lot::{Mutex, MutexGuard};
use shm_segment::{Block, Handle, Heap, Segment};

use crate::protocol::bell::Bell;
use crate::{Error, Result};

/// The first shared words of a process.
#[derive(Debug)]
#[repr(C)]
pub struct Root {
    /// Random, and not 0. Written once, before anybody else looks.
    pub(super) id: AtomicU64,
    /// Where this block is in its owner's address space.
    address: AtomicU64,
    /// The heap offset of the pin slots, or 0.
    pub(super) pins: AtomicU64,
    /// How many of them have ever been used.
    pub(super) pin_count: AtomicU64,
    /// The mailbox's agent sleeps here.
    pub(super) bell: CachePadded<Bell<AtomicU64>>,
    /// A sender announces its new queue here.
    pub(super) new_queue: CachePadded<AtomicU64>,
    /// Moves while a thread of its program polls.
    pub(super) polls: CachePadded<AtomicU64>,
    /// See [`Noticeboard`]. The seal is a hash of the notice and its window's token.
    notice: [AtomicU64; NOTICE],
    seal: AtomicU64,
}

/// The words of a notice.
const NOTICE: usize = 10;

fn seal(token: u64, notice: [u64; NOTICE]) -> u64 {
    notice.into_iter().fold(token, |seal, word| (seal.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

/// The right to put a notice in this process's root block, for the neighbours with which it is making a window.
///
/// They read it between two collective calls, which are what orders the accesses. The seal only catches a rank that
/// has dropped out of those.
pub(crate) struct Noticeboard {
    root: &'static Root,
    _taken: MutexGuard<'static, ()>,
}

impl Noticeboard {
    /// `None` while another thread has it.
    pub(crate) fn take() -> Option<Self> {
        static TAKEN: Mutex<()> = Mutex::new(());
        Some(Self { root: Neighbour::me().ok()?.root(), _taken: TAKEN.try_lock()? })
    }

    pub(crate) fn post(&self, token: u64, notice: [u64; NOTICE]) {
        for (word, value) in self.root.notice.iter().zip(notice) {
            word.store(value, Relaxed);
        }
        self.root.seal.store(seal(token, notice), Relaxed);
        fence(SeqCst);
    }
}

/// A process of this node, perhaps this one.
#[derive(Debug)]
pub struct Neighbour {
    segment: Option<Segment>,
    heap: &'static Heap,
    root_offset: u64,
    root: *const Root,
    pid_for_copies: OnceLock<Option<u32>>,
    /// Its count of polls at the last look.
    seen_polls: AtomicU64,
    /// Until when it is taken for alive without asking, in microseconds since it was opened.
    alive_until: AtomicU64,
    opened: Instant,
}

// SAFETY: the pointer is to atomics in a mapping that lives as long as the value.
unsafe impl Send for Neighbour {}
// SAFETY: as above.
unsafe impl Sync for Neighbour {}

static KNOWN: Mutex<Vec<Arc<Neighbour>>> = Mutex::new(Vec::new());

/// A random number that is not 0.
pub fn random() -> Result<u64> {
    Ok(draw::<1>()?[0])
}

/// The same for a window's token. A program may make many, so they are drawn in batches.
pub(crate) fn random_token() -> Result<u64> {
    static DRAWN: Mutex<Vec<u64>> = Mutex::new(Vec::new());
    let mut drawn = DRAWN.lock();
    if drawn.is_empty() {
        drawn.extend(draw::<32>()?);
    }
    Ok(drawn.pop().expect("it has just been filled"))
}

/// The kernel never cuts up to 256 bytes short.
fn draw<const N: usize>() -> Result<[u64; N]> {
    let mut numbers = [0; N];
    let fill = || rustix::rand::getrandom(bytemuck::bytes_of_mut(&mut numbers), rustix::rand::GetRandomFlags::empty());
    rustix::io::retry_on_intr(fill).map_err(|errno| Error::system("getrandom", errno))?;
    Ok(numbers.map(|number| number.max(1)))
}

/// Whether a list of processes that has just grown to this length is due for a search for the dead.
///
/// That takes a system call for each, so a long list is searched only when it has doubled.
pub(super) fn is_due_for_a_sweep(len: usize) -> bool {
    len <= 16 || len.is_power_of_two()
}

/// FNV-1a, which is the same in ranks that were built by different compilers.
pub fn stable_hash(value: impl Hash) -> u64 {
    struct Fnv(u64);
    impl Hasher for Fnv {
        fn write(&mut self, bytes: &[u8]) {
            self.0 = bytes.iter().fold(self.0, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
        }
        fn finish(&self) -> u64 {
            self.0
        }
    }
    let mut hasher = Fnv(0xcbf2_9ce4_8422_2325);
    value.hash(&mut hasher);
    hasher.finish()
}

impl Neighbour {
    /// This process.
    pub fn me() -> Result<&'static Arc<Self>> {
        static ME: OnceLock<(Arc<Neighbour>, Block)> = OnceLock::new();
        if let Some((me, _)) = ME.get() {
            return Ok(me);
        }
        let block = Heap::global()?.allocate(size_of::<Root>(), align_of::<Root>())?;
        let me = Self::new(None, block.offset())?;
        me.root().id.store(random()?, Relaxed);
        me.root().address.store(block.as_ptr().addr() as u64, Relaxed);
        Ok(&ME.get_or_init(|| (Arc::new(me), block)).0)
    }

    /// The process whose [`Self::handle`] and [`Self::root_offset`] these are. It shares /proc with this one.
    pub(crate) fn open(handle: Handle, root_offset: u64) -> Result<Arc<Self>> {
        match Self::known(handle)? {
            Some(neighbour) => Ok(neighbour),
            None => Self::adopt(Segment::open(handle)?, root_offset),
        }
    }

    /// The process with this [`Self::handle`], if its heap is open already.
    pub(crate) fn known(handle: Handle) -> Result<Option<Arc<Self>>> {
        let me = Self::me()?;
        if handle == me.handle() {
            return Ok(Some(me.clone()));
        }
        Ok(KNOWN.lock().iter().find(|neighbour| neighbour.handle() == handle).cloned())
    }

    /// The process whose heap has just been opened.
    pub(crate) fn adopt(segment: Segment, root_offset: u64) -> Result<Arc<Self>> {
        let mut known = KNOWN.lock();
        // Another thread may have opened it meanwhile.
        if let Some(found) = known.iter().find(|neighbour| neighbour.handle() == segment.handle()) {
            return Ok(found.clone());
        }
        let neighbour = Arc::new(Self::new(Some(segment), root_offset)?);
        known.push(neighbour.clone());
        Ok(neighbour)
    }

    /// Lets go of the processes that have ended. It takes a system call for each that is known.
    pub(crate) fn forget_the_dead() {
        KNOWN.lock().retain(|neighbour| neighbour.is_alive());
    }

    /// What it has on its [`Noticeboard`], if that is for the window with this token.
    pub(crate) fn notice(&self, token: u64) -> Option<[u64; NOTICE]> {
        fence(SeqCst);
        let notice = self.root().notice.each_ref().map(|word| word.load(Relaxed));
        (self.root().seal.load(Relaxed) == seal(token, notice)).then_some(notice)
    }

    pub(super) fn with_tag(tag: u32) -> Option<Arc<Self>> {
        KNOWN.lock().iter().rfind(|neighbour| neighbour.tag() == tag).cloned()
    }

    /// Tells the processes of a machine apart, as pids do not across PID namespaces. The kernel numbers heaps in turn.
    pub(super) fn tag(&self) -> u32 {
        self.handle().inode as u32
    }

    fn new(segment: Option<Segment>, root_offset: u64) -> Result<Self> {
        let heap = Heap::global()?;
        let root = segment.as_ref().unwrap_or(heap.segment()).pointer(root_offset, size_of::<Root>())?.cast();
        Ok(Self {
            segment,
            heap,
            root_offset,
            root,
            pid_for_copies: OnceLock::new(),
            seen_polls: 0.into(),
            alive_until: 0.into(),
            opened: Instant::now(),
        })
    }

    /// Its heap, as mapped here.
    #[inline]
    pub fn segment(&self) -> &Segment {
        self.segment.as_ref().unwrap_or(self.heap.segment())
    }

    /// How others open its heap.
    pub fn handle(&self) -> Handle {
        self.segment().handle()
    }

    /// Where its root block is in that heap.
    pub fn root_offset(&self) -> u64 {
        self.root_offset
    }

    /// Its random number.
    pub fn id(&self) -> u64 {
        self.root().id.load(Acquire)
    }

    /// Whether the process still exists.
    pub fn is_alive(&self) -> bool {
        self.segment().owner_is_alive()
    }

    /// Whether it existed within the last millisecond, which is too short for its pid to have come round again.
    /// That spares most copies a system call.
    pub fn was_alive_just_now(&self) -> bool {
        let now = self.opened.elapsed().as_micros() as u64;
        if now < self.alive_until.load(Relaxed) {
            return true;
        }
        let is_alive = self.is_alive();
        if is_alive {
            self.alive_until.store(now + 1000, Relaxed);
        }
        is_alive
    }

    /// Whether a thread of its program has polled for messages since this was last asked.
    pub fn has_polled(&self) -> bool {
        let polls = self.root().polls.load(Relaxed);
        self.seen_polls.swap(polls, Relaxed) != polls
    }

    /// Its pid, if the system lets this process copy to and from its private memory. Asked once.
    pub fn pid_for_copies(&self) -> Option<u32> {
        *self.pid_for_copies.get_or_init(|| {
            let (address, mut id) = (self.root().address.load(Relaxed) as usize, 0u64);
            // SAFETY: `id` has room, and what is written back is the value that the word has for good.
            self.segment().owner_pid().filter(|&pid| unsafe {
                shm_segment::copy::read(pid, address, (&raw mut id).cast(), 8).is_ok()
                    && id == self.id()
                    && shm_segment::copy::write(pid, address, (&raw const id).cast(), 8).is_ok()
            })
        })
    }

    /// Whether it has such a pid.
    pub fn allows_copy(&self) -> bool {
        self.pid_for_copies().is_some()
    }

    #[inline]
    pub(super) fn root(&self) -> &Root {
        // SAFETY: the block is mapped, aligned and never freed, and holds only atomics.
        unsafe { &*self.root }
    }
}
