//! Loading the driver's library, which starts nothing: only `cuInit` does.

use std::sync::OnceLock;

use libloading::os::unix::{Library, RTLD_LAZY};

use super::api::Api;
use crate::{Error, ErrorKind, Result};

const LIBRARY: &str = "libcuda.so.1";

#[inline]
pub(super) fn find() -> Option<&'static Api> {
    loaded().as_ref().ok()
}

#[inline]
pub(super) fn load() -> Result<&'static Api> {
    loaded().as_ref().map_err(Error::clone)
}

/// Whether anyone has loaded the driver.
pub(super) fn is_in_process() -> bool {
    // SAFETY: this loads nothing.
    unsafe { Library::open(Some(LIBRARY), RTLD_LAZY | libc::RTLD_NOLOAD) }.is_ok()
}

#[inline]
fn loaded() -> &'static Result<Api> {
    static API: OnceLock<Result<Api>> = OnceLock::new();
    // SAFETY: a library of this name is NVIDIA's driver, which is safe to load on any thread.
    API.get_or_init(|| match unsafe { Library::new(LIBRARY).map(|library| Api::new(library)) } {
        Ok(api) => Ok(api),
        Err(error) => {
            let why = std::error::Error::source(&error).unwrap_or(&error);
            Err(Error::new(ErrorKind::Unsupported, format!("cannot load NVIDIA's driver: {why}")))
        }
    })
}
