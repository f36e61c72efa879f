//! `libucp.so.0`: UCX's C interface on Tagwire's engine.
//!
//! [`abi`] declares the types and constants, and [`api`] the functions; the C header is generated
//! from those two. The other modules are what the handles point to. Imports run one way, from `api`
//! through `worker`, `options` and `request` to `boundary` and `abi`.
//!
//! # Safety
//! Every function has the same contract, which `SAFETY` comments call *the C contract*:
//! - a handle is null, or was made by this library and has not been destroyed;
//! - a pointer is null or valid, and a structure's field is initialised if its mask bit is set;
//! - a buffer stays valid until its operation completes, and a callback as long as it may be called;
//! - threads share a worker, with its endpoints and requests, only as its thread mode allows.

#![allow(clippy::missing_safety_doc, reason = "all functions share the contract above")]

pub mod abi;
pub mod api;

mod boundary;
mod context;
mod data;
mod datatype;
mod generic;
mod gpu;
mod mapping;
mod options;
mod pool;
mod request;
mod settings;
mod sgl;
mod sockaddr;
mod worker;
