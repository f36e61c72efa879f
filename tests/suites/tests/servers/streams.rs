//! Ordered bytes, however they are cut and whatever memory they are in.

use std::io::{Read, Write};

use fastrand::Rng;
use tagwire::buffer::Part;
use tagwire::{Endpoint, ErrorKind, Path};
use tagwire_tests::{Case, Link, Memory, Rank, assert_same, cases, pattern};

use crate::{LARGE, connection, on_both_links};

pub(crate) fn cases() -> Vec<Case> {
    let mut all = on_both_links(cases![
        both_sides_may_write_before_either_reads,
        a_posted_read_takes_a_large_write_in_one_copy,
        a_lost_writer_is_an_error_and_no_end,
        a_cancelled_read_takes_nothing,
        a_stream_between_addresses_starts_afresh,
        a_read_takes_whole_elements,
    ]);
    let [cut] = cases![writes_and_reads_of_any_lengths_agree];
    all.extend(cut.across(&Link::APART, &Memory::ALL));
    all
}

/// Lengths of every order of magnitude, past that of a piece, which together make `total`.
fn lengths(seed: u64, mut total: usize) -> impl Iterator<Item = usize> {
    let mut random = Rng::with_seed(seed);
    std::iter::from_fn(move || {
        let bits = random.u32(0..=23);
        let length = random.usize(1..=1 << bits).min(total);
        total -= length;
        (length > 0).then_some(length)
    })
}

fn writes_and_reads_of_any_lengths_agree(rank: &Rank) {
    const TOTAL: usize = 24 << 20;
    let worker = rank.context().worker().unwrap();
    let (stream, bytes) = (connection(rank, &worker).into_stream(), pattern(1, TOTAL));
    let mut offset = 0;
    if rank.index() == 1 {
        let buffer = rank.allocate(&bytes);
        for (turn, length) in lengths(1, TOTAL).enumerate() {
            let range = offset..offset + length;
            offset += length;
            if turn % 2 == 0 {
                stream.send(&Part(&buffer, range))
            } else {
                stream.send(&bytes[range])
            }
            .unwrap();
        }
        stream.close().unwrap();
    } else {
        let mut buffer = rank.allocate(&vec![0; TOTAL]);
        for (turn, length) in lengths(2, TOTAL).enumerate() {
            let end = offset + length;
            if turn % 2 == 0 {
                offset += stream.recv(&mut Part(&mut buffer, offset..end)).unwrap();
            }
            stream.recv_exact(&mut Part(&mut buffer, offset..end)).unwrap();
            offset = end;
        }
        assert_same(&buffer.to_vec().unwrap(), &bytes, "the stream");
        assert_eq!(stream.recv(&mut [0u8]).unwrap(), 0);
        assert_eq!(stream.recv_exact(&mut [0u8]).unwrap_err().kind(), ErrorKind::EndOfStream);
    }
    rank.barrier_with(&worker);
}

fn both_sides_may_write_before_either_reads(rank: &Rank) {
    let worker = rank.context().worker().unwrap();
    let (mut stream, mut read) = (connection(rank, &worker).into_stream(), Vec::new());
    stream.write_all(&pattern(rank.index(), 9 * LARGE)).unwrap();
    stream.shutdown().unwrap();
    assert!(stream.write(b"late").is_err());
    stream.read_to_end(&mut read).unwrap();
    assert_same(&read, &pattern(1 - rank.index(), 9 * LARGE), "the stream");
    rank.barrier_with(&worker);
}

fn a_posted_read_takes_a_large_write_in_one_copy(rank: &Rank) {
    let worker = rank.context().worker().unwrap();
    let stream = connection(rank, &worker).into_stream();
    let read = (rank.index() == 0).then(|| stream.irecv_exact(vec![0u8; 2 * LARGE]));
    rank.barrier();
    if let Some(read) = read {
        assert_same(&read.wait().unwrap().buffer, &pattern(1, LARGE).repeat(2), "the stream");
        let path = if rank.link() == Link::Tcp { Path::Stream } else { Path::Cma };
        assert_eq!(worker.statistics().received(path), 2);
    } else {
        (0..2).try_for_each(|_| stream.send(&pattern(1, LARGE))).unwrap();
    }
    rank.barrier_with(&worker);
}

fn a_lost_writer_is_an_error_and_no_end(rank: &Rank) {
    let worker = rank.context().worker().unwrap();
    let (mut stream, mut read) = (connection(rank, &worker).into_stream(), Vec::new());
    if rank.index() == 1 {
        stream.write_all(&pattern(1, LARGE)).and_then(|()| stream.flush()).unwrap();
        rank.barrier_with(&worker);
        rank.hear(0);
    }
    rank.barrier_with(&worker);
    rank.kill(1);
    assert_eq!(
        stream.read_to_end(&mut read).unwrap_err().kind(),
        std::io::ErrorKind::ConnectionReset
    );
    assert_same(&read, &pattern(1, LARGE), "what came before");
}

fn a_cancelled_read_takes_nothing(rank: &Rank) {
    let worker = rank.context().worker().unwrap();
    let (stream, mut word) = (connection(rank, &worker).into_stream(), [0u8; 5]);
    drop(stream.irecv_exact(vec![0u8; 2]));
    rank.barrier();
    stream.send("hello").unwrap();
    stream.recv_exact(&mut word).unwrap();
    assert_eq!(&word, b"hello");

    let orphan = stream.irecv_exact(vec![0u8; 2]);
    rank.barrier();
    if rank.index() == 0 {
        drop(stream);
        assert_eq!(orphan.wait().unwrap_err().error.kind(), ErrorKind::Cancelled);
    } else {
        assert_eq!(orphan.wait().unwrap_err().error.kind(), ErrorKind::EndOfStream);
    }
    rank.barrier_with(&worker);
}

fn a_stream_between_addresses_starts_afresh(rank: &Rank) {
    let worker = rank.context().worker().unwrap();
    let address = &rank.addresses(&worker)[1 - rank.index()];
    let stream = || worker.connect(address).map(Endpoint::into_stream).unwrap();
    for word in ["first", "second", "third"] {
        if rank.index() == 0 {
            stream().write_all(word.as_bytes()).unwrap();
        } else {
            assert_eq!(std::io::read_to_string(stream()).unwrap(), word);
        }
    }
    rank.barrier_with(&worker);
}

fn a_read_takes_whole_elements(rank: &Rank) {
    let worker = rank.context().worker().unwrap();
    let stream = connection(rank, &worker).into_stream();
    if rank.index() == 1 {
        7u32.to_ne_bytes().into_iter().try_for_each(|byte| stream.send(&[byte])).unwrap();
    } else {
        let mut words = [0u32; 4];
        assert_eq!((stream.recv(&mut words).unwrap(), words[0]), (4, 7));
    }
    rank.barrier_with(&worker);
}
