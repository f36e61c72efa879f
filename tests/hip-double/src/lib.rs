//! A test double of AMD's HIP runtime: three simulated cards behind HIP's own C ABI.
//!
//! It lets every test run Tagwire's real HIP back end on any machine. It says nothing about AMD
//! hardware. It is stricter than the real runtime:
//!
//! - device and managed memory fault if the CPU touches them, and start out as junk;
//! - queued work is done late, and a freed address is the next one given out;
//! - memory from `hipMallocAsync` cannot be exported;
//! - as on CUDA, a free, an unmap or an unpin waits for all queued work and holds up new work, and an
//!   address of another process cannot be mapped while what it had there before still is;
//! - cards 0 and 1 have peer access, and card 2 has none;
//! - asking for the attributes of another process's memory aborts, as ROCm 5.7 and 6.0 can;
//! - a call in a child forked after the first call aborts it.
//!
//! Call [`load`] before a process first uses Tagwire, or give a C program [`path`] in `LD_PRELOAD`.
//!
//! | Variable | Effect |
//! |---|---|
//! | `HIP_SIMULATED_ROCM` | The release whose constants it uses: 5, 6 or 7 (the default) |
//! | `HIP_VISIBLE_DEVICES` | The cards that the process sees: `0,1` by default, and none if empty or `-1` |

mod client;
mod runtime;

pub use client::{Counts, Gate, Handle, Hip, installed, load, path};
