//! Info keys. The engine keeps full ordering and atomicity whatever is promised, so most are only remembered.

use std::ffi::{CStr, c_int};

use osc::internal::settings::Engine;

use crate::failure::{Outcome, ask};
use crate::ffi::*;

/// Who serves the window.
pub const ENGINE: &CStr = c"osc_engine";
/// The kinds of memory that the program promises to keep to.
pub const ASSERTED_KINDS: &CStr = c"mpi_assert_memory_alloc_kinds";
/// Those that an object takes.
pub const SUPPORTED_KINDS: &CStr = c"mpi_memory_alloc_kinds";

struct Key {
    name: &'static CStr,
    default: Option<&'static str>,
    is_valid: fn(&str) -> bool,
}

const fn boolean(name: &'static CStr) -> Key {
    Key { name, default: Some("false"), is_valid: |value| matches!(value, "true" | "false") }
}

const NONCONTIGUOUS: usize = 0;
const ALIGNMENT: usize = 1;
/// The keys before this one say how the window was made, and cannot change once it exists.
const FIRST_CHANGEABLE: usize = 3;

const KEYS: [Key; 10] = [
    boolean(c"alloc_shared_noncontig"),
    Key {
        name: c"mpi_minimum_memory_alignment",
        default: None,
        is_valid: |value| value.parse().is_ok_and(usize::is_power_of_two),
    },
    Key { name: ENGINE, default: None, is_valid: |value| Engine::named(value).is_some() },
    boolean(c"no_locks"),
    boolean(c"same_size"),
    boolean(c"same_disp_unit"),
    Key {
        name: c"accumulate_ordering",
        default: Some("rar,raw,war,waw"),
        is_valid: |value| {
            value == "none" || value.split(',').all(|one| ["rar", "raw", "war", "waw"].contains(&one.trim()))
        },
    },
    Key {
        name: c"accumulate_ops",
        default: Some("same_op_no_op"),
        is_valid: |value| matches!(value, "same_op" | "same_op_no_op"),
    },
    Key { name: c"mpi_accumulate_granularity", default: Some("0"), is_valid: |value| value.parse::<u64>().is_ok() },
    Key { name: ASSERTED_KINDS, default: None, is_valid: |value| !value.is_empty() && are_cpu_kinds(value) },
];

/// Whether a list such as `mpi:alloc_mem,system` has only the standard's own kinds, which the processor can reach.
pub fn are_cpu_kinds(list: &str) -> bool {
    let mut kinds = list.split(',').map(|kind| kind.split(':').next().unwrap_or_default().trim());
    kinds.all(|kind| ["", "mpi", "system"].iter().any(|known| known.eq_ignore_ascii_case(kind)))
}

/// The value of a key, if the info is not `MPI_INFO_NULL` and has one.
pub unsafe fn info_value(info: MPI_Info, key: &CStr) -> Outcome<Option<String>> {
    if info == handles().info_null {
        return Ok(None);
    }
    let (mut text, room) = ([0u8; MPI_MAX_INFO_VAL as usize + 1], MPI_MAX_INFO_VAL - 1);
    // SAFETY: the caller vouches for the info, and `text` has room for the value and its end.
    let found = ask(|found| unsafe { PMPI_Info_get(info, key.as_ptr(), room, text.as_mut_ptr().cast(), found) })?;
    Ok((found != 0).then(|| CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into_owned()))
}

/// The valid values that the program has given, by key.
#[derive(Default)]
pub struct Hints([Option<String>; KEYS.len()]);

impl Hints {
    pub unsafe fn at_creation(info: MPI_Info, flavour: c_int) -> Outcome<Self> {
        let mut hints = Self::default();
        // SAFETY: the caller's promise.
        unsafe { hints.update(info, 0) }?;
        if !matches!(flavour, MPI_WIN_FLAVOR_ALLOCATE | MPI_WIN_FLAVOR_SHARED) {
            hints.0[ALIGNMENT] = None;
        }
        Ok(hints)
    }

    /// Takes the values that may change once the window exists.
    pub unsafe fn change(&mut self, info: MPI_Info) -> Outcome {
        // SAFETY: the caller vouches for the info.
        unsafe { self.update(info, FIRST_CHANGEABLE) }
    }

    /// Each key that has a value, given or by default.
    pub fn in_use(&self) -> impl Iterator<Item = (&CStr, &str)> {
        KEYS.iter().zip(&self.0).filter_map(|(key, value)| Some((key.name, value.as_deref().or(key.default)?)))
    }

    unsafe fn update(&mut self, info: MPI_Info, first: usize) -> Outcome {
        for (key, slot) in KEYS.iter().zip(&mut self.0).skip(first) {
            // SAFETY: the caller vouches for the info.
            let value = unsafe { info_value(info, key.name) }?;
            if let Some(value) = value.as_deref().map(str::trim).filter(|value| (key.is_valid)(value)) {
                *slot = Some(value.into());
            }
        }
        Ok(())
    }

    pub fn is_contiguous(&self) -> bool {
        self.0[NONCONTIGUOUS].as_deref() != Some("true")
    }

    /// Whether the window is a shared one whose parts are not contiguous. Hosts give an empty part of that a null base.
    pub fn is_apart(&self, flavour: c_int) -> bool {
        flavour == MPI_WIN_FLAVOR_SHARED && !self.is_contiguous()
    }

    pub fn alignment(&self) -> usize {
        self.0[ALIGNMENT].as_ref().and_then(|value| value.parse().ok()).unwrap_or(1)
    }
}
