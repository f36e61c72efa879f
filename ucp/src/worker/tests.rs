use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::task::{Wake, Waker};
use std::time::Duration;

use crate::buffer::List;
use crate::{Config, Context, Endpoint, Error, Request, Result, Worker};

const WATCHDOG: Duration = Duration::from_secs(60);

#[test]
fn a_handler_that_panics_cannot_end_a_failed_scope_early() {
    let (worker, peer) = looped();
    worker.on_message(0, |_| resume_unwind(Box::new(())));
    // A list is streamed, which takes many progress calls.
    let _send = peer.isend(1, List(vec![vec![7u8; 1 << 20]; 2]));
    worker.probe(1).unwrap();

    let mut incoming = vec![0u8; 2 << 20];
    let unwound = catch_unwind(AssertUnwindSafe(|| {
        worker.try_scope(|scope| -> Result<()> {
            drop(peer.isend_active(0, &[], String::new()));
            scope.irecv(1, &mut incoming);
            Err(Error::invalid("the body fails"))
        })
    }));
    assert!(unwound.is_err());
    assert!(incoming.iter().all(|&byte| byte == 7), "the buffer came back while in flight");
}

#[test]
fn a_send_to_our_own_worker_wakes_its_sleeper() {
    let (worker, peer) = looped();
    let mut task = Task::receiving(&worker, 1);
    task.fall_asleep();
    peer.send(1, &[1u8]).unwrap();
    task.run();
}

#[test]
fn a_task_that_stops_polling_leaves_no_other_asleep() {
    let (worker, peer) = looped();
    let (mut sleeper, mut fickle) = (Task::receiving(&worker, 1), Task::receiving(&worker, 2));
    sleeper.fall_asleep();
    fickle.poll();
    // This passes the turn to the task that polled last. It finds work, and is then put aside.
    drop(peer.clone());
    peer.send(3, &[3u8]).unwrap();
    fickle.poll();

    peer.send(1, &[1u8]).unwrap();
    sleeper.run();
}

fn looped() -> (Worker, Endpoint) {
    let mut config = Config::default();
    config.set("TAGWIRE_TLS", "self").unwrap();
    let worker = Context::with_config(config).unwrap().worker().unwrap();
    let peer = worker.connect(&worker.address()).unwrap();
    (worker, peer)
}

/// A receive that the test polls by hand.
struct Task {
    request: Request<Vec<u8>>,
    waker: Waker,
    wakes: Receiver<()>,
}

struct Notifier(Sender<()>);

impl Wake for Notifier {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(());
    }
}

impl Task {
    fn receiving(worker: &Worker, tag: u64) -> Self {
        let (notifier, wakes) = channel();
        let waker = Arc::new(Notifier(notifier)).into();
        Self { request: worker.irecv(tag, vec![0]), waker, wakes }
    }

    /// Returns whether the receive is over.
    fn poll(&mut self) -> bool {
        Pin::new(&mut self.request)
            .poll(&mut std::task::Context::from_waker(&self.waker))
            .is_ready()
    }

    /// Polls until the wakes stop, so that no second look is left to hide a lost one.
    fn fall_asleep(&mut self) {
        while !self.poll() && self.wakes.recv_timeout(Duration::from_millis(50)).is_ok() {}
    }

    /// Polls on each wake, and only then, until the receive is over.
    fn run(&mut self) {
        loop {
            self.wakes.recv_timeout(WATCHDOG).expect("the task was never woken");
            if self.poll() {
                return;
            }
        }
    }
}
