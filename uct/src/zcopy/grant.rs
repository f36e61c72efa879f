//! The grant word: letting a peer on the same host copy to or from a buffer, and taking that back.
//!
//! One shared word governs each transfer. The receiver claims chunks from the front and the sender
//! from the back, each by compare-and-swap and one at a time, so an absent side costs nothing.
//! Either side may revoke what is unclaimed; a claimed chunk has to be waited for.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use slab::Slab;
use tagwire_ucs::memory::cache;

use crate::same_host::{GRANT_SLOTS, Segment, Side};

/// From the low end of the word: units claimed by the receiver (16 bits) and by the sender (16),
/// whether each is copying (1 and 1), whether the grant is revoked (1), and its generation (29).
const UNITS: u64 = 0xffff;
const RECEIVER_COPYING: u64 = 1 << 32;
const SENDER_COPYING: u64 = 1 << 33;
const COPYING: u64 = RECEIVER_COPYING | SENDER_COPYING;
const REVOKED: u64 = 1 << 34;
const GENERATION_SHIFT: u32 = 35;
const GENERATION: u64 = !0 << GENERATION_SHIFT;

/// One side's part in the grant of one transfer. [`Grants`] acts on it.
#[derive(Debug)]
pub(super) struct Grant {
    /// Whose table holds the word: the sender's.
    table: Side,
    slot: u16,
    /// The units of the chunk that we are copying.
    claimed: u16,
    generation: u64,
}

impl Grant {
    /// The receiver's part in the grant that has this [ticket](Self::ticket).
    #[inline]
    pub(super) fn join(ticket: u64) -> Self {
        let (slot, generation) = (ticket as u16, ticket & GENERATION);
        Self { table: Side::Theirs, slot, claimed: 0, generation }
    }

    /// What the receiver needs in order to [join](Self::join). Never zero.
    #[inline]
    pub(super) fn ticket(&self) -> u64 {
        self.generation | 1 << 16 | u64::from(self.slot)
    }

    /// Our copying flag, and the position of our count.
    #[inline]
    fn role(&self) -> (u64, u32) {
        if self.table == Side::Ours { (SENDER_COPYING, 16) } else { (RECEIVER_COPYING, 0) }
    }
}

/// The words of all grants on one link, in both directions.
#[derive(Debug)]
pub(super) struct Grants {
    segment: Segment,
    /// Which of our own words are in use.
    used: Slab<()>,
    opened: u64,
}

impl Grants {
    /// Starts a grant as the sender, unless too many are open.
    #[inline]
    pub(super) fn open(&mut self) -> Option<Grant> {
        if self.used.len() == GRANT_SLOTS {
            return None;
        }
        self.opened += 1;
        let (slot, generation) = (self.used.insert(()) as u16, self.opened << GENERATION_SHIFT);
        let grant = Grant { table: Side::Ours, slot, claimed: 0, generation };
        self.word(&grant).store(generation, Release);
        Some(grant)
    }

    /// Starts taking the word from the peer's cache, for a claim that is about to come.
    #[inline]
    pub(super) fn expect_claim(&self, grant: &Grant) {
        cache::prefetch_to_write(self.word(grant).as_ptr().cast());
    }

    /// Claims about `wanted` more bytes of a transfer of `length`, if any are left to claim.
    #[inline]
    pub(super) fn claim(
        &self,
        grant: &mut Grant,
        length: usize,
        wanted: usize,
    ) -> Option<Range<usize>> {
        let unit = Unit::of(length);
        let (total, wanted, (copying, shift)) =
            (unit.count(length), unit.count(wanted), grant.role());
        let (mut first, mut count) = (0, 0);
        self.update(grant, |word| {
            let (front, back) = (word & UNITS, word >> 16 & UNITS);
            count = total.saturating_sub(front + back).min(wanted);
            if count == 0 || word & (REVOKED | copying) != 0 {
                return None;
            }
            first = if shift == 0 { front } else { total - back - count };
            Some((word + (count << shift)) | copying)
        })?;
        grant.claimed = count as u16;
        Some(unit.bytes(first)..unit.bytes(first + count).min(length))
    }

    /// Reports our chunk copied. Returns whether it was the last of the whole transfer.
    #[inline]
    pub(super) fn finish(&self, grant: &Grant, length: usize) -> bool {
        let (copying, _) = grant.role();
        self.update(grant, |word| Some(word & !copying)).is_some_and(|before| {
            let claimed = (before & UNITS) + (before >> 16 & UNITS);
            before & COPYING & !copying == 0 && claimed == Unit::of(length).count(length)
        })
    }

    /// Gives back our chunk uncopied. A receiver that cannot copy ends the grant as well.
    pub(super) fn give_back(&self, grant: &mut Grant) {
        let (copying, shift) = grant.role();
        let revoked = if copying == RECEIVER_COPYING { REVOKED } else { 0 };
        let claimed = u64::from(std::mem::take(&mut grant.claimed));
        self.update(grant, |word| Some(word.wrapping_sub(claimed << shift) & !copying | revoked));
    }

