//! What a caller does when progress finds no work, for the Rust API, the C ABI and `tagwire-mpi`.
//!
//! | Caller | Type | When idle |
//! |---|---|---|
//! | A blocking call | [`Backoff`] | Spins, yields, and then sleeps |
//! | A client's own loop around `ucp_worker_progress` | [`PollBackoff`] | Yields now and then; it may not sleep |
//! | An async task | `Sleepers` | Asks to be polled again a few times, and then waits for its waker |

mod backoff;
mod sleepers;

pub use self::backoff::{Backoff, NAP, PollBackoff};
pub(crate) use self::sleepers::{Alarm, Sleepers};
