//! Taking a send back: the sender learns the truth, and a withdrawn message is never delivered.

use tagwire::{ErrorKind, Match, MemoryType, RemoteKey, Window};
use tagwire_tests::{Case, Rank, assert_same, cases, pattern};

use crate::{LENGTHS, Refusal};

pub(crate) fn cases() -> Vec<Case> {
    crate::over_all_links(cases![
        a_synchronous_send_that_was_received_is_not_cancelled,
        a_put_that_was_applied_is_not_cancelled,
        an_unmatched_send_is_withdrawn_and_never_arrives,
        a_withdrawal_that_races_the_receive_has_one_outcome,
        a_failed_scope_does_not_wait_for_the_peers_answer,
    ])
}

fn a_synchronous_send_that_was_received_is_not_cancelled(rank: &Rank) {
    let (worker, peer) = rank.manual_pair();
    for message in ["", "small"] {
        if rank.index() == 1 {
            peer.send(0, "").unwrap();
            assert_eq!(worker.recv_vec::<u8>(1).unwrap().0, message.as_bytes());
            rank.barrier();
            continue;
        }
        worker.recv_vec::<u8>(0).unwrap();
        let scope = worker.scope(|scope| {
            let send = scope.isend_sync(&peer, 1, message);
            rank.barrier();
            assert!(!send.withdraw());
            send.wait().unwrap();
        });
        scope.unwrap();
    }
    rank.barrier_with(&worker);
}

fn a_put_that_was_applied_is_not_cancelled(rank: &Rank) {
    let context = rank.context();
    let worker = context.worker().unwrap();
    let peer = rank.connect(&worker);
    let window = Window::new(&context, MemoryType::Host, 1).unwrap();
    let key = RemoteKey::from_bytes(&rank.gather(&window.key().to_bytes())[1]).unwrap();
    if rank.index() == 0 {
        peer.put(key, 0, &[1u8]).unwrap();
        let mut put = peer.iput(key, 0, vec![2u8]);
        assert!(!put.withdraw());
        put.wait().unwrap();
    }
    rank.barrier_with(&worker);
}

fn an_unmatched_send_is_withdrawn_and_never_arrives(rank: &Rank) {
    let (worker, peer) = rank.pair();
    for length in [0].into_iter().chain(LENGTHS) {
        if rank.index() == 0 {
            let mut send = peer.isend_sync(1, pattern(1, length));
            peer.send_sync(2, "it has heard").unwrap();
            assert!(!send.cancel() && send.withdraw());
            let failed = send.wait().unwrap_err();
            assert_eq!((failed.error.kind(), failed.buffer.len()), (ErrorKind::Cancelled, length));
            peer.send_sync(3, "it is withdrawn").unwrap();
        } else {
            worker.recv_vec::<u8>(2).unwrap();
            worker.probe(3).unwrap();
            assert_eq!(worker.recv_vec::<u8>(Match::ANY).unwrap().1.tag, 3);
        }
    }
    rank.barrier_with(&worker);
}

fn a_withdrawal_that_races_the_receive_has_one_outcome(rank: &Rank) {
    let (worker, peer) = rank.pair();
    for round in 0..150 {
        let (tag, bytes) = (round as u64, pattern(round, [0, 100, 100_000][round % 3]));
        rank.barrier_with(&worker);
        let succeeded = if rank.index() == 0 {
            let mut send = peer.isend_sync(tag, bytes);
            (0..round % 7).for_each(|_| _ = worker.progress());
            let is_stopped = send.withdraw();
            let outcome = send.wait();
            assert_eq!(is_stopped, outcome.is_err(), "{round}");
            peer.send(u64::MAX, "").unwrap();
            !is_stopped
        } else {
            (0..round % 5).for_each(|_| _ = worker.progress());
            let mut receive = worker.irecv(tag, vec![0u8; bytes.len()]);
            worker.recv_vec::<u8>(u64::MAX).unwrap();
            receive.cancel();
            let received = receive.wait().map(|done| assert_same(&done.buffer, &bytes, round));
            received.map_err(|it| assert_eq!(it.error.kind(), ErrorKind::Cancelled)).is_ok()
        };
        rank.barrier_with(&worker);
        let both = rank.gather(&[succeeded.into()]);
        assert_eq!(both[0], both[1], "the two sides disagree in round {round}");
    }
}

fn a_failed_scope_does_not_wait_for_the_peers_answer(rank: &Rank) {
    let (worker, peer) = rank.manual_pair();
    if rank.index() == 0 {
        peer.send_sync(0, "").unwrap();
        let failed = worker.try_scope(|scope| -> tagwire::Result<()> {
            scope.isend_sync(&peer, 1, "small");
            Err(tagwire::Error::invalid("the body fails"))
        });
        assert_eq!(failed.refusal(), ErrorKind::InvalidInput);
    } else {
        worker.recv_vec::<u8>(0).unwrap();
    }
    rank.barrier();
}
