//! Lending a buffer to a peer on the same host, and knowing when it has come back.
//!
//! One shared word governs each transfer. The receiver claims chunks from the front and the sender
//! from the back, each by compare-and-swap and one at a time, so an absent side costs nothing.
//! Either side may revoke what is unclaimed; a claimed chunk has to be waited for.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use slab::Slab;
use tagwire_ucs::memory::cache;

use crate::shm::{LOAN_SLOTS, Segment, Side};

/// From the low end of the word: units claimed by the receiver (16 bits) and by the sender (16),
/// whether each is copying (1 and 1), whether the loan is revoked (1), and its generation (29).
const UNITS: u64 = 0xffff;
const RECEIVER_COPYING: u64 = 1 << 32;
const SENDER_COPYING: u64 = 1 << 33;
const COPYING: u64 = RECEIVER_COPYING | SENDER_COPYING;
const REVOKED: u64 = 1 << 34;
const GENERATION_SHIFT: u32 = 35;
const GENERATION: u64 = !0 << GENERATION_SHIFT;

/// One side's part in the loan of one transfer. [`Loans`] acts on it.
#[derive(Debug)]
pub struct Loan {
    /// Whose table holds the word: the sender's.
    table: Side,
    slot: u16,
    /// The units of the chunk that we are copying.
    claimed: u16,
    generation: u64,
}

impl Loan {
    /// The receiver's part in the loan that has this [ticket](Self::ticket).
    #[inline]
    pub fn join(ticket: u64) -> Self {
        let (slot, generation) = (ticket as u16, ticket & GENERATION);
        Self { table: Side::Theirs, slot, claimed: 0, generation }
    }

    /// What the receiver needs in order to [join](Self::join). Never zero.
    #[inline]
    pub fn ticket(&self) -> u64 {
        self.generation | 1 << 16 | u64::from(self.slot)
    }

    /// Our copying flag, and the position of our count.
    #[inline]
    fn role(&self) -> (u64, u32) {
        if self.table == Side::Ours { (SENDER_COPYING, 16) } else { (RECEIVER_COPYING, 0) }
    }
}

/// The words of all loans on one link, in both directions.
#[derive(Debug)]
pub struct Loans {
    segment: Segment,
    /// Which of our own words are in use.
    used: Slab<()>,
    opened: u64,
}

impl Loans {
    /// Starts a loan as the sender, unless too many are open.
    #[inline]
    pub fn open(&mut self) -> Option<Loan> {
        if self.used.len() == LOAN_SLOTS {
            return None;
        }
        self.opened += 1;
        let (slot, generation) = (self.used.insert(()) as u16, self.opened << GENERATION_SHIFT);
        let loan = Loan { table: Side::Ours, slot, claimed: 0, generation };
        self.word(&loan).store(generation, Release);
        Some(loan)
    }

    /// Starts taking the word from the peer's cache, for a claim that is about to come.
    #[inline]
    pub fn expect_claim(&self, loan: &Loan) {
        cache::prefetch_to_write(self.word(loan).as_ptr().cast());
    }

    /// Claims about `wanted` more bytes of a transfer of `length`, if any are left to claim.
    #[inline]
    pub fn claim(&self, loan: &mut Loan, length: usize, wanted: usize) -> Option<Range<usize>> {
        let unit = Unit::of(length);
        let (total, wanted, (copying, shift)) =
            (unit.count(length), unit.count(wanted), loan.role());
        let (mut first, mut count) = (0, 0);
        self.update(loan, |word| {
            let (front, back) = (word & UNITS, word >> 16 & UNITS);
            count = total.saturating_sub(front + back).min(wanted);
            if count == 0 || word & (REVOKED | copying) != 0 {
                return None;
            }
            first = if shift == 0 { front } else { total - back - count };
            Some((word + (count << shift)) | copying)
        })?;
        loan.claimed = count as u16;
        Some(unit.bytes(first)..unit.bytes(first + count).min(length))
    }

    /// Reports our chunk copied. Returns whether it was the last of the whole transfer.
    #[inline]
    pub fn finish(&self, loan: &Loan, length: usize) -> bool {
        let (copying, _) = loan.role();
        self.update(loan, |word| Some(word & !copying)).is_some_and(|before| {
            let claimed = (before & UNITS) + (before >> 16 & UNITS);
            before & COPYING & !copying == 0 && claimed == Unit::of(length).count(length)
        })
    }

