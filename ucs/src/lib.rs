//! The services under Tagwire: errors, settings, system calls, memory types and GPU runtimes.
//!
//! Programs depend on the `tagwire` crate, which re-exports what they need from here.

pub mod config;
mod error;
pub mod gpu;
pub mod helper;
pub mod memory;
pub mod sys;

pub use cudarc;
pub use error::{Error, ErrorKind, Result};

/// Locks `mutex` even if a holder panicked: no lock here is held across a half-made change.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Explains a stall on standard error. It is the only output that the library ever makes.
pub fn warn(message: impl std::fmt::Display) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "tagwire: warning: {message}");
}
