//! The exported functions. Each turns its arguments into Rust values and hands them on.

pub mod access;
pub mod active;
pub mod atomic;
pub mod config;
pub mod context;
pub mod datatype;
pub mod endpoint;
pub mod flush;
pub mod listener;
pub mod log;
pub mod memory;
pub mod request;
pub mod stream;
pub mod tag;
pub mod unsupported;
pub mod wakeup;
pub mod worker;
