//! Checking that the program's MPI is the one that the library was built for.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::sync::Once;

use crate::failure::stop;
use crate::ffi::*;

/// Stops the process if its MPI is not the one whose handles and constants were compiled in.
pub fn check_library() {
    static CHECKED: Once = Once::new();
    CHECKED.call_once(check);
}

fn check() {
    let (mut text, mut version, mut ignored) = (vec![0u8; 1 << 16], 0, 0);
    // SAFETY: both may be called at any time, in every ABI, and no MPI's description is this long.
    unsafe {
        PMPI_Get_library_version(text.as_mut_ptr().cast(), &raw mut ignored);
        PMPI_Get_version(&raw mut version, &raw mut ignored);
    }
    let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
    let libraries = mpi_libraries();
    let found = if text.contains("Open MPI") != cfg!(open_mpi) || version != MPI_VERSION {
        text.split([',', '\n']).next().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
    } else if libraries.len() > 1 {
        format!("another MPI as well ({})", Vec::from_iter(libraries).join(" and "))
    } else {
        return;
    };
    let family = if cfg!(open_mpi) { "Open MPI" } else { "MPICH" };
    stop(format_args!(
        "wrong MPI: libosc_mpi.so was built for {family} (MPI {MPI_VERSION}), but this program uses {found}; \
         rebuild the library with MPICC set to the program's mpicc"
    ));
}

/// The MPI libraries that are loaded. A program that loads its own late would be bound to ours by mistake.
fn mpi_libraries() -> BTreeSet<String> {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let is_mpi = |path: &&str| {
        let file = path.rsplit('/').next().unwrap_or_default();
        ["libmpi.so", "libmpich.so", "libmpi_abi.so"].iter().any(|name| file.starts_with(name))
    };
    maps.lines().filter_map(|line| line.get(line.find('/')?..)).filter(is_mpi).map(String::from).collect()
}
