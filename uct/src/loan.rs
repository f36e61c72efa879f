//! Lending a buffer to a peer on the same host, and knowing when it has come back.
//!
//! One shared word governs each transfer. The receiver claims chunks from the front and the sender
//! from the back, each by compare-and-swap and one at a time, so an absent side costs nothing.
//! Either side may revoke what is unclaimed; a claimed chunk has to be waited for.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use crate::shm::{LOAN_SLOTS, Segment, Side};

/// From the low end of the word: units claimed by the receiver (16 bits) and by the sender (16),
/// whether each is copying (1 and 1), whether the loan is revoked (1), and its generation (29).
const UNITS: u64 = 0xffff;
const RECEIVER_COPYING: u64 = 1 << 32;
const SENDER_COPYING: u64 = 1 << 33;
const REVOKED: u64 = 1 << 34;
const GENERATION_SHIFT: u32 = 35;
const GENERATION: u64 = !0 << GENERATION_SHIFT;

/// One side's handle on the word of one transfer.
#[derive(Debug)]
pub struct Loan {
    segment: Segment,
    /// Whose table holds the word: the sender's.
    table: Side,
    slot: u16,
    generation: u64,
    /// The units of the chunk that we are copying.
    claimed: u64,
}

impl Loan {
    /// What the receiver needs in order to [join](crate::Neighbour::join_loan). Never zero.
    pub fn ticket(&self) -> u64 {
        self.generation | 1 << 16 | u64::from(self.slot)
    }

    /// Claims about `wanted` more bytes of a transfer of `length`, if any are left to claim.
    pub fn claim(&mut self, length: usize, wanted: usize) -> Option<Range<usize>> {
        let (unit, total) = units(length);
        let (copying, shift) = self.role();
        let (mut first, mut count) = (0, 0);
        self.update(|word| {
            let (front, back) = (word & UNITS, word >> 16 & UNITS);
            count = total.saturating_sub(front + back).min(wanted.div_ceil(unit) as u64);
            if count == 0 || word & (REVOKED | copying) != 0 {
                return None;
            }
            first = if shift == 0 { front } else { total - back - count };
            Some((word + (count << shift)) | copying)
        })?;
        self.claimed = count;
        Some(first as usize * unit..((first + count) as usize * unit).min(length))
    }

    /// Reports our chunk copied. Returns whether it was the last of the whole transfer.
    pub fn finish(&mut self, length: usize) -> bool {
        let (copying, _) = self.role();
        self.update(|word| Some(word & !copying)).is_some_and(|before| {
            let others = before & (RECEIVER_COPYING | SENDER_COPYING) & !copying;
            others == 0 && (before & UNITS) + (before >> 16 & UNITS) == units(length).1
        })
    }

    /// Gives back our chunk uncopied. A receiver that cannot copy ends the loan as well.
    pub fn give_back(&mut self) {
        let (copying, shift) = self.role();
        let revoked = if copying == RECEIVER_COPYING { REVOKED } else { 0 };
        let claimed = std::mem::take(&mut self.claimed);
        self.update(|word| Some(word.wrapping_sub(claimed << shift) & !copying | revoked));
    }

    /// Forbids further claims.
    pub fn revoke(&self) {
        self.update(|word| Some(word | REVOKED));
    }

    /// Forbids all claims if none has been made. Returns whether it did.
    pub fn revoke_untouched(&self) -> bool {
        self.update(|word| (word & !GENERATION == 0).then_some(word | REVOKED)).is_some()
    }

    /// Whether no chunk can be claimed, now or later.
    pub fn is_revoked(&self) -> bool {
        self.read().is_none_or(|word| word & REVOKED != 0)
    }

    /// Whether the peer holds a chunk, and so may be touching our buffer.
    pub fn peer_is_copying(&self) -> bool {
        let theirs = (RECEIVER_COPYING | SENDER_COPYING) & !self.role().0;
        self.read().is_some_and(|word| word & theirs != 0)
    }

