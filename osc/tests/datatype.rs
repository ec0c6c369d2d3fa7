//! `Layout::from_datatype`, in a singleton MPI process.
#![cfg(feature = "mpi")]

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use mpi::datatype::{Datatype, Equivalence, UncommittedUserDatatype, UserDatatype};
use osc::{Error, Layout};

fn offsets<T>(datatype: &impl Datatype) -> osc::Result<Vec<isize>> {
    Ok(Layout::from_datatype::<T>(datatype)?.blocks().flatten().collect())
}

fn whole_elements() {
    let (double, int) = (f64::equivalent_datatype(), i32::equivalent_datatype());
    assert!(matches!(offsets::<f64>(&double), Err(Error::InvalidArgument { .. })));
    let _universe = mpi::initialize().unwrap();
    assert_eq!(offsets::<f64>(&double).unwrap(), [0]);
    assert_eq!(offsets::<f64>(&UserDatatype::vector(3, 2, -4, &double)).unwrap(), [0, 1, -4, -3, -8, -7]);
    let inner = UncommittedUserDatatype::indexed(&[1, 2], &[3, 0], &int);
    assert_eq!(offsets::<i32>(&UserDatatype::contiguous(2, &inner)).unwrap(), [3, 0, 1, 7, 4, 5]);
    let halves = UserDatatype::structured(&[1, 1, 1], &[16, 20, 0], &[int, int, double]);
    assert_eq!(offsets::<u64>(&halves).unwrap(), [2, 0]);
    assert_eq!(offsets::<f64>(&UserDatatype::contiguous(0, &double)).unwrap(), []);

    let misaligned = UserDatatype::heterogeneous_vector(2, 1, 12, &double);
    for refused in [offsets::<f64>(&misaligned), offsets::<f64>(&int), offsets::<()>(&int)] {
        assert!(matches!(refused, Err(Error::InvalidLayout { .. })));
    }
}

/// Each level moves the one below by an element. The host recurses to free a datatype, so they go from the top down.
fn nested(depth: usize, level: impl Fn(&UncommittedUserDatatype) -> UncommittedUserDatatype) {
    let _universe = mpi::initialize().unwrap();
    let mut levels = vec![UncommittedUserDatatype::vector(2, 1, 2, &i32::equivalent_datatype())];
    for below in 0..depth {
        levels.push(level(&levels[below]));
    }
    let top = levels.pop().unwrap().commit();
    assert_eq!(offsets::<i32>(&top).unwrap(), [depth as isize, depth as isize + 2]);
    drop(top);
    while levels.pop().is_some() {}
}

#[test]
fn datatypes_become_layouts_of_whole_elements() {
    in_a_process(whole_elements);
}

#[test]
fn twenty_thousand_levels_fit_a_thread_s_stack() {
    in_a_process(|| nested(20_000, |below| UncommittedUserDatatype::structured(&[1], &[4], &[below.as_ref()])));
}

/// Decoding each mention of a member would take 2^64 steps.
#[test]
fn a_member_that_every_level_lists_twice_is_decoded_once() {
    in_a_process(|| nested(64, |below| UncommittedUserDatatype::structured(&[1, 0], &[4, 0], &[below.as_ref(); 2])));
}

/// Runs this test again, alone, with MPI kept to the loopback interface and under a deadline.
fn in_a_process(body: impl FnOnce()) {
    const DONE: i32 = 42;
    if std::env::var_os("DATATYPE_TEST_CHILD").is_some() {
        body();
        std::process::exit(DONE);
    }
    let interfaces = ["FI_TCP_IFACE", "FI_NET_IFACE", "FI_SOCKETS_IFACE", "FI_UDP_IFACE", "UCX_NET_DEVICES"];
    let mut child = Command::new(std::env::current_exe().unwrap())
        .args(["--nocapture", "--exact", std::thread::current().name().unwrap()])
        .envs(interfaces.map(|name| (name, "lo")))
        .envs([("OMPI_MCA_btl", "self"), ("OMPI_MCA_oob_tcp_if_include", "lo"), ("DATATYPE_TEST_CHILD", "1")])
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let deadline = Instant::now() + Duration::from_secs(60);
    while child.try_wait().unwrap().is_none() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
    }
    child.kill().unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(DONE));
}
