//! The state of each operation whose result has not been taken, by token.

use std::ops::{Index, IndexMut};

use crate::Error;
use crate::engine::{Envelope, Handle, Token};

/// A slab whose entries are changed in place. Moving a whole one in or out would cost more than a
/// small message does: the copy's wide loads cannot be served from the narrow stores that built it.
#[derive(Default)]
pub(super) struct Slots {
    all: Vec<Slot>,
    /// The first vacant slot, or the end of `all`.
    vacant: Token,
}

pub(super) struct Slot {
    pub(super) state: SlotState,
    /// The buffer of a request that was dropped. It stays here until the operation is over.
    pub(super) orphan: Option<Box<dyn Send>>,
    pub(super) error: Option<Error>,
    pub(super) is_awaited: bool,
}

#[derive(Clone, Copy)]
pub(super) enum SlotState {
    /// With the next vacant slot.
    Vacant(Token),
    Pending(Handle),
    Done(Envelope),
}

impl Slots {
    /// The token that the next [`occupy`](Self::occupy) returns.
    #[inline(always)]
    pub(super) fn next_token(&mut self) -> Token {
        if self.vacant == self.all.len() {
            self.grow();
        }
        self.vacant
    }

    /// It must follow a call of [`next_token`](Self::next_token).
    #[inline(always)]
    pub(super) fn occupy(&mut self, state: SlotState) -> Token {
        let token = self.vacant;
        if let SlotState::Vacant(next) = std::mem::replace(&mut self.all[token].state, state) {
            self.vacant = next;
        }
        token
    }

    /// The slot's other fields must be as they were when it was new.
    #[inline(always)]
    pub(super) fn vacate(&mut self, token: Token) {
        self.all[token].state = SlotState::Vacant(std::mem::replace(&mut self.vacant, token));
    }

    #[cold]
    fn grow(&mut self) {
        let state = SlotState::Vacant(self.all.len() + 1);
        self.all.push(Slot { state, orphan: None, error: None, is_awaited: false });
    }
}

impl Index<Token> for Slots {
    type Output = Slot;

    #[inline(always)]
    fn index(&self, token: Token) -> &Slot {
        &self.all[token]
    }
}

impl IndexMut<Token> for Slots {
    #[inline(always)]
    fn index_mut(&mut self, token: Token) -> &mut Slot {
        &mut self.all[token]
    }
}
