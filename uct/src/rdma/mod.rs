//! Links over InfiniBand and RoCE, by libibverbs. Traffic is not encrypted.
//!
//! A link opens over TCP, and keeps that socket to learn of its peer's end. It then has two reliable
//! queue pairs: one for frames, which are copied through registered slots, and one for the pieces of
//! large messages, which are not. Both take only sends, so no peer ever holds a memory key.
//!
//! Each row imports only from those below it:
//!
//! | Files | Job |
//! |---|---|
//! | `transport` | Upgrading each TCP link, and the adapter's incidents |
//! | `link` | The link in each of its stages, with its socket |
//! | `handshake`, `carrier` | Agreeing on RDMA or TCP; the link once it is RDMA |
//! | `zcopy` | The rendezvous' view of a connection |
//! | `connection` | One link's queues: completions, failure and the end |
//! | `adapter` | What a worker's links share: the port, its settings and the pools |
//! | `send_queue`, `receive_pool`, `sources`, `targets` | Frames out and in; pieces out and in |
//! | `ports`, `slots`, `registrar`, `alarms` | Choosing a port; our own registered memory; the user's; ending a quiet link |
//! | `wire`, `obstacle` | Formats; reasons for staying on TCP |
//! | `verbs` | The library's objects |

mod adapter;
mod alarms;
mod carrier;
mod connection;
mod handshake;
mod link;
mod obstacle;
mod ports;
mod receive_pool;
mod registrar;
mod send_queue;
mod slots;
mod sources;
mod targets;
mod transport;
mod verbs;
mod wire;
mod zcopy;

pub use link::{Upgrades, upgrades};
pub use ports::{Gid, GidKind, Port, chosen_port, ports};
pub(crate) use transport::RdmaTransport;
