//! File-backed windows.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use osc::{Ending, Error, LockKind, Op, Result, Window, World};
use osc_tests::{Transport, on_every_transport};

use crate::{Scratch, alone, assert_holds, assert_refused, contents, fill};

on_every_transport!(3 ranks: operations_reach_the_file, refusals_leave_the_files_alone, checkpoints_work_on_files);

const LEN: usize = 20_000;

fn own_file(world: &World, directory: &Path) -> PathBuf {
    directory.join(format!("rank{}", world.rank()))
}

fn map(world: &World, path: &Path, len: usize) -> Result<Window<u64>> {
    // SAFETY: the tests change a file only while no window has it.
    unsafe { Window::map_file(world, path, len) }
}

fn read(path: &Path) -> Vec<u64> {
    bytemuck::pod_collect_to_vec(&fs::read(path).unwrap())
}

fn operations_reach_the_file(world: &World) -> Result<()> {
    Scratch::share(world, |directory| {
        let (path, right) = (own_file(world, directory), (world.rank() + 1) % world.size());
        let window = map(world, &path, LEN)?;
        assert!(read(&path) == [0; LEN]);
        assert!(fs::metadata(&path).unwrap().blocks() * 512 >= LEN as u64 * 8, "its space is not reserved");
        let mut epoch = window.fence()?;
        epoch.put(&contents(1, right, LEN), right, 0)?;
        epoch.fence()?;
        epoch.accumulate(&[1 << 40; LEN], right, 0, Op::Sum)?;
        epoch.close()?;
        window.persist()?;
        assert!(read(&path) == contents(2, world.rank(), LEN));
        window.free()?;

        let (window, mut seen) = (map(world, &path, LEN)?, vec![0; LEN]);
        let epoch = window.lock(LockKind::Exclusive, right)?;
        epoch.get(&mut seen, right, 0)?;
        assert!(matches!(epoch.put(&[0], right, LEN), Err(Error::OutOfBounds { .. })));
        epoch.unlock()?;
        assert!(seen == contents(2, right, LEN));
        Ok(window.free()?)
    })
}

fn refusals_leave_the_files_alone(world: &World) -> Result<()> {
    Scratch::share(world, |directory| {
        let path = own_file(world, directory);
        let mut window = map(world, &path, 10)?;
        fill(&mut window, 1)?;
        assert_refused(map(world, &path, 10), "another window has mapped");
        window.free()?;
        world.barrier()?;

        for len in [0, 9, 11] {
            assert_refused(map(world, &path, if world.rank() == 1 { len } else { 10 }), "80 bytes");
            world.barrier()?;
        }
        assert_refused(map(world, &directory.join("one for all"), 10), "another window has mapped");
        assert_refused(map(world, &directory.join("no/such"), 10), "No such file");
        assert_eq!(read(&path), contents(1, world.rank(), 10));

        let plain = Window::<u64>::allocate(world, 1)?;
        assert!(matches!(plain.persist(), Err(Error::Flavour { call: "persist", .. })));
        Ok(plain.free()?)
    })
}

fn checkpoints_work_on_files(world: &World) -> Result<()> {
    Scratch::share(world, |directory| {
        let (path, len) = (own_file(world, directory), world.rank() as usize * LEN);
        let mut window = map(world, &path, len)?;
        fill(&mut window, 1)?;
        window.checkpoint(directory)?;
        fill(&mut window, 2)?;
        window.restore(directory)?;
        window.persist()?;
        assert!(read(&path) == contents(1, world.rank(), len));
        Ok(window.free()?)
    })
}

#[test]
fn a_window_outlives_a_killed_job() {
    let scratch = Scratch::for_jobs();
    let killed = scratch.ranks(2).spawn(|world| {
        let mut window = map(world, &own_file(world, &scratch.path), LEN)?;
        fill(&mut window, 1)?;
        window.persist()?;
        // SAFETY: it takes no pointer.
        alone(world, || _ = unsafe { libc::raise(libc::SIGKILL) })
    });
    if let Some(mut job) = killed {
        assert_eq!(job.endings()[0].clone(), Ending::Signal(libc::SIGKILL), "{}", job.report());
    }
    scratch.ranks(2).on(Transport::Fabric).run(|world| {
        let window = map(world, &own_file(world, &scratch.path), LEN)?;
        assert_holds(&window, 1);
        Ok(window.free()?)
    });
}
