//! Knowing how far the peer has got, by asking it.
//!
//! A link can say how much is with the peer's host. A ping's answer shows more: that the peer has
//! read all before it. That also serves where the kernel will not tell, as under gVisor.

use std::collections::VecDeque;

#[derive(Default)]
pub(super) struct Pings {
    /// The link's mark when each unanswered ping was sent.
    marks: VecDeque<u64>,
    answered: u64,
    /// The peer has read up to this mark.
    confirmed: u64,
}

impl Pings {
    /// Books a ping that is sent at `mark`. Returns its number, counting from 1.
    pub(super) fn send(&mut self, mark: u64) -> u64 {
        self.marks.push_back(mark);
        self.answered + self.marks.len() as u64
    }

    pub(super) fn on_pong(&mut self) {
        if let Some(mark) = self.marks.pop_front() {
            (self.answered, self.confirmed) = (self.answered + 1, mark);
        }
    }

    pub(super) fn is_answered(&self, number: u64) -> bool {
        number <= self.answered
    }

    /// Whether the peer has read all before `mark`.
    pub(super) fn confirms(&self, mark: u64) -> bool {
        mark <= self.confirmed
    }

    /// Whether an answer is on its way that will confirm `mark`.
    pub(super) fn will_confirm(&self, mark: u64) -> bool {
        self.marks.back().is_some_and(|&latest| mark <= latest)
    }
}
