//! `MPI_Comm_spawn`, whose children get the library and its settings too.
//!
//! A launcher gives children its own environment, not their parent's, and MPI has no portable way to add to it. So the
//! command is started through `env`.

use std::ffi::{CStr, CString, OsStr, OsString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::{env, fs};

use crate::failure::{Blame, Outcome, ask, passed_on};
use crate::ffi::*;
use crate::hints::info_value;

/// A command line in the form that MPI takes.
struct Command {
    program: *const c_char,
    arguments: Vec<*mut c_char>,
    /// What the pointers point to, where they are not the caller's.
    _strings: Vec<CString>,
}

impl Command {
    /// The caller's command under `env`; or as it is if it cannot be found, so that the host says so.
    unsafe fn new(program: *const c_char, arguments: *mut *mut c_char, info: MPI_Info) -> Outcome<Self> {
        let mut given = Vec::new();
        // SAFETY: the list is null or ends with a null pointer, and the program is null or a C string.
        let found = unsafe {
            while !arguments.is_null() && !arguments.add(given.len()).read().is_null() {
                given.push(arguments.add(given.len()).read());
            }
            if program.is_null() { None } else { find(OsStr::from_bytes(CStr::from_ptr(program).to_bytes()), info)? }
        };
        given.push(null_mut());
        // `env` would take a name with `=` in it for a setting.
        let Some(found) = found.filter(|path| !path.as_os_str().as_bytes().contains(&b'=')) else {
            return Ok(Self { program, arguments: given, _strings: Vec::new() });
        };
        let words = settings().into_iter().chain([found.into_os_string()]);
        let strings = Vec::from_iter(words.filter_map(|word| CString::new(word.as_bytes()).ok()));
        let arguments = strings.iter().map(|word| word.as_ptr().cast_mut()).chain(given).collect();
        Ok(Self { program: c"/usr/bin/env".as_ptr(), arguments, _strings: strings })
    }
}

/// Looks for a program where the hosts do: in the info's `path`, in `PATH`, and in the child's directory.
unsafe fn find(program: &OsStr, info: MPI_Info) -> Outcome<Option<PathBuf>> {
    // SAFETY: the caller vouches for the info.
    let (own_path, directory) = unsafe { (info_value(info, c"path")?, info_value(info, c"wdir")?) };
    let here = env::current_dir().unwrap_or_default();
    let mut places = Vec::new();
    if !program.as_bytes().contains(&b'/') {
        let lists = [own_path.map(OsString::from), env::var_os("PATH")];
        places.extend(lists.iter().flatten().flat_map(env::split_paths));
    }
    places.extend([directory.unwrap_or_default().into(), PathBuf::new()]);
    let runs =
        |path: &PathBuf| fs::metadata(path).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
    Ok(places.into_iter().map(|place| here.join(place).join(program)).find(runs))
}

/// `NAME=value` for the preloaded libraries, this one among them, and for each `OSC_` variable that is set.
fn settings() -> Vec<OsString> {
    let mut preload = OsString::from("LD_PRELOAD=");
    let (own, inherited) = (own_path(), env::var_os("LD_PRELOAD").unwrap_or_default());
    let others = inherited.as_bytes().split(|byte| b": ".contains(byte)).map(|name| Path::new(OsStr::from_bytes(name)));
    let is_own = |library: &Path| library.file_name() == own.file_name();
    let mut libraries = Vec::from_iter(others.filter(|library| !library.as_os_str().is_empty()));
    if !libraries.iter().any(|library| is_own(library)) {
        libraries.push(&own);
    }
    for library in libraries {
        preload.push(if is_own(library) { &own } else { library });
        preload.push(":");
    }
    let setting = |(mut name, value): (OsString, OsString)| {
        name.push("=");
        name.push(value);
        name
    };
    // A child may be on another node.
    let passed_on = |name: &OsString| name.as_bytes().starts_with(b"OSC_") && name != "OSC_NODE";
    env::vars_os().filter(|(name, _)| passed_on(name)).map(setting).chain([preload]).collect()
}

/// Where this library's file is.
fn own_path() -> PathBuf {
    // SAFETY: zeros are a valid answer, and the name is null or a C string of the dynamic linker's.
    let name = unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(own_path as *const _, &raw mut found);
        if found.dli_fname.is_null() { c"libosc_mpi.so" } else { CStr::from_ptr(found.dli_fname) }
    };
    let path = Path::new(OsStr::from_bytes(name.to_bytes()));
    fs::canonicalize(path).unwrap_or_else(|_| path.into())
}

/// Only the root's commands mean anything.
unsafe fn is_root(root: c_int, comm: MPI_Comm) -> Outcome<bool> {
    // SAFETY: the caller vouches for the communicator.
    Ok(comm != handles().comm_null && ask(|rank| unsafe { PMPI_Comm_rank(comm, rank) })? == root)
}

export! {
    fn MPI_Comm_spawn(
        program: *const c_char, arguments: *mut *mut c_char, count: c_int, info: MPI_Info,
        root: c_int, comm: MPI_Comm, children: *mut MPI_Comm, codes: *mut c_int,
    ) => Blame::Comm(comm), {
        let mut command = is_root(root, comm)?.then(|| Command::new(program, arguments, info)).transpose()?;
        let (program, arguments) = match &mut command {
            Some(command) => (command.program, command.arguments.as_mut_ptr()),
            None => (program, arguments),
        };
        passed_on(next!(PMPI_Comm_spawn(
            program => *const c_char, arguments => *mut *mut c_char, count => c_int, info => MPI_Info,
            root => c_int, comm => MPI_Comm, children => *mut MPI_Comm, codes => *mut c_int
        )))
    }

    fn MPI_Comm_spawn_multiple(
        len: c_int, programs: *mut *const c_char, arguments: *mut *mut *mut c_char, counts: *const c_int,
        infos: *const MPI_Info, root: c_int, comm: MPI_Comm, children: *mut MPI_Comm, codes: *mut c_int,
    ) => Blame::Comm(comm), {
        let rewritten = is_root(root, comm)? && len > 0 && !programs.is_null() && !infos.is_null();
        let mut commands = Vec::new();
        for index in 0..if rewritten { len as usize } else { 0 } {
            let own_arguments = if arguments.is_null() { null_mut() } else { *arguments.add(index) };
            commands.push(Command::new(*programs.add(index), own_arguments, *infos.add(index))?);
        }
        let mut all_programs = Vec::from_iter(commands.iter().map(|command| command.program));
        let mut all_arguments = Vec::from_iter(commands.iter_mut().map(|command| command.arguments.as_mut_ptr()));
        let (programs, arguments) =
            if rewritten { (all_programs.as_mut_ptr(), all_arguments.as_mut_ptr()) } else { (programs, arguments) };
        passed_on(next!(PMPI_Comm_spawn_multiple(
            len => c_int, programs => *mut *const c_char, arguments => *mut *mut *mut c_char, counts => *const c_int,
            infos => *const MPI_Info, root => c_int, comm => MPI_Comm, children => *mut MPI_Comm, codes => *mut c_int
        )))
    }
}
