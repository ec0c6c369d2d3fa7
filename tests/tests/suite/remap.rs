//! `OSC_REMAP=1`: whole pages of a user's memory move onto shared memory, and back.

use std::ops::Range;

use osc::{DynamicWindow, Op, Path, Result, View, Window, World};
use osc_tests::{Transport, process, run_cases};

use crate::{assert_same, noise};

#[test]
fn remapping() {
    run_cases(
        Transport::Remap,
        2,
        &[
            ("unaligned_edges_stay_private", unaligned_edges_stay_private),
            ("overlapping_windows_freed_in_either_order", overlapping_windows_freed_in_either_order),
            ("regions_move_at_attach_and_back_at_detach", regions_move_at_attach_and_back_at_detach),
            ("memory_that_must_not_move", memory_that_must_not_move),
            ("buffers_that_are_unmapped_use_up_nothing", buffers_that_are_unmapped_use_up_nothing),
            ("many_buffers_leave_few_mappings", many_buffers_leave_few_mappings),
        ],
    );
}

const PAGES: usize = 8;

fn page() -> usize {
    // SAFETY: it only asks.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Pages of noise that are never released.
#[derive(Clone, Copy)]
struct Pages(View<'static, u8>);

impl Pages {
    fn on_heap() -> Self {
        let room = vec![0u8; (PAGES + 1) * page()].leak().as_mut_ptr();
        // SAFETY: the aligned part is within the leaked vector.
        unsafe { Self::at(room.add(room.align_offset(page()))) }
    }

    /// # Safety
    /// The pages are writable, and used by nothing else for as long as the result is.
    unsafe fn at(first: *mut u8) -> Self {
        // SAFETY: the caller's promise.
        let view = unsafe { View::from_raw_parts(first, PAGES * page()) };
        view.write(0, noise(0, view.len())).unwrap();
        Self(view)
    }

    fn window(self, world: &World, bytes: Range<usize>) -> Result<Window<u8>> {
        // SAFETY: the tests stay within the pages, and write to them only between fences.
        unsafe { Window::create_raw(world, self.0.as_ptr().add(bytes.start), bytes.len()) }
    }

    /// `s` for each page that is shared, and `p` for each that is private.
    fn sharing(self) -> String {
        let maps = process::mappings();
        let of_page = |number| {
            maps.iter().find_map(|line| {
                let (start, rest) = line.split_once('-')?;
                let (end, rest) = rest.split_once(' ')?;
                let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
                rest.chars().nth(3).filter(|_| range.contains(&(self.0.as_ptr().addr() + number * page())))
            })
        };
        (0..PAGES).map(|number| of_page(number).unwrap()).collect()
    }

    /// Changes all of a window over `bytes`, by a put and then by a sum, and checks all the pages.
    fn exercise(self, window: &Window<u8>, bytes: Range<usize>) -> Result<()> {
        let (other, mut expected, data) = (1 - window.rank(), self.0.to_vec(), noise(bytes.start + 1, bytes.len()));
        let (mut epoch, mut seen) = (window.fence()?, vec![0; bytes.len()]);
        epoch.get(&mut seen, other, 0)?;
        assert_same(&seen, &expected[bytes.clone()]);
        epoch.put(data, other, 0)?;
        epoch.fence()?;
        epoch.accumulate(&vec![1; bytes.len()], other, 0, Op::Sum)?;
        epoch.close()?;
        expected.splice(bytes, data.iter().map(|byte| byte.wrapping_add(1)));
        assert_same(&self.0.to_vec(), &expected);
        Ok(())
    }

    fn free(self, window: Window<u8>) -> Result<()> {
        let before = self.0.to_vec();
        window.free()?;
        assert_same(&self.0.to_vec(), &before);
        Ok(())
    }
}

fn unaligned_edges_stay_private(world: &World) -> Result<()> {
    let (pages, page) = (Pages::on_heap(), page());
    for (bytes, sharing, paths) in [
        (page..7 * page, "pssssssp", &[Path::Mapped][..]),
        (page + 1..7 * page - 1, "ppsssspp", &[Path::PartlyMapped]),
        (5..2 * page, "pspppppp", &[Path::PartlyMapped]),
        (1..2 * page - 1, "pppppppp", &[Path::Copy, Path::Mailbox]),
    ] {
        let window = pages.window(world, bytes.clone())?;
        assert_eq!(pages.sharing(), sharing);
        assert!(paths.contains(&window.path(1 - world.rank())?));
        pages.exercise(&window, bytes)?;
        pages.free(window)?;
        assert_eq!(pages.sharing(), "pppppppp");
    }
    Ok(())
}

fn overlapping_windows_freed_in_either_order(world: &World) -> Result<()> {
    let (pages, page) = (Pages::on_heap(), page());
    let pairs = [[9..5 * page, 3 * page + 9..8 * page], [0..8 * page, page..2 * page], [page..2 * page, 0..8 * page]];
    for (ranges, first) in pairs.iter().flat_map(|ranges| [(ranges, 0), (ranges, 1)]) {
        let mut windows = vec![pages.window(world, ranges[0].clone())?, pages.window(world, ranges[1].clone())?];
        assert!(pages.sharing().contains("sssss"), "{}", pages.sharing());
        windows.iter().zip(ranges).try_for_each(|(window, bytes)| pages.exercise(window, bytes.clone()))?;
        pages.free(windows.remove(first))?;
        pages.exercise(&windows[0], ranges[1 - first].clone())?;
        pages.free(windows.remove(0))?;
        assert_eq!(pages.sharing(), "pppppppp");
    }
    Ok(())
}

fn regions_move_at_attach_and_back_at_detach(world: &World) -> Result<()> {
    let (pages, other, window) = (Pages::on_heap(), 1 - world.rank(), DynamicWindow::create_dynamic(world)?);
    for detached in [true, false] {
        // SAFETY: the range is within the pages, which are read only between fences.
        let mine = unsafe { window.attach_raw(pages.0.as_ptr().add(page() - 3), 2 * page() + 6) }?;
        let (theirs, epoch) = (world.all_gather(&mine)?[other as usize], window.fence()?);
        assert_eq!((&*pages.sharing(), window.path(other, theirs.byte_add(3))?), ("pssppppp", Path::Mapped));
        assert_ne!(window.path(other, theirs)?, Path::Mapped);
        // These lie half in a page that has moved.
        for edge in [0, 2 * page() - 2] {
            epoch.accumulate(&[u64::MAX], other, theirs.byte_add(edge), Op::BitXor)?;
        }
        epoch.close()?;
        let mut expected = noise(0, PAGES * page()).to_vec();
        if detached {
            window.detach_raw(mine)?;
            assert_eq!(pages.sharing(), "pppppppp");
            [page() - 3, 3 * page() - 5].iter().flat_map(|&at| at..at + 8).for_each(|at| expected[at] ^= 0xff);
        }
        assert_same(&pages.0.to_vec(), &expected);
    }
    window.free()?;
    assert_eq!(pages.sharing(), "pppppppp");
    Ok(())
}

/// A stack, a shared mapping, a file and locked pages would each lose their meaning.
fn memory_that_must_not_move(world: &World) -> Result<()> {
    use std::os::fd::AsRawFd;

    let (len, mut stack) = (PAGES * page(), [0u8; (PAGES + 1) << 16]);
    let file = tempfile::tempfile().unwrap();
    file.set_len(len as u64).unwrap();
    // SAFETY: each is a new mapping, or part of the array, which is not used again.
    let unmovable = unsafe {
        let map = |flags, descriptor| {
            let first = libc::mmap(std::ptr::null_mut(), len, libc::PROT_READ | libc::PROT_WRITE, flags, descriptor, 0);
            assert_ne!(first, libc::MAP_FAILED);
            Pages::at(first.cast())
        };
        let stack = stack.as_mut_ptr();
        [
            Pages::at(stack.add(stack.align_offset(page()))),
            map(libc::MAP_SHARED | libc::MAP_ANONYMOUS, -1),
            map(libc::MAP_SHARED, file.as_raw_fd()),
            map(libc::MAP_PRIVATE, file.as_raw_fd()),
            map(libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_LOCKED, -1),
        ]
    };
    for pages in unmovable {
        let before = pages.sharing();
        let window = pages.window(world, 0..len)?;
        assert_eq!(pages.sharing(), before);
        assert!(matches!(window.path(1 - world.rank())?, Path::Copy | Path::Mailbox));
        pages.exercise(&window, 0..len)?;
        pages.free(window)?;
    }
    Ok(())
}

fn buffers_that_are_unmapped_use_up_nothing(world: &World) -> Result<()> {
    const BUFFERS: usize = 400;
    let (window, len) = (DynamicWindow::create_dynamic(world)?, PAGES * page());
    let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the mapping is new. Each part is used once, and unmapped after its detach.
    unsafe {
        let all = libc::mmap(std::ptr::null_mut(), 2 * BUFFERS * len, access, kind, -1, 0).cast::<u8>();
        for index in 0..BUFFERS {
            let pages = Pages::at(all.add((2 * index + 1) * len));
            let address = window.attach_raw(pages.0.as_ptr(), len)?;
            assert_eq!(pages.sharing(), "ssssssss", "buffer {index}");
            window.detach_raw(address)?;
            libc::munmap(all.add(2 * index * len).cast(), 2 * len);
        }
    }
    Ok(window.free()?)
}

/// It uses up the process's allowance, so it comes last.
fn many_buffers_leave_few_mappings(world: &World) -> Result<()> {
    let (window, again) = (DynamicWindow::create_dynamic(world)?, Pages::on_heap());
    let visit = |pages: Pages| {
        // SAFETY: the pages are never released, and nothing writes to them.
        let address = unsafe { window.attach_raw(pages.0.as_ptr(), page()) }?;
        Ok::<_, osc::Error>((pages.sharing(), window.detach_raw(address)?).0)
    };
    visit(again)?;
    let before = process::mappings().len();
    for _ in 0..400 {
        visit(Pages::on_heap())?;
    }
    assert!(process::mappings().len() < before + 300);
    assert_eq!(visit(again)?, "sppppppp");
    Ok(window.free()?)
}
