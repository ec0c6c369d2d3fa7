//! The places in the engine that ask for an ordering, a fence or a wake-up, and the switch that weakens one.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::panic::Location;
use std::sync::LazyLock;

/// The variable that names the site to weaken, as `file:line:column`. If it is set but empty, none is weakened,
/// and each model prints the sites that it has reached.
pub const WEAKEN: &str = "LOOM_WEAKEN";

/// What comes before each site that a model prints.
pub const REACHED: &str = "reached ";

static CHOSEN: LazyLock<Option<String>> = LazyLock::new(|| std::env::var(WEAKEN).ok());

thread_local! {
    static SEEN: RefCell<BTreeSet<&'static Location<'static>>> = const { RefCell::new(BTreeSet::new()) };
}

/// Notes the caller's site, and says whether it is the one to weaken.
#[track_caller]
pub(crate) fn is_weakened() -> bool {
    let site = Location::caller();
    match CHOSEN.as_deref() {
        None => false,
        Some("") => {
            SEEN.with_borrow_mut(|seen| seen.insert(site));
            false
        }
        Some(chosen) => chosen.starts_with(site.file()) && chosen == site.to_string(),
    }
}

pub(crate) fn report() {
    SEEN.take().iter().for_each(|site| println!("\n{REACHED}{site}"));
}
