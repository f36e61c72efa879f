//! Frames come whole, once and in order, round the end of the ring and over old payload.

use loom::thread;

use crate::assert_breaks;
use crate::memory::{CELLS, Weakened, drain, frame, ring};

/// Loom's word for an access that nothing orders with another.
const RACE: &str = "Causality violation";
const WRONG: &str = "other frames came";

#[test]
fn frames_go_round() {
    loom::model(|| go_round(Weakened::Nothing));
}

#[test]
fn padding_leads_back_to_the_start() {
    loom::model(|| pass(Weakened::Nothing, &[(1, 2), (2, 1), (3, 2)]));
}

#[test]
fn old_payload_does_not_pass_for_a_header() {
    loom::model(|| forge(Weakened::Nothing));
}

#[test]
fn old_payload_must_be_cleared() {
    assert_breaks(WRONG, || forge(Weakened::Clearing));
}

#[test]
fn a_header_must_be_released() {
    assert_breaks(RACE, || go_round(Weakened::HeaderStore));
}

#[test]
fn a_header_must_be_acquired() {
    assert_breaks(RACE, || go_round(Weakened::HeaderLoad));
}

#[test]
fn the_readers_position_must_be_released() {
    assert_breaks(RACE, || go_round(Weakened::ConsumedStore));
}

#[test]
fn the_readers_position_must_be_acquired() {
    assert_breaks(RACE, || go_round(Weakened::ConsumedLoad));
}

fn go_round(weakened: Weakened) {
    pass(weakened, &[(1, 2), (2, 2), (3, 1)]);
}

fn forge(weakened: Weakened) {
    // What the header of a one-cell record would be in the ring's second cell, a lap later.
    let forged = (CELLS as u64 + 1) | 1 << 31 | 2 << 56;
    pass(weakened, &[(forged, CELLS), (7, 1)]);
}

/// Passes frames, each a word and a length in cells. The two sides race for a few tries each, and
/// what is left is done in turn: a loop that spins would have no end of interleavings.
fn pass(weakened: Weakened, frames: &[(u64, usize)]) {
    let (mut writer, mut reader) = ring(weakened);
    let reading = thread::spawn(move || {
        let mut words = Vec::new();
        (0..2).for_each(|_| drain(&mut reader, &mut words));
        (reader, words)
    });
    let mut write = |&&(word, cells): &&(u64, usize)| {
        writer.try_write_tiny(frame(word, cells)) || writer.try_write(&[], frame(word, cells))
    };
    let written = frames.iter().take_while(&mut write).count();

    let (mut reader, mut words) = reading.join().unwrap();
    for frame in &frames[written..] {
        drain(&mut reader, &mut words);
        assert!(write(&frame));
    }
    drain(&mut reader, &mut words);
    assert!(words.iter().eq(frames.iter().map(|(word, _)| word)), "{WRONG}: {words:?}");
}
