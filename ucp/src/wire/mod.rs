//! The frames that workers exchange. Decoding trusts nothing and allocates little.
//!
//! A transfer is named by the number that its sender gave it, which is the frame's word.

#![forbid(unsafe_code)]

mod control;
mod offer;
mod request;
#[cfg(test)]
mod tests;

use bytemuck::Pod;
use tagwire_ucs::memory::Span;
use tagwire_ucs::{Error, Result};
use tagwire_uct::Frame;

pub(crate) use self::control::{Accept, Area, Control, Piece, Reason};
pub(crate) use self::offer::{Label, MAX_ACTIVE_HEADER, Offer, Site};
pub use self::request::AtomicOp;
pub(crate) use self::request::{Access, Request};

/// A small tagged message: the word is its tag and the body its bytes.
pub(crate) const EAGER: u8 = 2;
/// Any other message: an [`Offer`], then its bytes if they come at once.
pub(crate) const OFFER: u8 = 3;
/// A one-sided [`Request`].
pub(crate) const REQUEST: u8 = 4;

/// Any frame but the two whose body is all payload.
#[derive(Debug)]
pub(crate) enum Packet<'a> {
    Offer(Label, Offer, Span<'a>),
    Request(Request),
    Control(Control),
}

impl<'a> Packet<'a> {
    pub(crate) fn decode(frame: Frame<'a>) -> Result<Self> {
        let mut body = frame.body;
        let packet = match frame.kind {
            OFFER => Offer::decode(&mut body).map(|(label, offer)| Self::Offer(label, offer, body)),
            REQUEST => Request::decode(&mut body).map(Self::Request),
            kind => Control::decode(kind, frame.word, &mut body).map(Self::Control),
        };
        let is_whole = |packet: &Self| match packet {
            Self::Offer(_, Offer { site: Site::Inline, length, .. }, _) => body.len() == *length,
            _ => body.is_empty(),
        };
        packet.filter(is_whole).ok_or_else(|| {
            Error::protocol(format_args!("a malformed frame of kind {}", frame.kind))
        })
    }
}

fn put<T: Pod>(out: &mut Vec<u8>, value: T) {
    out.extend_from_slice(bytemuck::bytes_of(&value));
}

fn read_length(body: &mut Span<'_>) -> Option<usize> {
    body.read::<u64>().and_then(|length| isize::try_from(length).ok()).map(|length| length as usize)
}

/// Reads a byte that numbers one of `choices`.
fn read_choice<T: Copy>(body: &mut Span<'_>, choices: &[T]) -> Option<T> {
    choices.get(usize::from(body.read::<u8>()?)).copied()
}
