//! One endpoint's completion queue, and the descriptor to sleep on.

use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::ptr;
use std::sync::Arc;

use osc_libfabric_sys as sys;

use super::limits::RECEIVES;
use super::object::Object;
use super::select::Offer;
use crate::{Error, Result};

/// The objects close in the order of the fields.
pub struct Completions {
    queue: Object<sys::fid_cq>,
    wait_set: Option<Object<sys::fid_wait>>,
    /// A duplicate of the provider's, so that a thread may still be asleep on it when the queue closes.
    wait_fd: Option<Arc<OwnedFd>>,
}

impl Completions {
    /// Opens the queue, with a descriptor to sleep on if the provider has one that can be trusted.
    pub fn open(offer: &Offer, fabric: &Object<sys::fid_fabric>, domain: &Object<sys::fid_domain>) -> Result<Self> {
        let wait_set = open_wait_set(offer, fabric)?;
        let open = |wait_obj| {
            let size = offer.transmit_depth + RECEIVES;
            let wait_set = wait_set.as_ref().map_or(ptr::null_mut(), Object::get);
            let mut attributes =
                sys::fi_cq_attr { size, format: sys::FI_CQ_FORMAT_MSG, wait_obj, wait_set, ..Default::default() };
            // SAFETY: the domain is open.
            Object::open(offer.library(), "fi_cq_open", |out| unsafe {
                sys::fi_cq_open(domain.get(), &mut attributes, out, ptr::null_mut())
            })
        };
        if offer.wakes_sleepers()
            && let Ok(queue) = open(if wait_set.is_some() { sys::FI_WAIT_SET } else { sys::FI_WAIT_FD })
        {
            let mut fd: RawFd = -1;
            // SAFETY: the wait object of this kind of queue is an `int`.
            if unsafe { sys::fi_control(queue.fid(), sys::FI_GETWAIT as i32, (&raw mut fd).cast()) } == 0 && fd >= 0 {
                // SAFETY: the descriptor is open for as long as the queue.
                let fd = rustix::io::fcntl_dupfd_cloexec(unsafe { BorrowedFd::borrow_raw(fd) }, 0);
                let fd = fd.map_err(|error| Error::system("fcntl", error))?;
                return Ok(Self { queue, wait_set, wait_fd: Some(Arc::new(fd)) });
            }
        }
        Ok(Self { queue: open(sys::FI_WAIT_NONE)?, wait_set, wait_fd: None })
    }

    pub fn get(&self) -> *mut sys::fid_cq {
        self.queue.get()
    }

    /// Readable when there may be work, once [`Self::may_sleep`] has said yes.
    pub fn wait_fd(&self) -> Option<Arc<OwnedFd>> {
        self.wait_fd.clone()
    }

    /// Whether the provider has nothing to do until [`Self::wait_fd`] is readable.
    pub fn may_sleep(&self, fabric: &Object<sys::fid_fabric>) -> bool {
        match &self.wait_set {
            // SAFETY: the set is open.
            Some(set) => unsafe { sys::fi_wait(set.get(), 0) != 0 },
            // SAFETY: both objects are open, and the list has one entry.
            None => unsafe { sys::fi_trywait(fabric.get(), &mut self.queue.fid(), 1) != -sys::FI_EAGAIN },
        }
    }
}

/// In 1.17's `net`, `fi_trywait` does nothing, so the descriptor stays readable for good after the first completion.
/// `fi_wait` does clear it, but needs a wait set, which later releases deprecate.
fn open_wait_set(offer: &Offer, fabric: &Object<sys::fid_fabric>) -> Result<Option<Object<sys::fid_wait>>> {
    let mut attributes = sys::fi_wait_attr { wait_obj: sys::FI_WAIT_FD, flags: 0 };
    // SAFETY: the fabric is open.
    let open = |out| unsafe { sys::fi_wait_open(fabric.get(), &mut attributes, out) };
    (offer.name == "net").then(|| Object::open(offer.library(), "fi_wait_open", open)).transpose()
}
