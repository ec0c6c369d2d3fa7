//! A panic while serving stops the process, where unwinding would leave a rank that looks alive but serves nobody.

use std::sync::Arc;
use std::time::Duration;

use osc::Ending;
use osc::internal::transport::link::Failure;
use osc::internal::transport::port::{Handler, Route, Source};
use osc::internal::transport::wire::{Header, Purpose};
use osc_tests::Ranks;
use osc_tests::sim::{Weather, simulate};

struct Faulty;

impl Handler for Faulty {
    fn has_lost(&self, _: osc::Rank) -> bool {
        false
    }

    fn receive(&self, _: Source, _: Header, _: &[u8]) -> bool {
        panic!("on purpose")
    }

    fn undelivered(&self, _: Header, _: &Route, _: Failure) {}

    fn tick(&self) -> Option<Duration> {
        None
    }

    fn outlived(&self) {}
}

#[test]
fn a_handler_that_panics_stops_the_process() {
    // Either the agent meets the message, or a thread that polls may.
    for polls in [false, true] {
        let job = Ranks::new(1).deadline(Duration::from_secs(20)).spawn(|_| {
            // SAFETY: the call takes no pointers, and only keeps the abort from leaving a core file.
            unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0) };
            simulate(1, Weather::CALM, move |node| {
                let (port, header) = (osc::Bootstrap::port(node).unwrap(), node.header(Purpose::Request, 1));
                port.insert(header.token, Arc::new(Faulty));
                node.inject(0, osc::bytemuck::bytes_of(&header));
                loop {
                    if polls {
                        port.poll();
                    } else {
                        std::thread::park();
                    }
                }
            });
            Ok(())
        });
        let Some(mut job) = job else { continue };
        assert_eq!(job.endings().to_vec(), [Ending::Signal(libc::SIGABRT)], "{}", job.report());
        assert!(job.stderr(0).contains("a panic while serving messages"), "{}", job.report());
    }
}
