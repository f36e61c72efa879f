//! Each way to send and receive: blocking, owned, scoped, raw, in lists, packed; flush and close.

use std::sync::Arc;
use std::time::Duration;

use tagwire::buffer::{List, Part, RawBuffer};
use tagwire::{Allocation, Error, ErrorKind, Match, MemoryType, Pack, Path, Unpack};
use tagwire_tests::{Case, Link, Rank, assert_same, cases, pattern};

use crate::{LENGTHS, Refusal};

pub(crate) fn cases() -> Vec<Case> {
    let [exit] = cases![what_was_flushed_or_closed_outlives_its_sender];
    let rest = crate::over_all_links(cases![
        blocking_calls_borrow_any_plain_data,
        requests_give_their_buffers_back,
        a_scope_exchanges_borrowed_buffers,
        a_failure_in_a_scope_cancels_what_is_unmatched,
        raw_buffers_may_overlap,
        lists_are_cut_anywhere,
        values_pack_and_unpack_themselves,
        a_synchronous_send_waits_for_its_match,
        a_route_says_why_it_is_not_direct,
        a_link_can_be_closed_and_made_again,
    ]);
    [rest, exit.ranks(3).over(&Link::APART)].concat()
}

fn blocking_calls_borrow_any_plain_data(rank: &Rank) {
    let (worker, peer) = rank.pair();
    if rank.index() == 0 {
        peer.send(1, &[1.5_f64, 2.5]).unwrap();
        peer.send(2, "text").unwrap();
        peer.send(3, &Part(&vec![[1_u16; 3], [2; 3], [3; 3]], 1..3)).unwrap();
        assert_eq!(peer.send(4, &Part(&[0_u8; 4], 2..5)).refusal(), ErrorKind::InvalidInput);
        peer.send(u64::MAX, &Allocation::from_slice(MemoryType::Host, &[9_u32]).unwrap()).unwrap();
    } else {
        let mut floats = [0.0_f64; 3];
        let envelope = worker.recv(1, &mut floats).unwrap();
        assert_eq!((envelope.tag, envelope.length, envelope.sender), (1, 16, peer.id()));
        assert_eq!(floats, [1.5, 2.5, 0.0]);
        // A message that is no whole number of values stays queued.
        assert_eq!(worker.recv_vec::<u64>(2).refusal(), ErrorKind::InvalidInput);
        assert_eq!(worker.recv_vec::<u8>(2).unwrap().0, b"text");
        assert_eq!(worker.recv_vec::<u16>(3).unwrap().0, [2, 2, 2, 3, 3, 3]);
        let (values, envelope) = worker.recv_vec::<u32>(Match::ANY).unwrap();
        assert_eq!((values, envelope.tag), (vec![9], u64::MAX));
    }
}

fn requests_give_their_buffers_back(rank: &Rank) {
    let (worker, peer) = rank.pair();
    for length in LENGTHS {
        let mut receive = worker.irecv(1, vec![0_u8; length]);
        assert!(!receive.test() && !receive.wait_timeout(Duration::from_millis(2)));
        rank.barrier();
        let outgoing = Arc::new(pattern(rank.index(), length));
        let send = peer.isend(1, outgoing.clone());
        rank.progress_until(&worker, || receive.test());
        assert!(receive.is_complete() && receive.wait_timeout(Duration::ZERO));
        assert_same(&receive.wait().unwrap().buffer, &pattern(1 - rank.index(), length), length);
        assert!(Arc::ptr_eq(&send.wait().unwrap().buffer, &outgoing));
        rank.barrier();
    }
    let failed = peer.isend(1, Part(vec![1_u8, 2], 0..3)).wait().unwrap_err();
    assert_eq!((failed.error.kind(), failed.buffer.0), (ErrorKind::InvalidInput, vec![1, 2]));
}

