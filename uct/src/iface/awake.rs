//! Which links progress polls, and which it leaves to wake us.
//!
//! Polling a quiet link is cheaper than having its peer ring, but only while they are few. Past
//! [`MOST_QUIET`], those that were roused longest ago are armed and left alone: they are *dormant*.

use std::time::Instant;

use crate::LinkId;
use crate::transport::SECOND_LOOK;

/// How many quiet links are polled in turn.
const MOST_QUIET: usize = 32;

/// How closely one open link is watched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Alertness {
    Awake,
    /// It was armed at this time, and is polled until its [second look](SECOND_LOOK).
    Dozing(Instant),
    Dormant,
}

/// The open links that are not dormant, in the order of their rousing.
#[derive(Default)]
pub(super) struct Awake {
    links: Vec<LinkId>,
    dormant: usize,
    /// The place of the link that was last polled in its turn.
    turn: usize,
}

impl Awake {
    #[inline]
    pub(super) fn links(&self) -> &[LinkId] {
        &self.links
    }

    #[inline(always)]
    pub(super) fn has_dormant(&self) -> bool {
        self.dormant > 0
    }

    #[inline]
    pub(super) fn next_in_turn(&mut self) -> Option<LinkId> {
        self.turn = if self.turn + 1 < self.links.len() { self.turn + 1 } else { 0 };
        self.links.get(self.turn).copied()
    }

    /// Adds a link that has opened.
    pub(super) fn insert(&mut self, id: LinkId) {
        self.links.push(id);
    }

    pub(super) fn remove(&mut self, id: LinkId, alertness: Alertness) {
        match alertness {
            Alertness::Dormant => self.dormant -= 1,
            _ => self.links.retain(|&other| other != id),
        }
    }

    /// Makes a link awake.
    pub(super) fn rouse(&mut self, id: LinkId, alertness: &mut Alertness) {
        if std::mem::replace(alertness, Alertness::Awake) == Alertness::Dormant {
            self.dormant -= 1;
            self.links.push(id);
        }
    }

    /// Takes the quiet links that are too many a step toward dormancy, given that `busy` others are
    /// not quiet. `change` takes that step and gives the result, unless its link is not quiet.
    pub(super) fn thin_out(
        &mut self,
        busy: usize,
        mut change: impl FnMut(LinkId) -> Option<Alertness>,
    ) {
        let mut excess = self.links.len().saturating_sub(busy + MOST_QUIET);
        self.links.retain(|&id| {
            let changed = if excess > 0 { change(id) } else { None };
            excess -= usize::from(changed.is_some());
            self.dormant += usize::from(changed == Some(Alertness::Dormant));
            changed != Some(Alertness::Dormant)
        });
    }
}

impl Alertness {
    /// What a link that has no input at `now` becomes next.
    pub(super) fn next(self, now: Instant) -> Self {
        match self {
            Self::Awake => Self::Dozing(now),
            Self::Dozing(since) if now < since + SECOND_LOOK => self,
            _ => Self::Dormant,
        }
    }
}
