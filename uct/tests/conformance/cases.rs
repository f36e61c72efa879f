//! The contract of [`Interface`](tagwire_uct::Interface), one clause a case.

use tagwire_ucs::ErrorKind;
use tagwire_ucs::config::Transport;
use tagwire_ucs::memory::Span;
use tagwire_uct::shm::ring::{CELL, body_offset};
use tagwire_uct::{Frame, Sent};

use crate::pair::{POISON, Pair};

pub(crate) type Cases = &'static [(&'static str, fn(Pair))];

macro_rules! named {
    ($($case:ident),* $(,)?) => { &[$((stringify!($case), $case)),*] };
}
pub(crate) use named;

pub(crate) const EVERYWHERE: Cases = named![
    frames_of_every_size_come_whole_and_in_order,
    bulk_bytes_come_in_order_with_or_without_a_window,
    a_full_link_takes_nothing_and_recovers,
    payload_that_imitates_headers_is_only_payload,
    a_refused_frame_ends_the_link_and_nothing_follows,
];

pub(crate) const BETWEEN_TWO: Cases = named![
    the_listener_learns_who_called_and_can_answer,
    what_was_delivered_comes_before_the_end,
    successive_links_keep_their_order,
    a_sleeper_is_woken_by_a_frame_and_by_the_end,
    a_sleeper_is_woken_by_room,
];

pub(crate) const OVER_RDMA: Cases = named![advisory_frames_outlast_a_close_and_come_once];

fn frames_of_every_size_come_whole_and_in_order(mut pair: Pair) {
    let most = pair.info.caps.max_body;
    let lengths = (0..300).chain([4095, 4096, (32 << 10) - 1, 32 << 10, most - 1, most]);
    let lengths = lengths.filter(|&length| length <= most);
    let frames: Vec<_> = (0..2000)
        .zip(lengths.cycle())
        .map(|(number, length)| (2 + (number % 2 * 200) as u8, !number, bytes(number, length)))
        .collect();
    for (kind, word, body) in &frames {
        let (head, body) = body.split_at(body.len().min(*word as usize % 40));
        pair.send(*kind, *word, head, body);
    }
    pair.until(|pair| pair.listener().log.frames.len() >= frames.len());
    assert!(pair.listener().log.frames == frames);
}

fn bulk_bytes_come_in_order_with_or_without_a_window(mut pair: Pair) {
    let whole = bytes(1, 3_000_001);
    for word in [0, 1] {
        pair.listener().log.bulk = (vec![0; whole.len()], 0);
        for piece in whole.chunks(pair.info.caps.max_bulk) {
            pair.send(Frame::BULK, word, &[], piece);
            pair.send(2, word, &[], b"between");
        }
        pair.until(|pair| pair.listener().log.bulk.1 >= whole.len());
        assert!(pair.listener().log.bulk == (whole.clone(), whole.len()));
    }
}

fn a_full_link_takes_nothing_and_recovers(mut pair: Pair) {
    let (count, mark) = fill(&mut pair);
    pair.send(2, count, &[], b"");
    let link = pair.link;
    pair.until(|pair| {
        pair.caller().io.written(link) >= mark && pair.caller().io.is_delivered(link)
    });
    assert_numbered(&mut pair, count + 1);
}

/// In a ring, each cell of these long frames begins with the header that a short frame would have
/// there a lap later. Short frames then follow one by one, so that the reader looks at every cell.
fn payload_that_imitates_headers_is_only_payload(mut pair: Pair) {
    // A ring between two workers is longer than its laps, and positions count what they skip.
    let ring = if pair.transport == Transport::Loopback { LAP } else { (2 << 20) / CELL as u64 };
    const LAP: u64 = (256 << 10) / CELL as u64;
    const LONG: u64 = 16;
    for number in 0..LAP / LONG {
        let header = |cell| (ring + number * LONG + cell) | 1 << 31 | 3 << 56;
        let cells = (0..LONG).flat_map(|cell| [header(cell); CELL / 8]);
        let record: Vec<u8> = cells.flat_map(u64::to_ne_bytes).collect();
        pair.send(2, number, &[], &record[body_offset(0, 0)..]);
    }
    for number in LAP / LONG..LAP {
        pair.send(2, number, &[], b"");
        assert_last_is(&mut pair, number);
    }
    assert_numbered(&mut pair, LAP);
}

fn a_refused_frame_ends_the_link_and_nothing_follows(mut pair: Pair) {
    pair.send(2, 0, &[], b"");
    for kind in [POISON, 2] {
        assert_ne!(pair.try_send(kind, 1, &[], b""), Sent::Full);
    }
    pair.until(|pair| !pair.listener().log.ended.is_empty() && !pair.caller().log.ended.is_empty());
    let [(cause, 1)] = &pair.listener().log.ended[..] else {
        panic!("not one end after one frame")
    };
    assert_eq!(cause.kind(), ErrorKind::Protocol);
    assert_numbered(&mut pair, 1);
    assert_eq!(pair.try_send(2, 0, &[], b""), Sent::Full);
}

