//! The end of a window, and of the program.

use osc::{Buffer, LockKind, Result, Window, World};
use osc_tests::{Ranks, Transport, on_every_transport};

use crate::{assert_same, noise};

on_every_transport!(3 ranks: put_unlock_and_free_at_once, a_buffer_comes_back_in_place, windows_after_a_shutdown);

fn put_unlock_and_free_at_once(world: &World) -> Result<()> {
    let right = (world.rank() + 1) % world.size();
    for (turn, len) in [1, 5000, 1 << 20].repeat(4).into_iter().enumerate() {
        let (data, mut private) = (|rank| noise(10 * turn + rank as usize, len), vec![0u8; len]);
        let window = Window::create(world, vec![0u8; len])?;
        window.lock(LockKind::Exclusive, right)?.put(data(right), right, 0)?;
        assert_same(&window.free()?, data(world.rank()));

        // SAFETY: the vector is left alone until the window has been freed.
        let window = unsafe { Window::create_raw(world, private.as_mut_ptr(), len) }?;
        window.lock_all()?.put(data(right), right, 0)?;
        window.free()?;
        assert_same(&private, data(world.rank()));
    }
    Ok(())
}

fn a_buffer_comes_back_in_place(world: &World) -> Result<()> {
    let mut buffer = Buffer::from_slice(&[1, 2, 3])?;
    let place = buffer.as_mut_ptr();
    for _ in 0..3 {
        let window = Window::create(world, buffer)?;
        assert_eq!(window.local().as_ptr(), place);
        buffer = window.free()?;
    }
    assert_eq!((buffer.as_mut_ptr(), &*buffer), (place, &[1, 2, 3][..]));
    Ok(())
}

/// The first shutdown finds a window still using the network, and the second closes it.
fn windows_after_a_shutdown(world: &World) -> Result<()> {
    let right = (world.rank() + 1) % world.size();
    for value in 1..=2 {
        let window = Window::create(world, vec![0])?;
        osc::shutdown();
        window.lock(LockKind::Shared, right)?.put(&[value], right, 0)?;
        assert_eq!(window.free()?, [value]);
        osc::shutdown();
    }
    Ok(())
}

#[test]
fn a_program_may_end_with_a_window_unfreed_and_is_told_of_a_lock() {
    for transport in [Transport::Mapped, Transport::Mailbox, Transport::Fabric] {
        let Some(mut job) = Ranks::new(2).on(transport).spawn(|world| {
            let window = Box::leak(Box::new(Window::<u8>::allocate(world, 1)?));
            if world.rank() == 0 {
                let lock = window.lock(LockKind::Exclusive, 1)?;
                lock.get(&mut [0], 1, 0)?;
                std::mem::forget(lock);
            }
            world.barrier()
        }) else {
            continue;
        };
        job.succeeds();
        let told = job.stderr(0);
        assert!(told.ends_with("has reached the end of the program, but the lock on rank 1 is held\n"), "{told}");
        assert_eq!(job.stderr(1), "");
    }
}
