//! Messages that cannot finish in one step: above all the rendezvous, in which the sender's RTS is
//! matched first, and the bytes move afterwards by the path that the receiver chooses.
//!
//! | File | Owns |
//! |---|---|
//! | `rendezvous`, `channel` | The entry points, and one link's share of all this |
//! | `send`, `receive` | The state of each transfer, and acting on the steps of its path |
//! | `inbound` | The peer's messages that wait for a receive, and any bytes stored for them |
//! | `select` | Every choice of protocol and path |
//! | `staged`, `fragments` | One path each. The third is the link's [`ZeroCopy`](tagwire_uct::zcopy::ZeroCopy) |
//! | `transfer` | What every transfer has, and its one way out |

mod channel;
mod fragments;
mod inbound;
mod receive;
mod rendezvous;
mod select;
mod send;
mod staged;
mod transfer;

pub(crate) use self::fragments::Fragment;
pub(crate) use self::receive::Target;
pub(crate) use self::rendezvous::Rendezvous;
pub use self::select::{Route, SendMode};
pub(crate) use self::send::Outgoing;
