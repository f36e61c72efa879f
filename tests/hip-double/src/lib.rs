//! A test double of AMD's HIP runtime: two simulated devices behind HIP's own C ABI.
//!
//! It lets every test run Tagwire's real HIP back end on any machine. It says nothing about AMD
//! hardware. It is stricter than the real runtime:
//!
//! - device and managed memory fault if the CPU touches them, and start out as junk;
//! - queued work is done late, and a freed address is the next one given out;
//! - memory from `hipMallocAsync` cannot be exported;
//! - a call in a child forked after the first call aborts it.
//!
//! Call [`load`] before a process first uses Tagwire, or give a C program [`path`] in `LD_PRELOAD`.
//!
//! | Variable | Effect |
//! |---|---|
//! | `HIP_SIMULATED_ROCM` | The release whose constants it uses: 5, 6 or 7 (the default) |
//! | `HIP_VISIBLE_DEVICES` | If empty or `-1`, there is no device |

mod client;
mod runtime;

pub use client::{Gate, Handle, Hip, installed, load, path};
