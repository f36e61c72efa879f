//! Links that are made from both ends at once, closed and made again, with messages kept in order.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tagwire::{Endpoint, Match, Worker};
use tagwire_tests::{Case, Rank, cases};

use crate::common::{
    alone, assert_carries, drive, finish, for_seeds, manual_workers, open_descriptors, workers,
};

pub(crate) fn cases() -> Vec<Case> {
    alone(cases![
        two_workers_call_each_other_at_once,
        messages_keep_their_order_across_links,
        replies_keep_their_order_across_links,
        a_message_does_not_overtake_a_farewell,
        a_reply_does_not_overtake_a_farewell,
        a_reply_does_not_overtake_a_message,
        a_caller_that_dropped_its_endpoint_gets_its_reply,
        closed_links_give_back_their_descriptors,
    ])
}

/// Every order in which the two can take their first steps.
fn two_workers_call_each_other_at_once(_: &Rank) {
    for schedule in 0..128 {
        let both @ [first, second] = &manual_workers();
        let peers = [connect(first, second), connect(second, first)];
        let sends = peers.each_ref().map(|peer| peer.isend(1, vec![peer.id().to_bits()]));
        for step in 0..7 {
            // An armed worker asks the kernel for news, where a busy one might not yet.
            both[schedule >> step & 1].wait_until(Some(Duration::from_micros(300)), || false);
        }
        for (worker, send) in both.iter().zip(sends) {
            finish(&[first, second], send).unwrap();
            let received = finish(&[first, second], worker.irecv(1, vec![0u64])).unwrap();
            assert_eq!(received, [worker.id().to_bits()]);
        }
        peers.iter().for_each(|peer| peer.status().unwrap());
    }
}

/// Each side connects, sends, lets go and makes progress in a seeded order.
fn messages_keep_their_order_across_links(_: &Rank) {
    for_seeds(300, |random| {
        let both @ [first, second] = &manual_workers();
        let (mut peers, mut counts, mut sends) = ([None, None], [0u64; 2], Vec::new());
        let mut index = 0;
        for _ in 0..100 {
            index ^= usize::from(random.u8(..3) == 0);
            match random.u8(..3) {
                0 => peers[index] = None,
                1 => _ = both[index].progress(),
                _ => {
                    let peer =
                        peers[index].get_or_insert_with(|| connect(&both[index], &both[1 - index]));
                    sends.push(peer.isend(0, vec![counts[index]]));
                    counts[index] += 1;
                }
            }
        }
        for send in sends {
            drop(finish(&[first, second], send).unwrap());
        }
        for (receiver, count) in [second, first].into_iter().zip(counts) {
            let next = || finish(&[first, second], receiver.irecv(Match::ANY, vec![0u64])).unwrap();
            (0..count).for_each(|number| assert_eq!(next(), [number]));
        }
    });
}

/// The same, where an endpoint may also be the way back from a message.
fn replies_keep_their_order_across_links(_: &Rank) {
    for_seeds(300, |random| {
        let both @ [first, second] = &manual_workers();
        let (mut peers, mut sends) = ([None, None], Vec::new());
        let (mut sent, mut received, mut index) = ([0u64; 2], [0; 2], 0);
        for _ in 0..200 {
            index ^= usize::from(random.u8(..4) == 0);
            match random.u8(..4) {
                0 => peers[index] = None,
                1 => _ = both[index].progress(),
                2 => {
                    let Some(message) = both[index].try_claim(Match::ANY).unwrap() else {
                        continue;
                    };
                    assert_eq!(message.envelope().tag, received[index]);
                    received[index] += 1;
                    peers[index] = message.reply_endpoint().ok();
                }
                _ => {
                    let peer =
                        peers[index].get_or_insert_with(|| connect(&both[index], &both[1 - index]));
                    sends.push(peer.isend(sent[1 - index], ""));
                    sent[1 - index] += 1;
                }
            }
        }
        for send in sends {
            finish(&[first, second], send).unwrap();
        }
        for (index, worker) in both.iter().enumerate() {
            for number in received[index]..sent[index] {
                drive(&[first, second], || worker.try_probe(Match::ANY).unwrap().is_some());
                assert_eq!(worker.claim(Match::ANY).unwrap().envelope().tag, number);
            }
        }
    });
}

