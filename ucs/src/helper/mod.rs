//! The library's thread, which runs jobs at deadlines and when descriptors are readable.
//!
//! It starts with its first job and ends with its last, so it never keeps a process alive. Every job
//! must be brief: the others wait for it.

mod jobs;
mod thread;

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::jobs::JobId;
pub use self::jobs::Next;
use self::thread::Helper;
pub(crate) use self::thread::spawn;
use crate::Result;
use crate::sys::fork::Origin;

/// Runs `job` on the helper once `delay` has passed.
pub fn after(delay: Duration, job: impl FnOnce() + Send + 'static) -> Result<()> {
    let mut job = Some(job);
    let once = move || {
        if let Some(job) = job.take() {
            job();
        }
        Next::End
    };
    Helper::add(Box::new(once), None, Next::After(delay)).map(drop)
}

/// A job that the helper runs again and again, until this is dropped.
pub struct Task {
    helper: Arc<Helper>,
    id: JobId,
    origin: Origin,
    /// Closed only after the helper has stopped watching it.
    descriptor: OwnedFd,
}

impl Task {
    /// Has `job` run as `first` says, and then each time as it has said itself.
    pub fn new(
        descriptor: OwnedFd,
        first: Next,
        job: impl FnMut() -> Next + Send + 'static,
    ) -> Result<Self> {
        let (helper, id) = Helper::add(Box::new(job), Some(descriptor.as_raw_fd()), first)?;
        Ok(Self { helper, id, origin: Origin::here(), descriptor })
    }

    /// Has the job run within `delay`, whatever else it waits for.
    pub fn run_within(&self, delay: Duration) {
        if self.origin.is_here() {
            self.helper.run_by(self.id, Instant::now() + delay);
        }
    }
}

impl AsFd for Task {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        if self.origin.is_here() {
            self.helper.remove(self.id);
        }
    }
}

/// Has the helper call a function whenever a descriptor becomes readable, until this is dropped.
pub struct Watch(#[expect(dead_code)] Task);

impl Watch {
    /// Starts watching `descriptor`. The call comes once for each new event, not while it lasts.
    pub fn new(descriptor: OwnedFd, on_ready: impl Fn() + Send + 'static) -> Result<Self> {
        let job = move || {
            thread::survive(&on_ready);
            Next::NewEvent
        };
        Task::new(descriptor, Next::NewEvent, job).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixStream;
    use std::sync::mpsc::channel;

    use nix::sys::signal::{SIGTERM, SigSet};

    use super::*;

    #[test]
    fn jobs_run_with_signals_blocked() {
        let (report, reported) = channel();
        after(Duration::ZERO, move || report.send(SigSet::thread_get_mask().unwrap()).unwrap())
            .unwrap();
        assert!(reported.recv().unwrap().contains(SIGTERM));
    }

    #[test]
    fn a_watch_calls_until_it_is_dropped() {
        let (mut writer, reader) = UnixStream::pair().unwrap();
        let (report, reported) = channel();
        let watch = Watch::new(reader.into(), move || report.send(()).unwrap()).unwrap();
        writer.write_all(b"x").unwrap();
        reported.recv().unwrap();
        drop(watch);
        assert!(reported.recv().is_err());
    }

    #[test]
    fn a_task_runs_when_asked_and_while_its_descriptor_is_readable() {
        let (mut writer, reader) = UnixStream::pair().unwrap();
        let (report, reported) = channel();
        let job = move || report.send(()).map_or(Next::End, |()| Next::Readable);
        let task = Task::new(reader.into(), Next::Readable, job).unwrap();
        task.run_within(Duration::ZERO);
        reported.recv().unwrap();
        writer.write_all(b"x").unwrap();
        assert_eq!(reported.iter().take(3).count(), 3);
    }

    #[test]
    fn a_job_that_is_always_due_or_panics_leaves_turns_for_the_others() {
        let (_writer, reader) = UnixStream::pair().unwrap();
        let at_once = Next::After(Duration::ZERO);
        let _busy = Task::new(reader.into(), at_once, move || at_once).unwrap();
        after(Duration::ZERO, || std::panic::resume_unwind(Box::new(()))).unwrap();
        let (report, reported) = channel();
        after(Duration::from_millis(1), move || report.send(()).unwrap()).unwrap();
        reported.recv().unwrap();
    }
}
