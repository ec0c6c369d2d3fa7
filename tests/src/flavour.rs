//! Makes a window over each kind of memory, runs a case on it, and checks what `free` gives back.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;

use bytemuck::{Pod, cast_slice, zeroed_vec};
use osc::{Address, Buffer, Dynamic, DynamicWindow, Result, View, Window, World};

use crate::{Subject, Transport, case};

/// What a window is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are the constructors', or say where raw memory is")]
pub enum Memory {
    Allocated,
    Shared,
    Buffer,
    Vec,
    Scope,
    Heap,
    Stack,
    Static,
    DynamicBuffer,
    DynamicHeap,
}

impl Memory {
    /// Every kind.
    pub const ALL: &[Self] = &[
        Self::Allocated,
        Self::Shared,
        Self::Buffer,
        Self::Vec,
        Self::Scope,
        Self::Heap,
        Self::Stack,
        Self::Static,
        Self::DynamicBuffer,
        Self::DynamicHeap,
    ];

    /// One kind for each way through the engine, for slow cases.
    pub const DISTINCT: &[Self] = &[Self::Allocated, Self::Heap, Self::DynamicBuffer, Self::DynamicHeap];

    /// Whether the window is dynamic.
    pub fn is_dynamic(self) -> bool {
        matches!(self, Self::DynamicBuffer | Self::DynamicHeap)
    }

    /// Whether the memory is the process's own, which neighbours cannot map.
    pub fn is_private(self) -> bool {
        matches!(self, Self::Heap | Self::Stack | Self::Static | Self::DynamicHeap)
    }
}

/// Runs a closure that takes a [`Subject`] of `$len` elements on every kind of [`Memory`], or on those after `in`.
///
/// It is a macro because the closure is compiled twice: for indices, and for addresses.
#[macro_export]
macro_rules! each_flavour {
    ($world:expr, $element:ty, $len:expr, in $memories:expr, $body:expr) => {
        $memories.iter().try_for_each(|&memory: &$crate::Memory| match memory.is_dynamic() {
            false => $crate::with_typed::<$element>($world, memory, $len, &mut $body),
            true => $crate::with_dynamic::<$element>($world, memory, $len, &mut $body),
        })
    };
    ($world:expr, $element:ty, $len:expr, $body:expr) => {
        $crate::each_flavour!($world, $element, $len, in $crate::Memory::ALL, $body)
    };
}

