//! Receivers that post nothing, or do nothing at all, while a sender goes on.

use std::sync::Arc;
use std::time::Duration;

use tagwire::{Done, Match, Path};
use tagwire_tests::{Case, Link, Rank, assert_same, cases, pattern, resident_bytes};

use crate::common::{
    MANUAL, alone, apart, assert_next, context_with, drive, finish, greet, warnings_of, workers,
};

const HEADER_LIMIT: u64 = 1 << 20;

pub(crate) fn cases() -> Vec<Case> {
    let mut all = apart(cases![a_flood_stays_in_budget_and_in_order]);
    all.extend(alone(cases![
        small_sends_do_not_wait_once_a_flood_is_drained,
        past_the_header_limit_sends_wait_in_order_with_a_warning,
        long_headers_of_active_messages_are_bounded_too,
    ]));
    let stopped = cases![a_stopped_receiver_with_a_full_window_is_not_dead];
    all.extend(stopped.into_iter().flat_map(|case| case.over(&[Link::ShmOnly, Link::Tcp])));
    all
}

/// Half as much again as the default budget, in messages that would all be sent at once if there were room.
fn a_flood_stays_in_budget_and_in_order(rank: &Rank) {
    const LENGTH: usize = 8000;
    let (worker, peer) = rank.pair();
    let budget = rank.context().config().unmatched_budget;
    let count = budget * 3 / 2 / LENGTH;
    let payloads: Vec<_> = (0..7).map(|seed| Arc::new(pattern(seed, LENGTH))).collect();
    if rank.index() == 1 {
        (0..count).for_each(|tag| drop(peer.isend(tag as u64, payloads[tag % 7].clone())));
        return peer.close().unwrap();
    }
    let before = resident_bytes();
    worker.probe(count as u64 - 1).unwrap();
    let grown = resident_bytes() - before;
    assert!((budget / 2..budget).contains(&grown), "it grew by {grown} bytes");
    let mut buffers = vec![vec![0; LENGTH]; 1000];
    for first in (0..count).step_by(buffers.len()) {
        buffers.truncate(count - first);
        let receives: Vec<_> = buffers.drain(..).map(|it| worker.irecv(Match::ANY, it)).collect();
        for (tag, receive) in (first..).zip(receives) {
            let Done { buffer, envelope } = receive.wait().unwrap();
            assert_eq!(envelope.tag, tag as u64);
            assert_same(&buffer, &payloads[tag % 7], tag);
            buffers.push(buffer);
        }
    }
}

/// Otherwise two sends that are received in the other order would wait for ever.
fn small_sends_do_not_wait_once_a_flood_is_drained(_: &Rank) {
    for budget in ["0", "1m"] {
        let context = context_with(&[("TAGWIRE_UNMATCHED_BUDGET", budget)]);
        let (sender, receiver) = (context.worker().unwrap(), context.worker().unwrap());
        let (both, peer) = ([&sender, &receiver], sender.connect(&receiver.address()).unwrap());
        (0..1000).for_each(|tag| drop(peer.isend(tag, vec![0u8; 4000])));
        drive(&both, || receiver.try_probe(999).unwrap().is_some());
        assert!(sender.statistics().sent(Path::Eager) < 1000);
        (0..1000)
            .for_each(|tag| drop(finish(&both, receiver.irecv(tag, vec![0u8; 4000])).unwrap()));
        finish(&both, peer.iflush()).unwrap();

        finish(&both, peer.isend(1, vec![0u8; 4000])).unwrap();
    }
}

fn past_the_header_limit_sends_wait_in_order_with_a_warning(_: &Rank) {
    let [sender, receiver] = &workers();
    let (both, peer) = ([sender, receiver], sender.connect(&receiver.address()).unwrap());
    let warnings = warnings_of(|has_warned| {
        // A synchronous send stays a header at the receiver, however small it is.
        (0..HEADER_LIMIT).for_each(|tag| drop(peer.isend_sync(tag, "")));
        drive(&both, || receiver.try_probe(HEADER_LIMIT - 1).unwrap().is_some());
        assert!(!has_warned());
        drop(peer.isend_sync(HEADER_LIMIT, ""));
        // These need no header of their own, but must not overtake it.
        (HEADER_LIMIT + 1..HEADER_LIMIT + 10).for_each(|tag| drop(peer.isend(tag, "")));
        drive(&both, has_warned);
        assert_eq!(receiver.try_probe(Match::masked(HEADER_LIMIT, HEADER_LIMIT)).unwrap(), None);
    });
    assert_eq!(warnings.lines().count(), 1, "{warnings}");
    assert!(warnings.contains(&format!("worker {} has", receiver.id())), "{warnings}");
    let mut tags = (0..HEADER_LIMIT + 10).peekable();
    while tags.peek().is_some() {
        let post = |tag| (tag, receiver.irecv(Match::ANY, Vec::<u8>::new()));
        for (tag, mut receive) in tags.by_ref().take(1000).map(post).collect::<Vec<_>>() {
            drive(&both, || receive.is_complete());
            assert_eq!(receive.wait().unwrap().envelope.tag, tag);
        }
    }
    finish(&both, peer.iclose()).unwrap();
}

/// Without credit a message's header still travels, and this kind may have 4 KiB.
fn long_headers_of_active_messages_are_bounded_too(_: &Rank) {
    const COUNT: usize = 100_000;
    let context = context_with(&[("TAGWIRE_UNMATCHED_BUDGET", "0")]);
    let (sender, receiver) = (context.worker().unwrap(), context.worker().unwrap());
    let (both, peer) = ([&sender, &receiver], sender.connect(&receiver.address()).unwrap());
    let header = [0; 4096];
    warnings_of(|has_warned| {
        for _ in (0..COUNT).take_while(|_| !has_warned()) {
            drop(peer.isend_active(1, &header, ""));
            both.iter().for_each(|worker| while worker.progress() {});
        }
        drive(&both, has_warned);
    });
    receiver.on_message(1, drop);
    finish(&both, peer.iclose()).unwrap();
}

fn a_stopped_receiver_with_a_full_window_is_not_dead(rank: &Rank) {
    const LENGTH: usize = 64 << 20;
    let context = context_with(&[("TAGWIRE_LINK_TIMEOUT", "2s"), MANUAL]);
    let worker = context.worker().unwrap();
    let peer = rank.connect(&worker);
    greet(&peer);
    if rank.index() == 1 {
        let message = worker.claim(1).unwrap();
        rank.barrier();
        let receive = message.irecv(vec![0; LENGTH]);
        // Its acceptance has left, and it reads nothing more until it has been stopped and continued.
        peer.flush().unwrap();
        rank.barrier();
        rank.barrier();
        assert_same(&receive.wait().unwrap().buffer, &pattern(1, LENGTH), "the message");
        return assert_next(&worker, Match::ANY, 2, 8);
    }
    let mut send = peer.isend(1, pattern(1, LENGTH));
    peer.flush().unwrap();
    rank.barrier();
    rank.barrier();
    rank.stop(1);
    assert!(!send.wait_timeout(3 * context.config().link_timeout + Duration::from_secs(1)));
    rank.resume(1);
    rank.barrier();
    send.wait().unwrap();
    peer.send(2, &pattern(2, 8)).unwrap();
}
