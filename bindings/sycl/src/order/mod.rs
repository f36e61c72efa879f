//! Ordering commands by the memory that they touch.
//!
//! Each command is a [`Node`]. It [claims](Claim) ranges of [`Resource`]s, whose histories say
//! which earlier nodes it must follow.

mod claim;
mod dependencies;
mod history;
mod node;

use std::future::Future;

pub(crate) use async_task::Task;
pub(crate) use claim::{Claim, Resource, register};
pub(crate) use dependencies::{Dependencies, Need};
pub(crate) use history::{Mode, Sweeps, overlap};
pub(crate) use node::Node;

/// Runs `command` on a pool that grows on demand and empties when idle.
///
/// It may block, in a driver or a host task, without holding up others. While it awaits a
/// message or another command on the host, it takes no thread.
pub(crate) fn spawn(command: impl Future<Output = ()> + Send + 'static) -> Task<()> {
    let schedule = |step: async_task::Runnable| blocking::unblock(|| step.run()).detach();
    let (first_step, task) = async_task::spawn(command, schedule);
    first_step.schedule();
    task
}
