//! Cancelling, dropping and forgetting requests: one outcome, and no touch of the buffer after it.

use std::sync::mpsc;

use tagwire::engine::Buffer;
use tagwire::{ErrorKind, Match, OwnedBuffer, RecvBuffer};
use tagwire_tests::{Case, Rank, assert_same, cases, pattern};

use crate::Refusal;

pub(crate) fn cases() -> Vec<Case> {
    crate::over_all_links(cases![
        a_receive_cancelled_or_dropped_before_its_match_loses_no_message,
        a_receive_that_has_matched_cannot_be_cancelled,
        a_dropped_receive_keeps_its_buffer_until_it_is_filled,
        a_forgotten_receive_takes_its_message,
        a_cancel_that_races_the_message_has_one_outcome,
        a_dropped_send_goes_on,
    ])
}

const LENGTH: usize = 10_000_000;

/// Hands over its bytes when it is dropped.
struct Watched(Vec<u8>, mpsc::Sender<Vec<u8>>);

fn watched() -> (Watched, mpsc::Receiver<Vec<u8>>) {
    let (hand_over, handed_over) = mpsc::channel();
    (Watched(vec![0; LENGTH], hand_over), handed_over)
}

// SAFETY: it describes its vector.
unsafe impl RecvBuffer for Watched {
    type Element = u8;

    unsafe fn destination(&mut self) -> tagwire::Result<Buffer> {
        // SAFETY: the caller's promise.
        unsafe { self.0.destination() }
    }
}

// SAFETY: the bytes are on the heap.
unsafe impl OwnedBuffer for Watched {}

impl Drop for Watched {
    fn drop(&mut self) {
        self.1.send(std::mem::take(&mut self.0)).unwrap();
    }
}

/// Sends the long message and a short one, with one tag.
fn send_both(peer: &tagwire::Endpoint) {
    peer.send(1, &pattern(1, LENGTH)).unwrap();
    peer.send(1, "next").unwrap();
}

fn a_receive_cancelled_or_dropped_before_its_match_loses_no_message(rank: &Rank) {
    let (worker, peer) = rank.pair();
    if rank.index() == 0 {
        rank.barrier();
        return send_both(&peer);
    }
    let mut cancelled = worker.irecv(1, vec![0_u8; LENGTH]);
    assert!(cancelled.cancel() && !cancelled.cancel());
    let failed = cancelled.wait().err().unwrap();
    assert_eq!(failed.error.kind(), ErrorKind::Cancelled);
    let (buffer, handed_over) = watched();
    drop(worker.irecv(1, buffer));
    let dropped = handed_over.try_recv().unwrap();
    rank.barrier();
    assert_same(&worker.recv_vec(1).unwrap().0, &pattern(1, LENGTH), "the message");
    assert_eq!(worker.recv_vec::<u8>(1).unwrap().0, b"next");
    for untouched in [failed.buffer, dropped] {
        assert_same(&untouched, &vec![0; LENGTH], "a buffer that came back");
    }
}

fn a_receive_that_has_matched_cannot_be_cancelled(rank: &Rank) {
    let (worker, peer) = rank.pair();
    if rank.index() == 0 {
        return send_both(&peer);
    }
    worker.probe(1).unwrap();
    let mut receive = worker.irecv(1, vec![0_u8; LENGTH]);
    assert!(!receive.cancel());
    assert_same(&receive.wait().unwrap().buffer, &pattern(1, LENGTH), "the message");
    assert_eq!(worker.recv_vec::<u8>(1).unwrap().0, b"next");
}

fn a_dropped_receive_keeps_its_buffer_until_it_is_filled(rank: &Rank) {
    let (worker, peer) = rank.pair();
    if rank.index() == 0 {
        return send_both(&peer);
    }
    worker.probe(1).unwrap();
    let ((buffer, handed_over), mut bytes) = (watched(), None);
    drop(worker.irecv(1, buffer));
    rank.progress_until(&worker, || {
        bytes = handed_over.try_recv().ok();
        bytes.is_some()
    });
    let mut bytes = bytes.unwrap();
    assert_same(&bytes, &pattern(1, LENGTH), "the buffer when it was dropped");
    bytes.fill(0xEE);
    assert_eq!(worker.recv_vec::<u8>(1).unwrap().0, b"next");
    assert_same(&bytes, &vec![0xEE; LENGTH], "the buffer afterwards");
}

fn a_forgotten_receive_takes_its_message(rank: &Rank) {
    let (worker, peer) = rank.pair();
    for is_matched in [false, true] {
        if rank.index() == 0 {
            rank.barrier();
            send_both(&peer);
            continue;
        }
        if is_matched {
            rank.barrier();
            worker.probe(1).unwrap();
        }
        let (buffer, handed_over) = watched();
        std::mem::forget(worker.irecv(1, buffer));
        if !is_matched {
            rank.barrier();
        }
        assert_eq!(worker.recv_vec::<u8>(1).unwrap().0, b"next");
        assert!(handed_over.try_recv().is_err());
    }
}

fn a_cancel_that_races_the_message_has_one_outcome(rank: &Rank) {
    let (worker, peer) = rank.pair();
    for round in 0..200 {
        let bytes = pattern(round, [100, 100_000][round % 2]);
        if rank.index() == 0 {
            rank.barrier();
            peer.send(1, &bytes).unwrap();
            continue;
        }
        let mut receive = worker.irecv(1, vec![0_u8; bytes.len()]);
        rank.barrier();
        receive.wait_timeout(std::time::Duration::from_micros(round as u64));
        if receive.cancel() {
            assert_eq!(receive.wait().refusal(), ErrorKind::Cancelled);
            receive = worker.irecv(1, vec![0; bytes.len()]);
        }
        assert_same(&receive.wait().unwrap().buffer, &bytes, round);
    }
    assert_eq!(worker.try_probe(Match::ANY).unwrap(), None);
}

fn a_dropped_send_goes_on(rank: &Rank) {
    let (worker, peer) = rank.pair();
    if rank.index() == 0 {
        drop(peer.isend(1, pattern(1, LENGTH)));
        // It takes the memory of a buffer that was freed too early.
        let _scribble = std::hint::black_box(vec![0xEE_u8; LENGTH]);
        return peer.close().unwrap();
    }
    assert_same(&worker.recv_vec(1).unwrap().0, &pattern(1, LENGTH), "the message");
}
