//! The frames that steer transfers and links. They need no credit and wait behind no message.

use tagwire_ucs::memory::{MemoryType, Span};
use tagwire_ucs::{Error, ErrorKind};
use tagwire_uct::gpu_copy::{Area, Export, Piece};
use tagwire_uct::zcopy::Locator;
use tagwire_uct::{Frame, Path};

use super::message::{put_locator, read_locator};
use super::{END_OF_STREAM, FETCHED, Position, RECEIVED, put, read_choice, read_length};

/// Each that concerns a message or a request has the id that its sender gave it.
#[derive(Clone, Debug)]
pub(crate) enum Control {
    /// Receiver: clear to send. Do your part, by this path.
    Cts(u64, Cts),
    /// Receiver: I have it all.
    Received(u64),
    /// Receiver: I will not take it. Zero names a put that asked for no receipt.
    Decline(u64, Reason),
    /// Sender: I copied the last bytes into your buffer.
    Pushed(u64),
    /// Sender: I cannot do my part of the copy, so do it all.
    TakeOver(u64),
    /// Sender: I take it back.
    Withdraw(u64, Reason),
    /// Sender: keep its bytes even if no receive has matched it. True if I still want a receipt.
    HandOver(u64, bool),
    /// Receiver: I will keep them, so send them all in fragments.
    Store(u64),
    /// Receiver: my budget has no room for what you hand over, so that waits for its receives.
    NoRoom,
    /// Receiver: send no more fragments for now, as my user has yet to unpack the last.
    Pause(u64),
    /// Receiver: go on.
    Resume(u64),
    /// Sender: a piece is in my staging area. An empty one says that I cannot map the area.
    Staged(u64, Piece),
    /// Receiver: I have done with the piece at this offset of the area.
    Unstaged(Area, usize),
    /// Sender: my staging area on the GPU is here.
    DeviceArea(Box<Export>),
    /// Receiver: I will never be able to map it, so free it.
    NoDeviceArea,
    /// Target: the old value of an atomic's word, the bytes of a get that fit one, or the answer to an echo.
    Fetched(u64, u64),
    /// You may send this many more bytes unasked.
    Credit(u64),
    /// No more credit is coming for now: send headers only.
    NoCredit,
    /// The card keeps switching to your process, so you should issue our GPU copies.
    YourTurn,
    /// Answer, so that I know that you have read this far, and so that your kernel acknowledges my
    /// bytes now rather than in 40 ms.
    Ping,
    /// That answer.
    Pong,
    /// I have no endpoint on this link.
    CloseRequest,
    /// I have read your `CloseRequest` of this number, and start nothing more on this link.
    CloseAck(u64),
    /// I take my `CloseRequest` back.
    Reopen,
    /// My stream has no piece at this position, or after it.
    EndOfStream(Position),
}

/// Clear to send: the receiver's answer to an RTS.
#[derive(Clone, Debug)]
pub(crate) struct Cts {
    /// How much the receive has room for.
    pub(crate) length: usize,
    pub(crate) path: Path,
    pub(crate) memory: MemoryType,
    /// Where the receive's buffer is, if the sender is to copy to it.
    pub(crate) locator: Locator,
}

/// Why one side gave up a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    Cancelled,
    AccessDenied,
    CopyFailed,
    Rejected(i8),
}

impl Reason {
    fn encode(self, out: &mut Vec<u8>) {
        match self {
            Self::Cancelled => out.push(0),
            Self::AccessDenied => out.push(1),
            Self::CopyFailed => out.push(2),
            Self::Rejected(code) => out.extend([3, code as u8]),
        }
    }

    fn decode(body: &mut Span<'_>) -> Option<Self> {
        match body.read::<u8>()? {
            0 => Some(Self::Cancelled),
            1 => Some(Self::AccessDenied),
            2 => Some(Self::CopyFailed),
            3 => body.read().map(Self::Rejected),
            _ => None,
        }
    }

    pub(crate) fn of(error: &Error) -> Self {
        match error.kind() {
            ErrorKind::Cancelled => Self::Cancelled,
            ErrorKind::AccessDenied => Self::AccessDenied,
            _ => Self::CopyFailed,
        }
    }

    pub(crate) fn to_error(self) -> Error {
        match self {
            Self::Cancelled => Error::new(ErrorKind::Cancelled, "the sender withdrew the message"),
            Self::AccessDenied => Error::new(
                ErrorKind::AccessDenied,
                "the target refused the access: the key names none of its regions, the region was \
                 unmapped, the bytes lie outside it, or an atomic's word is not aligned host memory",
            ),
            Self::CopyFailed => {
                Error::new(ErrorKind::Gpu, "the peer could not copy to or from its buffer")
            }
            Self::Rejected(code) => Error::new(
                ErrorKind::Rejected { code },
                format!("the peer rejected the message, with code {code}"),
            ),
        }
    }
}

