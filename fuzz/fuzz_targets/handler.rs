//! Any messages that bear a window's token leave all memory outside the window alone, and the window can be dropped.

#![no_main]

#[path = "../../tests/src/rng.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod rng;
#[path = "../../tests/src/sim/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod sim;

use osc::bytemuck::bytes_of;
use osc::internal::transport::wire::{HEADER, Purpose};
use osc::{Assert, Window};

const LEN: usize = 200;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let input = input.to_vec();
    sim::simulate(3, sim::Weather::CALM, move |node| {
        let mut memory = vec![0u8; 3 * LEN];
        // SAFETY: the memory outlives the window and the network's use of it, and is not used meanwhile.
        let window = unsafe { Window::create_raw(node, memory[LEN..].as_mut_ptr(), LEN) }?;
        window.fence()?.close()?;
        node.barrier();
        if node.rank == 1 {
            // Each message is a byte of length, the header's last four bytes, and a body.
            let (header, mut rest) = (node.header(Purpose::Request, 1), &input[..]);
            while let Some(message) = rest.split_off_first().and_then(|&len| rest.split_off(..usize::from(len))) {
                node.inject(0, &[&bytes_of(&header)[..HEADER - 4], message].concat());
            }
        }
        node.barrier();
        if node.rank == 2 {
            // Its answer shows that the handler has survived them all.
            window.lock_all_with(Assert::NO_CHECK)?.get(&mut [0], 0, 0)?;
        }
        node.barrier();
        drop(window);
        assert!(memory[..LEN].iter().chain(&memory[2 * LEN..]).all(|&byte| byte == 0));
        Ok(())
    });
});
