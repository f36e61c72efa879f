//! Tagged messages between processes, from and to host, CUDA, managed or ROCm memory.
//!
//! Each process makes a [`Worker`], passes its [`Address`] around by any means, and connects to the
//! others. Tagwire works out where each buffer lives and takes the fastest path that is right.
//!
//! ```
//! use tagwire::{Context, Match};
//!
//! let worker = Context::new()?.worker()?;
//! let peer = worker.connect(&worker.address())?; // Usually another process's address.
//!
//! peer.send(7, &[1.0, 2.0, 3.0])?;
//! let mut values = [0.0; 3];
//! let envelope = worker.recv(Match::tag(7), &mut values)?;
//! assert_eq!((values, envelope.length), ([1.0, 2.0, 3.0], 24));
//!
//! // A non-blocking call owns its buffer until it is done.
//! let receive = worker.irecv(Match::ANY.from(&peer), vec![0u8; 1 << 20]);
//! let send = peer.isend(8, vec![9u8; 1 << 20]);
//! assert_eq!(receive.wait()?.buffer, send.wait()?.buffer);
//! # Ok::<(), tagwire::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Block, on a borrowed buffer | [`Endpoint::send`], [`Worker::recv`] |
//! | Go on meanwhile, or `.await`, with an owned buffer | [`Endpoint::isend`], [`Worker::irecv`], [`Request`] |
//! | Go on meanwhile with borrowed buffers | [`Worker::scope`] |
//! | Pass a raw pointer, a sub-range, a list, or wait for a GPU stream | [`buffer`] |
//! | Use one worker from many threads | [`Context::shared_worker`] |
//! | Serve, or connect, by host and port | [`Worker::listen`], [`Worker::connect_to`] |
//! | Read and write ordered bytes | [`Stream`] |
//! | Run a handler at the peer | [`Worker::on_message`] |
//! | Read and write a peer's memory | [`Window`] |
//! | Share memory among the processes of a host | [`SharedMemory`] |
//! | Learn which path a message takes | [`Endpoint::route`], [`Worker::statistics`] |
//! | Learn why a program hangs | [`Worker::report`] |
//!
//! # Structs as messages
//!
//! Elements must be plain data, [`Pod`](trait@Pod): no padding, references or `bool`. The derives need no
//! dependency on bytemuck if an attribute says where it is:
//!
//! ```
//! # extern crate core as bytemuck; // Hides our own dependency, which a user's crate lacks.
//! use tagwire::{Pod, Zeroable};
//!
//! #[derive(Clone, Copy, Pod, Zeroable)]
//! #[bytemuck(crate = "tagwire::bytemuck")]
//! #[repr(C)]
//! struct Particle {
//!     position: [f32; 3],
//!     id: u32,
//! }
//!
//! # fn main() -> tagwire::Result<()> {
//! # let worker = tagwire::Context::new()?.worker()?;
//! # let peer = worker.connect(&worker.address())?;
//! peer.send(0, &[Particle { position: [0.0; 3], id: 7 }])?;
//! # assert_eq!(worker.recv_vec::<Particle>(0)?.0[0].id, 7);
//! # Ok(())
//! # }
//! ```
//!
//! Without that attribute, the compiler says "could not find `bytemuck`".

// No protocol code may use `unsafe`.
#[forbid(unsafe_code)]
mod am;
pub mod buffer;
#[forbid(unsafe_code)]
mod completion;
#[forbid(unsafe_code)]
mod conn;
#[forbid(unsafe_code)]
mod datatype;
#[doc(hidden)]
#[forbid(unsafe_code)]
pub mod engine;
#[forbid(unsafe_code)]
mod inbox;
#[forbid(unsafe_code)]
mod matcher;
#[doc(hidden)]
pub mod progress;
#[forbid(unsafe_code)]
pub mod report;
#[forbid(unsafe_code)]
mod rma;
#[forbid(unsafe_code)]
mod rndv;
mod shared_memory;
#[forbid(unsafe_code)]
mod stream;
#[forbid(unsafe_code)]
mod tag;
#[forbid(unsafe_code)]
mod wire;
mod worker;

pub use buffer::{Allocation, OwnedBuffer, RecvBuffer, SendBuffer};
pub use bytemuck::{self, Pod, Zeroable};
#[doc(inline)]
pub use engine::{Envelope, RemoteKey, Statistics};
pub use matcher::Match;
#[doc(inline)]
pub use report::Report;
pub use rndv::Route;
pub use shared_memory::{SharedMemory, SharedMemoryKey};
pub use tagwire_ucs::config::{self, Config, Transport};
pub use tagwire_ucs::gpu::Fence;
pub use tagwire_ucs::gpu::cuda::Module as CudaModule;
pub use tagwire_ucs::memory::{self, MemoryType};
pub use tagwire_ucs::sys::ptracer::allow_descendants_of;
pub use tagwire_ucs::{Error, ErrorKind, Result, cudarc};
pub use tagwire_uct::{Address, Path, WorkerId};
pub use wire::AtomicOp;
#[doc(hidden)]
pub use worker::LongWait;
pub use worker::{
    ActiveMessage, AtomicWord, Block, Claimed, ConnectionRequest, Context, Done, Endpoint, Failed,
    Listener, Local, Mode, Pack, Pending, Request, Scope, Shared, SharedWorker, Stream, Unpack,
    Window, Worker,
};

/// Parts that the project's own benchmarks and fuzzers reach. They may change at any time.
#[doc(hidden)]
pub mod internals {
    pub use tagwire_uct as uct;

    pub use crate::matcher::{Posted, Stamp, Unexpected};
    pub use crate::progress::ask_process;

    /// Whether `frame` is a well-formed offer, request or control frame.
    pub fn decodes(frame: uct::Frame<'_>) -> bool {
        crate::wire::Packet::decode(frame).is_ok()
    }
}