const ADVISORY: u8 = Frame::FIRST_ADVISORY;

impl Control {
    /// Writes the body, and returns the frame's kind and word.
    pub(crate) fn encode(&self, out: &mut Vec<u8>) -> (u8, u64) {
        match self {
            Self::Cts(_, cts) => {
                put(out, cts.length as u64);
                out.extend([cts.path as u8, cts.memory as u8]);
                put_locator(out, &cts.locator);
            }
            Self::Decline(_, reason) | Self::Withdraw(_, reason) => reason.encode(out),
            Self::HandOver(_, wants_receipt) => out.push(u8::from(*wants_receipt)),
            Self::Staged(_, piece) => {
                out.push(piece.area as u8);
                put(out, [piece.offset, piece.position, piece.length].map(|number| number as u64));
            }
            Self::Unstaged(area, _) => out.push(*area as u8),
            Self::DeviceArea(export) => put(out, **export),
            Self::Fetched(_, value) => put(out, *value),
            _ => {}
        }
        match *self {
            Self::Cts(id, _) => (8, id),
            Self::Received(id) => (RECEIVED, id),
            Self::Decline(id, _) => (10, id),
            Self::Pushed(id) => (11, id),
            Self::TakeOver(id) => (12, id),
            Self::Withdraw(id, _) => (13, id),
            Self::Staged(id, _) => (14, id),
            Self::Unstaged(_, offset) => (15, offset as u64),
            Self::DeviceArea(_) => (16, 0),
            Self::Fetched(id, _) => (FETCHED, id),
            Self::HandOver(id, _) => (18, id),
            Self::Store(id) => (19, id),
            Self::NoDeviceArea => (30, 0),
            Self::Pause(id) => (32, id),
            Self::Resume(id) => (33, id),
            Self::NoRoom => (34, 0),
            Self::Credit(bytes) => (ADVISORY, bytes),
            Self::NoCredit => (ADVISORY + 1, 0),
            Self::YourTurn => (ADVISORY + 1, 1),
            Self::Ping => (ADVISORY + 1, 2),
            Self::Pong => (ADVISORY + 1, 3),
            Self::CloseRequest => (ADVISORY + 1, 4),
            Self::Reopen => (ADVISORY + 1, 5),
            Self::CloseAck(request) => (ADVISORY + 2, request),
            Self::EndOfStream(position) => (END_OF_STREAM, position.to_word()),
        }
    }

    pub(super) fn decode(kind: u8, word: u64, body: &mut Span<'_>) -> Option<Self> {
        let areas = [Area::Host, Area::Device];
        Some(match kind {
            8 => {
                let (length, path) = (read_length(body)?, read_choice(body, &Path::ALL)?);
                let memory = read_choice(body, &MemoryType::ALL)?;
                let locator = read_locator(body.read()?, body)?;
                Self::Cts(word, Cts { length, path, memory, locator })
            }
            RECEIVED => Self::Received(word),
            10 => Self::Decline(word, Reason::decode(body)?),
            11 => Self::Pushed(word),
            12 => Self::TakeOver(word),
            13 => Self::Withdraw(word, Reason::decode(body)?),
            14 => {
                let (area, offset) = (read_choice(body, &areas)?, read_length(body)?);
                Self::Staged(
                    word,
                    Piece {
                        area,
                        offset,
                        position: read_length(body)?,
                        length: read_length(body)?,
                    },
                )
            }
            15 => Self::Unstaged(read_choice(body, &areas)?, word.try_into().ok()?),
            16 => Self::DeviceArea(Box::new(body.read()?)),
            FETCHED => Self::Fetched(word, body.read()?),
            18 => Self::HandOver(word, read_choice(body, &[false, true])?),
            19 => Self::Store(word),
            30 => Self::NoDeviceArea,
            32 => Self::Pause(word),
            33 => Self::Resume(word),
            34 => Self::NoRoom,
            ADVISORY => Self::Credit(word),
            END_OF_STREAM => Self::EndOfStream(Position::from_word(word)),
            _ if kind == ADVISORY + 2 => Self::CloseAck(word),
            _ if kind == ADVISORY + 1 => [
                Self::NoCredit,
                Self::YourTurn,
                Self::Ping,
                Self::Pong,
                Self::CloseRequest,
                Self::Reopen,
            ]
            .into_iter()
            .nth(word.try_into().ok()?)?,
            _ => return None,
        })
    }
}
