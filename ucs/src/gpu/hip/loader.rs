//! Finding the HIP runtime. Any call initialises it, so detection never loads it, and instead
//! notices when the program does.

use std::ffi::{c_int, c_void};
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use libloading::os::unix::{Library, RTLD_LAZY};

use super::api::Api;
use crate::{Error, ErrorKind, Result};

const NAMES: [&str; 4] =
    ["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "libamdhip64.so"];
/// AMD's packages install here, which is not on the loader's path.
const DEFAULT_INSTALL: &str = "/opt/rocm/lib/libamdhip64.so";
/// AMD's kernel driver, and WSL's.
const DRIVERS: [&str; 2] = ["/dev/kfd", "/dev/dxg"];

static API: OnceLock<Api> = OnceLock::new();

pub(super) fn may_appear() -> bool {
    DRIVERS.iter().any(|driver| Path::new(driver).exists()) || find().is_some()
}

/// The runtime, if the program has loaded it.
#[inline]
pub(super) fn find() -> Option<&'static Api> {
    static LOADS_AT_LAST_MISS: AtomicU64 = AtomicU64::new(0);
    API.get().or_else(|| {
        let loads = libraries_ever_loaded();
        if loads == LOADS_AT_LAST_MISS.load(Relaxed) {
            return None;
        }
        let found = NAMES.iter().find_map(|name| open(name, libc::RTLD_NOLOAD));
        if found.is_none() {
            LOADS_AT_LAST_MISS.store(loads, Relaxed);
        }
        found
    })
}

#[inline]
pub(super) fn load() -> Result<&'static Api> {
    let load = || NAMES.iter().chain(&[DEFAULT_INSTALL]).find_map(|name| open(name, 0));
    find().or_else(load).ok_or_else(|| {
        let message = "cannot load libamdhip64.so; install ROCm, or add it to LD_LIBRARY_PATH";
        Error::new(ErrorKind::Unsupported, message)
    })
}

fn open(name: &str, flags: c_int) -> Option<&'static Api> {
    // SAFETY: a library of this name is the HIP runtime, which is safe to load on any thread.
    let library = unsafe { Library::open(Some(name), RTLD_LAZY | flags) }.ok()?;
    // SAFETY: as above.
    Some(API.get_or_init(|| unsafe { Api::new(library) }))
}

/// A hundred times quicker than asking for a library that is not there.
fn libraries_ever_loaded() -> u64 {
    unsafe extern "C" fn read(info: *mut libc::dl_phdr_info, _: usize, out: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record, and `out` is `loads` below.
        unsafe { *out.cast::<u64>() = (*info).dlpi_adds };
        1
    }
    let mut loads = 0_u64;
    // SAFETY: `read` writes only to `loads`, and stops the walk at the first library.
    unsafe { libc::dl_iterate_phdr(Some(read), (&raw mut loads).cast()) };
    loads
}
