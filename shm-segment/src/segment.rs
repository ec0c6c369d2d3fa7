//! One process's view of a heap, its own or another's.
//!
//! The file is cut into chunks: chunk `k` covers offsets `2^k..2^(k+1)`, and no block spans two. A chunk is mapped
//! whole at first use and stays mapped, so a heap costs a few mappings however many blocks it has, and an offset
//! becomes a pointer in constant time.
//!
//! A chunk lies in the file at its own offsets, which takes a file of up to four times the largest block. Where
//! `ulimit -f` forbids that, the heap ends with one chunk that maps the whole file from its start. It is the first
//! chunk that lies wholly past the file's end, so a neighbour can tell it by the file's size.

use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{self, null_mut};
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};

use rustix::fs::{self, FallocateFlags};
use rustix::io::Errno;
use rustix::process::{self, Flock, FlockType};

use crate::error::os;
use crate::lender::Borrowed;
use crate::pages::{self, unmap};
use crate::{Error, Handle, Invitation, Result, budget};

/// No block is aligned to more than this.
pub(crate) const MAX_ALIGN: usize = 1 << 30;

/// The smallest chunk and the largest.
pub(crate) const FIRST_CHUNK: u32 = 22;
pub(crate) const LAST_CHUNK: u32 = 46;

/// On Linux 6.1 any signal undoes a reservation, so each step must fit between the ticks of a profiler.
const RESERVE_STEP: usize = 256 << 10;

/// The first chunk that lies wholly past the end of a file.
pub(crate) fn chunk_past(file_size: u64) -> u32 {
    file_size.next_power_of_two().ilog2().max(FIRST_CHUNK)
}

/// An offset that has been split into its chunk and the distance into that, in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place(pub u64);

impl Place {
    /// The place of an offset that is not 0.
    pub fn of(offset: u64) -> Self {
        let chunk = (offset | 1).ilog2();
        Self((offset & !(1 << chunk)) * 64 + u64::from(chunk))
    }

    /// The offset again.
    pub fn offset(self) -> u64 {
        (1 << (self.0 % 64)) | (self.0 / 64)
    }
}

/// A mapped heap.
#[derive(Debug)]
pub struct Segment {
    chunks: [AtomicPtr<u8>; 64],
    pub(crate) fd: OwnedFd,
    handle: Handle,
    owner: Owner,
    /// The chunk that maps the whole file, or 0. It is set before that chunk is published.
    whole: AtomicU32,
}

/// Whose heap it is. A handle's pid does not say, since it may be of another PID namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Owner {
    /// This process, or the one that it was forked from.
    Maker,
    /// With its number in this PID namespace, if it has one.
    Other(Option<u32>),
}

impl Segment {
    /// The view of the process that has made the file.
    pub(crate) fn own(fd: OwnedFd) -> Result<Self> {
        let handle = Handle::of(&fd)?;
        Ok(Self::new(fd, handle, Owner::Maker))
    }

    fn new(fd: OwnedFd, handle: Handle, owner: Owner) -> Self {
        Self { chunks: [const { AtomicPtr::new(null_mut()) }; 64], fd, handle, owner, whole: 0.into() }
    }

    /// Opens the heap of another process, whose [`ProcView`](crate::ProcView) equals this one's.
    pub fn open(handle: Handle) -> Result<Self> {
        // Closing a second descriptor of our own heap would drop the lock that shows us alive.
        if handle.pid == std::process::id() {
            return Err(os("opening one's own heap as a neighbour's")(Errno::INVAL));
        }
        Ok(Self::new(handle.open()?, handle, Owner::Other(Some(handle.pid))))
    }

    /// Gets the heap of another process from its [`Lender`](crate::Lender).
    pub fn borrow(handle: Handle, invitation: Invitation) -> Result<Self> {
        let Borrowed { fd, pid } = invitation.borrow(handle)?;
        Ok(Self::new(fd, handle, Owner::Other(pid)))
    }

    /// What another process needs to open this heap.
    pub fn handle(&self) -> Handle {
        self.handle
    }

    /// The owner's number in this process's PID namespace, if it has one.
    #[inline]
    pub fn owner_pid(&self) -> Option<u32> {
        match self.owner {
            Owner::Maker => Some(self.handle.pid),
            Owner::Other(pid) => pid,
        }
    }

    /// Whether the heap's owner still exists. A stopped process does; a zombie does not.
    pub fn owner_is_alive(&self) -> bool {
        // The owner holds a record lock, which the kernel drops at its death and a fork does not inherit.
        self.owner == Owner::Maker && self.handle.pid == std::process::id()
            || !matches!(process::fcntl_getlk(&self.fd, &Flock::from(FlockType::WriteLock)), Ok(None))
    }