    pub(crate) fn join(segment: Segment, ticket: u64) -> Self {
        Self {
            segment,
            table: Side::Theirs,
            slot: ticket as u16,
            generation: ticket & GENERATION,
            claimed: 0,
        }
    }

    /// Our copying flag, and the position of our count.
    fn role(&self) -> (u64, u32) {
        if self.table == Side::Ours { (SENDER_COPYING, 16) } else { (RECEIVER_COPYING, 0) }
    }

    fn word(&self) -> &AtomicU64 {
        self.segment.loan(self.table, self.slot)
    }

    /// The word, unless the sender has reused it, which it does only when nobody is copying.
    fn read(&self) -> Option<u64> {
        // Pairs with the release in `update`: a chunk's bytes are in place before its flag clears.
        Some(self.word().load(Acquire)).filter(|word| word & GENERATION == self.generation)
    }

    fn update(&self, mut change: impl FnMut(u64) -> Option<u64>) -> Option<u64> {
        let ours = |word| if word & GENERATION == self.generation { change(word) } else { None };
        self.word().fetch_update(AcqRel, Acquire, ours).ok()
    }
}

/// The size and number of the units that `length` bytes are claimed in.
fn units(length: usize) -> (usize, u64) {
    let unit = (length >> 15).next_power_of_two().max(4096);
    (unit, length.div_ceil(unit) as u64)
}

/// The sender's record of which of its words are in use.
#[derive(Debug, Default)]
pub(crate) struct Slots {
    used: slab::Slab<()>,
    opened: u64,
}

impl Slots {
    pub(crate) fn open(&mut self, segment: &Segment) -> Option<Loan> {
        if self.used.len() == LOAN_SLOTS {
            return None;
        }
        self.opened += 1;
        let (slot, generation) = (self.used.insert(()) as u16, self.opened << GENERATION_SHIFT);
        let loan =
            Loan { segment: segment.clone(), table: Side::Ours, slot, generation, claimed: 0 };
        loan.word().store(generation, Release);
        Some(loan)
    }

    pub(crate) fn close(&mut self, loan: &Loan) {
        if loan.table == Side::Ours {
            self.used.try_remove(loan.slot.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair(slots: &mut Slots, segment: &Segment) -> (Loan, Loan) {
        let sender = slots.open(segment).unwrap();
        let receiver = Loan::join(segment.clone(), sender.ticket());
        (sender, receiver)
    }

    #[test]
    fn two_threads_cover_every_byte_once_and_one_finishes() {
        let (mut slots, segment) = (Slots::default(), Segment::looped(1 << 16).unwrap());
        for length in [1, 4097, 1 << 20, (1 << 27) + (1 << 15) - 1, (4 << 30) + 1, 1 << 45] {
            let work = |mut loan: Loan| {
                let (mut chunks, mut last) = (Vec::new(), false);
                while let Some(chunk) = loan.claim(length, length / 50 + 1) {
                    chunks.push(chunk);
                    last |= loan.finish(length);
                }
                (chunks, last)
            };
            let (sender, receiver) = pair(&mut slots, &segment);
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
    fn a_revoked_loan_returns_when_the_claimed_chunk_is_done() {
        let (mut slots, segment) = (Slots::default(), Segment::looped(1 << 16).unwrap());
        let (sender, mut receiver) = pair(&mut slots, &segment);
        assert_eq!(receiver.claim(10_000, 1), Some(0..4096));
        assert!(!sender.revoke_untouched());
        sender.revoke();
        assert!(sender.peer_is_copying());
        assert!(!receiver.finish(10_000));
        assert!(!sender.peer_is_copying());
        assert_eq!(receiver.claim(10_000, 1), None);

        slots.close(&sender);
        let (reused, _) = pair(&mut slots, &segment);
        assert_eq!(reused.slot, sender.slot);
        assert_eq!(receiver.claim(10_000, 1), None);
    }
}
