//! Collectives on one host, through memory that all its ranks map.
//!
//! They go in *steps*. In each, every rank *posts* to its own slot and stamps it, and reads the slots
//! that it needs. So a small collective takes one step where messages take log N, and what one rank
//! writes is read by all. A large one goes in pieces, which stay in the caches.

mod moving;
mod reducing;
mod slots;
mod waiting;

use std::ops::Range;

pub(super) use self::reducing::can_reduce;
pub(super) use self::slots::{Board, MOST_RANKS, OnBoard};

/// The bytes of a cache line. Parts of a slot that different ranks read start on one.
const LINE: usize = 64;

/// `length` bytes in runs of at most `most`. No bytes make one run, whose step compares the calls.
#[inline]
fn pieces(length: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    let from = move |start: usize| start..length.min(start + most);
    std::iter::successors(Some(from(0)), move |last| (last.end < length).then(|| from(last.end)))
}
