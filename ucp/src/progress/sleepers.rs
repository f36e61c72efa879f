//! The threads and tasks that sleep on a worker, and how they are woken.
//!
//! A thread sleeps on the engine's descriptor itself. A task cannot, so the helper thread watches
//! the descriptor and wakes one task, which makes progress for all.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Duration;

use nix::sys::eventfd::EventFd;
use tagwire_ucs::helper::{self, Watch};
use tagwire_ucs::sys::event_fd;
use tagwire_ucs::{Error, Result, lock};

use super::{Backoff, Notice};

/// Names the operation that a task awaits.
type Token = usize;

/// How long the one task that was woken has to poll, before all are woken. It may hold its request
/// while it awaits something else.
const GRACE: Duration = Duration::from_millis(1);

/// A descriptor that becomes readable when one sleeping thread should look again.
pub(crate) struct Alarm(Arc<EventFd>);

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[derive(Default)]
pub(crate) struct Sleepers {
    notice: Option<Notice>,
    /// One for each sleeping thread of a shared worker: another thread may take its event.
    alarms: Vec<Arc<EventFd>>,
    spare_alarms: Vec<Arc<EventFd>>,
    tasks: Option<Arc<Mutex<Tasks>>>,
    /// Whether a task has armed the engine, and none has been woken since.
    is_watched: bool,
    /// The tasks share it. It starts again when one of them finds work.
    backoff: Backoff,
    /// How many tasks have a waker here.
    task_count: usize,
}

#[derive(Default)]
struct Tasks {
    wakers: BTreeMap<Token, Waker>,
    /// The task that polled last, and so is likeliest to poll again.
    latest: Token,
    /// Whether a task was woken to make progress, and none has polled since.
    is_poll_owed: bool,
    /// Whether the last poll woke its own task, and left the engine unwatched.
    is_spinning: bool,
    is_grace_running: bool,
    watches: Vec<Watch>,
}

impl Sleepers {
    pub(crate) fn new(notice: Option<Notice>) -> Self {
        Self { notice, ..Self::default() }
    }

    /// What a sleeper waits for beside the engine's descriptor.
    pub(crate) fn notice(&self) -> Option<BorrowedFd<'_>> {
        self.notice.as_ref().map(AsFd::as_fd)
    }

    #[inline(always)]
    pub(crate) fn exist(&self) -> bool {
        self.is_watched || !self.alarms.is_empty()
    }

    #[inline]
    pub(crate) fn backoff(&mut self) -> &mut Backoff {
        &mut self.backoff
    }

    #[inline]
    pub(crate) fn task_count(&self) -> usize {
        self.task_count
    }

    /// Gives nothing if the process is out of descriptors.
    pub(crate) fn add_alarm(&mut self) -> Option<Alarm> {
        let fresh = || event_fd().ok().map(Arc::new);
        let alarm = self.spare_alarms.pop().or_else(fresh)?;
        self.alarms.push(alarm.clone());
        Some(Alarm(alarm))
    }

    pub(crate) fn remove_alarm(&mut self, Alarm(alarm): Alarm) {
        let before = self.alarms.len();
        self.alarms.retain(|other| !Arc::ptr_eq(other, &alarm));
        if self.alarms.len() == before {
            // It rang, so this read succeeds.
            let _ = alarm.read();
        }
        self.spare_alarms.push(alarm);
    }

    /// Rings every alarm, and returns the task that should make progress.
    pub(crate) fn wake(&mut self) -> Option<Waker> {
        for alarm in self.alarms.drain(..) {
            // An eventfd that was just emptied cannot be full.
            let _ = alarm.write(1);
        }
        std::mem::take(&mut self.is_watched).then(|| choose(self.tasks.as_ref()?))?
    }

    /// Returns the waker that this one replaces.
    pub(crate) fn set_waker(&mut self, token: Token, waker: Waker) -> Option<Waker> {
        let mut tasks = lock(self.tasks.get_or_insert_default());
        (tasks.latest, tasks.is_poll_owed, tasks.is_spinning) = (token, false, false);
        let replaced = tasks.wakers.insert(token, waker);
        self.task_count = tasks.wakers.len();
        replaced
    }

    /// Notes that the task which has just polled is to poll again. If it does not, all are woken.
    pub(crate) fn expect_poll(&mut self) {
        let shared = self.tasks.get_or_insert_default();
        let mut tasks = lock(shared);
        tasks.is_spinning = true;
        start_grace(shared, &mut tasks);
    }

    /// Returns the task's waker, and that of another to take over from it.
    pub(crate) fn remove_waker(&mut self, token: Token) -> impl Iterator<Item = Waker> + use<> {
        let removed = self.tasks.as_ref().and_then(|tasks| lock(tasks).wakers.remove(&token));
        self.task_count -= usize::from(removed.is_some());
        removed.into_iter().chain(self.tasks.as_ref().and_then(choose))
    }

    /// Makes sure that the helper is watching the engine's descriptor. Call it before arming.
    pub(crate) fn watch(&mut self, engine: BorrowedFd<'_>) -> Result<()> {
        let shared = self.tasks.get_or_insert_default();
        let mut tasks = lock(shared);
        if tasks.watches.is_empty() {
            let descriptors = self.notice.iter().map(AsFd::as_fd).chain([engine]);
            tasks.watches = descriptors.map(|it| watch(it, shared)).collect::<Result<_>>()?;
        }
        self.is_watched = true;
        Ok(())
    }
}

fn watch(descriptor: BorrowedFd<'_>, shared: &Arc<Mutex<Tasks>>) -> Result<Watch> {
    let descriptor = descriptor
        .try_clone_to_owned()
        .map_err(|error| Error::system("copy a descriptor", error))?;
    let weak = Arc::downgrade(shared);
    Watch::new(descriptor, move || {
        if let Some(shared) = weak.upgrade() {
            on_ready(&shared);
        }
    })
}

fn on_ready(shared: &Arc<Mutex<Tasks>>) {
    match choose(shared) {
        Some(waker) => waker.wake(),
        None => {
            // With no task waiting, the helper should not be woken by every packet.
            let mut tasks = lock(shared);
            if tasks.wakers.is_empty() {
                tasks.watches.clear();
            }
        }
    }
}

/// Picks the task that is to make progress, and sees to it that some task does.
fn choose(shared: &Arc<Mutex<Tasks>>) -> Option<Waker> {
    let mut tasks = lock(shared);
    let chosen = tasks.wakers.get(&tasks.latest).or_else(|| tasks.wakers.values().next())?.clone();
    tasks.is_poll_owed = true;
    start_grace(shared, &mut tasks);
    Some(chosen)
}

fn start_grace(shared: &Arc<Mutex<Tasks>>, tasks: &mut Tasks) {
    if tasks.wakers.len() > 1 && !tasks.is_grace_running {
        let weak = Arc::downgrade(shared);
        tasks.is_grace_running = helper::after(GRACE, move || {
            if let Some(shared) = weak.upgrade() {
                end_grace(&shared);
            }
        })
        .is_ok();
    }
}

fn end_grace(shared: &Arc<Mutex<Tasks>>) {
    let mut tasks = lock(shared);
    tasks.is_grace_running = false;
    if tasks.is_poll_owed {
        let wakers: Vec<Waker> = tasks.wakers.values().cloned().collect();
        drop(tasks);
        for waker in wakers {
            waker.wake();
        }
    } else if tasks.is_spinning {
        tasks.is_poll_owed = true;
        start_grace(shared, &mut tasks);
    }
}
