//! The refusals that every back end words alike.

use std::ffi::CString;

use crate::{Error, Result};

/// The error for using `what` outside its own context.
pub(crate) fn foreign(what: &str) -> Error {
    Error::invalid(format!("the {what} belongs to another context"))
}

/// The error for a program that the compiler refused, given its log as a C string.
pub(crate) fn build_failure(cause: Error, log: &[u8]) -> Error {
    let log = String::from_utf8_lossy(log.split(|&byte| byte == 0).next().unwrap_or_default());
    Error::invalid(format!("the program does not build ({cause}):\n{}", log.trim_end()))
}

/// `text` for a driver, or an error that calls it `what`.
pub(crate) fn c_string(what: &str, text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::invalid(format!("{what} holds a NUL character")))
}
