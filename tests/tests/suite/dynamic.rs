//! Attaching and detaching.

use osc::{Address, Buffer, DynamicWindow, Error, Layout, LockKind, Op, Result, World};
use osc_tests::{Transport, on_every_transport};

use crate::{assert_refused, assert_same, noise, until};

on_every_transport!(2 ranks:
    a_get_from_one_s_own_stack,
    bounds_are_exact_to_the_byte,
    one_access_across_adjacent_regions,
    a_layout_may_skip_unattached_gaps,
    bad_attaches_and_detaches_change_nothing,
    an_address_is_never_served_by_its_earlier_region,
    attach_and_detach_while_a_peer_reads,
    a_put_that_races_a_detach_never_lands_after_it,
    a_hundred_thousand_regions,
    free_releases_what_is_still_attached,
);

/// The next rank, and its `address`.
fn neighbour(world: &World, address: Address) -> Result<(i32, Address)> {
    let right = (world.rank() + 1) % world.size();
    Ok((right, world.all_gather(&address)?[right as usize]))
}

/// Memory that is leaked, and so can be attached with no further thought.
#[derive(Clone, Copy)]
struct Leaked(*mut u8, usize);

impl Leaked {
    fn private(len: usize) -> Self {
        Self(vec![0u8; len].leak().as_mut_ptr(), len)
    }

    /// The process's own, and some of the shared heap.
    fn both(len: usize) -> Result<[Self; 2]> {
        Ok([Self::private(len), Self(Box::leak(Box::new(Buffer::new(len)?)).as_mut_ptr(), len)])
    }

    fn address(self) -> Address {
        Address::from(self.0.addr() as u64)
    }

    fn attach(self, window: &DynamicWindow, start: usize, len: usize) -> Result<Address> {
        assert!(start + len <= self.1);
        // SAFETY: the range is in memory that lasts for good, and no reference to it is left.
        unsafe { window.attach_raw(self.0.add(start), len) }
    }

    fn contents(self) -> Vec<u8> {
        // SAFETY: as above.
        unsafe { osc::View::from_raw_parts(self.0, self.1) }.to_vec()
    }
}

fn a_get_from_one_s_own_stack(world: &World) -> Result<()> {
    let (window, mut value, mut seen) = (DynamicWindow::create_dynamic(world)?, 40 + world.rank(), [0i32]);
    // SAFETY: the variable is left alone until it is detached.
    let address = unsafe { window.attach_raw(&raw mut value, 1) }?;
    window.lock(LockKind::Exclusive, world.rank())?.get(&mut seen, world.rank(), address)?;
    window.detach_raw(address)?;
    assert_eq!(seen, [40 + world.rank()]);
    Ok(window.free()?)
}

fn bounds_are_exact_to_the_byte(world: &World) -> Result<()> {
    let window = DynamicWindow::create_dynamic(world)?;
    for memory in Leaked::both(8)? {
        memory.attach(&window, 1, 3)?;
        let ((rank, base), epoch) = (neighbour(world, memory.address())?, window.fence()?);
        epoch.put(&[1u8, 2, 3], rank, base.byte_add(1))?;
        for (address, len) in [(base, 1), (base, 2), (base.byte_add(1), 4), (base.byte_add(4), 1), (Address::NULL, 1)] {
            let error = Error::NotAttached { rank, address: address.into(), len };
            assert_refused(epoch.put(&vec![9u8; len], rank, address), error);
        }
        assert_refused(window.path(rank, base), Error::NotAttached { rank, address: base.into(), len: 1 });
        epoch.close()?;
        assert_eq!(memory.contents(), [0, 1, 2, 3, 0, 0, 0, 0]);
    }
    Ok(window.free()?)
}

/// The seam cuts an element in two.
fn one_access_across_adjacent_regions(world: &World) -> Result<()> {
    let window = DynamicWindow::create_dynamic(world)?;
    for half in [8, 80_000] {
        for memory in Leaked::both(2 * half)? {
            memory.attach(&window, half + 3, half - 3)?;
            memory.attach(&window, 0, half + 3)?;
            let ((rank, base), mut epoch) = (neighbour(world, memory.address())?, window.fence()?);
            let (data, mut seen) = (noise(0, 2 * half), vec![0; 2 * half]);
            epoch.put(data, rank, base)?;
            epoch.fence()?;
            epoch.get(&mut seen, rank, base)?;
            assert_same(&seen, data);
            let words = bytemuck::cast_slice::<u8, u64>(data);
            assert_eq!(epoch.fetch_and_op(0u64, rank, base.byte_add(half), Op::Sum)?, words[half / 8]);
            epoch.accumulate(words, rank, base, Op::BitXor)?;
            epoch.close()?;
            assert_same(&memory.contents(), &vec![0; 2 * half]);
        }
    }
    Ok(window.free()?)
}

