//! The operations on plain slices: blocking, as requests and in scopes.

use std::panic::{AssertUnwindSafe, catch_unwind};

use osc::{LockKind, Op, Result, Window, World, wait_all};
use osc_tests::{Memory, Ranks, Synchronisation, Transport, case, each_flavour, on_every_transport, skip};

use crate::{assert_refused, assert_same, bad_argument, noise, until};

on_every_transport!(3 ranks:
    six_operations_under_every_synchronisation,
    sizes_around_every_change_of_protocol,
    several_mebibytes,
    nothing_moves_nothing,
    requests_give_their_buffers_back,
    very_many_requests,
    a_scope_waits_however_it_ends,
    flushed_data_is_there_when_another_channel_says_so,
    a_local_flush_frees_the_buffers,
    a_flood_of_small_puts,
);

fn six_operations_under_every_synchronisation(world: &World) -> Result<()> {
    each_flavour!(world, u64, 10, |s| {
        for kind in Synchronisation::ALL {
            for (target, source) in [(s.right(), s.left()), (s.rank(), s.rank())] {
                let before = |rank| std::array::from_fn::<_, 10, _>(|index| 100 * rank as u64 + index as u64);
                let (old, mine, theirs) = (before(target), 1000 + s.rank() as u64, 1000 + source as u64);
                s.local.write(0, &before(s.rank()))?;
                case(format_args!("{kind:?} on {target}"), || {
                    s.access(world, kind, target, |epoch| {
                        let (at, mut two) = (|index| s.at(target, index), [0; 2]);
                        epoch.put(&[mine], target, at(0))?;
                        epoch.get(&mut two, target, at(1))?;
                        assert_eq!(two, old[1..3]);
                        epoch.accumulate(&[mine, 1], target, at(3), Op::Sum)?;
                        epoch.get_accumulate(&[mine, 0], &mut two, target, at(5), Op::Max)?;
                        assert_eq!(two, old[5..7]);
                        assert_eq!(epoch.fetch_and_op(mine, target, at(7), Op::Replace)?, old[7]);
                        assert_eq!(epoch.compare_and_swap(mine, old[8], target, at(8))?, old[8]);
                        assert_eq!(epoch.compare_and_swap(mine, old[8], target, at(9))?, old[9]);
                        Ok(())
                    })
                })?;
                let b = before(s.rank());
                let after = [theirs, b[1], b[2], b[3] + theirs, b[4] + 1, theirs, b[6], theirs, theirs, b[9]];
                assert_eq!(s.local.to_vec(), after);
            }
        }
        Ok(())
    })
}

/// Puts, gets and combines each size at an odd offset, and checks the bytes on both sides of it too.
fn move_bytes(world: &World, memories: &[Memory], sizes: &[usize]) -> Result<()> {
    const MARGIN: usize = 80;
    each_flavour!(world, u8, sizes.iter().max().unwrap() + MARGIN, in memories, |s| {
        let (me, right, left) = (s.rank() as usize, s.right(), s.left() as usize);
        for (turn, &len) in sizes.iter().enumerate() {
            let kind = Synchronisation::ALL[(turn + s.memory as usize) % 5];
            let start = 1 + turn % 67;
            let data = |rank: usize, step: usize| noise(turn * 97 + rank * 11 + step, len);
            let (mut seen, mut fetched) = (vec![0; len + MARGIN], vec![0xee; len + 2]);
            let mut expect = |middle: &[u8]| {
                s.local.read(0, &mut seen)?;
                assert_same(&seen, &[&[0xaa; MARGIN][..start], middle, &[0xaa; MARGIN][start..]].concat());
                Ok(())
            };
            case(format_args!("{len} bytes under {kind:?}"), || {
                let at = s.at(right, start);
                s.local.write(0, &vec![0xaa; len + MARGIN])?;
                s.access(world, kind, right, |epoch| epoch.put(data(me, 0), right, at))?;
                expect(data(left, 0))?;
                s.access(world, kind, right, |epoch| epoch.get(&mut fetched[1..=len], right, at))?;
                assert_same(&fetched, &[&[0xee], data(me, 0), &[0xee]].concat());
                s.access(world, kind, right, |epoch| {
                    epoch.accumulate(data(me, 1), right, at, Op::Replace)?;
                    epoch.get_accumulate(data(me, 2), &mut fetched[1..=len], right, at, Op::Replace)
                })?;
                assert_same(&fetched, &[&[0xee], data(me, 1), &[0xee]].concat());
                expect(data(left, 2))
            })?;
        }
        Ok(())
    })
}

