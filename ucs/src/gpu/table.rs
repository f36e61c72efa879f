//! Tables of a runtime's C functions, in which a missing function or a new status is an error.

use std::ffi::{CStr, c_char};

use crate::{Error, ErrorKind, Result};

// CUDA and HIP give these the same numbers.
const OUT_OF_MEMORY: u32 = 2;
pub(super) const NOT_READY: u32 = 600;
/// Our own status for a function that the library lacks.
pub(super) const MISSING: u32 = u32::MAX;

/// A call that failed. It costs nothing until it becomes an [`Error`].
#[derive(Clone, Copy)]
pub(super) struct Failure {
    pub(super) function: &'static str,
    pub(super) status: u32,
    /// Gives a static string, or null.
    pub(super) name_of: fn(u32) -> *const c_char,
}

impl From<Failure> for Error {
    fn from(Failure { function, status, name_of }: Failure) -> Self {
        if status == MISSING {
            let message = format!("the GPU runtime has no {function}; install a newer one");
            return Self::new(ErrorKind::Unsupported, message);
        }
        let name = name_of(status);
        // SAFETY: `name_of` gave a static string.
        let name = if name.is_null() { c"an error" } else { unsafe { CStr::from_ptr(name) } };
        let kind = if status == OUT_OF_MEMORY { ErrorKind::Limit } else { ErrorKind::Gpu };
        Self::new(kind, format!("{function} failed with {} ({status})", name.to_string_lossy()))
    }
}

/// The answer of a query that says "not yet" by failing.
pub(super) fn is_ready(outcome: Result<(), Failure>) -> Result<bool> {
    match outcome {
        Ok(()) => Ok(true),
        Err(failure) if failure.status == NOT_READY => Ok(false),
        Err(failure) => Err(failure.into()),
    }
}

/// Makes a call that answers through a pointer, and returns the answer.
pub(super) fn answer<T: bytemuck::Zeroable>(
    call: impl FnOnce(*mut T) -> Result<(), Failure>,
) -> Result<T, Failure> {
    let mut value = T::zeroed();
    call(&raw mut value).map(|()| value)
}

/// The text that a runtime wrote into `buffer`.
pub(super) fn text(buffer: &[u8]) -> String {
    String::from_utf8_lossy(buffer.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// Declares `Api`, with a method for each function. The module supplies `Api::failure`.
macro_rules! function_table {
    ($(fn $name:ident($($argument:ident: $type:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub(super) struct Api {
            /// Never closed: a GPU runtime does not survive being unloaded.
            #[allow(dead_code, reason = "some runtimes need nothing beyond the table")]
            library: libloading::os::unix::Library,
            $($name: Option<unsafe extern "C" fn($($type),*) -> u32>,)*
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl Api {
            /// # Safety
            /// `library` must be the runtime that the table describes.
            pub(super) unsafe fn new(library: libloading::os::unix::Library) -> Self {
                Self {
                    // SAFETY: the caller's promise.
                    $($name: unsafe { library.get(stringify!($name)) }.ok().map(|it| *it),)*
                    library,
                }
            }

            $(#[inline]
            pub(super) unsafe fn $name(
                &self,
                $($argument: $type),*
            ) -> Result<(), $crate::gpu::table::Failure> {
                // SAFETY: the caller keeps the C function's contract.
                let status = self.$name.map(|function| unsafe { function($($argument),*) });
                match status.unwrap_or($crate::gpu::table::MISSING) {
                    0 => Ok(()),
                    status => Err(self.failure(stringify!($name), status)),
                }
            })*
        }
    };
}
pub(super) use function_table;
