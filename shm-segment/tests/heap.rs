//! The heap, file mappings and remapping, as one process sees them.

use std::os::unix::fs::MetadataExt;
use std::slice;

use memmap2::MmapMut;
use parking_lot::Mutex;
use shm_segment::{Block, Error, FileMapping, Heap, Lender, NotFreed, Place, Remapped};

/// The tests measure the one heap, so they take turns.
static TURN: Mutex<()> = Mutex::new(());

fn heap() -> &'static Heap {
    Heap::global().unwrap()
}

fn bytes(block: &mut Block) -> &mut [u8] {
    // SAFETY: the block is ours alone.
    unsafe { slice::from_raw_parts_mut(block.as_ptr(), block.len()) }
}

fn resident() -> u64 {
    std::fs::metadata(format!("/proc/self/fd/{}", heap().segment().handle().fd)).unwrap().blocks() * 512
}

fn heap_mappings() -> usize {
    std::fs::read_to_string("/proc/self/maps").unwrap().matches("memfd:osc").count()
}

#[test]
fn reused_memory_is_zeroed_and_aligned() {
    let _turn = TURN.lock();
    for round in 0..4 {
        let sizes = [0, 1, 63, 4095, 4097, 10_000, 200_000, 5 << 20].map(|len| len + round * 8);
        let blocks = sizes.into_iter().flat_map(|len| [1, 4096, 1 << 21].map(|align| (len, align)));
        let blocks = Vec::from_iter(blocks.map(|(len, align)| {
            let mut block = heap().allocate(len, align).unwrap();
            assert_eq!(block.as_ptr().addr() % align, 0);
            assert_eq!(heap().segment().offset_of(block.as_ptr().addr()), Some(block.offset()));
            let place = Place::of(block.offset());
            assert_eq!((heap().segment().at(place), place.offset()), (Some(block.as_ptr()), block.offset()));
            assert!(bytes(&mut block) == vec![0; len]);
            bytes(&mut block).fill(0xff);
            block
        }));
        drop(blocks);
    }
}

#[test]
fn small_blocks_share_mappings_and_return_their_pages() {
    let _turn = TURN.lock();
    heap().trim();
    let (before, mappings) = (resident(), heap_mappings());
    let blocks = Vec::from_iter((0..100_000).map(|_| heap().allocate(200, 8).unwrap()));
    assert!(resident() >= before + (18 << 20));
    assert!(heap_mappings() <= mappings + 4);
    drop(blocks);
    heap().trim();
    assert!(resident() <= before + (1 << 20));
}

#[test]
fn pages_come_at_first_touch() {
    let _turn = TURN.lock();
    heap().trim();
    let (before, mut block) = (resident(), heap().allocate(1 << 30, 4096).unwrap());
    assert!(resident() <= before + 8192);
    bytes(&mut block)[500 << 20] = 1;
    assert!((before + 1..=before + (4 << 20)).contains(&resident()));
}

fn malloc_and_fill(len: usize, value: u8) -> *mut u8 {
    let block = heap().malloc(len, 1).unwrap();
    // SAFETY: the block is that long, and ours alone.
    unsafe { block.write_bytes(value, len) };
    block
}

fn free(block: *mut u8) -> Result<(), NotFreed> {
    // SAFETY: no test uses a block after this.
    unsafe { heap().free(block) }
}

#[test]
fn freed_blocks_of_every_size_come_back_with_their_pages() {
    let _turn = TURN.lock();
    for len in [64, 5000, 200_000, 3 << 20, 40 << 20] {
        heap().trim();
        let first = malloc_and_fill(len, 7);
        free(first).unwrap();
        // A smaller one fits in its place too.
        for len in [len, len.min(len / 3 + (200 << 10))] {
            let again = heap().malloc(len, 1).unwrap();
            // SAFETY: the block is that long, and ours alone.
            assert!(unsafe { slice::from_raw_parts(again, len) } == vec![7; len], "{len} bytes were not reused");
            free(again).unwrap();
        }
    }
}

#[test]
fn what_is_retained_is_bounded() {
    let _turn = TURN.lock();
    heap().trim();
    let before = resident();
    let blocks = Vec::from_iter((0..40).map(|_| malloc_and_fill(8 << 20, 1)));
    blocks.into_iter().for_each(|block| free(block).unwrap());
    assert!(resident() <= before + (258 << 20), "{} bytes are still in use", resident() - before);
}

#[test]
fn an_address_that_is_not_a_live_block_is_not_freed() {
    let _turn = TURN.lock();
    for len in [256, 1 << 20] {
        let (block, other) = (malloc_and_fill(len, 1), heap().allocate(len, 8).unwrap());
        for address in [block.wrapping_add(1), block.wrapping_add(64), other.as_ptr()] {
            assert_eq!(free(address), Err(NotFreed::NotAllocated));
        }
        assert_eq!([free(block), free(block)], [Ok(()), Err(NotFreed::NotAllocated)]);
    }
    assert_eq!(free(&mut 0), Err(NotFreed::Foreign));
}

