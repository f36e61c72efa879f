//! Who advances collectives, and how a call waits.
//!
//! A collective is a future. A blocking call polls its own, and a non-blocking one queues it as a
//! [`Job`]. Every call that waits or tests also advances the queued jobs. While none does, the
//! [driver] thread advances them.

mod driver;
mod job;
mod lane;
mod review;
mod scheduler;
mod wait;

pub(crate) use self::job::Job;
pub(crate) use self::lane::{Lane, Stall, Step, WaitPhase};
pub(crate) use self::review::ReviewTimer;
pub(crate) use self::scheduler::{Scheduler, Session};
pub(crate) use self::wait::Waiter;
