//! The library's only thread, started on first use. It waits for descriptors and deadlines.

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Registry, Token};
use nix::sys::signal::{SigSet, SigmaskHow};
use slab::Slab;

use crate::sys::fork::{Origin, PerProcess};
use crate::{Error, Result, lock};

const NEW_TIMER: Token = Token(usize::MAX);

/// Runs `task` on the helper once `delay` has passed.
pub fn after(delay: Duration, task: impl FnOnce() + Send + 'static) -> Result<()> {
    let helper = Helper::running()?;
    let mut timers = lock(&helper.timers);
    timers.entry(Instant::now() + delay).or_default().push(Box::new(task));
    helper.waker.wake().map_err(|error| Error::system("wake the helper thread", error))
}

/// Has the helper call a function whenever a descriptor becomes readable, until this is dropped.
pub struct Watch {
    helper: Arc<Helper>,
    token: Token,
    descriptor: OwnedFd,
}

impl Watch {
    /// Starts watching `descriptor`. The call comes once for each new event, not while it lasts.
    pub fn new(descriptor: OwnedFd, on_ready: impl Fn() + Send + Sync + 'static) -> Result<Self> {
        let helper = Helper::running()?;
        let token = Token(lock(&helper.watches).insert(Arc::new(on_ready)));
        let watch = Self { helper, token, descriptor };
        let source = &mut SourceFd(&watch.descriptor.as_raw_fd());
        let registered = watch.helper.registry.register(source, token, Interest::READABLE);
        registered.map_err(|error| Error::system("watch a descriptor", error))?;
        Ok(watch)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if self.helper.origin.is_here() {
            // This fails only if registering did.
            let _ = self.helper.registry.deregister(&mut SourceFd(&self.descriptor.as_raw_fd()));
            let on_ready = lock(&self.helper.watches).remove(self.token.0);
            drop(on_ready);
        }
    }
}

type Task = Box<dyn FnOnce() + Send>;

struct Helper {
    origin: Origin,
    registry: Registry,
    waker: mio::Waker,
    watches: Mutex<Slab<Arc<dyn Fn() + Send + Sync>>>,
    timers: Mutex<BTreeMap<Instant, Vec<Task>>>,
}

impl Helper {
    fn running() -> Result<Arc<Self>> {
        static CURRENT: PerProcess<Option<Arc<Helper>>> = PerProcess::new();
        let mut current = CURRENT.lock();
        if let Some(helper) = &*current {
            return Ok(helper.clone());
        }
        let helper =
            Self::start().map_err(|error| Error::system("start the helper thread", error))?;
        Ok(current.insert(helper).clone())
    }

    fn start() -> std::io::Result<Arc<Self>> {
        let poll = Poll::new()?;
        let helper = Arc::new(Self {
            origin: Origin::here(),
            registry: poll.registry().try_clone()?,
            waker: mio::Waker::new(poll.registry(), NEW_TIMER)?,
            watches: Mutex::default(),
            timers: Mutex::default(),
        });
        // The thread inherits the mask, so none of the program's signals is ever delivered to it.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        let shared = helper.clone();
        let spawned =
            std::thread::Builder::new().name("tagwire".into()).spawn(move || shared.run(poll));
        mask.thread_set_mask()?;
        spawned.map(|_| helper)
    }

    fn run(&self, mut poll: Poll) {
        let mut events = Events::with_capacity(64);
        loop {
            let next = lock(&self.timers).first_key_value().map(|(&deadline, _)| deadline);
            // An interrupted wait is simply made again.
            let _ =
                poll.poll(&mut events, next.map(|at| at.saturating_duration_since(Instant::now())));
            for event in &events {
                let on_ready = lock(&self.watches).get(event.token().0).cloned();
                if let Some(on_ready) = on_ready {
                    survive(|| on_ready());
                }
            }
            while let Some(tasks) = self.take_due() {
                for task in tasks {
                    survive(task);
                }
            }
        }
    }

    fn take_due(&self) -> Option<Vec<Task>> {
        let mut timers = lock(&self.timers);
        timers
            .first_entry()
            .filter(|entry| *entry.key() <= Instant::now())
            .map(|entry| entry.remove())
    }
}

/// One user's panicking waker must not stop every other's.
fn survive(task: impl FnOnce()) {
    let _ = catch_unwind(AssertUnwindSafe(task));
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixStream;
    use std::sync::mpsc::channel;

    use super::*;

    #[test]
    fn tasks_run_with_signals_blocked() {
        let (report, reported) = channel();
        after(Duration::ZERO, move || report.send(SigSet::thread_get_mask().unwrap()).unwrap())
            .unwrap();
        assert!(reported.recv().unwrap().contains(nix::sys::signal::SIGTERM));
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
}
