//! What a provider demands of memory registration.
//!
//! Three modes need no flag. `FI_MR_ALLOCATED`: only mapped memory is ever registered. `FI_MR_PROV_KEY`: the key is
//! always read back. `FI_CONTEXT` and `FI_CONTEXT2`: every operation carries a `fi_context2`.

use osc_libfabric_sys as sys;

use crate::settings::Forced;

/// The registration modes that this code can honour.
pub const SUPPORTED: i32 =
    sys::FI_MR_LOCAL | sys::FI_MR_VIRT_ADDR | sys::FI_MR_ALLOCATED | sys::FI_MR_PROV_KEY | sys::FI_MR_ENDPOINT;

/// The modes that change what is done.
#[derive(Clone, Copy, Debug)]
pub struct Modes {
    /// Remote addresses are virtual addresses, not offsets.
    pub virtual_addresses: bool,
    /// Local buffers must be registered too.
    pub local: bool,
    /// Regions are bound to the endpoint, and must close before it.
    pub endpoint: bool,
}

impl Modes {
    pub fn new(mr_mode: i32, forced: Forced) -> Self {
        Self {
            virtual_addresses: mr_mode & (sys::FI_MR_VIRT_ADDR | sys::MR_BASIC) != 0,
            local: mr_mode & sys::FI_MR_LOCAL != 0 || forced.local,
            endpoint: mr_mode & sys::FI_MR_ENDPOINT != 0,
        }
    }
}
