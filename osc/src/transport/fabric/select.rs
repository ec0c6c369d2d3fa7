//! Asks libfabric what it offers, and ranks the answers.

use std::ffi::CStr;
use std::ptr::{self, NonNull};
use std::{env, iter};

use osc_libfabric_sys::{self as sys, Library};

use super::modes::{self, Modes};
use super::{MAX_MESSAGE, check};
use crate::settings::{Forced, Settings};
use crate::{Error, Result};

const API: u32 = sys::version(1, 17);

/// What the environment asks for.
#[derive(Clone, Debug, Default)]
pub struct Wishes {
    /// `FI_PROVIDER`, which libfabric applies itself.
    pub provider: Option<String>,
    pub forced: Forced,
}

impl Wishes {
    pub fn from_env() -> Result<Self> {
        let provider = env::var_os("FI_PROVIDER").map(|value| value.to_string_lossy().into_owned());
        Ok(Self { provider, forced: Settings::get()?.fabric_modes })
    }

    /// Whether the user listed `provider`, as opposed to not excluding it.
    fn names(&self, provider: &str) -> bool {
        let list = self.provider.as_deref().unwrap_or_default();
        !list.starts_with('^') && list.split(',').any(|name| name.eq_ignore_ascii_case(provider))
    }

    #[cold]
    pub fn unmet(&self, library: &Library, why: &str) -> Error {
        let (major, minor) = library.release();
        let filter = self.provider.as_ref().map(|list| format!(" with FI_PROVIDER={list:?}")).unwrap_or_default();
        Error::fabric(format_args!("libfabric {major}.{minor} has no usable provider{filter}: {why}"))
    }
}

/// An owned list of `fi_info`, each with all its attribute structures.
struct Info {
    library: &'static Library,
    head: NonNull<sys::fi_info>,
}

impl Info {
    /// A copy of one entry, or a blank one.
    fn copy(library: &'static Library, entry: Option<&sys::fi_info>) -> Result<Self> {
        // SAFETY: the argument is null or an entry that libfabric made.
        let head = unsafe { (library.dupinfo)(entry.map_or(ptr::null(), ptr::from_ref)) };
        Ok(Self { library, head: NonNull::new(head).ok_or_else(|| Error::fabric("fi_dupinfo ran out of memory"))? })
    }

    fn entries(&self) -> impl Iterator<Item = &sys::fi_info> {
        // SAFETY: the list is valid until it is dropped.
        unsafe { iter::successors(Some(self.head.as_ref()), |entry| entry.next.as_ref()) }
    }
}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: libfabric allocated the list, and nothing else frees it.
        unsafe { (self.library.freeinfo)(self.head.as_ptr()) }
    }
}

/// One way to open an endpoint: a provider on a device or interface.
pub struct Offer {
    info: Info,
    pub name: String,
    pub modes: Modes,
    pub address_format: u32,
    pub key_bytes: usize,
    pub inject_size: usize,
    pub max_transfer: usize,
    pub transmit_depth: usize,
    pub receive_depth: usize,
}

impl Offer {
    fn new(library: &'static Library, entry: &sys::fi_info, forced: Forced) -> Result<Self> {
        // SAFETY: `fi_getinfo` fills in every attribute structure and the provider's name.
        let (name, domain, endpoint, transmit, receive) = unsafe {
            let name = CStr::from_ptr((*entry.fabric_attr).prov_name);
            (name, &*entry.domain_attr, &*entry.ep_attr, &*entry.tx_attr, &*entry.rx_attr)
        };
        Ok(Self {
            info: Info::copy(library, Some(entry))?,
            name: name.to_string_lossy().into_owned(),
            modes: Modes::new(domain.mr_mode, forced),
            address_format: entry.addr_format,
            key_bytes: domain.mr_key_size,
            inject_size: transmit.inject_size,
            // Some providers promise SIZE_MAX but count in 32 bits.
            max_transfer: endpoint.max_msg_size.min(1 << 30),
            transmit_depth: transmit.size,
            receive_depth: receive.size,
        })
    }

    pub fn library(&self) -> &'static Library {
        self.info.library
    }

    pub fn info(&self) -> *mut sys::fi_info {
        self.info.head.as_ptr()
    }

    /// Refuses an offer that matches the hints but would not do.
    pub fn check(&self, wishes: &Wishes) -> Result<()> {
        if Tier::of(&self.name) == Tier::OneNode && !wishes.names(&self.name) {
            return Err(Error::fabric("it does not reach other nodes"));
        }
        if self.max_transfer < MAX_MESSAGE {
            return Err(Error::fabric(format_args!("its messages end at {} bytes", self.max_transfer)));
        }
        if self.key_bytes > 8 {
            return Err(Error::fabric(format_args!("its keys have {} bytes, more than 8", self.key_bytes)));
        }
        Ok(())
    }
}

/// Kinds of provider, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Hardware,
    /// `net` in 1.17, renamed `tcp` since.
    NativeTcp,
    LayeredTcp,
    /// Slow, or apt to run over plain sockets while looking like hardware.
    LastResort,
    OneNode,
}

impl Tier {
    pub fn of(name: &str) -> Self {
        match name.split_once(';').unwrap_or((name, "")) {
            ("shm" | "sm2", _) => Self::OneNode,
            ("net" | "tcp", "") => Self::NativeTcp,
            ("tcp", _) => Self::LayeredTcp,
            ("net" | "sockets" | "udp" | "psm3" | "ucx" | "lnx", _) | (_, "ofi_rxd" | "ofi_mrail") => Self::LastResort,
            _ => Self::Hardware,
        }
    }
}

/// All that libfabric offers, best first. Within a tier its own order holds, which puts loopback last.
pub fn offers(library: &'static Library, wishes: &Wishes) -> Result<Vec<Offer>> {
    let hints = hints(library, wishes.forced)?;
    let mut head = ptr::null_mut();
    // SAFETY: the hints are valid, and null asks for no particular node or service.
    let code = unsafe { (library.getinfo)(API, ptr::null(), ptr::null(), 0, hints.head.as_ptr(), &mut head) };
    if code != -sys::FI_ENODATA {
        check(library, "fi_getinfo", code)?;
    }
    let Some(head) = NonNull::new(head) else {
        return Err(wishes.unmet(library, "none offers reliable messages and RMA with delivery completion"));
    };
    let list = Info { library, head };
    let mut offers: Vec<_> =
        list.entries().map(|entry| Offer::new(library, entry, wishes.forced)).collect::<Result<_>>()?;
    offers.sort_by_key(|offer| Tier::of(&offer.name));
    Ok(offers)
}

fn hints(library: &'static Library, forced: Forced) -> Result<Info> {
    let mut hints = Info::copy(library, None)?;
    // SAFETY: a blank entry has all its attribute structures, and nothing else refers to them.
    unsafe {
        let hints = hints.head.as_mut();
        hints.caps = sys::FI_MSG | sys::FI_RMA;
        hints.mode = sys::FI_CONTEXT | sys::FI_CONTEXT2;
        (*hints.ep_attr).type_ = sys::FI_EP_RDM;
        (*hints.tx_attr).op_flags = sys::FI_DELIVERY_COMPLETE;
        let domain = &mut *hints.domain_attr;
        domain.threading = sys::FI_THREAD_DOMAIN;
        domain.resource_mgmt = sys::FI_RM_ENABLED;
        domain.mr_mode = if forced.basic { sys::MR_BASIC } else { modes::SUPPORTED };
        sys::osc_fi_set_data_progress(domain, sys::FI_PROGRESS_MANUAL);
    }
    Ok(hints)
}
