//! How a communicator's traffic is kept apart in Tagwire's 64-bit tags.
//!
//! | Bits | Point to point | Collective |
//! |---|---|---|
//! | 63-40 | The communicator's context | The same |
//! | 39 | 0 | 1 |
//! | 38-34 | 0 | Which collective, for reports |
//! | 33-0 | The user's tag | A hash of all that the ranks' calls must agree on, which is odd |

use tagwire::Match;

/// How many communicators a process can make in its life.
pub(crate) const CONTEXTS: u32 = 1 << 23;
/// Added to a communicator's context, for messages by which some of its ranks make a new one.
pub(crate) const FOUNDING: u32 = CONTEXTS;

const COLLECTIVE: u64 = 1 << 39;
const KIND_SHIFT: u32 = 34;
const CHANNEL: u64 = !(COLLECTIVE - 1);

/// Accepts no message that is ever sent. Probing for it shows whether a sender is lost.
pub(crate) const NOTHING: Match = Match::tag(1 << 32);

#[inline]
pub(crate) fn user(context: u32, tag: u32) -> u64 {
    u64::from(context) << 40 | u64::from(tag)
}

#[inline]
pub(crate) fn user_pattern(context: u32, tag: Option<u32>) -> Match {
    Match::masked(user(context, tag.unwrap_or(0)), if tag.is_some() { !0 } else { CHANNEL })
}

#[inline]
pub(crate) fn user_part(tag: u64) -> u32 {
    tag as u32
}

#[inline]
pub(crate) fn collective(context: u32, kind: u8, hash: u64) -> u64 {
    user(context, 0) | COLLECTIVE | u64::from(kind) << KIND_SHIFT | hash >> (64 - KIND_SHIFT) | 1
}

/// Accepts no message. A receive with it ends if its sender is lost, and a report shows it as a wait
/// in the collective of `tag`.
pub(crate) fn collective_watch(tag: u64) -> Match {
    Match::tag(tag & !1)
}

pub(crate) fn context(tag: u64) -> u32 {
    (tag >> 40) as u32
}

pub(crate) fn is_collective(tag: u64) -> bool {
    tag & COLLECTIVE != 0
}

/// The `kind` that was given to [`collective`].
pub(crate) fn kind(tag: u64) -> u8 {
    ((tag & !CHANNEL) >> KIND_SHIFT) as u8
}

/// Accepts any hash, so that a different call is received and reported instead of waited for.
#[inline]
pub(crate) fn collective_pattern(tag: u64) -> Match {
    Match::masked(tag, CHANNEL)
}

/// A hash whose high bits depend on every word, and which is the same in every build.
#[inline]
pub(crate) fn hash(seed: u64, words: &[usize]) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let mix = |hash: u64, &word| (hash.rotate_left(26) ^ word as u64).wrapping_mul(GOLDEN_RATIO);
    words.iter().fold(seed.wrapping_mul(GOLDEN_RATIO), mix)
}