fn a_layout_may_skip_unattached_gaps(world: &World) -> Result<()> {
    let window = DynamicWindow::create_dynamic(world)?;
    for memory in Leaked::both(10)? {
        [0, 4, 8].into_iter().try_for_each(|start| memory.attach(&window, start, 2).map(drop))?;
        let ((rank, base), epoch) = (neighbour(world, memory.address())?, window.fence()?);
        // Offsets from the null address are absolute, as with `MPI_BOTTOM`.
        let target = Layout::strided(3, 2, 4)?.shift(u64::from(base) as isize)?;
        epoch.put_with((&[1u8, 2, 3, 4, 5, 6], &Layout::contiguous(6)), rank, Address::NULL, &target)?;
        epoch.close()?;
        assert_eq!(memory.contents(), [1, 2, 0, 0, 3, 4, 0, 0, 5, 6]);
    }
    Ok(window.free()?)
}

fn bad_attaches_and_detaches_change_nothing(world: &World) -> Result<()> {
    let (window, other) = (DynamicWindow::create_dynamic(world)?, DynamicWindow::create_dynamic(world)?);
    let memory = Leaked::private(30);
    let (address, at) = (memory.attach(&window, 10, 10)?, |start| u64::from(memory.address().byte_add(start)));
    for (start, len) in [(10, 10), (0, 11), (19, 5), (12, 1), (0, 30)] {
        assert_refused(memory.attach(&window, start, len), Error::Overlap { address: at(start), len });
    }
    for address in [at(0), at(11), at(20), 0, u64::MAX] {
        assert_refused(window.detach_raw(address.into()), Error::UnknownRegion { address });
    }
    let elsewhere = other.attach(Buffer::from_slice(&[5u8])?)?;
    let unknown = Error::UnknownRegion { address: elsewhere.address().into() };
    let refused = window.detach(elsewhere).unwrap_err();
    assert_eq!(refused.error(), &unknown);
    assert_eq!(*other.detach(refused.into_inner())?, [5]);

    let ((rank, base), epoch) = (neighbour(world, address)?, window.fence()?);
    epoch.put(&[1u8; 10], rank, base)?;
    epoch.close()?;
    window.detach_raw(address)?;
    assert_refused(window.detach_raw(address), Error::UnknownRegion { address: address.into() });
    let epoch = window.fence()?;
    for len in [1, 10] {
        let error = Error::NotAttached { rank, address: base.into(), len };
        assert_refused(epoch.put(&vec![2u8; len], rank, base), error.clone());
        assert_refused(epoch.get(&mut vec![2u8; len], rank, base), error);
    }
    epoch.close()?;
    assert_eq!(memory.contents(), [[0; 10], [1; 10], [0; 10]].concat());
    other.free()?;
    Ok(window.free()?)
}

/// The same address comes back with other lengths, so a stale key or cached region would show.
fn an_address_is_never_served_by_its_earlier_region(world: &World) -> Result<()> {
    let window = DynamicWindow::create_dynamic(world)?;
    for memory in Leaked::both(100_000)? {
        let ((rank, base), epoch) = (neighbour(world, memory.address())?, window.lock_all()?);
        for (turn, len) in [100_000, 5000, 90_000, 1, 90_000].into_iter().enumerate() {
            let address = memory.attach(&window, 0, len)?;
            world.barrier()?;
            epoch.put(noise(turn, len), rank, base)?;
            let error = Error::NotAttached { rank, address: base.into(), len: len + 1 };
            assert_refused(epoch.put(noise(99, len + 1), rank, base), error);
            epoch.flush(rank)?;
            world.barrier()?;
            window.detach_raw(address)?;
            assert_same(&memory.contents()[..len], noise(turn, len));
        }
        epoch.unlock()?;
    }
    Ok(window.free()?)
}

