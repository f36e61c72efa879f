//! The harness of the suites: each case runs in fresh processes, on one link and one memory type.
//!
//! ```no_run
//! use tagwire_tests::{Case, Link, Rank};
//!
//! fn a_message_arrives(rank: &Rank) {
//!     let (worker, peer) = rank.pair();
//!     match rank.index() {
//!         0 => peer.send(7, "hello").unwrap(),
//!         _ => assert_eq!(worker.recv_vec::<u8>(7).unwrap().0, b"hello"),
//!     }
//! }
//!
//! tagwire_tests::run(Case::new("a_message_arrives", a_message_arrives).over(&Link::ALL));
//! ```
//!
//! A case passes if every rank returns and nothing is printed. The first panic ends all its
//! processes, as does the watchdog. To unwind on purpose, use [`std::panic::resume_unwind`].
//!
//! A case whose hardware is absent is ignored, unless the comma list `TAGWIRE_TEST_REQUIRE` names it.

mod bytes;
mod case;
mod channel;
pub mod gpu;
#[cfg(doctest)]
mod in_flight;
mod rank;
mod rdma;
mod runner;
pub mod sandbox;
mod variant;

pub use bytes::{assert_holds, assert_same, pattern, read, resident_bytes, write};
pub use case::Case;
pub use rank::{Rank, in_forked_child};
pub use rdma::{Adapter, OverRdma, is_in_guest};
pub use runner::{is_required, run};
pub use variant::{Link, Memory};
