//! Operations that the engine carries out in several parts, under tokens of its own.

use slab::Slab;
use tagwire_ucs::Error;

use super::{Completion, Envelope, Outcome, Token};

/// The top bits of the engine's tokens. No address or index has them.
const PART: Token = 0b100 << (Token::BITS - 3);
/// The same for the receive of a piece of a stream, whose end goes back to that stream.
const LANDING: Token = 0b101 << (Token::BITS - 3);
const KEY: Token = Token::MAX >> 3;

#[derive(Default)]
pub(super) struct Parts {
    /// Each operation's completion so far, and how many of its parts are not over.
    wholes: Slab<(Completion, usize)>,
    /// The landings that have ended, each by its stream, and why it failed.
    landed: Vec<(usize, Option<Error>)>,
}

/// Whether `token` is one of the engine's.
#[inline(always)]
pub(super) fn is_part(token: Token) -> bool {
    token >> (Token::BITS - 2) == 0b10
}

/// The token for a piece on its way into a read of the stream with this `key`.
pub(crate) fn landing(key: usize) -> Token {
    LANDING | key
}

pub(crate) fn is_landing(token: Token) -> bool {
    token & !KEY == LANDING
}

impl Parts {
    /// The token for each of the `count` parts of the operation `token`.
    pub(super) fn split(&mut self, token: Token, envelope: Envelope, count: usize) -> Token {
        let outcome = Outcome { envelope, error: None };
        PART | self.wholes.insert((Completion { token, outcome }, count))
    }

    #[inline]
    pub(super) fn has_landed(&self) -> bool {
        !self.landed.is_empty()
    }

    #[inline]
    pub(super) fn pop_landed(&mut self) -> Option<(usize, Option<Error>)> {
        self.landed.pop()
    }

    /// Takes the end of a part. Gives the end of the whole, with the first failure, after the last.
    pub(super) fn end(&mut self, part: Completion) -> Option<Completion> {
        let key = part.token & KEY;
        if is_landing(part.token) {
            self.landed.push((key, part.outcome.error));
            return None;
        }
        let (whole, remaining) = self.wholes.get_mut(key)?;
        whole.outcome.error = whole.outcome.error.take().or(part.outcome.error);
        *remaining -= 1;
        (*remaining == 0).then(|| self.wholes.remove(key).0)
    }
}
