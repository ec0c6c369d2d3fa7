//! The real protocol in large windows, in one thread and virtual time: its tree under random programs, and what each
//! rank pays as the job grows. `OSC_TEST_FULL=1` runs more seeds, and goes up to 65,536 ranks.

mod job;
#[allow(dead_code, reason = "it is the simulator's")]
#[path = "../simulation/lock.rs"]
mod lock;
mod part;
mod programs;
#[allow(dead_code, reason = "it is the simulator's")]
#[path = "../simulation/random.rs"]
mod random;
mod scale;

fn is_full() -> bool {
    std::env::var_os("OSC_TEST_FULL").is_some_and(|value| value == "1")
}
