//! The engine's windows, through its safe API.

use std::mem::ManuallyDrop;

use osc::{
    Address, Attached, Buffer, Dynamic, DynamicWindow, Epoch, Fence, Holds, Lock, LockAll, LockKind, Op, Options, Path,
    Rank, Result, Started, View, Window,
};

use super::{Place, Rma};
use crate::cli::Flavour;
use crate::group::{Group, with_comm};
use crate::memory::{Aligned, Cell, PAGE};

/// What differs between windows of elements and dynamic ones.
pub trait Exposed<E: Cell>: Sync + 'static {
    const UNIT: u64;
    type Contents: Holds<E> + 'static;
    type Memory: Default;

    fn window(&self) -> &Window<Self::Contents, Self::Memory>;
    fn view(&self) -> View<'_, E>;
    fn first(&self, rank: Rank) -> u64;
    fn offset(place: Place) -> <Self::Contents as osc::Contents>::Offset;
    fn path_to(&self, rank: Rank) -> Result<Path>;
    fn release(self) -> Result<()>;
}

/// A window of any flavour but the dynamic one.
pub struct Fixed<E, M> {
    window: Window<E, M>,
    /// Leaked unless the window is freed.
    heap: ManuallyDrop<Option<Aligned<E>>>,
}

impl<E: Cell> Fixed<E, ()> {
    /// An allocated, shared or heap window.
    pub fn open(group: Group<'_>, flavour: Flavour, len: usize) -> Result<Self> {
        let mut heap = ManuallyDrop::new((flavour == Flavour::Heap).then(|| Aligned::new(len, |_| 0)));
        let options = Options::new().alignment(PAGE);
        let window = with_comm!(group, |comm| match &mut *heap {
            // SAFETY: the memory is not used again, and is released only after `free` has succeeded.
            Some(heap) => unsafe { options.create_raw(comm, heap.as_mut_ptr(), len) },
            None if flavour == Flavour::Shared => options.allocate_shared(comm, len),
            None => options.allocate(comm, len),
        })?;
        Ok(Self { window, heap })
    }
}

impl<E: Cell> Fixed<E, Buffer<E>> {
    pub fn create(group: Group<'_>, len: usize) -> Result<Self> {
        let window = with_comm!(group, |comm| Window::create(comm, Buffer::new(len)?))?;
        Ok(Self { window, heap: ManuallyDrop::new(None) })
    }
}

impl<E: Cell, M: Default + 'static> Exposed<E> for Fixed<E, M> {
    const UNIT: u64 = 1;
    type Contents = E;
    type Memory = M;

    #[inline(always)]
    fn window(&self) -> &Window<E, M> {
        &self.window
    }

    #[inline(always)]
    fn view(&self) -> View<'_, E> {
        self.window.local()
    }

    fn first(&self, _: Rank) -> u64 {
        0
    }

    #[inline(always)]
    fn offset(place: Place) -> usize {
        place.offset as usize
    }

    fn path_to(&self, rank: Rank) -> Result<Path> {
        self.window.path(rank)
    }

    fn release(self) -> Result<()> {
        self.window.free()?;
        drop(ManuallyDrop::into_inner(self.heap));
        Ok(())
    }
}

/// A dynamic window with one region at each rank.
pub struct Regions<E> {
    window: DynamicWindow,
    region: Attached<E>,
    addresses: Vec<Address>,
}

impl<E: Cell> Regions<E> {
    pub fn open(group: Group<'_>, len: usize) -> Result<Self> {
        let window = with_comm!(group, |comm| DynamicWindow::create_dynamic(comm))?;
        let region = window.attach(Buffer::new(len)?)?;
        Ok(Self { addresses: group.gather(region.address())?, window, region })
    }
}

impl<E: Cell> Exposed<E> for Regions<E> {
    const UNIT: u64 = size_of::<E>() as u64;
    type Contents = Dynamic;
    type Memory = ();

    #[inline(always)]
    fn window(&self) -> &DynamicWindow {
        &self.window
    }

    #[inline(always)]
    fn view(&self) -> View<'_, E> {
        self.region.view()
    }

    fn first(&self, rank: Rank) -> u64 {
        self.addresses[rank as usize].into()
    }

    #[inline(always)]
    fn offset(place: Place) -> Address {
        place.offset.into()
    }

    fn path_to(&self, rank: Rank) -> Result<Path> {
        self.window.path(rank, self.addresses[rank as usize])
    }

    fn release(self) -> Result<()> {
        Ok(self.window.free()?)
    }
}

pub struct Engine<X>(pub X);

impl<E: Cell, X: Exposed<E>> Rma<E> for Engine<X> {
    const UNIT: u64 = X::UNIT;

    type Epoch<'w> = Epoch<'w, X::Contents>;
    type LockAll<'w> = LockAll<'w, X::Contents>;
    type Lock<'w> = Lock<'w, X::Contents>;
    type Fence<'w> = Fence<'w, X::Contents>;
    type Started<'w> = Started<'w, X::Contents>;

    fn base(&self, rank: Rank) -> Place {
        Place { rank, offset: self.0.first(rank) }
    }

    fn path(&self, rank: Rank) -> Option<Path> {
        self.0.path_to(rank).ok()
    }

    fn free(self) -> Result<()> {
        self.0.release()
    }

