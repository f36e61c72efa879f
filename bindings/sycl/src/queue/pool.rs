//! The threads on which commands do their part on the host.

use async_task::Task;

/// Runs `command` on a pool that grows on demand and empties when idle.
///
/// It may block, in a driver or a host task, without holding up others. While it awaits a
/// message or another command on the host, it takes no thread.
pub(super) fn spawn(command: impl Future<Output = ()> + Send + 'static) -> Task<()> {
    let schedule = |step: async_task::Runnable| blocking::unblock(|| step.run()).detach();
    let (first_step, task) = async_task::spawn(command, schedule);
    first_step.schedule();
    task
}
