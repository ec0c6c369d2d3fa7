//! The contexts that operations are posted with.

use osc_libfabric_sys as sys;

/// The provider's scratch space for one operation, whose address also names the operation.
pub type Context = *mut sys::fi_context2;

/// Contexts that never move, reused so that posting allocates nothing.
#[derive(Default)]
pub struct Contexts {
    free: Vec<Context>,
    all: Vec<Context>,
}

impl Contexts {
    pub fn take(&mut self) -> Context {
        self.free.pop().unwrap_or_else(|| {
            let context = Box::into_raw(Box::default());
            self.all.push(context);
            context
        })
    }

    pub fn give(&mut self, context: Context) {
        self.free.push(context);
    }
}

impl Drop for Contexts {
    fn drop(&mut self) {
        for &context in &self.all {
            // SAFETY: each came from a box, once, and the endpoint has closed.
            drop(unsafe { Box::from_raw(context) });
        }
    }
}
