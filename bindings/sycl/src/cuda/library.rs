//! Calling the driver and NVRTC.
//!
//! The signatures are cudarc's, but the calls are not: those panic when a library or a symbol is
//! missing, and return a closed enum that a newer driver's status would make invalid.

use std::ffi::{CStr, c_void};
use std::sync::OnceLock;
use std::{mem, ptr};

use crate::{Error, ErrorKind, Result};

pub(super) static DRIVER: Library = Library::new("the CUDA driver", &["libcuda.so.1"]);
pub(super) static NVRTC: Library =
    Library::new("NVRTC", &["libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12"]);

/// Calls one of cudarc's functions in `$library`, and gives a `Result` of its status. Unsafe.
macro_rules! status {
    ($library:ident, $module:ident::$function:ident($($argument:expr),* $(,)?)) => {{
        use $crate::cuda::library::{$library, Signature, status};
        static ADDRESS: std::sync::LazyLock<$crate::Result<usize>> =
            std::sync::LazyLock::new(|| $library.find(stringify!($function)));
        let model: unsafe fn($(status!(@any $argument)),*) -> _ = cudarc::$module::sys::$function;
        ADDRESS.clone().map(|address| model.at(address)($($argument),*))
    }};
    (@any $argument:expr) => { _ };
}

/// Calls the driver, and gives a `Result<()>`. Unsafe.
macro_rules! call {
    ($function:ident $arguments:tt) => {
        $crate::cuda::library::status!(DRIVER, driver::$function $arguments)
            .and_then(|status| $crate::cuda::library::check(stringify!($function), status))
    };
}

/// As [`call`], for a function that writes its product through its first parameter.
macro_rules! obtain {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        let mut product = std::mem::MaybeUninit::uninit();
        $crate::cuda::library::call!($function(product.as_mut_ptr() $(, $argument)*))
            .map(|()| product.assume_init())
    }};
}

pub(super) use {call, obtain, status};

pub(super) struct Library {
    title: &'static str,
    files: &'static [&'static str],
    loaded: OnceLock<Option<libloading::Library>>,
}

impl Library {
    pub(super) fn find(&self, function: &str) -> Result<usize> {
        let Self { title, files, loaded } = self;
        // SAFETY: NVIDIA's libraries may be loaded at any time, and these are never unloaded.
        let load = || files.iter().find_map(|&file| unsafe { libloading::Library::new(file) }.ok());
        let Some(library) = loaded.get_or_init(load) else {
            let message =
                format!("cannot load {title}: no {} on the library path", files.join(" or "));
            return Err(Error::new(ErrorKind::Unsupported, message));
        };
        // SAFETY: the symbol is taken as a bare address.
        match unsafe { library.get::<*mut c_void>(function) } {
            Ok(symbol) => Ok(symbol.expose_provenance()),
            Err(_) => Err(Error::new(ErrorKind::Unsupported, format!("{title} lacks {function}"))),
        }
    }

    const fn new(title: &'static str, files: &'static [&'static str]) -> Self {
        Self { title, files, loaded: OnceLock::new() }
    }
}

/// The type of one of cudarc's functions.
pub(super) trait Signature {
    /// The C function with the same parameters, and a plain number for its status.
    type Foreign;

    /// # Safety
    /// `address` must be that of such a function.
    unsafe fn at(self, address: usize) -> Self::Foreign;
}

macro_rules! signatures {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<Status, $first, $($rest),*> Signature for unsafe fn($first, $($rest),*) -> Status {
            type Foreign = unsafe extern "C" fn($first, $($rest),*) -> u32;

            unsafe fn at(self, address: usize) -> Self::Foreign {
                let function = ptr::with_exposed_provenance::<c_void>(address);
                // SAFETY: the caller's promise.
                unsafe { mem::transmute::<*const c_void, Self::Foreign>(function) }
            }
        }
        signatures!($($rest)*);
    };
}

signatures!(A B C D E F G H I J K);

/// Turns the driver's status into an error that names it.
pub(super) fn check(function: &str, status: u32) -> Result<()> {
    use cudarc::driver::sys::CUresult::{
        CUDA_ERROR_NO_DEVICE, CUDA_ERROR_OUT_OF_MEMORY, CUDA_ERROR_STUB_LIBRARY,
    };
    let kind = match status {
        0 => return Ok(()),
        _ if status == CUDA_ERROR_OUT_OF_MEMORY as u32 => ErrorKind::Limit,
        _ if status == CUDA_ERROR_NO_DEVICE as u32 => ErrorKind::Unsupported,
        _ if status == CUDA_ERROR_STUB_LIBRARY as u32 => ErrorKind::Unsupported,
        _ => ErrorKind::Gpu,
    };
    let mut name = ptr::null();
    let model: unsafe fn(u32, *mut *const std::ffi::c_char) = |_, _| {};
    // SAFETY: it takes any status, and writes a static string's address or null.
    let name = unsafe {
        model.at(DRIVER.find("cuGetErrorName")?)(status, &raw mut name);
        if name.is_null() { c"an unknown status" } else { CStr::from_ptr(name) }
    };
    Err(Error::new(kind, format!("{function} failed with {} ({status})", name.to_string_lossy())))
}
