//! Bounding the memory that unmatched messages take.
//!
//! A sender may send a message's bytes unasked only against credit. Each link starts with an
//! allowance of its own, so no peer can starve another; the rest comes from the worker's one pool.
//! What a departed peer has left is all charged to the pool. While that overdraws it, the clients of a
//! listener get no allowance.

use tagwire_ucs::{Error, Result};

use crate::wire::Control;

/// The credit that every link has without a grant.
const ALLOWANCE: usize = 256 << 10;
/// How many messages whose bytes are still with their sender may be outstanding on one link.
pub(crate) const HEADER_LIMIT: usize = 1 << 20;

/// What keeping a message costs beyond its bytes.
const OVERHEAD: usize = 192;
/// What keeping the records of an ended link costs.
const LINK_OVERHEAD: usize = 4 << 10;
/// The most that one message can cost.
const LARGEST_COST: usize = 66 << 10;
/// The most unused credit that a link holds.
const LARGEST_WINDOW: usize = 4 << 20;

/// The credit that a message of `length` bytes takes.
#[inline(always)]
pub(crate) fn cost(length: usize) -> usize {
    length + OVERHEAD
}

/// How many messages toward [`HEADER_LIMIT`] one with a user's header of `length` bytes counts as.
pub(super) fn weight(length: usize) -> u8 {
    1 + (length / 256) as u8
}

/// The sender's books for one link.
pub(super) struct Credit {
    bytes: usize,
    /// Whether the peer has said that no more is coming for now.
    is_refused: bool,
}

impl Credit {
    pub(super) fn new() -> Self {
        Self { bytes: ALLOWANCE, is_refused: false }
    }

    #[inline(always)]
    pub(super) fn covers(&self, cost: usize) -> bool {
        cost <= self.bytes
    }

    /// Takes a cost that it [covers](Self::covers).
    #[inline(always)]
    pub(super) fn spend(&mut self, cost: usize) {
        self.bytes -= cost;
    }

    pub(super) fn is_refused(&self) -> bool {
        self.is_refused
    }

    /// Acts on the peer's grant of `bytes`, or on its word that there is none.
    pub(super) fn update(&mut self, bytes: Option<u64>) {
        self.bytes = self.bytes.saturating_add(bytes.unwrap_or(0) as usize);
        self.is_refused = bytes.is_none();
    }

    /// Leaves none, so that the fast path needs no other test for a link that has failed or has yet
    /// to be accepted.
    pub(super) fn void(&mut self) {
        self.bytes = 0;
    }
}

/// One worker's budget.
pub(super) struct Pool {
    budget: usize,
    drawn: usize,
}

impl Pool {
    pub(super) fn new(budget: usize) -> Self {
        Self { budget, drawn: 0 }
    }

    fn is_overdrawn(&self) -> bool {
        self.drawn > self.budget
    }
}

/// The receiver's books for one link.
pub(super) struct Account {
    /// Credit that the sender has, as far as the messages that have arrived tell.
    granted: usize,
    /// The cost of this link's messages that we keep.
    held: usize,
    /// What is kept of it besides, once it has ended and our user has let go of it.
    remains: usize,
    /// How much of those need not come from the pool.
    allowance: usize,
    /// How much did come from the pool, when we last settled with it.
    drawn: usize,
    /// How much credit we try to keep the sender in.
    window: usize,
    /// Whether the sender was told to expect no more.
    is_refused: bool,
}

impl Account {
    pub(super) fn new() -> Self {
        Self {
            granted: ALLOWANCE,
            held: 0,
            remains: 0,
            allowance: ALLOWANCE,
            drawn: 0,
            window: ALLOWANCE,
            is_refused: false,
        }
    }

    /// What to tell a listener's client, which starts with no credit.
    pub(super) fn welcome(&mut self, pool: &Pool) -> Control {
        if !pool.is_overdrawn() {
            return Control::Credit(ALLOWANCE as u64);
        }
        (self.granted, self.allowance, self.is_refused) = (0, 0, true);
        Control::NoCredit
    }

    /// Whether it has had its allowance, without which only headers can have come.
    pub(super) fn has_allowance(&self) -> bool {
        self.allowance > 0
    }

    /// Books a message's arrival. Returns whether it is time to [`refill`](Self::refill).
    #[inline(always)]
    pub(super) fn spend(&mut self, cost: usize) -> Result<bool> {
        self.granted = self
            .granted
            .checked_sub(cost)
            .ok_or_else(|| Error::protocol("more than its credit"))?;
        Ok(self.granted < self.window / 2)
    }

    #[inline(always)]
    pub(super) fn hold(&mut self, cost: usize) {
        self.held += cost;
    }