#[test]
fn threads_that_pass_blocks_around_never_get_one_twice() {
    let _turn = TURN.lock();
    let slots = [const { Mutex::new(None::<(usize, usize, u8)>) }; 32];
    let check_and_free = |(address, len, value): (usize, usize, u8)| {
        let block = std::ptr::with_exposed_provenance_mut(address);
        // SAFETY: the block is that long, and has been taken out of its slot.
        assert!(unsafe { slice::from_raw_parts(block, len) } == vec![value; len]);
        free(block).unwrap();
    };
    let churn = |mut state: usize| {
        for turn in 0..3000 {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            let (len, align) = ((state >> 20) % (1 << ((state >> 40) % 21)), 1 << ((state >> 50) % 14));
            let block = heap().malloc(len, align).unwrap();
            assert_eq!(block.addr() % align.max(64), 0);
            // SAFETY: the block is that long, and ours alone.
            unsafe { block.write_bytes(state as u8, len) };
            let earlier = slots[state >> 59].lock().replace((block.expose_provenance(), len, state as u8));
            earlier.into_iter().for_each(check_and_free);
            if turn % 1000 == 0 {
                heap().trim();
            }
        }
    };
    std::thread::scope(|threads| (0..4).for_each(|seed| _ = threads.spawn(move || churn(seed))));
    slots.into_iter().filter_map(Mutex::into_inner).for_each(check_and_free);
}

#[test]
fn more_than_there_is_is_refused_without_using_any() {
    let _turn = TURN.lock();
    let before = resident();
    for len in [16 << 40, usize::MAX] {
        assert!(matches!(heap().allocate(len, 8), Err(Error::Shortage { .. })));
    }
    assert!(resident() <= before);
}

#[test]
fn a_file_keeps_its_contents_and_its_size() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data");
    let file = FileMapping::create(&path, 5000).unwrap();
    assert!(FileMapping::create(&path, 5000).unwrap_err().to_string().contains("another window"));
    // SAFETY: the last byte of the mapping.
    unsafe { file.as_ptr().add(4999).write(7) };
    file.persist().unwrap();
    drop(file);
    assert_eq!(FileMapping::create(&path, 10).unwrap_err(), Error::FileSize { found: 5000, wanted: 10 });
    assert_eq!(std::fs::read(&path).unwrap()[4998..], [0, 7]);
    let huge = folder.path().join("huge");
    assert!(FileMapping::create(&huge, 1 << 60).is_err() && !huge.exists());
}

#[test]
fn a_borrowed_file_does_not_keep_its_owner_s_lock() {
    let (folder, lender) = (tempfile::tempdir().unwrap(), Lender::start().unwrap());
    let path = folder.path().join("data");
    let file = FileMapping::create(&path, 10).unwrap();
    file.offer(&path, &lender).unwrap();
    let borrowed = FileMapping::borrow(file.handle().unwrap(), lender.invitation()).unwrap();
    drop(file);
    let again = FileMapping::create(&path, 10).unwrap();
    // SAFETY: the first byte of each mapping.
    unsafe {
        borrowed.as_ptr().write_volatile(7);
        assert_eq!(again.as_ptr().read_volatile(), 7);
    }
}

fn remap(memory: &mut [u8]) -> Option<Remapped> {
    let start = memory.as_mut_ptr().expose_provenance();
    // SAFETY: every caller drops the result before the memory, and has no other thread that writes to it.
    unsafe { Remapped::new(start..start + memory.len()) }.unwrap()
}

#[test]
fn whole_pages_move_and_come_back_private() {
    let _turn = TURN.lock();
    let page = rustix::param::page_size();
    let mut memory = MmapMut::map_anon(8 * page).unwrap();
    memory.fill(3);
    let start = memory.as_ptr().addr();
    let moved = remap(&mut memory[1..7 * page + 1]).unwrap();
    assert_eq!(moved.pages(), start + page..start + 7 * page);
    let mappings = heap_mappings();
    // SAFETY: the first moved byte, through the heap's own mapping.
    unsafe { heap().segment().pointer(moved.offset(), 1).unwrap().write_volatile(9) };
    drop(moved);
    assert_eq!(heap_mappings(), mappings - 1);
    assert_eq!(std::hint::black_box(&memory)[page - 1..page + 2], [3, 9, 3]);
}

#[test]
fn stacks_files_locked_and_partial_pages_stay() {
    let _turn = TURN.lock();
    let len = 4 * rustix::param::page_size();
    let mut stack = [0; 256 << 10];
    assert!(remap(&mut stack).is_none());
    assert!(std::thread::scope(|scope| scope.spawn(|| remap(&mut stack).is_none()).join().unwrap()));

    let file = tempfile::tempfile().unwrap();
    file.set_len(len as u64).unwrap();
    // SAFETY: nobody else has the file.
    assert!(remap(&mut unsafe { memmap2::MmapOptions::new().map_copy(&file) }.unwrap()).is_none());

    let mut memory = MmapMut::map_anon(len).unwrap();
    assert!(remap(&mut memory[1..len / 4 + 1]).is_none());
    memory.lock().unwrap();
    assert!(remap(&mut memory).is_none());
}

#[test]
fn below_the_break_only_plain_pages_move() {
    let _turn = TURN.lock();
    let page = rustix::param::page_size();
    let file = tempfile::tempfile().unwrap();
    file.set_len(page as u64).unwrap();
    // SAFETY: the new pages are ours for good. Only the main thread's `malloc` moves the break, and it is waiting.
    unsafe {
        let room = libc::sbrk(9 * page as isize).cast::<u8>();
        let nth = |number: usize| room.add(room.align_offset(page) + number * page);
        let flags = libc::MAP_FIXED | libc::MAP_SHARED;
        let descriptor = std::os::fd::AsRawFd::as_raw_fd(&file);
        libc::mmap(nth(2).cast(), page, libc::PROT_READ | libc::PROT_WRITE, flags, descriptor, 0);
        libc::mprotect(nth(4).cast(), page, libc::PROT_READ);
        libc::mlock(nth(6).cast(), page);
        let moves = |number| {
            let start = nth(number).expose_provenance();
            Remapped::new(start..start + 2 * page).unwrap().is_some()
        };
        assert_eq!([0, 1, 3, 5].map(moves), [true, false, false, false]);
    }
}
