//! `Layout::from_datatype`, in a singleton MPI process.
#![cfg(feature = "mpi")]

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use mpi::datatype::{Datatype, Equivalence, UncommittedUserDatatype, UserDatatype};
use osc::{Error, Layout};

fn offsets<T>(datatype: &impl Datatype) -> osc::Result<Vec<isize>> {
    Ok(Layout::from_datatype::<T>(datatype)?.blocks().flatten().collect())
}

fn check() {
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

/// Runs itself again, with MPI kept to the loopback interface and under a deadline.
#[test]
fn datatypes_become_layouts_of_whole_elements() {
    if std::env::var_os("DATATYPE_TEST_CHILD").is_some() {
        return check();
    }
    let interfaces = ["FI_TCP_IFACE", "FI_NET_IFACE", "FI_SOCKETS_IFACE", "FI_UDP_IFACE", "UCX_NET_DEVICES"];
    let mut child = Command::new(std::env::current_exe().unwrap())
        .arg("--nocapture")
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
    assert!(child.wait().unwrap().success());
}
