//! The runtime calls that wait for the program's kernels: loading, unmapping, unpinning and freeing.
//!
//! Such a call also holds up every copy and launch that other threads submit in its context. No
//! runtime can say that a context is idle without spoiling a graph capture. So these calls are made
//! seldom, on a thread that lives only while it has some, and never during a [`turn`] of the helper.

use std::cell::Cell;
use std::collections::VecDeque;
use std::time::Duration;

use crate::helper;
use crate::sys::fork::PerProcess;

/// How much memory may be kept only because freeing it could hold up a transfer.
const MOST_POSTPONED_BYTES: usize = 256 << 20;

static STATE: PerProcess<State> = PerProcess::new();

thread_local!(static IS_IN_TURN: Cell<bool> = const { Cell::new(false) });

/// Runs `work`, which may submit copies but must not wait for a kernel, unless a blocking call is
/// under way. None begins until it returns.
pub fn turn<R>(work: impl FnOnce() -> R) -> Option<R> {
    let mut state = STATE.lock();
    if state.calls > 0 {
        return None;
    }
    state.turns += 1;
    drop(state);
    IS_IN_TURN.set(true);
    let _end = OnDrop(|| {
        IS_IN_TURN.set(false);
        STATE.lock().turns -= 1;
    });
    Some(work())
}

/// Drops `value` on the blocking calls' thread.
pub fn discard(value: impl Send + 'static) {
    spawn(move || drop(value));
}

/// The same, but not before that thread has other work, or [`flush`] is called, or the `bytes` of
/// all such values have become too many.
pub fn discard_later(value: impl Send + 'static, bytes: usize) {
    let mut state = STATE.lock();
    state.queue.push_back(Box::new(move || drop(value)));
    state.postponed_bytes += bytes;
    let is_due = state.postponed_bytes > MOST_POSTPONED_BYTES;
    drop(state);
    if is_due {
        flush();
    }
}

/// Starts on all that is queued. It does not wait, unless no thread can be made.
pub fn flush() {
    let mut state = STATE.lock();
    if state.queue.is_empty() || std::mem::replace(&mut state.has_thread, true) {
        return;
    }
    drop(state);
    if helper::spawn("tagwire-gpu", serve).is_err() {
        serve();
    }
}

/// Whether the thread has calls to finish.
pub fn is_working() -> bool {
    STATE.lock().has_thread
}

/// Runs `job` on the thread, after those before it.
pub(super) fn spawn(job: impl FnOnce() + Send + 'static) {
    STATE.lock().queue.push_back(Box::new(job));
    flush();
}

/// Makes a blocking call on this thread, or if that is in a [`turn`], has the other thread make it.
pub(super) fn call_or_spawn(job: impl FnOnce() + Send + 'static) {
    if IS_IN_TURN.get() { spawn(job) } else { call(job) }
}

/// Makes a blocking call on this thread, which is not in a [`turn`].
pub(super) fn call<R>(work: impl FnOnce() -> R) -> R {
    STATE.lock().calls += 1;
    let _end = OnDrop(|| STATE.lock().calls -= 1);
    while STATE.lock().turns > 0 {
        std::thread::sleep(Duration::from_micros(50));
    }
    work()
}

#[derive(Default)]
struct State {
    queue: VecDeque<Job>,
    postponed_bytes: usize,
    has_thread: bool,
    /// The blocking calls that are under way, or waiting for a turn to end.
    calls: usize,
    turns: usize,
}

type Job = Box<dyn FnOnce() + Send>;

fn serve() {
    let next = || {
        let mut state = STATE.lock();
        let job = state.queue.pop_front();
        (state.has_thread, state.postponed_bytes) = (job.is_some(), 0);
        job
    };
    // Only a thread that could not start another is in a turn here, and it must not queue again.
    let was_in_turn = IS_IN_TURN.replace(false);
    STATE.lock().turns -= usize::from(was_in_turn);
    while let Some(job) = next() {
        call(job);
    }
    STATE.lock().turns += usize::from(was_in_turn);
    IS_IN_TURN.set(was_in_turn);
}

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use super::*;

    /// One test, as the state is the process's.
    #[test]
    fn calls_and_turns_exclude_each_other_and_postponed_work_goes_with_the_next() {
        let (postponed, is_kept) = channel::<()>();
        discard_later(postponed, 1);
        assert!(!is_working());

        let ((began, has_begun), (end, may_end)) = (channel(), channel::<()>());
        let in_turn = turn(|| {
            call_or_spawn(move || began.send(()).map_or((), |()| _ = may_end.recv()));
            assert!(has_begun.try_recv().is_err());
        });
        assert!(in_turn.is_some() && has_begun.recv().is_ok() && is_kept.recv().is_err());
        assert!(turn(|| ()).is_none());
        drop(end);
        while turn(|| ()).is_none() {
            std::thread::yield_now();
        }
    }
}
