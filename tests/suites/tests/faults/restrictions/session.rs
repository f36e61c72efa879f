//! A little of everything that a program does with Tagwire, on a thread that may be restricted.
//!
//! The rank's main thread stays free of seccomp filters, and works the side channel.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use tagwire::{Address, Endpoint, Match, MemoryType, Result, Worker};
use tagwire_tests::{Rank, assert_same, pattern};

use crate::common::context_with;

/// Past the eager limit of every link.
const LARGE: usize = 200_000;
/// A synchronous send of this length is read by its receiver alone. The sender of a longer one may
/// copy all of it, and the receiver would then never learn that it may not read.
const UNSHARED: usize = 24_000;
/// Long enough for a peer that waits to fall asleep.
const PAUSE: Duration = Duration::from_millis(5);

/// Each rank's route for large messages, or the error that stopped it.
pub(super) fn run(
    rank: &Rank,
    transports: &str,
    restrict: impl FnOnce() + Send,
) -> Vec<Result<String, String>> {
    let context = context_with(&[("TAGWIRE_TLS", transports)]);
    let (index, has_peer_ended) = (rank.index(), &AtomicBool::new(false));
    let ((publish, published), (introduce, introduced)) = (mpsc::channel(), mpsc::channel());
    let (ours, theirs) = thread::scope(|threads| {
        let session = threads.spawn(move || {
            restrict();
            let worker = context.worker();
            publish
                .send(worker.as_ref().map(|it| it.address().to_bytes()).unwrap_or_default())
                .unwrap();
            let theirs: Vec<u8> = introduced.recv().unwrap();
            let (worker, theirs) = (worker?, Address::from_bytes(&theirs)?);
            converse(index, &worker, &theirs, has_peer_ended)
        });
        introduce.send(rank.gather(&published.recv().unwrap()).swap_remove(1 - index)).unwrap();
        // The caller reports first, as the listener cannot tell that a call will never come.
        let heard = (index == 0).then(|| rank.hear(1));
        has_peer_ended.store(true, Relaxed);
        let ours = match session.join().unwrap() {
            Ok(route) => format!("+{route}"),
            Err(error) => format!("-{error}"),
        };
        rank.tell(1 - index, ours.as_bytes());
        (ours, String::from_utf8(heard.unwrap_or_else(|| rank.hear(0))).unwrap())
    });
    let parse = |report: String| match report.split_at(1) {
        ("+", route) => Ok(route.to_owned()),
        (_, error) => Err(error.to_owned()),
    };
    vec![parse(ours), parse(theirs)]
}

fn converse(
    index: usize,
    worker: &Worker,
    theirs: &Address,
    has_peer_ended: &AtomicBool,
) -> Result<String> {
    if index == 0 {
        let mut call = worker.irecv(0, Vec::<u8>::new());
        while !call.wait_timeout(PAUSE) {
            if has_peer_ended.load(Relaxed) {
                return Err(tagwire::Error::invalid("nobody called"));
            }
        }
    }
    let peer = worker.connect(theirs)?;
    if index == 1 {
        peer.send_sync(0, "")?;
    }
    for length in [8, LARGE] {
        for (sender, is_awaited) in [(0, false), (1, false), (0, true), (1, true)] {
            if index == sender {
                thread::sleep(PAUSE);
                peer.send(1, &pattern(1, length))?;
                peer.flush()?;
            } else {
                receive(&peer, length, is_awaited)?;
            }
        }
    }
    for sender in [0, 1] {
        if index == sender {
            peer.send_sync(1, &pattern(1, UNSHARED))?;
        } else {
            receive(&peer, UNSHARED, false)?;
        }
    }
    // Each side asks for its route while the other still has the link.
    let route = peer.route(&pattern(1, LARGE), MemoryType::Host)?.to_string();
    peer.send(1, &pattern(1, 8))?;
    receive(&peer, 8, false)?;
    peer.close()?;

    let own = worker.connect(&worker.address())?;
    for length in [8, LARGE] {
        let send = own.isend(1, pattern(1, length));
        receive(&own, length, false)?;
        send.wait()?;
    }
    Ok(route)
}

fn receive(peer: &Endpoint, length: usize, is_awaited: bool) -> Result<()> {
    let request = peer.worker().irecv(Match::tag(1).from(peer), vec![0u8; length]);
    let done = if is_awaited { block_on(request.into_future()) } else { request.wait() }?;
    assert_same(&done.buffer, &pattern(1, length), length);
    Ok(())
}

/// An executor that makes no system call but `futex`.
fn block_on<F: Future>(future: F) -> F::Output {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (mut future, waker) = (pin!(future), Waker::from(Arc::new(Unpark(thread::current()))));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}