    fn write(&self, start: usize, from: &[E]) -> Result<()> {
        self.0.view().write(start, from).map(|()| self.0.window().sync())
    }

    fn read(&self, start: usize, into: &mut [E]) -> Result<()> {
        self.0.window().sync();
        self.0.view().read(start, into)
    }

    #[inline(always)]
    fn load(&self, index: usize) -> Result<E> {
        self.0.view().load(index)
    }

    #[inline(always)]
    fn poll(&self, _: u32) {
        self.0.window().sync();
    }

    #[inline(always)]
    fn lock_all(&self) -> Result<Self::LockAll<'_>> {
        self.0.window().lock_all()
    }

    #[inline(always)]
    fn flush(&self, epoch: &Self::LockAll<'_>, rank: Rank) -> Result<()> {
        epoch.flush(rank)
    }

    #[inline(always)]
    fn unlock_all(&self, epoch: Self::LockAll<'_>) -> Result<()> {
        epoch.unlock()
    }

    #[inline(always)]
    fn lock(&self, kind: LockKind, rank: Rank) -> Result<Self::Lock<'_>> {
        self.0.window().lock(kind, rank)
    }

    #[inline(always)]
    fn unlock(&self, epoch: Self::Lock<'_>, _: Rank) -> Result<()> {
        epoch.unlock()
    }

    #[inline(always)]
    fn first_fence(&self) -> Result<Self::Fence<'_>> {
        self.0.window().fence()
    }

    #[inline(always)]
    fn fence(&self, epoch: &mut Self::Fence<'_>) -> Result<()> {
        epoch.fence()
    }

    #[inline(always)]
    fn last_fence(&self, epoch: Self::Fence<'_>) -> Result<()> {
        epoch.close()
    }

    #[inline(always)]
    fn post(&self, partner: Rank) -> Result<()> {
        self.0.window().post(&[partner])
    }

    #[inline(always)]
    fn wait(&self) -> Result<()> {
        self.0.window().wait()
    }

    #[inline(always)]
    fn start(&self, partner: Rank) -> Result<Self::Started<'_>> {
        self.0.window().start(&[partner])
    }

    #[inline(always)]
    fn complete(&self, epoch: Self::Started<'_>) -> Result<()> {
        epoch.complete()
    }

    #[inline(always)]
    fn put(&self, epoch: &Self::Epoch<'_>, origin: &[E], to: Place) -> Result<()> {
        epoch.put(origin, to.rank, X::offset(to))
    }

    #[inline(always)]
    fn get(&self, epoch: &Self::Epoch<'_>, result: &mut [E], from: Place) -> Result<()> {
        epoch.get(result, from.rank, X::offset(from))
    }

    #[inline(always)]
    fn add(&self, epoch: &Self::Epoch<'_>, origin: &[E], to: Place) -> Result<()> {
        epoch.accumulate(origin, to.rank, X::offset(to), Op::Sum)
    }

    #[inline(always)]
    fn get_add(&self, epoch: &Self::Epoch<'_>, origin: &[E], result: &mut [E], at: Place) -> Result<()> {
        epoch.get_accumulate(origin, result, at.rank, X::offset(at), Op::Sum)
    }

    #[inline(always)]
    fn fetch_add(&self, epoch: &Self::Epoch<'_>, value: &E, old: &mut E, at: Place) -> Result<()> {
        epoch.fetch_and_op(*value, at.rank, X::offset(at), Op::Sum).map(|found| *old = found)
    }

    #[inline(always)]
    fn compare_swap(&self, epoch: &Self::Epoch<'_>, new: &E, compare: &E, old: &mut E, at: Place) -> Result<()> {
        epoch.compare_and_swap(*new, *compare, at.rank, X::offset(at)).map(|found| *old = found)
    }

    #[inline(always)]
    fn put_each(&self, epoch: &Self::Epoch<'_>, origin: &[E], len: usize, to: Place) -> Result<()> {
        let mut slots = origin.chunks(len).zip(Self::places(to, len));
        epoch.scope(|scope| slots.try_for_each(|(origin, to)| scope.put(origin, to.rank, X::offset(to))))
    }

    #[inline(always)]
    fn get_each(&self, epoch: &Self::Epoch<'_>, result: &mut [E], len: usize, from: Place) -> Result<()> {
        let mut slots = result.chunks_mut(len).zip(Self::places(from, len));
        epoch.scope(|scope| slots.try_for_each(|(result, from)| scope.get(result, from.rank, X::offset(from))))
    }

    #[inline(always)]
    fn get_add_each(
        &self,
        epoch: &Self::Epoch<'_>,
        origin: &[E],
        result: &mut [E],
        len: usize,
        at: Place,
    ) -> Result<()> {
        let mut slots = origin.chunks(len).zip(result.chunks_mut(len)).zip(Self::places(at, len));
        epoch.scope(|scope| {
            slots.try_for_each(|((origin, result), at)| {
                scope.get_accumulate(origin, result, at.rank, X::offset(at), Op::Sum)
            })
        })
    }

    #[inline(always)]
    fn put_notify(&self, epoch: &Self::LockAll<'_>, origin: &[E], to: Place, _: u64) -> Result<()> {
        epoch.put_notify(origin, to.rank, X::offset(to), 0)
    }

    #[inline(always)]
    fn wait_notify(&self, _: usize, count: u64) -> Result<()> {
        self.0.window().wait_notifications(0, count).map(drop)
    }
}
