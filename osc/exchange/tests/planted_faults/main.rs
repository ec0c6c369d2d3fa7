//! Shows that the simulator can fail: a copy of this crate gets one fault at a time, and some seed must find each.
//!
//! It takes minutes, so it runs only with `--ignored`. `OSC_SIM_FAULT` chooses the faults whose names contain it.

mod table;

use std::path::Path;
use std::process::{Command, Output};
use std::time::Instant;
use std::{env, fs};

use crate::table::{FAULTS, Fault};

/// For one build and its seeds.
const DEADLINE: &str = "300s";

/// As many as an ordinary run has, so that it would find each fault too.
const SEEDS: &str = "0..5000";

/// Building takes longer than the few seeds that most faults need, so the copy is built for a quick turn.
const PROFILE: &str = "[profile.dev]\nopt-level = 0\ndebug = false\n";

fn package() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn copy_tree(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap() {
        let entry = entry.unwrap();
        if entry.file_type().unwrap().is_dir() {
            copy_tree(&entry.path(), &to.join(entry.file_name()));
        } else {
            fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}

/// Makes a workspace of this crate alone, with the real one's versions.
fn copy_crate(to: &Path) {
    copy_tree(&package().join("src"), &to.join("src"));
    copy_tree(&package().join("tests/simulation"), &to.join("tests/simulation"));
    let root = package().join("../..");
    fs::copy(root.join("Cargo.lock"), to.join("Cargo.lock")).unwrap();

    let mut manifest = sections(&package().join("Cargo.toml"), |name| name != "[dev-dependencies]");
    manifest += &sections(&root.join("Cargo.toml"), |name| name.starts_with("[workspace."));
    fs::write(to.join("Cargo.toml"), manifest + PROFILE).unwrap();
}

/// The sections of a manifest whose headings are wanted.
fn sections(manifest: &Path, is_wanted: impl Fn(&str) -> bool) -> String {
    let mut kept = String::new();
    let mut keeps = false;
    for line in fs::read_to_string(manifest).unwrap().lines() {
        if line.starts_with('[') {
            keeps = is_wanted(line);
        }
        if keeps {
            kept += line;
            kept += "\n";
        }
    }
    kept
}

fn simulate(copy: &Path, seeds: &str) -> Output {
    Command::new("timeout")
        .args([DEADLINE, env!("CARGO"), "test", "--offline", "--test", "simulation", "every_seed"])
        .current_dir(copy)
        .env("CARGO_TARGET_DIR", copy.join("target"))
        .env("CARGO_INCREMENTAL", "1")
        .env("OSC_SIM_SEEDS", seeds)
        .env("RUST_BACKTRACE", "0")
        .env_remove("OSC_SIM_TRACE")
        .output()
        .unwrap()
}

fn source_of(fault: &Fault) -> String {
    fs::read_to_string(package().join("src").join(fault.file)).unwrap()
}

/// The fault's file, with the fault in it.
fn planted(fault: &Fault) -> String {
    let source = source_of(fault);
    assert_eq!(source.matches(fault.old).count(), 1, "the text of \"{}\" must be in {} once", fault.name, fault.file);
    source.replace(fault.old, fault.new)
}

/// The seed that has failed, and the check. `None` also if the build has failed, or the deadline has passed.
fn finding(output: &Output) -> Option<String> {
    let text = String::from_utf8_lossy(&output.stdout);
    let seed = text.lines().find_map(|line| line.split_once(" fails: OSC_SIM_SEEDS="))?.0;
    let check = text.lines().skip_while(|line| !line.contains("panicked at")).nth(1)?;
    Some(format!("{seed}: {check:.110}"))
}

#[test]
fn every_fault_fits_the_source() {
    for fault in FAULTS {
        planted(fault);
    }
}

#[test]
#[ignore = "builds the simulator once for each fault"]
fn the_simulator_finds_every_fault() {
    let directory = tempfile::tempdir().unwrap();
    let copy = directory.path();
    copy_crate(copy);
    let clean = simulate(copy, "0..100");
    assert!(clean.status.success(), "the copy fails with no fault: {}", String::from_utf8_lossy(&clean.stderr));

    let chosen = env::var("OSC_SIM_FAULT").unwrap_or_default();
    let mut missed = Vec::new();
    for edits in FAULTS.chunk_by(|one, next| one.name == next.name).filter(|edits| edits[0].name.contains(&chosen)) {
        let name = edits[0].name;
        let start = Instant::now();
        for edit in edits {
            fs::write(copy.join("src").join(edit.file), planted(edit)).unwrap();
        }
        let output = simulate(copy, SEEDS);
        for edit in edits {
            fs::write(copy.join("src").join(edit.file), source_of(edit)).unwrap();
        }
        if let Some(finding) = finding(&output) {
            println!("{name} ({} s): {finding}", start.elapsed().as_secs());
        } else {
            println!("{name}: MISSED, {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
            missed.push(name);
        }
    }
    assert!(missed.is_empty(), "no seed has found these faults: {missed:#?}");
}
