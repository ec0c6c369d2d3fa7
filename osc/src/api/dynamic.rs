//! Dynamic windows, whose memory is attached and detached while they are in use.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use shm_segment::Block;

use super::buffer::sealed::Expose;
use super::{Buffer, Options, Refused, View, Window};
use crate::{Bootstrap, Path, Rank, Result};

/// The contents of a [`DynamicWindow`]: regions of any element types.
#[derive(Debug)]
pub enum Dynamic {}

/// A window with no memory until ranks attach some. Operations name their target by [`Address`].
///
/// ```
/// use osc::{Buffer, DynamicWindow};
///
/// # let deadline = std::time::Duration::from_secs(60);
/// # osc::Launcher::new(2).timeout(deadline).run(|world| -> osc::Result<()> {
/// let window = DynamicWindow::create_dynamic(world)?;
/// let region = window.attach(Buffer::<i32>::new(10)?)?;
/// let addresses = world.all_gather(&region.address())?;
/// let epoch = window.fence()?;
/// epoch.put(&[world.rank()], 0, addresses[0].index::<i32>(world.rank() as usize))?;
/// epoch.close()?;
/// let buffer = window.detach(region)?;
/// assert_eq!(buffer[1], if world.rank() == 0 { 1 } else { 0 });
/// # Ok(window.free()?) }).unwrap();
/// ```
pub type DynamicWindow = Window<Dynamic>;

/// A place in a rank's attached memory. It is plain data: send it, or store it in a window and swap it atomically.
///
/// Its arithmetic saturates, and every use is checked against what is attached.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Address(u64);

impl Address {
    /// Where nothing is ever attached.
    pub const NULL: Self = Self(0);

    /// The address of element number `index`, in an array of `E` that starts here.
    #[must_use]
    pub const fn index<E>(self, index: usize) -> Self {
        self.byte_add(index.saturating_mul(size_of::<E>()))
    }

    /// The address `bytes` further on, such as that of a field from `std::mem::offset_of!`.
    #[must_use]
    pub const fn byte_add(self, bytes: usize) -> Self {
        Self(self.0.saturating_add(bytes as u64))
    }
}

impl From<Address> for u64 {
    #[inline(always)]
    fn from(address: Address) -> Self {
        address.0
    }
}

impl From<u64> for Address {
    fn from(address: u64) -> Self {
        Self(address)
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Address({:#x})", self.0)
    }
}

#[cfg(feature = "mpi")]
// SAFETY: it is a `u64`.
unsafe impl mpi::traits::Equivalence for Address {
    type Out = <u64 as mpi::traits::Equivalence>::Out;

    fn equivalent_datatype() -> Self::Out {
        u64::equivalent_datatype()
    }
}

/// A [`Buffer`] while it is attached. If this is dropped, the memory stays attached until the window is freed.
#[derive(Debug)]
pub struct Attached<E> {
    block: Arc<Block>,
    elements: PhantomData<Box<[E]>>,
}

impl<E: Pod> Attached<E> {
    /// The first element, for other ranks to use.
    pub fn address(&self) -> Address {
        Address(self.block.as_ptr().addr() as u64)
    }

    /// The memory.
    pub fn view(&self) -> View<'_, E> {
        View::of(&self.block)
    }

    /// The buffer, once its window has been freed. While it is still attached, a copy.
    pub fn into_buffer(self) -> Result<Buffer<E>> {
        Buffer::reclaim(self.block)
    }
}

impl DynamicWindow {
    /// A window with nothing attached: `MPI_Win_create_dynamic`.
    pub fn create_dynamic(comm: &impl Bootstrap) -> Result<Self> {
        Options::new().create_dynamic(comm)
    }

    /// Exposes a buffer: `MPI_Win_attach`. It is local, and legal inside any epoch. There is no limit on regions.
    pub fn attach<E: Pod>(&self, buffer: Buffer<E>) -> Result<Attached<E>, Refused<Buffer<E>>> {
        let block = buffer.into_block().map_err(|error| Refused::new(error, Buffer::default()))?;
        match self.raw.attach_block(block.clone()) {
            Ok(()) => Ok(Attached { block, elements: PhantomData }),
            Err(error) => Err(Refused::new(error, Buffer::from_block(block))),
        }
    }

    /// Takes a buffer back: `MPI_Win_detach`. It is local, and legal inside any epoch.
    ///
    /// An operation that races with it either finishes first or fails with [`crate::Error::NotAttached`], at its
    /// call or at its flush.
    pub fn detach<E: Pod>(&self, region: Attached<E>) -> Result<Buffer<E>, Refused<Attached<E>>> {
        match self.raw.detach(region.address().0) {
            Ok(()) => Ok(Buffer::from_block(region.block)),
            Err(error) => Err(Refused::new(error, region)),
        }
    }

    /// Exposes `len` elements at `base`, in place. Neighbours cannot map such memory: see [`Path`].
    ///
    /// # Safety
    /// The memory is initialised and writable until [`Self::detach_raw`] or [`Window::free`] has succeeded, or else
    /// for good. Until then no reference to it is used while an operation could reach it. With `OSC_REMAP=1`,
    /// nothing writes to it during this call or that one.
    pub unsafe fn attach_raw<E: Pod>(&self, base: *mut E, len: usize) -> Result<Address> {
        // SAFETY: the caller's promise.
        unsafe { self.raw.attach(base.cast(), len.saturating_mul(size_of::<E>())) }
            .map(|()| Address(base.addr() as u64))
    }

    /// Ends the exposure of the region that starts at `address`.
    pub fn detach_raw(&self, address: Address) -> Result<()> {
        self.raw.detach(address.0)
    }

    /// How this rank reaches `address` at `rank`, which decides how fast.
    pub fn path(&self, rank: Rank, address: Address) -> Result<Path> {
        self.raw.path_at(rank, address.0)
    }
}
