//! Streams and events.
//!
//! Work is never done by the call that queues it. A later query does it, so that tests on few cores
//! need not wait for a thread to be scheduled; failing that, the stream's own thread does.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use super::{CARDS, Counter, DEVICE, Failure, Result, require};

const DELAY_IF_QUERIED: Duration = Duration::from_micros(20);
const DELAY_IF_LEFT_ALONE: Duration = Duration::from_millis(2);

pub(super) static STREAMS: Handles<Arc<Stream>> = Handles(Mutex::new(Vec::new()));
/// An event is the point at which it was last recorded, if it has been.
pub(super) static EVENTS: Handles<Option<Point>> = Handles(Mutex::new(Vec::new()));

static DEFAULTS: [OnceLock<Arc<Stream>>; CARDS as usize] = [const { OnceLock::new() }; _];
/// Held while work is queued.
static SUBMISSION: Mutex<()> = Mutex::new(());

/// Waits for the work of every stream. No more is queued until the guard is dropped.
pub(super) fn drain_and_hold() -> MutexGuard<'static, ()> {
    let held = lock(&SUBMISSION);
    let mut streams = lock(&STREAMS.0).clone();
    streams.extend(DEFAULTS.iter().filter_map(OnceLock::get).cloned());
    Counter::BlockedCalls.add_one();
    for stream in streams {
        // A wait cannot fail.
        let _ = stream.end().wait();
    }
    Counter::BlockedCalls.value().fetch_sub(1, Relaxed);
    held
}

/// Objects by handle, which counts from 1.
pub(super) struct Handles<T>(Mutex<Vec<T>>);

impl<T: Clone> Handles<T> {
    pub(super) fn add(&self, object: T) -> usize {
        let mut objects = lock(&self.0);
        objects.push(object);
        objects.len()
    }

    pub(super) fn get(&self, handle: usize) -> Result<T> {
        lock(&self.0).get(handle.wrapping_sub(1)).cloned().ok_or(Failure::InvalidHandle)
    }

    pub(super) fn set(&self, handle: usize, object: T) -> Result {
        *lock(&self.0).get_mut(handle.wrapping_sub(1)).ok_or(Failure::InvalidHandle)? = object;
        Ok(())
    }
}

pub(super) struct Stream {
    pub(super) device: i32,
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Work>,
    is_working: bool,
    queued: u64,
    done: u64,
}

struct Work {
    queued_at: Instant,
    may_block: bool,
    run: Box<dyn FnOnce() + Send>,
}

/// The end of a stream's work at some time.
#[derive(Clone)]
pub(super) struct Point(Arc<Stream>, u64);

impl Stream {
    pub(super) fn new() -> Arc<Self> {
        let (queue, changed) = Default::default();
        let stream = Arc::new(Self { device: DEVICE.get(), queue, changed });
        let served = stream.clone();
        std::thread::spawn(move || served.serve());
        stream
    }

    pub(super) fn find(handle: usize) -> Result<Arc<Self>> {
        match handle {
            0 => Ok(DEFAULTS[DEVICE.get() as usize].get_or_init(Self::new).clone()),
            _ => STREAMS.get(handle),
        }
    }

    pub(super) fn push(&self, may_block: bool, run: impl FnOnce() + Send + 'static) {
        let _submitting = lock(&SUBMISSION);
        let mut queue = lock(&self.queue);
        queue.waiting.push_back(Work { queued_at: Instant::now(), may_block, run: Box::new(run) });
        queue.queued += 1;
        self.changed.notify_all();
    }

    pub(super) fn end(self: Arc<Self>) -> Point {
        let queued = lock(&self.queue).queued;
        Point(self, queued)
    }

    fn serve(&self) {
        loop {
            drop(self.changed.wait_while(lock(&self.queue), |queue| queue.waiting.is_empty()));
            std::thread::sleep(DELAY_IF_LEFT_ALONE);
            drop(self.work(|work| work.queued_at.elapsed() >= DELAY_IF_LEFT_ALONE));
        }
    }

    /// Does the work at the front for as long as it is `wanted`, unless another thread is at it.
    fn work(&self, wanted: impl Fn(&Work) -> bool) -> MutexGuard<'_, Queue> {
        let mut queue = lock(&self.queue);
        while !queue.is_working && queue.waiting.front().is_some_and(&wanted) {
            let work = queue.waiting.pop_front().expect("there is a front");
            queue.is_working = true;
            drop(queue);
            (work.run)();
            queue = lock(&self.queue);
            queue.is_working = false;
            queue.done += 1;
            self.changed.notify_all();
        }
        queue
    }
}

impl Point {
    pub(super) fn query(&self) -> Result {
        let is_due = |work: &Work| !work.may_block && work.queued_at.elapsed() >= DELAY_IF_QUERIED;
        require(self.0.work(is_due).done >= self.1, Failure::NotReady)
    }

    pub(super) fn wait(&self) -> Result {
        loop {
            let queue = self.0.work(|work| !work.may_block);
            if queue.done >= self.1 {
                return Ok(());
            }
            drop(self.0.changed.wait(queue));
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic here aborts")
}
