//! Any messages that bear a window's token leave all memory outside the window alone, and the window can be dropped.

#![no_main]

#[path = "../../tests/src/rng.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod rng;
#[path = "../../tests/src/sim/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod sim;

use osc::internal::exchange::wire::{Message, PREFIX};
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
            let ((mut packet, address), mut rest) = (node.next_headers(0), &input[..]);
            while let Some(message) = rest.split_off_first().and_then(|&len| rest.split_off(..usize::from(len))) {
                let mut bytes =
                    [&sim::encode_packet((packet, address), &Message::Ping)[..PREFIX - 4], message].concat();
                sim::set_length(&mut bytes);
                node.inject(0, &bytes);
                // One that is malformed does not take its place in the stream.
                packet.sequence += u64::from(Message::decode(&bytes[size_of_val(&packet)..], 4000).is_some());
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
