//! The owner comes back: it runs its own code itself, and sleeps through nothing that it missed.

use std::os::fd::AsFd;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use tagwire::progress::Attended;
use tagwire::{Address, Local, Match, Mode, Shared};
use tagwire_tests::{Case, Rank, assert_same, cases, pattern};
use tagwire_ucs::sys::wait_readable;
use tokio::runtime::Builder;

use super::peer_of;
use crate::LENGTHS;

pub(super) fn cases() -> Vec<Case> {
    crate::over_all_links(cases![
        a_handler_waits_for_its_owners_call,
        a_receive_does_not_overtake_an_earlier_handler,
        a_task_that_serves_needs_no_receive,
        the_next_progress_reports_what_the_helper_did,
        a_sleeper_whose_wake_up_is_taken_gets_notice,
        threads_that_come_and_go_miss_no_message,
    ])
}

/// The synchronous send shows that the helper has taken in the active message before it.
fn a_handler_waits_for_its_owners_call(rank: &Rank) {
    let peer = peer_of::<Shared>(rank);
    if rank.index() == 1 {
        rank.barrier();
        peer.send_active(1, &[], "").unwrap();
        peer.send_sync(2, "").unwrap();
        return rank.barrier();
    }
    let (report, reported) = mpsc::channel();
    peer.worker().on_message(1, move |_| report.send(thread::current().id()).unwrap());
    let _receive = peer.worker().irecv(2, Vec::<u8>::new());
    rank.barrier();
    rank.barrier();
    assert!(reported.try_recv().is_err());
    assert!(peer.worker().progress());
    assert_eq!(reported.try_recv(), Ok(thread::current().id()));
}

fn a_receive_does_not_overtake_an_earlier_handler(rank: &Rank) {
    let (worker, peer) = rank.pair();
    let (report, reported) = mpsc::channel();
    worker.on_message(1, move |_| report.send(()).unwrap());
    let runtime = Builder::new_current_thread().build().unwrap();
    for way in 0..7 {
        if rank.index() == 1 {
            rank.barrier();
            peer.send_active(1, &[], "").unwrap();
            peer.send(2, "").unwrap();
            peer.send_sync(3, "").unwrap();
            rank.barrier();
            continue;
        }
        let posted = worker.irecv(3, Vec::<u8>::new());
        rank.barrier();
        rank.barrier();
        match way {
            0 => {
                posted.wait().unwrap();
                assert_eq!(reported.try_recv(), Ok(()), "a posted receive");
                worker.recv_vec::<u8>(2).unwrap();
                continue;
            }
            1 => _ = worker.recv(2, &mut [0u8; 0]).unwrap(),
            2 => drop(worker.irecv(2, Vec::<u8>::new()).wait().unwrap()),
            3 => _ = worker.recv_vec::<u8>(2).unwrap(),
            4 => _ = runtime.block_on(worker.recv_vec_async::<u8>(2)).unwrap(),
            5 => drop(runtime.block_on(worker.claim_async(2)).unwrap()),
            _ => _ = worker.probe(2).unwrap(),
        }
        assert_eq!(reported.try_recv(), Ok(()), "way {way}");
    }
}

/// Another task holds up the executor now and then, for long enough that the helper takes over.
fn a_task_that_serves_needs_no_receive(rank: &Rank) {
    let (worker, peer) = rank.pair();
    if rank.index() == 1 {
        for length in LENGTHS.repeat(10) {
            peer.send_active(1, &[], &pattern(1, length)).unwrap();
            assert_same(&worker.recv_vec(2).unwrap().0, &pattern(1, length), length);
            thread::sleep(Duration::from_micros(length as u64 % 7 * 500));
        }
        return rank.tell(0, &[]);
    }
    worker.on_message(1, |message| {
        let bytes = message.payload.recv_vec::<u8>().unwrap();
        drop(message.payload.reply_endpoint().unwrap().isend(2, bytes));
    });
    let other_task = async {
        while !rank.can_hear(1) {
            tokio::time::sleep(Duration::from_millis(3)).await;
            thread::sleep(Duration::from_millis(5));
        }
    };
    // As a task of its own, the server is polled only when it is woken itself.
    let (tasks, runtime) =
        (tokio::task::LocalSet::new(), Builder::new_current_thread().enable_time().build());
    tasks.spawn_local(async move { panic!("{}", worker.serve().await) });
    tasks.block_on(&runtime.unwrap(), other_task);
}

/// A loop that looks again only after progress has found work must not miss a message.
fn the_next_progress_reports_what_the_helper_did(rank: &Rank) {
    fn check<M: Mode>(rank: &Rank) {
        let peer = peer_of::<M>(rank);
        for _ in 0..3 {
            if rank.index() == 1 {
                rank.barrier();
                peer.send_sync(1, "").unwrap();
                rank.barrier();
                continue;
            }
            let mut receive = peer.worker().irecv(1, Vec::<u8>::new());
            rank.barrier();
            rank.barrier();
            assert!(receive.is_complete());
            assert!(peer.worker().progress());
        }
        rank.barrier();
    }
    check::<Local>(rank);
    check::<Shared>(rank);
}

/// The owner arms its engine, and is then too slow to wake. The message leaves no event.
fn a_sleeper_whose_wake_up_is_taken_gets_notice(rank: &Rank) {
    if rank.index() == 1 {
        let worker = rank.context().worker().unwrap();
        let peer = worker.connect(&Address::from_bytes(&rank.hear(0)).unwrap()).unwrap();
        peer.send(1, "").unwrap();
        // Only the helper can refuse this, and it has then taken in the message.
        let window = tagwire::Window::new(&rank.context(), tagwire::MemoryType::Host, 1).unwrap();
        peer.get(window.key(), 0, &mut [0u8]).unwrap_err();
        rank.barrier();
        return rank.barrier();
    }
    let engine = Attended::new(&rank.context()).unwrap();
    let address = engine.enter().address().to_bytes();
    while !engine.enter().arm() {}
    rank.tell(1, &address);
    rank.barrier();
    wait_readable(&[engine.notice().unwrap().as_fd()], None);
    assert!(engine.enter().probe(Match::ANY).unwrap().is_some());
    assert!(!engine.enter().arm());
    rank.barrier();
}

/// Each thread answers its own tag, by a probe, a receive or a task. All pause at random.
fn threads_that_come_and_go_miss_no_message(rank: &Rank) {
    let (peer, index) = (&peer_of::<Shared>(rank), rank.index());
    let converse = |tag: u64| {
        let (worker, mut random) = (peer.worker(), Rng::with_seed(2 * tag + index as u64));
        let runtime = Builder::new_current_thread().build().unwrap();
        for round in 0..120 {
            let bytes = pattern(round, LENGTHS[random.usize(..2)]);
            thread::sleep(Duration::from_micros(random.u64(..8000)));
            if round % 2 == index {
                drop(peer.isend(tag, bytes));
                continue;
            }
            if random.bool() {
                worker.probe(tag).unwrap();
            }
            let receive = worker.irecv(tag, vec![0u8; LENGTHS[1]]);
            let done =
                if random.bool() { runtime.block_on(receive) } else { receive.wait() }.unwrap();
            let length = done.envelope.length;
            assert_same(&done.buffer[..length], &pattern(round, length), (tag, round));
        }
    };
    thread::scope(|threads| {
        for tag in 0..3 {
            threads.spawn(move || converse(tag));
        }
    });
    rank.barrier();
}