fn attach_and_detach_while_a_peer_reads(world: &World) -> Result<()> {
    let window = DynamicWindow::create_dynamic(world)?;
    let steady = window.attach(Buffer::from_slice(&[77u64, 0])?)?;
    let (base, epoch) = (world.broadcast(0, &steady.address())?, window.lock_all()?);
    if world.rank() == 0 {
        for _ in 0..20 {
            let regions = (0..20).map(|_| Ok(window.attach(Buffer::<u64>::new(3)?)?)).collect::<Result<Vec<_>>>()?;
            regions.into_iter().try_for_each(|region| window.detach(region).map(drop))?;
        }
        steady.view().store(1, 1)?;
    } else {
        until(|| {
            let mut seen = [0u64; 2];
            epoch.get(&mut seen, 0, base)?;
            assert_eq!(seen[0], 77);
            Ok(seen[1] == 1)
        })?;
    }
    epoch.unlock()?;
    Ok(window.free()?)
}

/// A detached buffer is a plain slice again, so a late write to it would be unsound.
fn a_put_that_races_a_detach_never_lands_after_it(world: &World) -> Result<()> {
    let window = DynamicWindow::create_dynamic(world)?;
    let epoch = window.lock_all()?;
    for len in [8, 3000, 200_000].repeat(5) {
        let region = window.attach(Buffer::<u8>::new(len)?)?;
        let (address, ones) = (world.broadcast(0, &region.address())?, vec![1u8; len]);
        if world.rank() == 0 {
            until(|| Ok(region.view().load(0)? == 1))?;
        } else {
            until(|| match epoch.put(&ones, 0, address).and(epoch.flush(0)) {
                Err(Error::NotAttached { rank: 0, .. }) => Ok(true),
                outcome => outcome.map(|()| false),
            })?;
        }
        let mut buffer = window.detach(region)?;
        buffer.fill(2);
        world.barrier()?;
        assert_same(&buffer, &vec![2; len]);
    }
    epoch.unlock()?;
    Ok(window.free()?)
}

fn a_hundred_thousand_regions(world: &World) -> Result<()> {
    let all = osc_tests::full() || Transport::current() == Transport::Mapped;
    let (count, window) = (if all { 100_000 } else { 3000 }, DynamicWindow::create_dynamic(world)?);
    let (memory, mine) = (Leaked::private(2 * count), if world.rank() == 0 { count } else { 0 });
    (0..mine).try_for_each(|index| memory.attach(&window, 2 * index, 1).map(drop))?;
    let (base, epoch) = (world.broadcast(0, &memory.address())?, window.fence()?);
    for index in (0..count).step_by(count / 100) {
        epoch.accumulate(&[1u8], 0, base.byte_add(2 * index), Op::Sum)?;
        let gap = base.byte_add(2 * index + 1);
        assert_refused(epoch.put(&[1u8], 0, gap), Error::NotAttached { rank: 0, address: gap.into(), len: 1 });
    }
    epoch.close()?;
    // 7919 is prime, so this visits each once, out of order.
    (0..mine).try_for_each(|step| window.detach_raw(base.byte_add(2 * (step * 7919 % count))))?;
    let expected = (0..2 * mine).map(|at| if at % (count / 50) == 0 { world.size() as u8 } else { 0 });
    assert_same(&memory.contents()[..2 * mine], &Vec::from_iter(expected));
    Ok(window.free()?)
}

fn free_releases_what_is_still_attached(world: &World) -> Result<()> {
    let window = DynamicWindow::create_dynamic(world)?;
    let [kept, copied, dropped] = [(); 3].map(|()| window.attach(Buffer::<u32>::new(1).unwrap()).unwrap());
    let addresses = world.broadcast(0, &[&kept, &copied, &dropped].map(|region| region.address()))?;
    let (place, copy) = (kept.view().as_ptr(), copied.into_buffer()?);
    drop(dropped);
    let epoch = window.fence()?;
    addresses.into_iter().try_for_each(|address| epoch.accumulate(&[1u32], 0, address, Op::Sum))?;
    assert!(epoch.fetch_and_op(0u32, 0, addresses[2], Op::NoOp)? >= 1);
    epoch.close()?;
    window.free()?;
    let mut buffer = kept.into_buffer()?;
    assert_eq!((buffer.as_mut_ptr(), copy[0]), (place, 0));
    assert_eq!(buffer[0], if world.rank() == 0 { world.size() as u32 } else { 0 });
    Ok(())
}