    /// Books a message's departure. Returns whether the sender is waiting for the room.
    #[inline(always)]
    pub(super) fn release(&mut self, cost: usize, pool: &mut Pool) -> bool {
        self.held -= cost;
        if self.drawn | usize::from(self.is_refused) == 0 {
            return false;
        }
        self.settle(pool);
        self.is_refused
    }

    /// Whether a message that was sent without credit could be kept.
    pub(super) fn has_room(&self, cost: usize, pool: &Pool) -> bool {
        cost <= self.room(pool)
    }

    /// Books such a message, until its [release](Self::release).
    pub(super) fn reserve(&mut self, cost: usize, pool: &mut Pool) {
        self.hold(cost);
        self.settle(pool);
    }

    /// Whether the sender was told to expect no more credit.
    pub(super) fn is_refused(&self) -> bool {
        self.is_refused
    }

    /// What to tell the sender, if anything, given that the worker has `links` links.
    pub(super) fn refill(&mut self, pool: &mut Pool, links: usize) -> Option<Control> {
        if !pool.is_overdrawn() {
            self.allowance = ALLOWANCE;
        }
        self.settle(pool);
        // Idle senders keep their windows, so together these must stay well under the budget.
        let fair = (pool.budget / 8 / links.max(1)).clamp(ALLOWANCE, LARGEST_WINDOW);
        self.window = (self.window * 2).min(fair);
        let grant = self.window.saturating_sub(self.granted).min(self.room(pool));
        if grant >= LARGEST_COST {
            self.granted += grant;
            self.is_refused = false;
            self.settle(pool);
            return Some(Control::Credit(grant as u64));
        }
        (self.granted < LARGEST_COST && !std::mem::replace(&mut self.is_refused, true))
            .then_some(Control::NoCredit)
    }

    /// Takes back the credit of a sender that is gone.
    pub(super) fn close(&mut self, pool: &mut Pool) {
        (self.granted, self.is_refused) = (0, false);
        self.settle(pool);
    }

    /// Charges the pool for all that an ended link has left, with this many `headers` of messages
    /// whose bytes never came.
    pub(super) fn linger(&mut self, pool: &mut Pool, headers: usize) {
        (self.allowance, self.remains) = (0, LINK_OVERHEAD + headers * OVERHEAD);
        self.settle(pool);
    }

    /// Gives that back, as its last message has been received.
    pub(super) fn forget(&mut self, pool: &mut Pool) {
        pool.drawn -= std::mem::take(&mut self.drawn);
    }

    /// How much more this link may hold or be granted.
    fn room(&self, pool: &Pool) -> usize {
        let unused = pool.budget.saturating_sub(pool.drawn - self.drawn);
        let share = (pool.budget - pool.budget / 8).min(unused);
        (self.allowance + share).saturating_sub(self.granted + self.held)
    }

    #[inline(always)]
    fn settle(&mut self, pool: &mut Pool) {
        let drawn = (self.granted + self.held + self.remains).saturating_sub(self.allowance);
        pool.drawn = pool.drawn - std::mem::replace(&mut self.drawn, drawn) + drawn;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends unmatched messages until told that no credit will come. Returns their cost.
    fn flood(account: &mut Account, pool: &mut Pool, length: usize) -> usize {
        let before = account.held;
        while account.granted >= cost(length) {
            let is_low = account.spend(cost(length)).unwrap();
            account.hold(cost(length));
            is_low.then(|| account.refill(pool, 2));
        }
        assert!(
            account.is_refused(),
            "a sender without credit must be told, or it would wait for ever"
        );
        account.held - before
    }

    #[test]
    fn one_peer_gets_most_of_the_pool_and_never_anothers_allowance() {
        for (budget, length) in [(64 << 20, 8), (64 << 20, 65 << 10), (0, 0), (1, 4096)] {
            let (mut pool, mut first, mut second) =
                (Pool::new(budget), Account::new(), Account::new());
            let (taken, left) =
                (flood(&mut first, &mut pool, length), flood(&mut second, &mut pool, length));
            assert!(taken > budget * 3 / 4 && left >= ALLOWANCE - LARGEST_COST);
            assert!(taken + left <= budget + 2 * ALLOWANCE);

            first.release(taken, &mut pool);
            assert!(matches!(first.refill(&mut pool, 2), Some(Control::Credit(_))));
            second.release(left, &mut pool);
            [first, second].iter_mut().for_each(|account| account.close(&mut pool));
            assert_eq!(pool.drawn, 0);
        }
    }

    #[test]
    fn the_budget_may_be_unlimited() {
        let (mut pool, mut account) = (Pool::new(usize::MAX), Account::new());
        for _ in 0..2 {
            assert!(matches!(account.refill(&mut pool, 1), Some(Control::Credit(_))));
        }
    }

    #[test]
    fn overspending_is_refused() {
        assert!(Account::new().spend(ALLOWANCE + 1).is_err());
    }
}