/// The server has said farewell on its first link, whose last message is unread, and then replies
/// by a second, which the client polls first.
fn a_reply_does_not_overtake_a_farewell(_: &Rank) {
    let both @ [client, server] = &manual_workers();
    let (back, second) = old_link_and_busy_one(both);
    finish(&both.each_ref(), second.isend(9, "")).unwrap();
    let call = server.claim(9).unwrap();

    send_and_say_farewell(server, back);
    let reply = call.reply_endpoint().unwrap().isend(2, "");
    assert_eq!(client.probe(Match::ANY).unwrap().tag, 1);
    finish(&[server, client], reply).unwrap();
}

/// The receiver's second link is open, and is polled first, while the first has an unread message.
fn a_message_does_not_overtake_a_farewell(_: &Rank) {
    let both @ [receiver, sender] = &manual_workers();
    let (back, _second) = old_link_and_busy_one(both);

    send_and_say_farewell(sender, back);
    let later = connect(sender, receiver).isend(2, "");
    assert_eq!(receiver.probe(Match::ANY).unwrap().tag, 1);
    finish(&[sender, receiver], later).unwrap();
}

/// The server's endpoint on a first link, and the client's on a second, which alone is busy.
fn old_link_and_busy_one(both @ [client, server]: &[Worker; 2]) -> (Endpoint, Endpoint) {
    let first = connect(client, server);
    assert_carries(&first, server);
    let back = connect(server, client);
    drop(first);
    let second = connect(client, server);
    while_quiet(both, || assert_carries(&second, server));
    (back, second)
}

/// Sends tag 1 and lets go of the link, while the peer reads neither.
fn send_and_say_farewell(server: &Worker, back: Endpoint) {
    finish(&[server], back.isend(1, "")).unwrap();
    finish(&[server], back.iclose()).unwrap();
    server.wait_until(Some(Duration::from_millis(100)), || false);
}

/// Keeps doing `traffic` until every link that it does not use has left the busy list.
fn while_quiet(both: &[Worker; 2], traffic: impl Fn()) {
    let started = Instant::now();
    drive(&both.each_ref(), || {
        traffic();
        started.elapsed() > Duration::from_millis(50)
    });
}

/// The message comes by the peer's link, while ours to it is another.
fn a_reply_does_not_overtake_a_message(_: &Rank) {
    let both @ [client, server] = &manual_workers();
    let first = connect(client, server);
    assert_carries(&first, server);
    let to_client = connect(server, client);
    drop(first);
    let to_server = connect(client, server);
    finish(&both.each_ref(), to_server.isend(1, "")).unwrap();
    drive(&[client, server], || server.try_probe(1).unwrap().is_some());
    let reply = server.claim(1).unwrap().reply_endpoint().unwrap();

    let sends: Vec<_> =
        (0..6).map(|number| [&to_client, &reply][number % 2].isend(2, vec![number])).collect();
    for send in sends {
        drop(finish(&[client, server], send).unwrap());
    }
    for number in 0..6 {
        assert_eq!(finish(&[client, server], client.irecv(2, vec![0usize])).unwrap(), [number]);
    }
}

fn a_caller_that_dropped_its_endpoint_gets_its_reply(_: &Rank) {
    let [client, server] = &workers();
    let calls = Rc::new(RefCell::new(Vec::new()));
    let inbox = calls.clone();
    server.on_message(1, move |message| inbox.borrow_mut().push(message.payload));
    for round in 0..3u8 {
        let call = connect(client, server).isend_active(1, &[], "");
        finish(&[client, server], call).unwrap();
        drive(&[client, server], || !calls.borrow().is_empty());
        // Time enough for the link to close, if nothing held it.
        (0..10_000).for_each(|_| _ = client.progress() | server.progress());

        let reply = calls.take()[0].reply_endpoint().unwrap().isend(2, vec![round]);
        finish(&[client, server], reply).unwrap();
        assert_eq!(finish(&[client, server], client.irecv(2, vec![0u8])).unwrap(), [round]);
    }
}

fn closed_links_give_back_their_descriptors(_: &Rank) {
    let both @ [first, second] = &workers();
    let before = open_descriptors();
    for round in 0..60 {
        let (sender, receiver) = (&both[round % 2], &both[1 - round % 2]);
        let (peer, _back) =
            (connect(sender, receiver), (round % 3 == 0).then(|| connect(receiver, sender)));
        assert_carries(&peer, receiver);
    }
    drive(&[first, second], || open_descriptors() == before);
}

fn connect(from: &Worker, to: &Worker) -> Endpoint {
    from.connect(&to.address()).unwrap()
}
