//! Active messages.

use std::cell::RefCell;
use std::rc::Rc;

use tagwire::{ActiveMessage, ErrorKind, Match, Worker};
use tagwire_tests::{Case, Link, Memory, Rank, assert_same, cases, pattern};

use crate::{LENGTHS, Refusal};

pub(crate) fn cases() -> Vec<Case> {
    let [later] = cases![payloads_are_fetched_later_into_any_memory];
    let rest = crate::over_all_links(cases![
        a_handler_replies_without_an_address,
        messages_wait_for_their_handler_in_order,
        a_header_has_a_limit,
        a_shared_workers_handlers_run_one_at_a_time,
    ]);
    let backlog = cases![one_progress_call_handles_all_that_has_arrived].map(|it| it.ranks(1));
    [rest, backlog.into(), later.across(&Link::ALL, &Memory::ALL)].concat()
}

/// Keeps the messages for `id`.
fn collect(worker: &Worker, id: u16) -> Rc<RefCell<Vec<ActiveMessage>>> {
    let messages = Rc::new(RefCell::new(Vec::new()));
    let kept = messages.clone();
    worker.on_message(id, move |message| kept.borrow_mut().push(message));
    messages
}

fn payloads_are_fetched_later_into_any_memory(rank: &Rank) {
    let (worker, peer) = rank.pair();
    let lengths = [0, LENGTHS[0], LENGTHS[1], LENGTHS[2]];
    if rank.index() == 0 {
        let send = |it| peer.isend_active(9, &pattern(it, it % 99), rank.allocate(&pattern(1, it)));
        return lengths.map(send).into_iter().for_each(|send| drop(send.wait().unwrap()));
    }
    let messages = collect(&worker, 9);
    worker.wait_until(None, || messages.borrow().len() == lengths.len());
    assert_eq!(worker.try_probe(Match::ANY).unwrap(), None);
    for (message, length) in messages.take().into_iter().zip(lengths).rev() {
        let envelope = message.payload.envelope();
        assert_eq!((envelope.tag, envelope.length, envelope.sender), (9, length, peer.id()));
        assert_eq!(message.header, pattern(length, length % 99));
        let mut buffer = rank.allocate(&vec![0; length]);
        message.payload.recv(&mut buffer).unwrap();
        assert_same(&buffer.to_vec().unwrap(), &pattern(1, length), length);
    }
}

/// The handler blocks in its receive and in its send.
fn a_handler_replies_without_an_address(rank: &Rank) {
    let worker = rank.context().worker().unwrap();
    let addresses = rank.addresses(&worker);
    if rank.index() == 0 {
        let peer = worker.connect(&addresses[1]).unwrap();
        for length in LENGTHS {
            peer.send_active(1, &[length as u8], &pattern(1, length)).unwrap();
            let (echo, _) = worker.recv_vec(u64::from(length as u8)).unwrap();
            assert_same(&echo, &pattern(1, length), length);
        }
    } else {
        worker.on_message(1, |message| {
            let sender = message.payload.reply_endpoint().unwrap();
            sender
                .send(message.header[0].into(), &message.payload.recv_vec::<u8>().unwrap())
                .unwrap();
        });
    }
    rank.barrier_with(&worker);
}

fn messages_wait_for_their_handler_in_order(rank: &Rank) {
    let (worker, peer) = rank.pair();
    let headers =
        |messages: Vec<ActiveMessage>| messages.iter().map(|it| it.header[0]).collect::<Vec<_>>();
    for round in [0, 10] {
        if rank.index() == 0 {
            for (id, header) in [(1, round), (u16::MAX, round + 1), (1, round + 2)] {
                peer.send_active(id, &[header], "").unwrap();
            }
            peer.send(0, "").unwrap();
            rank.barrier();
            continue;
        }
        worker.recv_vec::<u8>(0).unwrap();
        let (first, second) = (collect(&worker, 1), collect(&worker, u16::MAX));
        worker.wait_until(None, || first.borrow().len() + second.borrow().len() == 3);
        assert_eq!(headers(first.take()), [round, round + 2]);
        assert_eq!(headers(second.take()), [round + 1]);
        [1, u16::MAX].into_iter().for_each(|id| worker.remove_handler(id));
        assert_eq!(Rc::strong_count(&first), 1);
        rank.barrier();
    }
}

fn a_header_has_a_limit(rank: &Rank) {
    let (worker, peer) = rank.pair();
    let messages = collect(&worker, 1);
    // With the header, these lie on both sides of each eager limit.
    for length in [0, 4096, 4097, 60 << 10, (60 << 10) + 1] {
        if rank.index() == 0 {
            assert_eq!(peer.send_active(1, &[0; 4097], "").refusal(), ErrorKind::InvalidInput);
            peer.send_active(1, &pattern(2, 4096), &pattern(3, length)).unwrap();
            continue;
        }
        worker.wait_until(None, || !messages.borrow().is_empty());
        let message = messages.borrow_mut().remove(0);
        assert_same(&message.header, &pattern(2, 4096), "the header");
        assert_same(&message.payload.recv_vec().unwrap(), &pattern(3, length), length);
    }
}

fn a_shared_workers_handlers_run_one_at_a_time(rank: &Rank) {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

    const COUNT: u32 = 3000;
    let worker = rank.context().shared_worker().unwrap();
    let peer = rank.connect(&worker);
    if rank.index() == 0 {
        return (0..COUNT).for_each(|it| peer.send_active(it as u16 % 2, &[], &[it]).unwrap());
    }
    let next = Arc::new(AtomicU32::new(0));
    for (id, next) in [(0, next.clone()), (1, next.clone())] {
        worker.on_message(id, move |message| {
            let expected = next.load(SeqCst);
            assert_eq!(message.payload.recv_vec::<u32>().unwrap(), [expected]);
            next.store(expected + 1, SeqCst);
        });
    }
    std::thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| worker.wait_until(None, || next.load(SeqCst) == COUNT));
        }
    });
}

/// They fill many of the batches in which a ring is read.
fn one_progress_call_handles_all_that_has_arrived(rank: &Rank) {
    let mut config = rank.context().config().clone();
    config.set("TAGWIRE_PROGRESS", "manual").unwrap();
    let worker = tagwire::Context::with_config(config).unwrap().worker().unwrap();
    let (peer, messages) = (worker.connect(&worker.address()).unwrap(), collect(&worker, 9));
    let sends: Vec<_> = (0..50).map(|_| peer.isend_active(9, &[], vec![7u8; 1000])).collect();
    assert!(worker.progress());
    assert_eq!(messages.borrow().len(), sends.len());
}
