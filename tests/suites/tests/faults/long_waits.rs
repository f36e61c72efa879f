//! A blocking call that waits long warns once if its worker holds a likely cause, and only then.

use std::thread;
use std::time::Duration;

use tagwire::{Endpoint, Shared, SharedWorker};
use tagwire_tests::{Case, Rank, cases};

use crate::common::{LARGE, alone, context_with, warnings_of};

const HANG_AFTER: &str = "20ms";
/// Enough for many more warnings.
const LONG: Duration = Duration::from_millis(300);

pub(crate) fn cases() -> Vec<Case> {
    alone(cases![
        a_receive_names_the_unmatched_message,
        a_receive_names_the_send_that_nobody_receives,
        two_that_send_first_name_each_other,
        an_awaited_receive_names_the_unmatched_message,
        plain_waiting_is_silent,
    ])
}

/// Two endpoints, each to the other's worker.
fn pair(hang_after: &str) -> [Endpoint<Shared>; 2] {
    let context = context_with(&[("TAGWIRE_HANG_AFTER", hang_after)]);
    let [first, second] = [(); 2].map(|()| context.shared_worker().unwrap());
    [first.connect(&second.address()).unwrap(), second.connect(&first.address()).unwrap()]
}

/// Runs `block` in a thread, and `release` once `worker` has waited long and, if `warns`, has seen a
/// warning. Gives the warnings, without the times in them.
fn warnings(
    worker: &SharedWorker,
    warns: bool,
    block: impl FnOnce() + Send,
    release: impl FnOnce(),
) -> Vec<String> {
    let text = warnings_of(|has_warned| {
        thread::scope(|threads| {
            threads.spawn(block);
            while !worker.wait_until(Some(LONG), || false) && warns && !has_warned() {}
            release();
        })
    });
    let without_time = |line: &str| {
        let (who, rest) = line.strip_prefix("tagwire: warning: ")?.split_once(" has waited ")?;
        Some(format!("{who} in {}", rest.split_once("s in ")?.1))
    };
    text.lines().map(|line| without_time(line).expect(line)).collect()
}

fn a_receive_names_the_unmatched_message(_: &Rank) {
    let [to_receiver, to_sender] = &pair(HANG_AFTER);
    let (sender, receiver) = (to_receiver.worker(), to_sender.worker());
    to_receiver.send(1, "x").unwrap();
    let receive = || _ = receiver.recv(2, &mut [0u8]).unwrap();
    let lines = warnings(sender, true, receive, || to_receiver.send(2, "x").unwrap());
    let (sender, receiver) = (sender.id(), receiver.id());
    assert_eq!(
        lines,
        [format!(
            "worker {receiver} in recv(from anyone, tag 2); unmatched: tag 1 from worker {sender}"
        )]
    );
}

fn an_awaited_receive_names_the_unmatched_message(_: &Rank) {
    let [to_receiver, to_sender] = &pair(HANG_AFTER);
    let (sender, receiver) = (to_receiver.worker(), to_sender.worker());
    to_receiver.send(1, "x").unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let receive = || _ = runtime.block_on(receiver.irecv(2, vec![0u8])).unwrap();
    let lines = warnings(sender, true, receive, || to_receiver.send(2, "x").unwrap());
    let (sender, receiver) = (sender.id(), receiver.id());
    let held = format!("posted: recv(from anyone, tag 2); unmatched: tag 1 from worker {sender}");
    assert_eq!(lines, [format!("worker {receiver} in its own loop; {held}")]);
}

fn a_receive_names_the_send_that_nobody_receives(_: &Rank) {
    let [to_other, to_waiter] = &pair(HANG_AFTER);
    let (waiter, other) = (to_other.worker(), to_waiter.worker());
    let _send = to_other.isend(1, vec![0u8; LARGE]);
    let receive = || _ = waiter.recv_vec::<u8>(2).unwrap();
    let lines = warnings(other, true, receive, || to_waiter.send(2, "x").unwrap());
    let (waiter, other) = (waiter.id(), other.id());
    assert_eq!(
        lines,
        [format!(
            "worker {waiter} in probe(from anyone, tag 2); not received: tag 1 to worker {other}"
        )]
    );
}

fn two_that_send_first_name_each_other(_: &Rank) {
    let [to_other, to_waiter] = &pair(HANG_AFTER);
    let (waiter, other) = (to_other.worker(), to_waiter.worker());
    let _send = to_waiter.isend_sync(8, "x");
    let send = || _ = to_other.isend_sync(7, "x").wait().unwrap();
    let lines = warnings(other, true, send, || _ = other.recv_vec::<u8>(7).unwrap());
    let (waiter, other) = (waiter.id(), other.id());
    assert_eq!(
        lines,
        [format!(
            "worker {waiter} in send(to worker {other}, tag 7, 1 B); unmatched: tag 8 from worker {other}"
        )]
    );
}

fn plain_waiting_is_silent(_: &Rank) {
    let [to_other, to_waiter] = &pair(HANG_AFTER);
    let (waiter, other, large) = (to_other.worker(), to_waiter.worker(), vec![0u8; LARGE]);
    let send_two =
        || waiter.scope(|scope| _ = [1, 1].map(|tag| scope.isend(to_other, tag, &large))).unwrap();
    let receive_two = || _ = [1, 1].map(|tag| other.recv_vec::<u8>(tag).unwrap());
    assert_eq!(warnings(other, false, send_two, receive_two), [""; 0]);

    // Nor does a wait with a time-out warn, or any wait once the setting is off.
    to_waiter.send(1, "x").unwrap();
    let wait_a_while = || assert!(!waiter.irecv(2, vec![0u8]).wait_timeout(LONG));
    assert_eq!(warnings(other, false, wait_a_while, || ()), [""; 0]);
    let [to_receiver, to_sender] = &pair("off");
    to_receiver.send(1, "x").unwrap();
    let receive = || _ = to_sender.worker().recv(2, &mut [0u8]).unwrap();
    let release = || to_receiver.send(2, "x").unwrap();
    assert_eq!(warnings(to_receiver.worker(), false, receive, release), [""; 0]);
}
