//! Binds to the MPI that `MPICC`, or else `mpicc`, names.

use std::path::PathBuf;
use std::process::{self, Command};
use std::{env, fs, panic};

fn main() {
    if let Err(message) = build() {
        eprintln!("error: {message}");
        process::exit(1);
    }
}

/// The command line that the compiler wrapper would run.
fn wrapper_flags() -> Result<Vec<String>, String> {
    println!("cargo::rerun-if-env-changed=MPICC");
    let wrapper = env::var("MPICC").ok().filter(|name| !name.is_empty()).unwrap_or("mpicc".into());
    if !wrapper.contains('/') {
        println!("cargo::rerun-if-env-changed=PATH");
    }
    let advice = "install an MPI (Debian: libopenmpi-dev or libmpich-dev), or set MPICC to its C compiler wrapper";
    let output = Command::new(&wrapper).arg("-show").output();
    let output = output.map_err(|error| format!("cannot run {wrapper}: {error}; {advice}"))?;
    let flags = shlex::split(&String::from_utf8_lossy(&output.stdout)).filter(|_| output.status.success());
    flags.ok_or_else(|| {
        format!("`{wrapper} -show` failed: {}; {advice}", String::from_utf8_lossy(&output.stderr).trim())
    })
}

fn build() -> Result<(), String> {
    let flags = wrapper_flags()?;
    let with = |prefix: &'static str| flags.iter().filter_map(move |flag| flag.strip_prefix(prefix));
    println!("cargo::rerun-if-changed=c");
    for header in with("-I").map(|directory| PathBuf::from(directory).join("mpi.h")).filter(|path| path.exists()) {
        println!("cargo::rerun-if-changed={}", header.display());
    }

    // bindgen reports a missing libclang by panicking.
    panic::catch_unwind(bindgen::clang_version)
        .map_err(|_| "libclang is missing (Debian: libclang-dev; or set LIBCLANG_PATH)")?;
    let bindings = bindgen::builder()
        .header("c/host.h")
        .clang_args(with("-I").map(|directory| format!("-I{directory}")))
        .allowlist_function("PMPI_(Comm|Errhandler|Grequest|Group|Info|Session|Status|Type|Win)_.*")
        .allowlist_function("PMPI_(Allgather|Finalized|Get_(library_)?version|Ibarrier|Initialized|Iprobe|Send)")
        .allowlist_function("PMPI_(Error_class|Request_get_status_all)")
        // An error handler may throw.
        .override_abi(bindgen::Abi::CUnwind, "P?MPI_.*")
        .allowlist_item("(OSC|osc)_.*")
        // One host says `long` and another `ptrdiff_t`.
        .blocklist_type("MPI_Aint")
        .raw_line("pub type MPI_Aint = isize;")
        .prepend_enum_name(false)
        .layout_tests(false)
        .generate_comments(false)
        .generate()
        .map_err(|error| format!("cannot read mpi.h: {error}"))?
        .to_string();
    println!("cargo::rustc-check-cfg=cfg(open_mpi, large_counts, sessions, array_statuses)");
    for (name, sign) in [
        ("open_mpi", "ompi_communicator_t"),
        ("large_counts", "PMPI_Type_get_contents_c"),
        ("sessions", "PMPI_Session_init"),
        ("array_statuses", "PMPI_Request_get_status_all"),
    ] {
        if bindings.contains(sign) {
            println!("cargo::rustc-cfg={name}");
        }
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    // The library's names for constants are the standard's.
    fs::write(out.join("bindings.rs"), bindings.replace("OSC_MPI_", "MPI_"))
        .map_err(|error| format!("cannot write the bindings: {error}"))?;

    cc::Build::new()
        .files(["c/host.c", "c/kernels.c"])
        .includes(with("-I"))
        .flag("-fvisibility=hidden")
        .try_compile("osc_mpi_host")
        .map_err(|error| format!("cannot compile against mpi.h: {error}"))?;
    for directory in with("-L") {
        println!("cargo::rustc-link-search=native={directory}");
        println!("cargo::rustc-link-arg=-Wl,-rpath,{directory}");
    }
    with("-l").for_each(|library| println!("cargo::rustc-link-lib=dylib={library}"));
    Ok(())
}