    /// Gives back our chunk uncopied. A receiver that cannot copy ends the loan as well.
    pub fn give_back(&self, loan: &mut Loan) {
        let (copying, shift) = loan.role();
        let revoked = if copying == RECEIVER_COPYING { REVOKED } else { 0 };
        let claimed = u64::from(std::mem::take(&mut loan.claimed));
        self.update(loan, |word| Some(word.wrapping_sub(claimed << shift) & !copying | revoked));
    }

    /// Forbids all claims if none has been made. Returns whether it did.
    pub fn revoke_untouched(&self, loan: &Loan) -> bool {
        self.update(loan, |word| (word & !GENERATION == 0).then_some(word | REVOKED)).is_some()
    }

    /// Whether no chunk can be claimed, now or later.
    #[inline]
    pub fn is_revoked(&self, loan: &Loan) -> bool {
        // Whoever asks goes on to claim, and a plain read would fetch the line twice.
        self.expect_claim(loan);
        let word = self.word(loan).load(Relaxed);
        word & GENERATION != loan.generation || word & REVOKED != 0
    }

    /// Ends a loan on which nobody is copying or will claim again.
    #[inline]
    pub fn close(&mut self, loan: &Loan) {
        if loan.table == Side::Ours {
            self.used.try_remove(loan.slot.into());
        }
    }

    pub(crate) fn new(segment: Segment) -> Self {
        Self { segment, used: Slab::new(), opened: 0 }
    }

    /// Forbids further claims. Returns whether the peer holds a chunk, and so may be touching our
    /// buffer. The sender reuses a word only when nobody does.
    #[inline]
    pub(crate) fn revoke(&self, loan: &Loan) -> bool {
        let theirs = COPYING & !loan.role().0;
        self.update(loan, |word| Some(word | REVOKED)).is_some_and(|word| word & theirs != 0)
    }

    #[inline]
    fn word(&self, loan: &Loan) -> &AtomicU64 {
        self.segment.loan(loan.table, loan.slot)
    }

    /// Changes the word, unless the sender has reused it, and returns what it was.
    #[inline]
    fn update(&self, loan: &Loan, mut change: impl FnMut(u64) -> Option<u64>) -> Option<u64> {
        let ours = |word| if word & GENERATION == loan.generation { change(word) } else { None };
        // Pairs with itself at the peer: a chunk's bytes are in place before its flag clears.
        self.word(loan).fetch_update(AcqRel, Acquire, ours).ok()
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

    fn loans() -> Loans {
        Loans::new(Segment::looped(1 << 16).unwrap())
    }

    fn pair(loans: &mut Loans) -> (Loan, Loan) {
        let sender = loans.open().unwrap();
        let receiver = Loan::join(sender.ticket());
        (sender, receiver)
    }

    #[test]
    fn two_threads_cover_every_byte_once_and_one_finishes() {
        let mut loans = loans();
        for length in [1, 4097, 1 << 20, (1 << 27) + (1 << 15) - 1, (4 << 30) + 1, 1 << 45] {
            let (sender, receiver) = pair(&mut loans);
            let work = |mut loan: Loan| {
                let (mut chunks, mut last) = (Vec::new(), false);
                while let Some(chunk) = loans.claim(&mut loan, length, length / 50 + 1) {
                    chunks.push(chunk);
                    last |= loans.finish(&loan, length);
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
    fn a_revoked_loan_returns_when_the_claimed_chunk_is_done() {
        let mut loans = loans();
        let (sender, mut receiver) = pair(&mut loans);
        assert_eq!(loans.claim(&mut receiver, 10_000, 1), Some(0..4096));
        assert!(!loans.revoke_untouched(&sender));
        assert!(loans.revoke(&sender));
        assert!(!loans.finish(&receiver, 10_000));
        assert!(!loans.revoke(&sender));
        assert_eq!(loans.claim(&mut receiver, 10_000, 1), None);

        loans.close(&sender);
        let (reused, _) = pair(&mut loans);
        assert_eq!(reused.slot, sender.slot);
        assert_eq!(loans.claim(&mut receiver, 10_000, 1), None);
    }
}
