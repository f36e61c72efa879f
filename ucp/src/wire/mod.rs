//! The frames that workers exchange. Decoding trusts nothing and allocates little.
//!
//! A message or a request is named by the id that its sender gave it, which is the frame's word.

mod active;
mod control;
mod message;
mod request;
mod stream;
#[cfg(test)]
mod tests;

use bytemuck::Pod;
use tagwire_ucs::memory::Span;
use tagwire_ucs::{Error, Result};
use tagwire_uct::Frame;

pub use self::active::Addressee;
pub(crate) use self::control::{Control, Cts, Reason};
pub(crate) use self::message::{Body, Label, MAX_ACTIVE_HEADER, MAX_FOLLOWING, Rts};
pub use self::request::AtomicOp;
pub(crate) use self::request::{Access, Request};
pub(crate) use self::stream::{MAX_PIECE, Position};

/// A small tagged message: the word is its tag and the body its bytes.
pub(crate) const EAGER: u8 = 2;
/// Any other message: a [`Label`] and a [`Body`]. Its id is zero if its sender awaits no answer.
pub(crate) const MESSAGE: u8 = 3;
/// A one-sided [`Request`].
pub(crate) const REQUEST: u8 = 4;
/// A small piece of a stream: the word is its [`Position`] and the body its bytes.
pub(crate) const STREAM: u8 = 5;
/// A small active message: the word is its [`Addressee`], and the body its header and its payload.
pub(crate) const ACTIVE: u8 = 6;
/// A small synchronous message: the word is its tag, and the body its id and its bytes.
pub(crate) const SYNCHRONOUS: u8 = 7;
/// A fragment that ends a piece of a [`Pipe`](crate::engine::Pipe). Unlike a bulk frame, it arrives whole.
pub(crate) const PIECE: u8 = 31;
/// An earlier fragment of a piece that is longer than a frame.
pub(crate) const PART_OF_PIECE: u8 = 35;
/// [`Control::Received`].
pub(crate) const RECEIVED: u8 = 9;
/// [`Control::Fetched`].
pub(crate) const FETCHED: u8 = 17;
/// [`Control::EndOfStream`].
pub(crate) const END_OF_STREAM: u8 = Frame::FIRST_ADVISORY + 3;

/// Any frame but a fragment, or a small message that has a kind of its own.
#[derive(Debug)]
pub(crate) enum Packet<'a> {
    Message(Label, Body<'a>),
    Request(Request),
    Control(Control),
}

impl<'a> Packet<'a> {
    pub(crate) fn decode(frame: Frame<'a>) -> Result<Self> {
        let mut body = frame.body;
        let packet = match frame.kind {
            MESSAGE => Body::decode(&mut body).map(|(label, body)| Self::Message(label, body)),
            REQUEST => Request::decode(&mut body).map(Self::Request),
            kind => Control::decode(kind, frame.word, &mut body).map(Self::Control),
        };
        packet.filter(|_| body.is_empty()).ok_or_else(|| malformed(frame.kind))
    }
}

#[cold]
pub(crate) fn malformed(kind: u8) -> Error {
    Error::protocol(format_args!("a malformed frame of kind {kind}"))
}

/// The body of a frame that has just one word.
#[inline]
pub(crate) fn read_word(mut body: Span<'_>) -> Option<u64> {
    body.read().filter(|_| body.is_empty())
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
