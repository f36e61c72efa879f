//! Answering a sender whose address is unknown, refusing its message, and what a fence orders.

use tagwire::{ErrorKind, MemoryType, RemoteKey, Window};
use tagwire_tests::{Case, Rank, assert_same, cases, pattern};

use crate::{LENGTHS, Refusal};

pub(crate) fn cases() -> Vec<Case> {
    crate::over_all_links(cases![
        a_claimed_message_gives_an_endpoint_after_it_is_received,
        an_envelope_gives_an_endpoint_while_its_link_is_open,
        a_rejected_send_fails_with_the_code,
        a_fence_orders_messages_after_puts,
    ])
}

/// The client drops its endpoint at once, so only the claim keeps the link.
fn a_claimed_message_gives_an_endpoint_after_it_is_received(rank: &Rank) {
    let worker = rank.context().worker().unwrap();
    let server = &rank.addresses(&worker)[0];
    for length in LENGTHS {
        if rank.index() == 1 {
            worker.connect(server).unwrap().send(1, &pattern(1, length)).unwrap();
            rank.barrier_with(&worker);
            assert_same(&worker.recv_vec(2).unwrap().0, &pattern(1, length), length);
        } else {
            let message = worker.claim(1).unwrap();
            let bytes = message.recv_vec::<u8>().unwrap();
            rank.barrier_with(&worker);
            message.reply_endpoint().unwrap().send(2, &bytes).unwrap();
        }
    }
    rank.barrier_with(&worker);
}

fn an_envelope_gives_an_endpoint_while_its_link_is_open(rank: &Rank) {
    let worker = rank.context().worker().unwrap();
    let server = &rank.addresses(&worker)[0];
    if rank.index() == 1 {
        let server = worker.connect(server).unwrap();
        server.send(1, "question").unwrap();
        assert_eq!(worker.recv_vec::<u8>(2).unwrap().0, b"answer");
        drop(server);
    } else {
        let (_, envelope) = worker.recv_vec::<u8>(1).unwrap();
        worker.reply_endpoint(&envelope).unwrap().send(2, "answer").unwrap();
        // Each endpoint takes the link up again, so the close needs a pause between attempts.
        while worker.reply_endpoint(&envelope).is_ok() {
            worker.wait_until(Some(std::time::Duration::from_millis(5)), || false);
        }
        assert_eq!(worker.reply_endpoint(&envelope).refusal(), ErrorKind::Unreachable);
    }
    rank.barrier_with(&worker);
}

fn a_rejected_send_fails_with_the_code(rank: &Rank) {
    let (worker, peer) = rank.pair();
    if rank.index() == 0 {
        let large = pattern(1, LENGTHS[2]);
        assert_eq!(peer.send_active(5, &[], &large).refusal(), ErrorKind::Rejected { code: -7 });
        assert_eq!(peer.send_sync(1, "small").refusal(), ErrorKind::Rejected { code: 3 });
    } else {
        worker.on_message(5, |message| message.payload.reject(-7));
        worker.claim(1).unwrap().reject(3);
    }
    rank.barrier_with(&worker);
}

fn a_fence_orders_messages_after_puts(rank: &Rank) {
    let context = rank.context();
    let worker = context.worker().unwrap();
    let (peer, window) = (rank.connect(&worker), Window::new(&context, MemoryType::Host, 4 << 20));
    let window = window.unwrap();
    let key = RemoteKey::from_bytes(&rank.gather(&window.key().to_bytes())[1]).unwrap();
    let (report, reported) = std::sync::mpsc::channel();
    worker.on_message(5, move |_| report.send(()).unwrap());
    for (round, length) in [100, 16 << 10, 128 << 10, 4 << 20].repeat(2).into_iter().enumerate() {
        let is_active = round >= 4;
        if rank.index() == 0 {
            let put = peer.iput(key, 0, pattern(round, length));
            peer.fence();
            if is_active { peer.send_active(5, &[], "") } else { peer.send(1, "") }.unwrap();
            put.wait().unwrap();
        } else {
            if is_active {
                worker.wait_until(None, || reported.try_recv().is_ok());
            } else {
                worker.recv_vec::<u8>(1).unwrap();
            }
            let mut bytes = vec![0u8; length];
            window.read(0, &mut bytes).unwrap();
            assert_same(&bytes, &pattern(round, length), round);
        }
        rank.barrier_with(&worker);
    }
}
