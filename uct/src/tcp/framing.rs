//! Frames on a byte stream: a 12-byte header, then the body.
//!
//! The header is little-endian: the body's length (24 bits), the kind (8), the word (64).

use tagwire_ucs::memory::Span;
use tagwire_ucs::{Error, Result};

use crate::Frame;

/// The bytes of a header.
pub const HEADER: usize = 12;
/// The longest body of any frame but a bulk one. It bounds what a peer can make us buffer.
pub const MAX_BODY: usize = 65 << 10;
/// The longest body of a bulk frame that we send.
pub(super) const MAX_BULK: usize = 512 << 10;

/// The header of a frame whose body is `length` bytes.
#[inline]
pub fn header(kind: u8, word: u64, length: usize) -> [u8; HEADER] {
    let mut bytes = [0; HEADER];
    bytes[..4].copy_from_slice(&(length as u32 | u32::from(kind) << 24).to_le_bytes());
    bytes[4..].copy_from_slice(&word.to_le_bytes());
    bytes
}

/// Turns bytes, split anywhere, back into frames.
#[derive(Debug, Default)]
pub struct Deframer {
    /// The start of a frame whose end has not come.
    partial: Vec<u8>,
    /// The word of the bulk frame that we are inside, and how much of it is to come.
    bulk: (u64, usize),
}

impl Deframer {
    /// Hands over every frame that `bytes` completes, and every piece of a bulk frame in them.
    #[inline]
    pub fn feed(
        &mut self,
        mut bytes: &[u8],
        mut deliver: impl FnMut(Frame<'_>) -> Result<()>,
    ) -> Result<()> {
        while !bytes.is_empty() {
            if let Some((word, owed)) = self.bulk() {
                let piece;
                (piece, bytes) = bytes.split_at(owed.min(bytes.len()));
                self.skip_bulk(piece.len());
                deliver(Frame { kind: Frame::BULK, word, body: Span::new(piece) })?;
            } else if self.partial.is_empty()
                && let Some((whole, rest)) = bytes.split_at_checked(needed(bytes)?)
            {
                bytes = rest;
                self.bulk = open(whole, &mut deliver)?;
            } else {
                let piece;
                (piece, bytes) =
                    bytes.split_at((needed(&self.partial)? - self.partial.len()).min(bytes.len()));
                self.partial.extend_from_slice(piece);
                if self.partial.len() == needed(&self.partial)? {
                    self.bulk = open(&self.partial, &mut deliver)?;
                    self.partial.clear();
                }
            }
        }
        Ok(())
    }

    /// The word of the bulk frame that the next bytes belong to, and how many are to come.
    #[inline]
    pub fn bulk(&self) -> Option<(u64, usize)> {
        Some(self.bulk).filter(|&(_, owed)| owed > 0)
    }

    /// Notes that `length` of those bytes were read elsewhere.
    pub(super) fn skip_bulk(&mut self, length: usize) {
        self.bulk.1 -= length;
    }
}

#[inline]
fn parse(bytes: &[u8]) -> Option<(u8, u64, usize)> {
    let mut bytes = Span::new(bytes);
    let first = u32::from_le_bytes(bytes.read()?);
    Some(((first >> 24) as u8, u64::from_le_bytes(bytes.read()?), first as usize & 0xff_ffff))
}

/// How many bytes must be together to handle the frame that `bytes` begins, as far as they tell.
#[inline]
fn needed(bytes: &[u8]) -> Result<usize> {
    match parse(bytes) {
        None | Some((Frame::BULK, ..)) => Ok(HEADER),
        Some((_, _, length)) if length <= MAX_BODY => Ok(HEADER + length),
        Some((_, _, length)) => Err(Error::protocol(format_args!("a frame of {length} bytes"))),
    }
}

/// Delivers a whole frame, or returns what the header of a bulk frame announces.
#[inline]
fn open(whole: &[u8], deliver: &mut impl FnMut(Frame<'_>) -> Result<()>) -> Result<(u64, usize)> {
    match parse(whole) {
        Some((Frame::BULK, word, length)) => Ok((word, length)),
        Some((kind, word, _)) => {
            deliver(Frame { kind, word, body: Span::new(&whole[HEADER..]) }).map(|()| (0, 0))
        }
        None => Ok((0, 0)),
    }
}
