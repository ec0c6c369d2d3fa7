//! The options for a new window, and the constructors that take them.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;

use bytemuck::Pod;

use super::buffer::sealed::Expose;
use super::{Buffer, DynamicWindow, Refused, Storage, View, Window, element};
use crate::last_error::{self, Cause};
use crate::window::{Memory, Spec};
use crate::{Bootstrap, Result};

/// Options for a new window: the counterpart of MPI's info keys. [`Window`]'s constructors use the defaults.
///
/// MPI's other keys (`no_locks`, `accumulate_ordering`, `accumulate_ops`, `same_size`, `same_disp_unit`) give up
/// guarantees that cost nothing here, or say what the ranks find out anyway, so they have no option.
///
/// ```
/// # let deadline = std::time::Duration::from_secs(60);
/// # osc::Launcher::new(2).timeout(deadline).run(|world| -> osc::Result<()> {
/// let window = osc::Options::new().alignment(4096).contiguous(false).allocate_shared::<f64>(world, 1000)?;
/// assert!(window.local().as_ptr().addr().is_multiple_of(4096));
/// # Ok(window.free()?) }).unwrap();
/// ```
#[doc(alias = "MPI_Info")]
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    alignment: usize,
    contiguous: bool,
    counters: usize,
    name: String,
}

impl Default for Options {
    fn default() -> Self {
        Self { alignment: 1, contiguous: true, counters: 8, name: String::new() }
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Aligns new memory to at least this many bytes, a power of two up to 1 GiB: `mpi_minimum_memory_alignment`.
    /// In a contiguous shared window it applies to the start of the whole.
    pub fn alignment(self, bytes: usize) -> Self {
        Self { alignment: bytes, ..self }
    }

    /// Whether each rank's part of a shared window starts where the one before ends: the opposite of
    /// `alloc_shared_noncontig`. It does unless every rank says no.
    pub fn contiguous(self, contiguous: bool) -> Self {
        Self { contiguous, ..self }
    }

    /// The number of notification counters at each rank: the same on all, 8 by default, at most 65,536.
    pub fn notification_counters(self, counters: usize) -> Self {
        Self { counters, ..self }
    }

    /// What messages on this rank call the window, as with [`Window::set_name`].
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// [`Window::allocate`] with these options.
    pub fn allocate<T: Pod>(&self, comm: &impl Bootstrap, len: usize) -> Result<Window<T>> {
        // SAFETY: the engine owns the memory.
        unsafe { self.open::<T>(comm, Memory::Allocate { len: bytes::<T>(len) }) }.map(Window::new)
    }

    /// [`Window::allocate_shared`] with these options.
    pub fn allocate_shared<T: Pod>(&self, comm: &impl Bootstrap, len: usize) -> Result<Window<T>> {
        // SAFETY: the engine owns the memory.
        unsafe { self.open::<T>(comm, Memory::Shared { len: bytes::<T>(len), contiguous: self.contiguous }) }
            .map(Window::new)
    }

    /// [`Window::create`] with these options.
    pub fn create<T: Pod, M: Storage<T>>(
        &self,
        comm: &impl Bootstrap,
        mut memory: M,
    ) -> Result<Window<T, M>, Refused<M>> {
        let block = memory.block();
        // SAFETY: the block is no longer a buffer, and becomes one again only when the engine has let go of it.
        match (unsafe { self.open::<T>(comm, Memory::from(block.clone())) }, block) {
            (Ok(raw), block) => Ok(Window::over(raw, block.ok().map(|block| (block, M::from_block as _)))),
            (Err(error), block) => {
                block.into_iter().for_each(|block| memory.put_back(block));
                Err(Refused::new(error, memory))
            }
        }
    }

    /// [`Window::scope`] with these options.
    pub fn scope<T: Pod, R>(
        &self,
        comm: &impl Bootstrap,
        memory: &mut [T],
        body: impl FnOnce(&mut Window<T>) -> Result<R>,
    ) -> Result<R> {
        let block = Buffer::from_slice(memory).and_then(|mut buffer| buffer.block());
        // SAFETY: the block is no longer a buffer, and is only read through a view below.
        let mut window = Window::new(unsafe { self.open::<T>(comm, Memory::from(block.clone())) }?);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            // A rank that has failed must not wait for the others, which may be waiting for it elsewhere.
            let value = body(&mut window).inspect_err(|error| window.raw.note_error(error))?;
            window.free()?;
            Ok(value)
        }));
        View::of(&*block?).read(0, memory)?;
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// [`Window::create_raw`] with these options.
    ///
    /// # Safety
    /// As for [`Window::create_raw`].
    pub unsafe fn create_raw<T: Pod>(&self, comm: &impl Bootstrap, base: *mut T, len: usize) -> Result<Window<T>> {
        // SAFETY: the caller's promise.
        unsafe { self.open::<T>(comm, Memory::Raw { base: base.cast(), len: bytes::<T>(len) }) }.map(Window::new)
    }

    /// [`Window::map_file`] with these options. The memory is aligned to a page.
    ///
    /// # Safety
    /// As for [`Window::map_file`].
    pub unsafe fn map_file<T: Pod>(
        &self,
        comm: &impl Bootstrap,
        path: impl AsRef<Path>,
        len: usize,
    ) -> Result<Window<T>> {
        const { assert!(align_of::<T>() <= 4096, "a mapped file is aligned only to a page") };
        // SAFETY: the caller's promise.
        unsafe { self.open::<T>(comm, Memory::File { path: path.as_ref().into(), len: bytes::<T>(len) }) }
            .map(Window::new)
    }

    /// [`Window::create_dynamic`] with these options.
    pub fn create_dynamic(&self, comm: &impl Bootstrap) -> Result<DynamicWindow> {
        // SAFETY: there is no memory yet.
        unsafe { self.open::<u8>(comm, Memory::Dynamic) }.map(Window::new)
    }

    /// # Safety
    /// As for [`crate::window::Window::create`].
    pub(super) unsafe fn open<T: Pod>(&self, comm: &dyn Bootstrap, memory: Memory) -> Result<crate::window::Window> {
        // A bad alignment stays bad, for all ranks to hear of.
        let align = if self.alignment.is_power_of_two() { self.alignment.max(align_of::<T>()) } else { self.alignment };
        let counters = self.counters.try_into().unwrap_or(u32::MAX);
        let (element, name) = (element::describe::<T>(), self.name.clone());
        let spec = Spec { memory, unit: size_of::<T>(), align, element, counters, lenient: false, name, tag: 0 };
        // SAFETY: the caller's promise.
        let created = unsafe { crate::window::Window::create(comm, spec) };
        match &created {
            Ok(_) => {
                last_error::forget_for_thread();
                comm.has_made_a_window();
            }
            Err(error) => {
                last_error::note_for_thread(Cause::Creation, error);
                // Under a host MPI this also asks to hear of `MPI_Finalize`, which no window may have done yet.
                comm.idle_hook();
            }
        }
        created
    }
}

/// A size that overflows is refused on all ranks, as one that is too large.
fn bytes<T>(len: usize) -> usize {
    len.saturating_mul(size_of::<T>())
}