fn sizes_around_every_change_of_protocol(world: &World) -> Result<()> {
    // Short copies, a stripe's line, injection, gathering, a page, bounce buffers, a mailbox slot, a network message.
    let limits = [2, 8, 16, 32, 64, 128, 256, 2048, 4096, 8192, 16 << 10, 64 << 10];
    let around = limits.into_iter().flat_map(|limit| [limit - 1, limit, limit + 1]);
    // A message's headers move the last two limits by an amount that is not public.
    let beyond = [16 << 10, 64 << 10].into_iter().flat_map(|limit| [8, 24, 48, 120, 184, 257].map(|by| limit + by));
    move_bytes(world, Memory::DISTINCT, &Vec::from_iter(around.chain(beyond)))?;
    move_bytes(world, Memory::ALL, &[3, 5000, 200_003])
}

fn several_mebibytes(world: &World) -> Result<()> {
    move_bytes(world, Memory::DISTINCT, &[(5 << 20) + 13])
}

fn nothing_moves_nothing(world: &World) -> Result<()> {
    for len in [0, 1] {
        each_flavour!(world, u32, len, |s| {
            let (right, none) = (s.right(), &[0u32; 0]);
            s.access(world, Synchronisation::Exclusive, right, |epoch| {
                for at in [s.at(right, 0), s.at(right, len)] {
                    epoch.put(none, right, at)?;
                    epoch.get(&mut [0u32; 0], right, at)?;
                    epoch.accumulate(none, right, at, Op::Sum)?;
                    epoch.get_accumulate(none, &mut [], right, at, Op::Prod)?;
                    assert_eq!(epoch.rget(none.to_vec(), right, at)?.wait()?, []);
                }
                Ok(())
            })?;
            assert_eq!(s.local.to_vec(), vec![0; len]);
            Ok(())
        })?;
    }
    Ok(())
}

fn requests_give_their_buffers_back(world: &World) -> Result<()> {
    for len in [1, 20_000] {
        each_flavour!(world, u32, 4 * len, in Memory::DISTINCT, |s| {
            for kind in Synchronisation::ALL {
                let (right, all) = (s.right(), |value: u32| vec![value; len]);
                s.local.write(0, &[1, 2, 3, 4].map(all).concat())?;
                s.access(world, kind, right, |epoch| {
                    let at = |part| s.at(right, part * len);
                    let requests = [
                        epoch.rput(all(10), right, at(0))?,
                        epoch.rget(all(0), right, at(1))?,
                        epoch.raccumulate(all(30), right, at(2), Op::Sum)?,
                        epoch.rget_accumulate(&all(40), all(0), right, at(3), Op::Sum)?,
                    ];
                    // Testing alone must finish them.
                    until(|| Ok(requests.iter().all(|request| request.test())))?;
                    assert!(wait_all(requests)? == [10, 2, 30, 4].map(all));
                    drop(epoch.rget(all(0), right, at(1))?);
                    std::mem::forget(epoch.rget(all(0), right, at(1))?);
                    Ok(())
                })?;
                assert_same(&s.local.to_vec(), &[10, 2, 33, 44].map(all).concat());
            }
            Ok(())
        })?;
    }
    Ok(())
}

fn very_many_requests(world: &World) -> Result<()> {
    // More than a 16-bit sequence number counts.
    const MANY: u32 = 70_000;
    each_flavour!(world, u32, 1, in [Memory::Heap], |s| {
        s.access(world, Synchronisation::LockAll, 1, |epoch| {
            let count = if s.rank() == 0 { MANY } else { 0 };
            let requests = (0..count).map(|_| epoch.rget_accumulate(&[1u32], vec![0], 1, s.at(1, 0), Op::Sum));
            let mut requests = requests.collect::<Result<Vec<_>, _>>()?;
            requests.reverse();
            assert_same(&wait_all(requests)?.concat(), &Vec::from_iter((0..count).rev()));
            Ok(())
        })?;
        assert_eq!(s.local.load(0)?, if s.rank() == 1 { MANY } else { 0 });
        Ok(())
    })
}

fn a_scope_waits_however_it_ends(world: &World) -> Result<()> {
    const LEN: usize = 100_000;
    each_flavour!(world, u8, 3 * LEN, in Memory::DISTINCT, |s| {
        let (right, of) = (s.right(), |rank| noise(rank as usize, LEN));
        for ending in ["value", "error", "panic"] {
            s.local.write(0, &[of(s.rank()), of(s.rank()), &[0; LEN]].concat())?;
            s.access(world, Synchronisation::Shared, right, |epoch| {
                let (mut got, mut fetched, mut sent) = (vec![0; LEN], vec![0; LEN], of(9).to_vec());
                let outcome = catch_unwind(AssertUnwindSafe(|| {
                    epoch.scope(|scope| {
                        for (index, part) in got.chunks_mut(LEN / 100).enumerate() {
                            scope.get(part, right, s.at(right, index * LEN / 100))?;
                        }
                        scope.get_accumulate(of(8), &mut fetched, right, s.at(right, LEN), Op::Replace)?;
                        scope.put(&sent, right, s.at(right, 2 * LEN))?;
                        match ending {
                            "value" => Ok(7),
                            "error" => Err(bad_argument("mine")),
                            _ => std::panic::resume_unwind(Box::new(())),
                        }
                    })
                }));
                sent.fill(0);
                assert_same(&[got, fetched].concat(), &of(right).repeat(2));
                match ending {
                    "value" => assert_eq!(outcome.unwrap(), Ok(7)),
                    "error" => assert_refused(outcome.unwrap(), bad_argument("mine")),
                    _ => assert!(outcome.is_err()),
                }
                Ok(())
            })?;
            assert_same(&s.local.to_vec(), &[of(s.rank()), of(8), of(9)].concat());
        }
        Ok(())
    })
}