    /// The address of `offset`, if its chunk is mapped already.
    #[inline]
    pub fn mapped(&self, offset: u64) -> Option<*mut u8> {
        if offset == 0 { None } else { self.at(Place::of(offset)) }
    }

    /// The address of a [`Place`], if its chunk is mapped already. It is quicker than [`Self::mapped`].
    #[inline(always)]
    pub fn at(&self, place: Place) -> Option<*mut u8> {
        let base = self.chunks[(place.0 % 64) as usize].load(Ordering::Acquire);
        (!base.is_null()).then(|| base.wrapping_add((place.0 / 64) as usize))
    }

    /// The address of the `len` bytes at `offset`. It is good for as long as `self`.
    pub fn pointer(&self, offset: u64, len: usize) -> Result<*mut u8> {
        let chunk = offset.checked_ilog2().filter(|&k| len as u64 <= (1 << k) - (offset ^ (1 << k)));
        let chunk = chunk.ok_or_else(|| os("finding a block in a heap")(Errno::RANGE))?;
        loop {
            match self.mapped(offset) {
                Some(pointer) => return Ok(pointer),
                None => self.map(chunk)?,
            }
        }
    }

    /// The offset of `address`, if it lies in a mapped chunk.
    #[inline]
    pub fn offset_of(&self, address: usize) -> Option<u64> {
        (FIRST_CHUNK..=LAST_CHUNK).find_map(|chunk| {
            let base = self.chunks[chunk as usize].load(Ordering::Acquire);
            let into = address.wrapping_sub(base.addr()) as u64;
            (!base.is_null() && into < 1 << chunk).then_some((1 << chunk) | into)
        })
    }

    /// Where an offset of a mapped chunk lies in the file.
    pub(crate) fn position(&self, offset: u64) -> u64 {
        let chunk = offset.ilog2();
        if chunk == self.whole.load(Ordering::Relaxed) { offset ^ 1 << chunk } else { offset }
    }

    /// Tells this process's RDMA registration caches that the owner may replace the pages under these bytes.
    /// It changes no contents, and does nothing for bytes that are not of this heap.
    ///
    /// The owner's own caches see it free a block. Any other process that has sent from the block, or received into
    /// it, must call this before it uses those addresses again.
    pub fn forget_pages(&self, address: usize, len: usize) {
        let start = self.offset_of(address).and_then(|offset| self.pointer(offset, len).ok());
        if let Some(start) = start.filter(|_| len != 0) {
            // SAFETY: the bytes lie in one chunk, which is a shared mapping of whole pages.
            unsafe { pages::announce_change(start, len) };
        }
    }

    /// Under strict overcommit, gives pages to a range, so that a shortage shows now and not as `SIGBUS` later.
    /// They come from the caller's NUMA node. Otherwise it does nothing, and pages come at first touch.
    #[inline]
    pub fn reserve(&self, offset: u64, len: usize) -> Result<()> {
        if budget::overcommit_is_strict() { self.allocate_pages(offset, len) } else { Ok(()) }
    }

    #[cold]
    fn allocate_pages(&self, offset: u64, len: usize) -> Result<()> {
        let mut done = 0;
        while done < len {
            let step = RESERVE_STEP.min(len - done);
            match fs::fallocate(&self.fd, FallocateFlags::KEEP_SIZE, self.position(offset) + done as u64, step as u64) {
                Ok(()) => done += step,
                Err(Errno::INTR) => {}
                Err(errno) => return Err(Error::Shortage { bytes: len, reason: errno.to_string() }),
            }
        }
        Ok(())
    }

    #[cold]
    fn map(&self, chunk: u32) -> Result<()> {
        let action = "mapping shared memory";
        let size = 1usize << chunk;
        let file_size = fs::fstat(&self.fd).map_err(os(action))?.st_size as u64;
        let is_whole = chunk == chunk_past(file_size);
        if !is_whole && file_size / 2 < size as u64 {
            return Err(os(action)(Errno::RANGE));
        }
        let position = if is_whole { 0 } else { size as u64 };
        // Blocks keep their alignment only if the chunk is aligned.
        let base = pages::map_file_aligned(size, size.min(MAX_ALIGN), self.fd.as_fd(), position).map_err(os(action))?;
        if is_whole {
            self.whole.store(chunk, Ordering::Relaxed);
        }
        if self.chunks[chunk as usize].compare_exchange(null_mut(), base, Ordering::AcqRel, Ordering::Acquire).is_err()
        {
            // SAFETY: another thread's mapping has been published, and nothing else knows of this one.
            unsafe { unmap(base, size) };
        }
        Ok(())
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        for (chunk, base) in self.chunks.iter_mut().enumerate() {
            if !ptr::eq(*base.get_mut(), ptr::null()) {
                // SAFETY: `map` made this mapping, and pointers into it were good only for as long as `self`.
                unsafe { unmap(*base.get_mut(), 1 << chunk) };
            }
        }
    }
}
