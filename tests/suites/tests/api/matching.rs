//! Which receive gets which message, and how much of it.

use tagwire::buffer::{List, Part, RawBuffer};
use tagwire::{ErrorKind, Match};
use tagwire_tests::{Case, Link, Memory, Rank, assert_same, cases, pattern};

use crate::{LENGTHS, Refusal};

pub(crate) fn cases() -> Vec<Case> {
    let [short, claims, senders] = cases![
        a_short_receive_is_truncated,
        claimed_messages_are_received_in_any_order,
        a_receive_can_name_its_sender
    ];
    let rest = crate::over_all_links(cases![
        the_oldest_receive_and_the_oldest_message_win,
        no_bytes_need_no_pointer,
        a_dropped_claim_discards_its_message,
        a_masked_receive_finds_its_message_behind_many,
    ]);
    let any_memory = [short, claims].map(|case| case.across(&Link::ALL, &Memory::ALL)).concat();
    [rest, any_memory, senders.ranks(3).over(&Link::ALL)].concat()
}

/// On every protocol: standard, synchronous and from a list, posted and unexpected.
fn a_short_receive_is_truncated(rank: &Rank) {
    const GUARD: usize = 16;
    let (worker, peer) = rank.pair();
    for length in [1, 100, 40_000, 300_001] {
        let bytes = pattern(length, length);
        let mut memory = rank.allocate(&[&bytes[..], &[0; 2 * GUARD + 1]].concat());
        let rounds =
            [0, length - 1, length, length + 1].map(|room| (0..6).map(move |it| (room, it)));
        for (room, variant) in rounds.into_iter().flatten() {
            let is_posted_first = variant % 2 == 0;
            if rank.index() == 0 {
                rank.barrier();
                match variant / 2 {
                    0 => peer.send(5, &Part(&memory, 0..length)),
                    1 => peer.send_sync(5, &Part(&memory, 0..length)),
                    _ => peer.send(5, &List(vec![Part(&memory, 0..1), Part(&memory, 1..length)])),
                }
                .unwrap();
                peer.send(6, &[room]).unwrap();
                continue;
            }
            let mut expected = vec![0xEE; memory.len()];
            memory.write(0, &expected).unwrap();
            if !is_posted_first {
                rank.barrier();
                worker.probe(5).unwrap();
            }
            let outcome = worker.scope(|scope| {
                // SAFETY: the range lies inside the allocation, which outlives the scope.
                let raw = unsafe { RawBuffer::new(memory.as_ptr().wrapping_add(GUARD), room) };
                let receive = scope.irecv(5, Box::leak(Box::new(raw)));
                if is_posted_first {
                    rank.barrier();
                }
                receive.wait()
            });
            match outcome.unwrap() {
                outcome if room < length => {
                    assert_eq!(outcome.refusal(), ErrorKind::Truncated { tag: 5, length });
                }
                outcome => assert_eq!(outcome.unwrap().length, length),
            }
            let kept = room.min(length);
            expected[GUARD..][..kept].copy_from_slice(&bytes[..kept]);
            assert_same(&memory.to_vec().unwrap(), &expected, (length, room, variant));
            assert_eq!(worker.recv_vec::<usize>(Match::ANY).unwrap().0, [room]);
        }
    }
}

fn claimed_messages_are_received_in_any_order(rank: &Rank) {
    let (worker, peer) = rank.pair();
    let messages = [0, 1].map(|seed| pattern(seed, LENGTHS[2] + seed));
    if rank.index() == 0 {
        let sends = messages.each_ref().map(|bytes| peer.isend(1, rank.allocate(bytes)));
        sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
        return;
    }
    let claims = [(); 2].map(|()| worker.claim(1).unwrap());
    assert!(worker.try_claim(Match::ANY).unwrap().is_none());
    for (claim, bytes) in claims.into_iter().zip(messages).rev() {
        let buffer = rank.allocate(&vec![0; claim.envelope().length]);
        assert_same(
            &claim.irecv(buffer).wait().unwrap().buffer.to_vec().unwrap(),
            &bytes,
            "a claim",
        );
    }
}

