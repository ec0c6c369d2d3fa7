//! Loads libfabric and finds the functions that match the headers.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::{Once, OnceLock};
use std::{env, mem, ptr};

use crate::{
    FI_MAJOR_VERSION, FI_MINOR_VERSION, FI_PROV_ATTR_ONLY, fi_fabric_attr, fi_info, fid_fabric,
    keeping_signal_handlers, version,
};

/// libfabric's exported functions, named without `fi_`.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each has a manual page")]
pub struct Library {
    pub version: unsafe extern "C" fn() -> u32,
    pub getinfo:
        unsafe extern "C" fn(u32, *const c_char, *const c_char, u64, *const fi_info, *mut *mut fi_info) -> c_int,
    pub dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    pub freeinfo: unsafe extern "C" fn(*mut fi_info),
    pub fabric: unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void) -> c_int,
    pub strerror: unsafe extern "C" fn(c_int) -> *const c_char,
}

impl Library {
    /// Loads the library, once and for good: providers leave threads and exit handlers behind.
    ///
    /// The dynamic linker's search comes first, then the directory of the library that the build found.
    ///
    /// # Errors
    /// Says why, if the library is missing or older than the headers.
    pub fn load() -> Result<&'static Self, &'static str> {
        static LOADED: OnceLock<Result<Library, String>> = OnceLock::new();
        LOADED.get_or_init(|| keeping_signal_handlers(Self::open)).as_ref().map_err(String::as_str)
    }

    #[allow(clippy::missing_transmute_annotations, reason = "the fields give the types")]
    fn open() -> Result<Self, String> {
        let handle = dlopen("libfabric.so.1")
            .or_else(|first| dlopen(concat!(env!("OSC_LIBFABRIC_DIR"), "/libfabric.so.1")).map_err(|_| first))
            .map_err(|reason| format!("cannot load libfabric (Debian: libfabric1): {reason}"))?;
        // SAFETY: each field has the type that the headers declare for its symbol.
        let library = unsafe {
            Self {
                version: mem::transmute(symbol(handle, c"fi_version")?),
                getinfo: mem::transmute(symbol(handle, c"fi_getinfo")?),
                dupinfo: mem::transmute(symbol(handle, c"fi_dupinfo")?),
                freeinfo: mem::transmute(symbol(handle, c"fi_freeinfo")?),
                fabric: mem::transmute(symbol(handle, c"fi_fabric")?),
                strerror: mem::transmute(symbol(handle, c"fi_strerror")?),
            }
        };
        let (major, minor) = library.release();
        if (u64::from(major), u64::from(minor)) < (FI_MAJOR_VERSION, FI_MINOR_VERSION) {
            return Err(format!(
                "libfabric {major}.{minor} is older than the {FI_MAJOR_VERSION}.{FI_MINOR_VERSION} of this build"
            ));
        }
        Ok(library)
    }

    /// Starts the library as if `FI_PROVIDER` were not set. It does nothing if the library has started already.
    ///
    /// The variable is changed for as long as that takes, to any other thread that looks.
    pub fn start_with_every_provider(&self) {
        static STARTED: Once = Once::new();
        STARTED.call_once(|| {
            let Some(filter) = env::var_os("FI_PROVIDER") else { return };
            // SAFETY: the variable exists, so glibc swaps one pointer and frees nothing, and a `getenv` in another
            // thread sees either value. The call only asks for the providers' names, and its list is freed once.
            keeping_signal_handlers(|| unsafe {
                // An empty list would hide every provider. This excludes none.
                env::set_var("FI_PROVIDER", "^");
                let mut list = ptr::null_mut();
                if (self.getinfo)(version(1, 17), ptr::null(), ptr::null(), FI_PROV_ATTR_ONLY, ptr::null(), &mut list)
                    == 0
                {
                    (self.freeinfo)(list);
                }
                env::set_var("FI_PROVIDER", filter);
            });
        });
    }

    /// The major and minor version of the loaded library.
    pub fn release(&self) -> (u32, u32) {
        // SAFETY: it takes nothing and returns a constant.
        let version = unsafe { (self.version)() };
        (version >> 16, version & 0xffff)
    }

    /// What an error code of either sign means.
    pub fn describe(&self, code: c_int) -> String {
        // SAFETY: any code gives a C string.
        unsafe { CStr::from_ptr((self.strerror)(code.saturating_abs())) }.to_string_lossy().into_owned()
    }
}

fn dlopen(name: &str) -> Result<*mut c_void, String> {
    let name = CString::new(name).map_err(|error| error.to_string())?;
    // SAFETY: the name is a C string, and libfabric may be initialised from any thread.
    let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) };
    if handle.is_null() {
        // SAFETY: after a failure, `dlerror` gives this thread a C string.
        return Err(unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy().into_owned());
    }
    Ok(handle)
}

/// The version of `name` that linking would have chosen at build time. Plain `dlsym` would give the newest, whose
/// structures may differ from the headers'.
fn symbol(handle: *mut c_void, name: &CStr) -> Result<*mut c_void, String> {
    const ABI: u32 = match u32::from_str_radix(env!("OSC_LIBFABRIC_ABI"), 10) {
        Ok(abi) => abi,
        Err(_) => panic!("the build script writes a number"),
    };
    (0..=ABI)
        .rev()
        .map(|abi| format!("FABRIC_1.{abi}\0"))
        // SAFETY: the handle is open, and both strings end in NUL.
        .map(|version| unsafe { libc::dlvsym(handle, name.as_ptr(), version.as_ptr().cast()) })
        .find(|address| !address.is_null())
        .ok_or_else(|| format!("libfabric has no {name:?} of version FABRIC_1.{ABI} or earlier"))
}