    /// Forbids all claims if none has been made. Returns whether it did.
    pub(super) fn revoke_untouched(&self, grant: &Grant) -> bool {
        self.update(grant, |word| (word & !GENERATION == 0).then_some(word | REVOKED)).is_some()
    }

    /// Whether no chunk can be claimed, now or later.
    #[inline]
    pub(super) fn is_revoked(&self, grant: &Grant) -> bool {
        // Whoever asks goes on to claim, and a plain read would fetch the line twice.
        self.expect_claim(grant);
        let word = self.word(grant).load(Relaxed);
        word & GENERATION != grant.generation || word & REVOKED != 0
    }

    /// Ends a grant on which nobody is copying or will claim again.
    #[inline]
    pub(super) fn close(&mut self, grant: &Grant) {
        if grant.table == Side::Ours {
            self.used.try_remove(grant.slot.into());
        }
    }

    pub(super) fn new(segment: Segment) -> Self {
        Self { segment, used: Slab::new(), opened: 0 }
    }

    /// Forbids further claims. Returns whether the peer holds a chunk, and so may be touching our
    /// buffer. The sender reuses a word only when nobody does.
    #[inline]
    pub(super) fn revoke(&self, grant: &Grant) -> bool {
        let theirs = COPYING & !grant.role().0;
        self.update(grant, |word| Some(word | REVOKED)).is_some_and(|word| word & theirs != 0)
    }

    #[inline]
    fn word(&self, grant: &Grant) -> &AtomicU64 {
        self.segment.grant(grant.table, grant.slot)
    }

    /// Changes the word, unless the sender has reused it, and returns what it was.
    #[inline]
    fn update(&self, grant: &Grant, mut change: impl FnMut(u64) -> Option<u64>) -> Option<u64> {
        let ours = |word| if word & GENERATION == grant.generation { change(word) } else { None };
        // Pairs with itself at the peer: a chunk's bytes are in place before its flag clears.
        self.word(grant).fetch_update(AcqRel, Acquire, ours).ok()
    }
}

/// What a transfer is claimed in, as a power of two: whole pages, of which the word can count all.
#[derive(Clone, Copy)]
struct Unit(u32);

impl Unit {
    #[inline]
    fn of(length: usize) -> Self {
        Self((length >> 15).next_power_of_two().max(4096).trailing_zeros())
    }

    #[inline]
    fn count(self, bytes: usize) -> u64 {
        (bytes as u64).div_ceil(1 << self.0)
    }

    #[inline]
    fn bytes(self, count: u64) -> usize {
        (count as usize) << self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grants() -> Grants {
        Grants::new(Segment::looped(1 << 16).unwrap())
    }

    fn pair(grants: &mut Grants) -> (Grant, Grant) {
        let sender = grants.open().unwrap();
        let receiver = Grant::join(sender.ticket());
        (sender, receiver)
    }

    #[test]
    fn two_threads_cover_every_byte_once_and_one_finishes() {
        let mut grants = grants();
        for length in [1, 4097, 1 << 20, (1 << 27) + (1 << 15) - 1, (4 << 30) + 1, 1 << 45] {
            let (sender, receiver) = pair(&mut grants);
            let work = |mut grant: Grant| {
                let (mut chunks, mut last) = (Vec::new(), false);
                while let Some(chunk) = grants.claim(&mut grant, length, length / 50 + 1) {
                    chunks.push(chunk);
                    last |= grants.finish(&grant, length);
                }
                (chunks, last)
            };
            let ((mut chunks, ours), (more, theirs)) = std::thread::scope(|scope| {
                let other = scope.spawn(|| work(sender));
                (work(receiver), other.join().unwrap())
            });
            chunks.extend(more);
            chunks.sort_by_key(|chunk| chunk.start);
            assert_eq!(
                chunks.iter().try_fold(0, |at, chunk| (chunk.start == at).then_some(chunk.end)),
                Some(length)
            );
            assert!(ours != theirs);
        }
    }

    #[test]
    fn a_revoked_grant_returns_when_the_claimed_chunk_is_done() {
        let mut grants = grants();
        let (sender, mut receiver) = pair(&mut grants);
        assert_eq!(grants.claim(&mut receiver, 10_000, 1), Some(0..4096));
        assert!(!grants.revoke_untouched(&sender));
        assert!(grants.revoke(&sender));
        assert!(!grants.finish(&receiver, 10_000));
        assert!(!grants.revoke(&sender));
        assert_eq!(grants.claim(&mut receiver, 10_000, 1), None);

        grants.close(&sender);
        let (reused, _) = pair(&mut grants);
        assert_eq!(reused.slot, sender.slot);
        assert_eq!(grants.claim(&mut receiver, 10_000, 1), None);
    }
}