fn a_receive_can_name_its_sender(rank: &Rank) {
    let worker = rank.context().worker().unwrap();
    let addresses = rank.addresses(&worker);
    if rank.index() > 0 {
        let peer = worker.connect(&addresses[0]).unwrap();
        return LENGTHS
            .into_iter()
            .for_each(|it| peer.send(1, &pattern(rank.index(), it)).unwrap());
    }
    worker.probe(Match::tag(1).from(&addresses[1])).unwrap();
    for (sender, length) in [2, 1].into_iter().flat_map(|it| LENGTHS.map(|length| (it, length))) {
        let (bytes, envelope) = worker.recv_vec(Match::tag(1).from(&addresses[sender])).unwrap();
        assert_eq!(envelope.sender, addresses[sender].id());
        assert_same(&bytes, &pattern(sender, length), (sender, length));
    }
}

/// Large messages and small ones keep one order, whether they or their receives come first.
fn the_oldest_receive_and_the_oldest_message_win(rank: &Rank) {
    let (worker, peer) = rank.pair();
    let tags = [0x11, 0x21, 0x12, 0x11, 0x22];
    let message = |index: usize| pattern(index, LENGTHS[2 - index % 3]);
    let wanted = [
        (Match::masked(0x02, 0x0F), 2),
        (Match::ANY, 0),
        (Match::tag(0x11), 3),
        (Match::masked(0x20, 0xF0).from(&peer), 1),
        (Match::ANY, 4),
    ];
    for is_posted_first in [true, false] {
        if rank.index() == 0 {
            rank.barrier();
            let sends = [0, 1, 2, 3, 4].map(|index| peer.isend(tags[index], message(index)));
            sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
            continue;
        }
        if !is_posted_first {
            rank.barrier();
            worker.probe(0x22).unwrap();
        }
        let receives = wanted.map(|(pattern, _)| worker.irecv(pattern, vec![0_u8; LENGTHS[2]]));
        if is_posted_first {
            rank.barrier();
        }
        for (receive, (_, index)) in receives.into_iter().zip(wanted) {
            let done = receive.wait().unwrap();
            assert_eq!(done.envelope.tag, tags[index]);
            assert_same(&done.buffer[..done.envelope.length], &message(index), index);
        }
    }
}

fn no_bytes_need_no_pointer(rank: &Rank) {
    let (worker, peer) = rank.pair();
    // SAFETY: there are no bytes.
    let mut null = unsafe { RawBuffer::new(std::ptr::null::<u8>(), 0) };
    if rank.index() == 0 {
        peer.send(1, &null).unwrap();
        peer.send_sync(2, &null).unwrap();
        peer.send(3, "x").unwrap();
    } else {
        assert_eq!([1, 2].map(|tag| worker.recv(tag, &mut null).unwrap().length), [0, 0]);
        assert_eq!(worker.recv(3, &mut null).refusal(), ErrorKind::Truncated { tag: 3, length: 1 });
    }
}

fn a_dropped_claim_discards_its_message(rank: &Rank) {
    let (worker, peer) = rank.pair();
    for length in LENGTHS {
        if rank.index() == 0 {
            peer.send_sync(1, &pattern(0, length)).unwrap();
            peer.send(1, "next").unwrap();
        } else {
            assert_eq!(worker.claim(1).unwrap().envelope().length, length);
            assert_eq!(worker.claim(1).unwrap().recv_vec::<u8>().unwrap(), b"next");
        }
    }
}

fn a_masked_receive_finds_its_message_behind_many(rank: &Rank) {
    const COUNT: u64 = 100_000;
    const HIGH: u64 = 0xFF << 56;
    let (worker, peer) = rank.pair();
    if rank.index() == 0 {
        (0..COUNT).for_each(|tag| drop(peer.isend(tag, vec![tag])));
        peer.send(HIGH | 5, "last").unwrap();
        return peer.close().unwrap();
    }
    assert_eq!(worker.recv_vec::<u8>(Match::masked(HIGH, HIGH)).unwrap().0, b"last");
    for tag in 0..COUNT {
        let mut value = [0];
        assert_eq!((worker.recv(Match::ANY, &mut value).unwrap().tag, value), (tag, [tag]));
    }
}
