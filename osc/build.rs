//! Names the system package that the feature `mpi` lacks. rsmpi's own build would fail too, but names none.
//!
//! Cargo cannot be made to run this before rsmpi's script, so it is certain to be heard only with `--keep-going`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "mpi")]
    {
        // These are the searches that rsmpi and bindgen make, so they refuse nothing that would have built.
        if let Err(attempts) = build_probe_mpi::probe() {
            println!("cargo::error=no MPI library was found (Debian: libopenmpi-dev or libmpich-dev; or set MPICC)");
            attempts.iter().for_each(|attempt| eprintln!("{attempt}"));
        }
        if clang_sys::load().is_err() {
            println!("cargo::error=libclang is missing (Debian: libclang-dev; or set LIBCLANG_PATH)");
        }
    }
}
