//! The [`Link`] over libfabric: one reliable datagram endpoint with messages and RMA, under manual progress.
//!
//! `select` chooses a provider, `domain` owns libfabric's objects, `pool` the bounce buffers, `queue` the operations
//! in flight, and `link` puts them behind one lock.

mod domain;
mod link;
mod modes;
mod pool;
mod queue;
mod select;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use osc_libfabric_sys::{Library, keeping_signal_handlers};

use self::link::FabricLink;
use self::select::{Offer, Wishes};
use super::link::Link;
use crate::{Error, Result};

/// With the provider's header it fits one 64 KiB segment of the kernel's; a few bytes more would cost a second.
const MAX_MESSAGE: usize = (64 << 10) - 256;

/// Opens a new endpoint on the best provider that works, loading libfabric if need be.
///
/// # Errors
/// [`Error::Fabric`] if libfabric is missing or no provider is usable, with the reason for each that was tried.
pub fn open() -> Result<Arc<dyn Link>> {
    let wishes = Wishes::from_env()?;
    Ok(Arc::new(open_best(Library::load().map_err(Error::fabric)?, &wishes)?))
}

/// The names of the providers on which an endpoint opens, best first. `FI_PROVIDER` narrows the list.
///
/// # Errors
/// As [`open`], so the list is never empty.
pub fn providers() -> Result<Vec<String>> {
    let wishes = Wishes::from_env()?;
    let mut names = Vec::new();
    try_offers(Library::load().map_err(Error::fabric)?, &wishes, |offer| {
        if !names.contains(&offer.name) {
            FabricLink::open(offer)?;
            names.push(offer.name.clone());
        }
        Ok(Search::Continue)
    })?;
    Ok(names)
}

fn open_best(library: &'static Library, wishes: &Wishes) -> Result<FabricLink> {
    let mut link = None;
    try_offers(library, wishes, |offer| {
        link = Some(FabricLink::open(offer)?);
        Ok(Search::Stop)
    })?;
    Ok(link.expect("an offer was taken"))
}

enum Search {
    Continue,
    Stop,
}

/// Shows `attempt` the offers, best first. Fails, with all the reasons, if it takes none.
fn try_offers(
    library: &'static Library,
    wishes: &Wishes,
    mut attempt: impl FnMut(&Offer) -> Result<Search>,
) -> Result<()> {
    keeping_signal_handlers(|| {
        let (mut taken, mut reasons) = (false, Vec::new());
        for offer in select::offers(library, wishes)? {
            match offer.check(wishes).and_then(|()| attempt(&offer)) {
                Ok(Search::Stop) => return Ok(()),
                Ok(Search::Continue) => taken = true,
                Err(error) => {
                    let reason = match error {
                        Error::Fabric { reason } => format!("{}: {reason}", offer.name),
                        other => format!("{}: {other}", offer.name),
                    };
                    if !reasons.contains(&reason) {
                        reasons.push(reason);
                    }
                }
            }
        }
        if taken { Ok(()) } else { Err(wishes.unmet(library, &reasons.join("; "))) }
    })
}

/// Turns the negative result of `call` into an error.
fn check(library: &Library, call: &str, code: i32) -> Result<()> {
    if code < 0 { Err(failure(library, call, code)) } else { Ok(()) }
}

#[cold]
fn failure(library: &Library, call: &str, code: i32) -> Error {
    Error::fabric(format_args!("{call} failed: {}", library.describe(code)))
}
