//! Messages that are not one piece of memory: lists of large parts, columns, and pieces made on the way.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tagwire::buffer::{List, Strided};
use tagwire::{Endpoint, Error, ErrorKind, Path, Result};
use tagwire_tests::{Case, Link, Rank, assert_same, cases, pattern};

use crate::{LENGTHS, Refusal};

pub(crate) fn cases() -> Vec<Case> {
    crate::over_all_links(cases![
        large_parts_take_the_single_copy,
        columns_meet_columns_of_another_shape,
        pieces_meet_pieces_and_plain_buffers,
        a_failure_midway_ends_both_sides_and_spares_the_link,
    ])
}

const LONG: usize = LENGTHS[2];

fn large_parts_take_the_single_copy(rank: &Rank) {
    let ((worker, peer), bytes) = (rank.pair(), pattern(1, LONG));
    let table = [
        (LONG, 700_001, true),
        (700_001, LONG, true),
        (700_001, 1 << 20, true),
        (70_000, 70_001, true),
        (40_000, LONG, false),
        (LONG, 40_000, false),
    ];
    for (sent_part, received_part, is_single) in table {
        if rank.index() == 0 {
            // Backwards, so that no part continues the one before it.
            let parts = List(bytes.chunks(sent_part).rev().collect());
            let is_single = rank.link() == Link::ShmCma && sent_part > 40_000;
            let route = peer.route(&parts, tagwire::MemoryType::Host).unwrap();
            assert_eq!(route.path == Path::Cma, is_single, "{route}");
            peer.send(1, &parts).unwrap();
            continue;
        }
        let (before, mut room) = (worker.statistics().received(Path::Cma), vec![0_u8; LONG + 9]);
        let mut parts = List(room.chunks_mut(received_part + 9).rev().collect());
        assert_eq!(worker.recv(1, &mut parts).unwrap().length, LONG);
        let mut expected = bytes.chunks(sent_part).rev().collect::<Vec<_>>().concat();
        expected.extend([0; 9]);
        assert_same(&parts.0.concat(), &expected, (sent_part, received_part));
        let copies = worker.statistics().received(Path::Cma) - before;
        assert_eq!(copies == 1, is_single && rank.link() == Link::ShmCma);
    }
}

fn columns_meet_columns_of_another_shape(rank: &Rank) {
    let (worker, peer) = rank.pair();
    for count in [1, 10, 1000, 30_000] {
        let matrix = pattern(count, 40 * count);
        if rank.index() == 0 {
            let runs = Strided { buffer: &matrix, start: 3, length: 24, stride: 40, count };
            peer.send(1, &runs).unwrap();
            continue;
        }
        let buffer = vec![0_u8; 33 * count];
        let mut runs = Strided { buffer, start: 1, length: 8, stride: 11, count: 3 * count };
        worker.recv(1, &mut runs).unwrap();
        let packed: Vec<u8> = matrix.chunks(40).flat_map(|row| row[3..27].to_vec()).collect();
        let spaced = packed.chunks(8).map(|run| [&[0], run, &[0, 0]].concat());
        assert_same(&runs.buffer, &spaced.collect::<Vec<_>>().concat(), count);
    }
}

/// Sends `bytes` in pieces, and asks `before_each` about each offset first.
fn send_in_pieces(
    peer: &Endpoint,
    bytes: &[u8],
    before_each: impl Fn(usize) -> Result<()>,
) -> Result<()> {
    peer.send_in_pieces(1, bytes.len(), |offset, piece| {
        assert!(piece.len() <= 128 << 10);
        before_each(offset).map(|()| piece.copy_from_slice(&bytes[offset..][..piece.len()]))
    })
}

fn pieces_meet_pieces_and_plain_buffers(rank: &Rank) {
    let (worker, peer) = rank.pair();
    for length in [0, 128 << 10, (128 << 10) + 1, 3 * LONG].into_iter().chain(LENGTHS) {
        let bytes = pattern(length, length);
        for [packs, unpacks] in [[true, true], [true, false], [false, true]] {
            match (rank.index(), packs, unpacks) {
                (0, true, _) => send_in_pieces(&peer, &bytes, |_| Ok(())).unwrap(),
                (0, false, _) => peer.send(1, &bytes).unwrap(),
                (_, _, false) => assert_same(&worker.recv_vec(1).unwrap().0, &bytes, length),
                (_, _, true) => {
                    let mut received = Vec::new();
                    let envelope = worker.recv_in_pieces(1, |offset, piece| {
                        assert!(offset == received.len() && piece.len() <= 128 << 10);
                        received.extend_from_slice(piece);
                        Ok(())
                    });
                    assert_eq!(envelope.unwrap().length, length);
                    assert_same(&received, &bytes, (length, packs));
                }
            }
        }
    }
}

fn a_failure_midway_ends_both_sides_and_spares_the_link(rank: &Rank) {
    let ((worker, peer), bytes) = (rank.pair(), pattern(1, 4 * LONG));
    let fails = |offset| if offset > 1 << 20 { Err(Error::invalid("midway")) } else { Ok(()) };
    // It runs no panic hook, which would print.
    let panics = |offset| fails(offset).map_err(|it| std::panic::resume_unwind(Box::new(it)));
    if rank.index() == 0 {
        assert_eq!(send_in_pieces(&peer, &bytes, fails).refusal(), ErrorKind::InvalidInput);
        assert!(catch_unwind(AssertUnwindSafe(|| send_in_pieces(&peer, &bytes, panics))).is_err());
        (0..2).for_each(|_| peer.send(1, &bytes).unwrap());
        return peer.send_sync(1, "next").unwrap();
    }
    (0..2).for_each(|_| assert!(worker.recv_in_pieces(1, |_, _| Ok(())).is_err()));
    let failed = worker.recv_in_pieces(1, |offset, _| fails(offset));
    assert_eq!(failed.refusal(), ErrorKind::InvalidInput);
    let receive = || worker.recv_in_pieces(1, |offset, _| panics(offset));
    assert!(catch_unwind(AssertUnwindSafe(receive)).is_err());
    assert_eq!(worker.recv_vec::<u8>(1).unwrap().0, b"next");
}
