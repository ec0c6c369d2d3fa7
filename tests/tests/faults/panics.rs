//! A panic while serving stops the process, where unwinding would leave a rank that looks alive but serves nobody.

use std::time::Duration;

use osc::Ending;
use osc_tests::Ranks;
use osc_tests::sim::{Defect, Weather, simulate};

#[test]
fn a_panic_while_serving_stops_the_process() {
    // Either the agent meets the message, or a thread that polls may.
    for polls in [false, true] {
        let job = Ranks::new(1).deadline(Duration::from_secs(20)).spawn(|_| {
            // SAFETY: the call takes no pointers, and only keeps the abort from leaving a core file.
            unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0) };
            simulate(1, Weather::CALM, move |node| {
                let port = osc::Bootstrap::port(node).unwrap();
                node.spoil(Defect::Panics);
                node.inject(0, &[0]);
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