fn the_listener_learns_who_called_and_can_answer(mut pair: Pair) {
    assert_eq!((pair.info.remote, pair.info.transport), (pair.address.id(), pair.transport));
    pair.until(|pair| !pair.listener().log.opened.is_empty());
    let (link, info) = pair.listener().log.opened.remove(0);
    assert_eq!((info.remote, info.transport), (pair.caller().io.address().id(), pair.transport));
    assert_eq!(info.staging.is_some(), pair.info.staging.is_some());
    let answer = Frame { kind: 2, word: 7, body: Span::new(b"lo") };
    let sent = pair.listener().io.send(link, b"hel", answer);
    pair.assert_prompt(sent);
    pair.until(|pair| !pair.caller().log.frames.is_empty());
    assert_eq!(pair.caller().log.frames, [(2, 7, b"hello".to_vec())]);
}

fn what_was_delivered_comes_before_the_end(mut pair: Pair) {
    send_unread(&mut pair, 0..100);
    pair.drop_caller();
    pair.until(|pair| !pair.listener().log.ended.is_empty());
    let [(cause, 100)] = &pair.listener().log.ended[..] else { panic!("not one end after all") };
    assert_eq!(cause.kind(), ErrorKind::PeerLost);
    assert_numbered(&mut pair, 100);
}

fn successive_links_keep_their_order(mut pair: Pair) {
    let address = pair.address.clone();
    for round in 0..20 {
        send_unread(&mut pair, round * 10..round * 10 + 10);
        pair.link = pair.caller().io.connect(&address).unwrap().0;
    }
    assert_numbered(&mut pair, 200);
}

fn a_sleeper_is_woken_by_a_frame_and_by_the_end(mut pair: Pair) {
    pair.send(2, 0, &[], b"");
    assert_last_is(&mut pair, 0);
    for number in 1..4 {
        pair.listener().fall_asleep();
        pair.caller().progress();
        let sent = pair.try_send(2, number, &[], b"");
        pair.assert_prompt(sent);
        pair.listener().assert_woken();
        assert!(pair.listener().progress());
        assert_eq!(pair.listener().log.frames.len() as u64, number + 1);
    }
    pair.listener().fall_asleep();
    pair.drop_caller();
    pair.listener().assert_woken();
    assert!(pair.listener().progress() && pair.listener().log.ended.len() == 1);
}

fn a_sleeper_is_woken_by_room(mut pair: Pair) {
    let (mut count, _) = fill(&mut pair);
    // A socket may find more room for a while, without the reader's help.
    loop {
        pair.caller().fall_asleep();
        if pair.try_send(2, count, &[], &[0; 4000]) == Sent::Full {
            break;
        }
        count += 1;
    }
    pair.listener().fall_asleep();
    pair.caller().assert_woken();
    pair.send(2, count, &[], b"");
    assert_numbered(&mut pair, count + 1);
}

/// A socket delivers what it was given before its close, and the layer above counts on that.
fn advisory_frames_outlast_a_close_and_come_once(mut pair: Pair) {
    send_unread(&mut pair, 0..3);
    // Some are posted, and may arrive either way. The last have not had their doorbell.
    for number in 3..23 {
        assert_ne!(pair.try_send(Frame::FIRST_ADVISORY, number, &[], b"last"), Sent::Full);
    }
    let link = pair.link;
    pair.caller().io.end(link);
    assert!(pair.caller().io.is_delivered(link));
    pair.until(|pair| !pair.listener().log.ended.is_empty());
    assert_numbered(&mut pair, 23);
}

/// Sends numbered frames until the link is full. Gives their count, and the last mark.
fn fill(pair: &mut Pair) -> (u64, u64) {
    pair.send(2, 0, &[], b"");
    let mut mark = 0;
    for count in 1.. {
        match pair.try_send(2, count, &[], &[0; 4000]) {
            Sent::Done => {}
            Sent::Gathered(next) => assert!(std::mem::replace(&mut mark, next) < next),
            Sent::Full => return (count, mark),
        }
    }
    unreachable!()
}

/// Sends numbered frames, and waits until they are delivered. The listener only lets the link in.
fn send_unread(pair: &mut Pair, numbers: std::ops::Range<u64>) {
    numbers.for_each(|number| pair.send(2, number, &[], b""));
    let (link, caller) = (pair.link, pair.caller());
    while !caller.io.is_delivered(link) {
        caller.progress();
    }
}

#[track_caller]
fn assert_numbered(pair: &mut Pair, count: u64) {
    assert_last_is(pair, count - 1);
    assert!(pair.listener().log.frames.iter().map(|&(_, word, _)| word).eq(0..count));
}

/// Waits for the frame numbered `last`, which nothing may follow.
#[track_caller]
fn assert_last_is(pair: &mut Pair, last: u64) {
    pair.until(|pair| pair.listener().log.frames.len() as u64 > last);
    pair.listener().progress();
    assert_eq!(pair.listener().log.frames.len() as u64, last + 1);
}

pub(crate) fn bytes(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
