//! The services under Tagwire: errors, settings, system calls, memory types and GPU runtimes.
//!
//! Programs depend on the `tagwire` crate, which re-exports what they need from here.

pub mod biased;
pub mod config;
mod error;
pub mod gpu;
pub mod helper;
mod log;
pub mod memory;
pub mod sys;

pub use cudarc;
pub use error::{Error, ErrorKind, Result};
pub use log::{debug, warn};

/// Locks `mutex` even if a holder panicked: no lock here is held across a half-made change.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
