//! What is sent. A message's sender and tag determine its length and every byte.

use fastrand::Rng;
use tagwire::WorkerId;

/// A tag's low bits are its lane, which receives select by mask. Above them is its number there.
pub(crate) const LANES: usize = 16;
/// The tag of the message in which a sender says how many it has sent in each lane.
pub(crate) const TALLY: u64 = 1 << 63;
pub(crate) const LONGEST: usize = 4 << 20;

pub(crate) fn tag(lane: usize, number: u64) -> u64 {
    number * LANES as u64 + lane as u64
}

/// The lane and the number.
pub(crate) fn parts(tag: u64) -> (usize, u64) {
    (tag as usize % LANES, tag / LANES as u64)
}

pub(crate) fn payload(sender: WorkerId, tag: u64) -> Vec<u8> {
    let mut random = Rng::with_seed(sender.to_bits() ^ tag.wrapping_mul(0x9E37_79B9_7F4A_7C15));
    let most = if random.u8(..32) == 0 { LONGEST.ilog2() } else { 17 };
    let bits = random.u32(..=most);
    let mut bytes = vec![0; random.usize(..=1 << bits)];
    random.fill(&mut bytes);
    bytes
}
