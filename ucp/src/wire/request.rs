//! One-sided operations that the target answers.

use std::sync::atomic::Ordering::SeqCst;

use tagwire_ucs::memory::{MemoryType, Span, Word};

use super::{put, read_length};

/// What an atomic operation does to a word of a remote region. Each gives the word's old value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AtomicOp<T = u64> {
    /// Adds, wrapping.
    Add(T),
    /// Bitwise and.
    And(T),
    /// Bitwise or.
    Or(T),
    /// Bitwise exclusive or.
    Xor(T),
    /// Replaces the word.
    Swap(T),
    /// Replaces the word with `new` if it is `expected`.
    CompareSwap {
        /// What the word must be.
        expected: T,
        /// What it then becomes.
        new: T,
    },
}

impl<T: Into<u64>> AtomicOp<T> {
    /// The same operation on 64-bit operands.
    pub fn widen(self) -> AtomicOp {
        match self {
            Self::Add(operand) => AtomicOp::Add(operand.into()),
            Self::And(operand) => AtomicOp::And(operand.into()),
            Self::Or(operand) => AtomicOp::Or(operand.into()),
            Self::Xor(operand) => AtomicOp::Xor(operand.into()),
            Self::Swap(operand) => AtomicOp::Swap(operand.into()),
            Self::CompareSwap { expected, new } => {
                AtomicOp::CompareSwap { expected: expected.into(), new: new.into() }
            }
        }
    }
}

impl AtomicOp {
    /// Makes it, and gives the word's old value. A narrow word takes the operands' low halves.
    #[inline(always)]
    pub(crate) fn apply(self, word: Word<'_>) -> u64 {
        // The two atomic types share no trait.
        macro_rules! apply_to {
            ($word:ident) => {
                match self {
                    Self::Add(operand) => $word.fetch_add(operand as _, SeqCst),
                    Self::And(operand) => $word.fetch_and(operand as _, SeqCst),
                    Self::Or(operand) => $word.fetch_or(operand as _, SeqCst),
                    Self::Xor(operand) => $word.fetch_xor(operand as _, SeqCst),
                    Self::Swap(new) => $word.swap(new as _, SeqCst),
                    Self::CompareSwap { expected, new } => $word
                        .compare_exchange(expected as _, new as _, SeqCst, SeqCst)
                        .unwrap_or_else(|old| old),
                }
            };
        }
        match word {
            Word::Narrow(word) => apply_to!(word).into(),
            Word::Wide(word) => apply_to!(word),
        }
    }
}

/// Some bytes of a registered region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    pub(crate) key: u64,
    pub(crate) offset: u64,
    pub(crate) length: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    /// With where the initiator's buffer lives.
    Get(Access, MemoryType),
    Atomic(Access, AtomicOp),
    /// Its answer shows that everything before it has been applied.
    Echo,
}

impl Request {
    /// Whether it is a get to host memory whose bytes fit a [`Control::Fetched`](super::Control::Fetched).
    #[inline]
    pub(crate) fn is_short_get(&self) -> bool {
        matches!(self, Self::Get(access, MemoryType::Host) if access.length <= size_of::<u64>())
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        let (kind, access, operands) = match *self {
            Self::Echo => return,
            Self::Get(access, memory) => (0, access, [memory as u64, 0]),
            Self::Atomic(access, AtomicOp::Add(operand)) => (1, access, [operand, 0]),
            Self::Atomic(access, AtomicOp::And(operand)) => (2, access, [operand, 0]),
            Self::Atomic(access, AtomicOp::Or(operand)) => (3, access, [operand, 0]),
            Self::Atomic(access, AtomicOp::Xor(operand)) => (4, access, [operand, 0]),
            Self::Atomic(access, AtomicOp::Swap(new)) => (5, access, [new, 0]),
            Self::Atomic(access, AtomicOp::CompareSwap { expected, new }) => {
                (6, access, [new, expected])
            }
        };
        put(out, [access.key, access.offset, access.length as u64]);
        put(out, operands);
        out.push(kind);
    }

    pub(super) fn decode(body: &mut Span<'_>) -> Option<Self> {
        if body.is_empty() {
            return Some(Self::Echo);
        }
        let access = Access { key: body.read()?, offset: body.read()?, length: read_length(body)? };
        let [operand, expected]: [u64; 2] = body.read()?;
        let operation = match body.read::<u8>()? {
            0 => {
                let memory = MemoryType::ALL.get(operand as usize).copied();
                return Some(Self::Get(access, memory.unwrap_or(MemoryType::Host)));
            }
            1 => AtomicOp::Add(operand),
            2 => AtomicOp::And(operand),
            3 => AtomicOp::Or(operand),
            4 => AtomicOp::Xor(operand),
            5 => AtomicOp::Swap(operand),
            6 => AtomicOp::CompareSwap { expected, new: operand },
            _ => return None,
        };
        Some(Self::Atomic(access, operation))
    }
}