fn a_scope_exchanges_borrowed_buffers(rank: &Rank) {
    let (worker, peer) = rank.pair();
    let outgoing = LENGTHS.map(|length| pattern(rank.index(), length));
    let mut incoming = LENGTHS.map(|length| vec![0_u8; length]);
    let first = worker.scope(|scope| {
        outgoing.iter().for_each(|bytes| _ = scope.isend(&peer, 1, bytes));
        let mut receives: Vec<_> = incoming.iter_mut().map(|it| scope.irecv(1, it)).collect();
        receives.remove(0).wait().unwrap()
    });
    assert_eq!(first.unwrap().length, LENGTHS[0]);
    for bytes in incoming {
        assert_same(&bytes, &pattern(1 - rank.index(), bytes.len()), "a scoped receive");
    }
}

fn a_failure_in_a_scope_cancels_what_is_unmatched(rank: &Rank) {
    let (worker, peer) = rank.pair();
    if rank.index() == 0 {
        let (large, mut never, mut short) = (pattern(0, LENGTHS[2]), [0_u8; 4], [0_u8; 1]);
        let outcome = worker.scope(|scope| {
            scope.isend(&peer, 1, &large);
            scope.irecv(2, &mut never);
            scope.irecv(3, &mut short);
        });
        assert_eq!(outcome.refusal(), ErrorKind::Truncated { tag: 3, length: 4 });
        let outcome = worker.try_scope(|scope| {
            scope.isend_sync(&peer, 1, &large[..8]);
            Err::<(), _>(Error::invalid("the body gives up"))
        });
        assert_eq!(outcome.refusal(), ErrorKind::InvalidInput);
        peer.send(4, "").unwrap();
        assert_eq!((worker.recv_vec::<u8>(2).unwrap().0, never), (b"late".to_vec(), [0; 4]));
    } else {
        peer.send(3, "long").unwrap();
        worker.recv_vec::<u8>(4).unwrap();
        assert_eq!(worker.try_probe(Match::ANY).unwrap(), None);
        peer.send(2, "late").unwrap();
    }
}

/// Two sends read the same bytes while a receive fills the ones next to them.
fn raw_buffers_may_overlap(rank: &Rank) {
    let (worker, peer) = rank.pair();
    for length in LENGTHS {
        let mut bytes = [pattern(rank.index(), length), vec![0; 2 * length - 1]].concat();
        let start = bytes.as_mut_ptr();
        // SAFETY: every range lies in the vector, which is left alone until all requests are done.
        let raw = |offset, length| unsafe { RawBuffer::new(start.add(offset), length) };
        assert_eq!(raw(0, length).memory_type(), MemoryType::Host);
        let requests = [
            peer.isend(1, raw(0, length)),
            peer.isend(2, raw(1, length - 1)),
            worker.irecv(2, raw(2 * length, length - 1)),
            worker.irecv(1, raw(length, length)),
        ];
        requests.into_iter().for_each(|request| _ = request.wait().unwrap());
        let theirs = pattern(1 - rank.index(), length);
        assert_same(&bytes[length..], &[&theirs[..], &theirs[1..]].concat(), length);
    }
}

fn lists_are_cut_anywhere(rank: &Rank) {
    let (worker, peer) = rank.pair();
    let cuts = [(7, usize::MAX), (usize::MAX, 13), (4095, 4097), (100_000, 999)];
    for (length, (ours, theirs)) in LENGTHS.into_iter().flat_map(|it| cuts.map(|cut| (it, cut))) {
        let (bytes, mut received) = (pattern(ours, length), vec![0; length]);
        if rank.index() == 0 {
            let parts = bytes.chunks(ours).flat_map(|part| [&[], part]);
            peer.send(1, &List(parts.collect())).unwrap();
        } else {
            worker.recv(1, &mut List(received.chunks_mut(theirs).collect())).unwrap();
            assert_same(&received, &bytes, (length, ours, theirs));
        }
    }
}

#[derive(Debug, Default, PartialEq)]
struct Lines(Vec<String>);

impl Pack for Lines {
    fn pack(&self, out: &mut Vec<u8>) {
        out.extend(self.0.join("\n").bytes());
    }
}

impl Unpack for Lines {
    fn unpack(&mut self, bytes: &[u8]) -> tagwire::Result<()> {
        let text = str::from_utf8(bytes).map_err(|error| Error::invalid(error.to_string()))?;
        self.0 = text.lines().map(String::from).collect();
        Ok(())
    }
}