type Body<'b, T, E> = &'b mut dyn FnMut(&Subject<'_, T, E>) -> Result<()>;

/// The room on the stack, and in static memory.
type Room = MaybeUninit<[u128; (8 << 20) / 16]>;

struct Static(UnsafeCell<Room>);

// SAFETY: only the thread that has the process's `World` uses it.
unsafe impl Sync for Static {}

static STATIC: Static = Static(UnsafeCell::new(MaybeUninit::uninit()));

/// Runs `body` on a window that is not dynamic. A shared window cannot span nodes, so on two it does nothing.
pub fn with_typed<E: Pod>(world: &World, memory: Memory, len: usize, body: Body<'_, E, E>) -> Result<()> {
    if memory == Memory::Shared && Transport::current() == Transport::TwoNodes {
        return Ok(());
    }
    case(format_args!("{memory:?}"), || match memory {
        Memory::Allocated => run(world, memory, Window::allocate(world, len)?, body).map(drop),
        Memory::Shared => run(world, memory, Window::allocate_shared(world, len)?, body).map(drop),
        Memory::Buffer => {
            let (last, buffer) = run(world, memory, Window::create(world, Buffer::new(len)?)?, body)?;
            came_back(&last, &buffer)
        }
        Memory::Vec => {
            let (last, vec) = run(world, memory, Window::create(world, zeroed_vec(len))?, body)?;
            came_back(&last, &vec)
        }
        Memory::Scope => {
            let mut vec = zeroed_vec(len);
            let last = Window::scope(world, &mut vec, |window| visit(world, memory, window, body))?;
            came_back(&last, &vec)
        }
        Memory::Heap => in_place(world, memory, zeroed_vec::<E>(len).leak().as_mut_ptr(), len, body),
        Memory::Stack => on_stack(world, len, body),
        Memory::Static => in_place(world, memory, STATIC.0.get().cast(), len, body),
        Memory::DynamicBuffer | Memory::DynamicHeap => panic!("{memory:?} needs with_dynamic"),
    })
}

#[inline(never)]
fn on_stack<E: Pod>(world: &World, len: usize, body: Body<'_, E, E>) -> Result<()> {
    let mut room = Room::uninit();
    in_place(world, Memory::Stack, room.as_mut_ptr().cast(), len, body)
}

/// `base` is a leaked vector's, or that of a [`Room`].
fn in_place<E: Pod>(world: &World, memory: Memory, base: *mut E, len: usize, body: Body<'_, E, E>) -> Result<()> {
    assert!(memory == Memory::Heap || len * size_of::<E>() <= size_of::<Room>(), "{memory:?} is too small");
    // SAFETY: the memory is large enough, and ours until the window is freed. A failure ends the process.
    unsafe {
        if memory != Memory::Heap {
            base.write_bytes(0, len);
        }
        let (last, ()) = run(world, memory, Window::create_raw(world, base, len)?, body)?;
        came_back(&last, std::slice::from_raw_parts(base, len))?;
        if memory == Memory::Heap {
            drop(Vec::from_raw_parts(base, len, len));
        }
    }
    Ok(())
}

fn run<E: Pod, M: Default>(
    world: &World,
    memory: Memory,
    window: Window<E, M>,
    body: Body<'_, E, E>,
) -> Result<(Vec<E>, M)> {
    Ok((visit(world, memory, &window, body)?, window.free()?))
}

/// Gives the final contents.
fn visit<E: Pod, M>(world: &World, memory: Memory, window: &Window<E, M>, body: Body<'_, E, E>) -> Result<Vec<E>> {
    let subject = Subject { memory, local: window.local(), window, at: &|_, at| at, path: &|rank| window.path(rank) };
    body(&subject)?;
    subject.barrier(world).map(|()| subject.local.to_vec())
}

fn came_back<E: Pod>(last: &[E], returned: &[E]) -> Result<()> {
    assert!(cast_slice::<E, u8>(last) == cast_slice::<E, u8>(returned), "free gave back other contents");
    Ok(())
}

/// Runs `body` on a dynamic window with one region at each rank.
pub fn with_dynamic<E: Pod>(world: &World, memory: Memory, len: usize, body: Body<'_, Dynamic, E>) -> Result<()> {
    case(format_args!("{memory:?}"), || {
        let window = DynamicWindow::create_dynamic(world)?;
        let mut visit = |address: Address, local: View<'_, E>| {
            let bases = world.all_gather(&address)?;
            // A rank that does not exist gets some address, so that the engine can refuse it.
            let at = |rank, index| bases.get(rank as usize).unwrap_or(&address).index::<E>(index);
            let path = |rank| window.path(rank, at(rank, 0));
            let subject = Subject { memory, local, window: &window, at: &at, path: &path };
            body(&subject)?;
            subject.barrier(world).map(|()| local.to_vec())
        };
        if memory == Memory::DynamicBuffer {
            let region = window.attach(Buffer::<E>::new(len)?)?;
            came_back(&visit(region.address(), region.view())?, &window.detach(region)?)?;
        } else {
            let mut vec = zeroed_vec::<E>(len);
            let base = vec.as_mut_ptr();
            // SAFETY: the vector is left alone until it is detached. A failure ends the process.
            let (address, view) = unsafe { (window.attach_raw(base, len)?, View::from_raw_parts(base, len)) };
            let last = visit(address, view)?;
            window.detach_raw(address)?;
            came_back(&last, &vec)?;
        }
        Ok(window.free()?)
    })
}
