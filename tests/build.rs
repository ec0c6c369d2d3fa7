//! Takes the Rust blocks out of the manual: all of them to be compiled as doctests, and the README's first to be run.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn blocks(page: &Path) -> io::Result<Vec<String>> {
    let text = fs::read_to_string(page)?;
    Ok(text.split("\n```rust\n").skip(1).filter_map(|rest| Some(rest.split_once("\n```")?.0.to_owned())).collect())
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=../README.md\ncargo::rerun-if-changed=../docs");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    let mut pages = fs::read_dir("../docs")?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    pages.retain(|page| page.extension().is_some_and(|extension| extension == "md"));
    pages.sort();
    pages.insert(0, "../README.md".into());

    let mut manual = String::new();
    for page in &pages {
        manual.extend(blocks(page)?.iter().map(|block| format!("```no_run\n{block}\n```\n\n")));
    }
    fs::write(out.join("manual.md"), manual)?;
    fs::write(out.join("readme.rs"), blocks(&pages[0])?.first().expect("the README has a Rust block"))
}