fn values_pack_and_unpack_themselves(rank: &Rank) {
    let (worker, peer) = rank.pair();
    for count in [2, 50_000] {
        let (lines, mut received) =
            (Lines((0..count).map(|it| it.to_string()).collect()), Lines::default());
        if rank.index() == 0 {
            peer.send(1, &[0xFF_u8]).unwrap();
            peer.send_packed(1, &lines).unwrap();
        } else {
            assert_eq!(worker.recv_unpacked(1, &mut received).refusal(), ErrorKind::InvalidInput);
            worker.recv_unpacked(1, &mut received).unwrap();
            assert!(received == lines);
        }
    }
}

fn a_synchronous_send_waits_for_its_match(rank: &Rank) {
    let (worker, peer) = rank.pair();
    for length in [0].into_iter().chain(LENGTHS) {
        if rank.index() == 0 {
            let mut send = peer.isend_sync(1, pattern(1, length));
            // The answer to a later message shows that the peer has seen this one.
            peer.send_sync(2, "").unwrap();
            assert!(!send.test());
            rank.barrier();
            send.wait().unwrap();
        } else {
            assert_eq!(worker.probe(1).unwrap().length, length);
            worker.recv_vec::<u8>(2).unwrap();
            rank.barrier();
            assert_same(&worker.recv_vec(1).unwrap().0, &pattern(1, length), length);
        }
    }
}

fn a_route_says_why_it_is_not_direct(rank: &Rank) {
    let (worker, peer) = rank.pair();
    let (path, refusal) = match rank.link() {
        Link::SameProcess => (Path::LocalCopy, None),
        Link::ShmCma => (Path::Cma, None),
        Link::ShmOnly => (Path::Stream, Some("TAGWIRE_TLS leaves out cma")),
        Link::Tcp => (Path::Stream, Some("the link is TCP")),
    };
    let large = pattern(0, LENGTHS[2]);
    let route = peer.route(&large, MemoryType::Host).unwrap();
    assert_eq!(
        (route.transport, route.path, route.refusal),
        (rank.link().transport(), path, refusal)
    );
    assert_eq!(peer.route("small", MemoryType::Host).unwrap().path, Path::Eager);
    if rank.index() == 0 {
        peer.send(1, &large).unwrap();
        assert_eq!(worker.statistics().sent(path), 1);
    } else {
        worker.recv_vec::<u8>(1).unwrap();
        let statistics = worker.statistics();
        assert_eq!((statistics.received(path), statistics.last_refusal()), (1, refusal));
    }
}

fn a_link_can_be_closed_and_made_again(rank: &Rank) {
    let worker = rank.context().worker().unwrap();
    let addresses = rank.addresses(&worker);
    for (round, length) in LENGTHS.repeat(10).into_iter().enumerate() {
        if rank.index() == 0 {
            let peer = worker.connect(&addresses[1]).unwrap();
            drop(peer.isend(round as u64, pattern(round, length)));
            peer.close().unwrap();
        } else {
            let (bytes, envelope) = worker.recv_vec(Match::ANY).unwrap();
            assert_eq!(envelope.tag, round as u64);
            assert_same(&bytes, &pattern(round, length), round);
        }
    }
    rank.barrier_with(&worker);
}

/// Rank 1 flushes and rank 2 closes. Neither drops its worker, and both are gone before the receives.
fn what_was_flushed_or_closed_outlives_its_sender(rank: &Rank) {
    const COUNT: usize = 500;
    let worker = rank.context().worker().unwrap();
    let addresses = rank.addresses(&worker);
    if rank.index() > 0 {
        let peer = worker.connect(&addresses[0]).unwrap();
        (0..COUNT).for_each(|seed| drop(peer.isend(1, pattern(seed, 5000))));
        if rank.index() == 1 { worker.flush() } else { peer.close() }.unwrap();
        std::process::exit(0);
    }
    for (other, address) in addresses.iter().enumerate().skip(1) {
        rank.progress_until(&worker, || rank.can_hear(other));
        assert!(rank.join(other).success());
        for seed in 0..COUNT {
            let (bytes, _) = worker.recv_vec(Match::ANY.from(address)).unwrap();
            assert_same(&bytes, &pattern(seed, 5000), (other, seed));
        }
    }
}
