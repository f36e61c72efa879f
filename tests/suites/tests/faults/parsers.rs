//! The parsers of addresses, TCP streams and rings, fed arbitrary, near-valid and truncated bytes.

#[allow(unreachable_pub, reason = "the fuzz targets use it as a library")]
#[path = "../../../fuzz/checks.rs"]
pub(crate) mod checks;

use std::net::SocketAddr;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tagwire::Address;
use tagwire_tests::{Case, Rank, cases};
use tagwire_uct::shm::ring::{CELL, cells_for};
use tagwire_uct::tcp::framing::header;

use crate::common::workers;

pub(crate) fn cases() -> Vec<Case> {
    cases![addresses, streams_of_frames, rings].map(|case| case.ranks(1)).into()
}

fn addresses(_: &Rank) {
    let [worker] = workers();
    let address = worker.address();
    let valid = vec(any::<SocketAddr>(), 0..=Address::MAX_SOCKETS)
        .prop_map(move |sockets| address.via(&sockets).unwrap());
    for_all(valid.clone(), |address| {
        let (bytes, text) = (address.to_bytes(), address.to_string());
        assert!((0..bytes.len()).all(|length| Address::from_bytes(&bytes[..length]).is_err()));
        assert!(
            (0..text.len()).step_by(7).all(|length| text[..length].parse::<Address>().is_err())
        );
    });
    let bytes = valid.clone().prop_map(|address| address.to_bytes());
    let text = valid.prop_map(|address| address.to_string().into_bytes());
    for_all(prop_oneof![noise(), damaged(bytes), damaged(text)], |bytes| checks::address(&bytes));
}

fn streams_of_frames(_: &Rank) {
    let kind = prop_oneof![0..20u8, 128..131u8];
    // Small bytes, so that the bodies often hold valid choices and lengths.
    let frame = (kind, 0..8u64, vec(prop_oneof![Just(0), 0..6u8], 0..48))
        .prop_map(|(kind, word, body)| [&header(kind, word, body.len())[..], &body].concat());
    let stream = (any::<u8>(), vec(frame, 0..12))
        .prop_map(|(step, frames)| [vec![step], frames.concat()].concat());
    for_all(prop_oneof![noise(), damaged(stream)], |bytes| checks::frames(&bytes));
}

fn rings(_: &Rank) {
    let length = prop_oneof![0..200u64, 0..checks::RING_BYTES as u64 / 2, 0..1u64 << 24];
    let records = vec((0..4u64, length), 0..24).prop_map(|records| {
        let (cells, mut position) = ((checks::RING_BYTES / CELL) as u64, 0);
        let store = |(kind, length): (u64, u64)| {
            let header = position | 1 << 31 | length << 32 | kind << 56;
            let store = [&(position as u16).to_le_bytes()[..], &header.to_le_bytes()].concat();
            position += if kind == 0 {
                cells - position % cells
            } else {
                cells_for(position, length as usize)
            };
            store
        };
        records.into_iter().flat_map(store).collect()
    });
    for_all(prop_oneof![noise(), damaged(records)], |bytes| checks::ring(&bytes));
}

fn noise() -> impl Strategy<Value = Vec<u8>> {
    vec(any::<u8>(), 0..200)
}

/// Valid bytes with up to three of them changed, and perhaps cut short.
fn damaged(valid: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    (valid, vec(any::<(Index, u8)>(), 0..4), any::<Option<Index>>()).prop_map(
        |(mut bytes, changes, cut)| {
            let length = bytes.len();
            for (place, value) in changes.into_iter().filter(|_| length > 0) {
                bytes[place.index(length)] = value;
            }
            bytes.truncate(cut.map_or(length, |cut| cut.index(length + 1)));
            bytes
        },
    )
}

fn for_all<S: Strategy>(inputs: S, check: impl Fn(S::Value)) {
    let config = Config {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let check = |input| {
        check(input);
        Ok(())
    };
    TestRunner::new(config).run(&inputs, check).unwrap();
}
