//! RDMA's own cases. Each drives all its workers from one thread.

mod counts;
mod failures;
mod setup;
mod soft_roce;

use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use tagwire::{Endpoint, MemoryType, Route, Worker};
use tagwire_tests::{Adapter, Case, assert_same, pattern};

use crate::common::{LARGE, MANUAL, context_with, drive, finish};

type Settings<'a> = &'a [(&'a str, &'a str)];

pub(crate) fn cases() -> Vec<Case> {
    [counts::cases(), failures::cases(), setup::cases(), soft_roce::cases()].concat()
}

fn alone_on(adapter: Adapter, cases: impl IntoIterator<Item = Case>) -> Vec<Case> {
    cases.into_iter().map(|case| case.ranks(1).on_adapter(adapter)).collect()
}

fn worker_with(settings: Settings<'_>) -> Worker {
    context_with(&[settings, &[MANUAL]].concat()).worker().unwrap()
}

/// Two workers whose link has carried a message.
struct Ends {
    peer: Endpoint,
    receiver: Worker,
}

impl Ends {
    fn new() -> Self {
        Self::with(&[], &[])
    }

    fn with(senders: Settings<'_>, receivers: Settings<'_>) -> Self {
        Self::from(&worker_with(senders), worker_with(receivers))
    }

    fn from(sender: &Worker, receiver: Worker) -> Self {
        let ends = Self { peer: sender.connect(&receiver.address()).unwrap(), receiver };
        ends.pass(8);
        ends
    }

    fn both(&self) -> [&Worker; 2] {
        [self.peer.worker(), &self.receiver]
    }

    #[track_caller]
    fn pass(&self, length: usize) {
        self.try_pass(length).unwrap();
    }

    /// Waits for both halves of a message. One that succeeds must have its bytes.
    fn try_pass(&self, length: usize) -> tagwire::Result<()> {
        let mut send = self.peer.isend(1, pattern(length, length));
        let mut receive = self.receiver.irecv(1, vec![0u8; length]);
        drive(&self.both(), || send.is_complete());
        let sent = send.wait();
        if sent.is_err() {
            // Its message may never have come.
            receive.cancel();
        }
        let received = finish(&self.both(), receive);
        received.iter().for_each(|bytes| assert_same(bytes, &pattern(length, length), length));
        sent.map_err(tagwire::Error::from).and(received).map(drop)
    }

    /// That of a large message.
    fn route(&self) -> Route {
        self.peer.route(&vec![0u8; LARGE], MemoryType::Host).unwrap()
    }
}

/// How often this thread sleeps while it waits half a second for a `request` that cannot end.
fn wake_ups_in_vain(request: &mut tagwire::Request<Vec<u8>>) -> i64 {
    let sleeps = || getrusage(UsageWho::RUSAGE_THREAD).unwrap().voluntary_context_switches();
    let before = sleeps();
    assert!(!request.wait_timeout(Duration::from_millis(500)));
    sleeps() - before
}
