//! Binds to the MPI that `MPICC`, `MPI_PKG_CONFIG` or `CRAY_MPICH_DIR` names, or else to `mpicc`'s.

use std::path::PathBuf;
use std::process::{self, Command};
use std::{env, fs, panic};

fn main() {
    if let Err(message) = build() {
        eprintln!("error: {message}");
        process::exit(1);
    }
}

const ADVICE: &str = "install an MPI (Debian: libopenmpi-dev or libmpich-dev), or set MPICC to its C compiler wrapper";

fn variable(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// The compiler's and linker's flags for the MPI.
fn mpi_flags() -> Result<Vec<String>, String> {
    let wrapper = variable("MPICC");
    let package = variable("MPI_PKG_CONFIG");
    let cray = variable("CRAY_MPICH_DIR").map(|directory| format!("{directory}/lib/pkgconfig/mpich.pc"));
    match (wrapper, package.or(cray)) {
        (None, None) => wrapper_flags("mpicc"),
        (None, Some(package)) => package_flags(&package),
        (Some(wrapper), None) => wrapper_flags(&wrapper),
        // Cray's users set MPICC to `cc`, which has no `-show`.
        (Some(wrapper), Some(package)) => wrapper_flags(&wrapper).or_else(|_| package_flags(&package)),
    }
}

/// The command line that the compiler wrapper would run.
fn wrapper_flags(wrapper: &str) -> Result<Vec<String>, String> {
    if !wrapper.contains('/') {
        println!("cargo::rerun-if-env-changed=PATH");
    }
    // Intel's wrapper, as pip installs it, learns its own place only from this.
    println!("cargo::rerun-if-env-changed=I_MPI_ROOT");
    let flags = printed_words(wrapper, &["-show"]).map_err(|error| format!("{error}; {ADVICE}"))?;
    if flags.iter().any(|flag| flag.contains("I_MPI_SUBSTITUTE_INSTALLDIR")) {
        return Err(format!("{wrapper} does not know where Intel MPI is; set I_MPI_ROOT to its prefix"));
    }
    Ok(flags)
}

/// The flags of a pkg-config package or file.
fn package_flags(package: &str) -> Result<Vec<String>, String> {
    println!("cargo::rerun-if-env-changed=PKG_CONFIG_PATH");
    let program = variable("PKG_CONFIG").unwrap_or("pkg-config".into());
    printed_words(&program, &["--cflags", "--libs", package])
        .map_err(|error| format!("{error}; correct MPI_PKG_CONFIG or CRAY_MPICH_DIR, or set MPICC"))
}

fn printed_words(program: &str, arguments: &[&str]) -> Result<Vec<String>, String> {
    let output = Command::new(program).args(arguments).output();
    let output = output.map_err(|error| format!("cannot run {program}: {error}"))?;
    let words = shlex::split(&String::from_utf8_lossy(&output.stdout)).filter(|_| output.status.success());
    let complaint = String::from_utf8_lossy(&output.stderr);
    words.ok_or_else(|| format!("`{program} {}` failed: {}", arguments.join(" "), complaint.trim()))
}

/// Makes one word of an option and its value, as `-DNAME` of `-D NAME`.
fn join_values(words: Vec<String>) -> Vec<String> {
    let mut flags: Vec<String> = Vec::new();
    for word in words {
        match flags.last_mut() {
            Some(option) if matches!(option.as_str(), "-D" | "-U" | "-I" | "-L" | "-l") => option.push_str(&word),
            _ => flags.push(word),
        }
    }
    flags
}

fn build() -> Result<(), String> {
    let flags = join_values(mpi_flags()?);
    let with = |prefix: &'static str| flags.iter().filter_map(move |flag| flag.strip_prefix(prefix));
    // A macro can select another ABI in the same mpi.h, as MPICH's MPI_ABI does.
    let preprocessor = Vec::from_iter(flags.iter().filter(|flag| matches!(flag.get(..2), Some("-I" | "-D" | "-U"))));
    println!("cargo::rerun-if-changed=c");
    for header in with("-I").map(|directory| PathBuf::from(directory).join("mpi.h")).filter(|path| path.exists()) {
        println!("cargo::rerun-if-changed={}", header.display());
    }

    // bindgen reports a missing libclang by panicking.
    panic::catch_unwind(bindgen::clang_version)
        .map_err(|_| "libclang is missing (Debian: libclang-dev; or set LIBCLANG_PATH)")?;
    let bindings = bindgen::builder()
        .header("c/host.h")
        .clang_args(&preprocessor)
        .allowlist_function("PMPI_(Comm|Errhandler|Grequest|Group|Info|Session|Status|Type|Win)_.*")
        .allowlist_function(
            "PMPI_(Allgather|Allreduce|Finalized|Get_(library_)?version|Ibarrier|Initialized|Iprobe|Irecv|Send)",
        )
        .allowlist_function("PMPI_(Abi_get_version|Error_class|File_get_errhandler|Request_get_status_all)")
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
    println!("cargo::rustc-check-cfg=cfg(open_mpi, standard_abi, large_counts, sessions, array_statuses)");
    for (name, sign) in [
        ("open_mpi", "ompi_communicator_t"),
        ("standard_abi", "OSC_MPI_ABI_VERSION"),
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
        .flags(&preprocessor)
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
