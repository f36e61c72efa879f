//! Tagged messages between processes, from and to host, CUDA, managed or ROCm memory.
//!
//! This crate is the counterpart of UCX's UCP layer. For ranks, collectives and a launcher, use
//! `tagwire-mpi`, which is built on it.
//!
//! Each process makes a [`Worker`], passes its [`Address`] to the others by any means, and connects
//! an [`Endpoint`] to each worker that it sends to. Tagwire detects each buffer's memory type and
//! chooses the transport. Here a thread stands in for the second process:
//!
//! ```
//! use tagwire::{Address, Context, Result};
//!
//! let worker = Context::new()?.worker()?;
//! let address = worker.address().to_string();
//!
//! let client = std::thread::spawn(move || -> Result<f64> {
//!     let worker = Context::new()?.worker()?;
//!     let server = worker.connect(&address.parse::<Address>()?)?;
//!     server.send(7, &[1.0, 2.0, 3.0])?; // The tag is 7.
//!     let mut sum = [0.0];
//!     worker.recv(8, &mut sum)?;
//!     Ok(sum[0])
//! });
//!
//! let (values, envelope) = worker.recv_vec::<f64>(7)?;
//! worker.reply_endpoint(&envelope)?.send(8, &[values.iter().sum::<f64>()])?;
//! assert_eq!(client.join().unwrap()?, 6.0);
//! # Ok::<(), tagwire::Error>(())
//! ```
//!
//! | To | Use | In UCX |
//! |---|---|---|
//! | Send and receive, blocking | [`Endpoint::send`], [`Worker::recv`] | |
//! | The same without blocking, or with `.await`, on an owned buffer | [`Endpoint::isend`], [`Worker::irecv`], [`Request`] | `ucp_tag_send_nbx`, `ucp_tag_recv_nbx` |
//! | The same on borrowed buffers | [`Worker::scope`] | |
//! | Match by mask or sender, or probe | [`Match`], [`Worker::probe`], [`Claimed`] | `ucp_tag_probe_nb` |
//! | Pass GPU memory, a raw pointer, a range or a list | [`buffer`] | Datatypes |
//! | Use one worker from many threads | [`SharedWorker`] | `UCS_THREAD_MODE_MULTI` |
//! | Serve, or connect, by host and port | [`Listener`] | `ucp_listener_create` |
//! | Read and write ordered bytes | [`Stream`] | `ucp_stream_send_nbx` |
//! | Run a handler at the peer | [`ActiveMessage`] | `ucp_am_send_nbx` |
//! | Put, get and use atomics | [`Window`] | `ucp_mem_map`, `ucp_put_nbx` |
//! | Share memory among the processes of a host | [`SharedMemory`] | |
//! | Learn which path a message takes | [`Endpoint::route`], [`Statistics`] | `UCX_PROTO_INFO` |
//! | Learn why a program hangs | [`Worker::report`] | |
//!
//! Unlike in UCX, there is no progress loop to write: blocking calls make progress, and a helper
//! thread does while the program computes. A *link* is the connection between two workers, which
//! their endpoints share.
//!
//! # Errors
//!
//! An [`Error`] has an [`ErrorKind`] to match on, and a message that names the cause. See
//! [how sends fail](Endpoint#how-sends-fail), [how receives fail](Worker#how-receives-fail) and
//! [how one-sided accesses fail](Window#how-accesses-fail). These kinds are not repeated at each call:
//!
//! | Kind | When |
//! |---|---|
//! | [`Forked`](ErrorKind::Forked) | A forked child uses a worker, endpoint, window or host allocation that it inherited |
//! | [`Gpu`](ErrorKind::Gpu) | A GPU runtime fails on the buffer, here or at the peer |
//! | [`Limit`](ErrorKind::Limit) | Descriptors or memory have run out |
//! | [`System`](ErrorKind::System) | A system call fails for another reason |
//! | [`Protocol`](ErrorKind::Protocol) | The peer sent a malformed frame, which ends its link |
//!
//! # Structs as messages
//!
//! Elements must be plain data, [`Pod`](trait@Pod): no padding, references or `bool`. The derives need no
//! dependency on bytemuck if an attribute says where it is:
//!
//! ```standalone_crate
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