fn flushed_data_is_there_when_another_channel_says_so(world: &World) -> Result<()> {
    each_flavour!(world, u8, 300_000, in Memory::DISTINCT, |s| {
        let right = s.right();
        for (turn, len) in [1, 3000, 9000, 300_000].into_iter().enumerate() {
            let data = |rank, step: usize| noise(100 * turn + 10 * step + rank as usize, len);
            let arrived = |step| {
                s.barrier(world)?;
                assert_same(&s.local.to_vec()[..len], data(s.left(), step));
                s.barrier(world)
            };
            let one = s.lock(LockKind::Shared, right)?;
            one.put(data(s.rank(), 0), right, s.at(right, 0))?;
            one.flush()?;
            arrived(0)?;
            one.unlock()?;
            let all = s.lock_all()?;
            all.accumulate(data(s.rank(), 1), right, s.at(right, 0), Op::Replace)?;
            all.flush(right)?;
            arrived(1)?;
            all.put(data(s.rank(), 2), right, s.at(right, 0))?;
            all.flush_all()?;
            arrived(2)?;
            all.unlock()?;
        }
        Ok(())
    })
}

/// A local flush also sends what has gathered, so the target sees it with no further call.
fn a_local_flush_frees_the_buffers(world: &World) -> Result<()> {
    each_flavour!(world, u64, 1, in Memory::DISTINCT, |s| {
        let (right, at) = (s.right(), s.at(s.right(), 0));
        let arrives = |value| {
            until(|| {
                s.sync();
                Ok(s.local.load(0)? == value)
            })?;
            s.barrier(world)
        };
        let one = s.lock(LockKind::Shared, right)?;
        one.put(&[1u64], right, at)?;
        one.flush_local()?;
        arrives(1)?;
        one.unlock()?;
        let all = s.lock_all()?;
        all.accumulate(&[1u64], right, at, Op::Sum)?;
        all.flush_local(right)?;
        arrives(2)?;
        all.accumulate(&[1u64], right, at, Op::Sum)?;
        all.flush_local_all()?;
        arrives(3)?;
        all.unlock()
    })
}

fn a_flood_of_small_puts(world: &World) -> Result<()> {
    const EACH: usize = 4000;
    let size = world.size() as usize;
    each_flavour!(world, u32, EACH * size, in [Memory::Allocated, Memory::DynamicHeap], |s| {
        let epoch = s.fence()?;
        for index in (s.rank() as usize..EACH * size).step_by(size) {
            (0..s.size()).try_for_each(|rank| epoch.put(&[index as u32], rank, s.at(rank, index)))?;
        }
        epoch.close()?;
        assert_same(&s.local.to_vec(), &Vec::from_iter(0..(EACH * size) as u32));
        Ok(())
    })
}

/// The origin is untouched pages but for a mark in each MiB, so only the target costs memory.
fn beyond_four_gibibytes(transport: Transport) {
    const LEN: usize = (4 << 30) + (1 << 20) + 1;
    let Some(mut job) = Ranks::new(2).on(transport).spawn(|world| {
        let window = match Window::<u8>::allocate(world, if world.rank() == 1 { LEN } else { 0 }) {
            Err(error) if error.class() == osc::ErrorClass::NoMem => {
                eprintln!("too small: {error}");
                return Ok(());
            }
            window => window?,
        };
        let marks = || (0..LEN).step_by(1 << 20).map(|at| (at, 1 + ((at >> 20) % 251) as u8));
        let epoch = window.fence()?;
        if world.rank() == 0 {
            let mut origin = vec![0; LEN];
            marks().for_each(|(at, mark)| origin[at] = mark);
            epoch.put(&origin, 1, 0)?;
        }
        epoch.close()?;
        for (at, mark) in marks().filter(|_| world.rank() == 1) {
            assert_eq!(window.local().load(at)?, mark, "at {at}");
        }
        Ok(window.free()?)
    }) else {
        return;
    };
    job.succeeds();
    job.stderr(1).lines().filter(|line| line.starts_with("too small")).for_each(skip);
}

/// One test, so that two of them never need their memory at once.
#[test]
fn more_than_four_gibibytes_in_one_put() {
    beyond_four_gibibytes(Transport::Mapped);
    if osc_tests::full() {
        [Transport::Copy, Transport::Mailbox, Transport::Fabric, Transport::Rxm]
            .into_iter()
            .for_each(beyond_four_gibibytes);
    }
}
