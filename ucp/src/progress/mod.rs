//! What a caller does when progress finds no work, for the Rust API, the C ABI and `tagwire-mpi`.
//!
//! | Caller | Type | When idle |
//! |---|---|---|
//! | A blocking call | [`Backoff`] | Spins, yields, and then sleeps |
//! | A client's own loop around `ucp_worker_progress` | [`PollBackoff`] | Yields now and then; it may not sleep |
//! | A client's own loop around `ucp_worker_arm` | [`ArmBackoff`] | Polls for a moment, while that pays |
//! | An async task | [`Backoff`], in `Sleepers` | Asks to be polled again, and in the end waits for its waker |
//!
//! While there is no caller at all, the helper thread makes progress: see [`Attended`].

mod attendant;
mod attended;
mod backoff;
mod inquiry;
mod roster;
mod schedule;
mod sleepers;

pub use self::attendant::Notice;
pub use self::attended::{Attended, EngineGuard};
pub use self::backoff::{ArmBackoff, Backoff, NAP, PollBackoff};
pub use self::inquiry::ask_process;
#[expect(unused_imports)]
pub(crate) use self::roster::visit_engines;
pub(crate) use self::sleepers::{Alarm, Sleepers};
