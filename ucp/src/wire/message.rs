//! The header of a message: whom it is for, how long it is, and where its bytes are.

use tagwire_ucs::memory::{MemoryType, Span};
use tagwire_uct::zcopy::{Locator, MOST_PARTS};

use super::{Position, put, read_choice, read_length};

/// The longest header of an active message.
pub(crate) const MAX_ACTIVE_HEADER: usize = 4 << 10;
/// The longest tagged or active message whose bytes may [follow](Body::Following) its header unasked.
pub(crate) const MAX_FOLLOWING: usize = 256 << 10;

/// How a header says where the bytes are. The other numbers are those of a [`Locator`].
const INLINE: u8 = 0;
const SCATTERED: u8 = 1;
const FOLLOWING: u8 = 6;
/// The code of [`Locator::Parts`].
const PARTS: u8 = 16;

/// What the receiver is to do with a message.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Label {
    /// Match it.
    Tag(u64),
    /// Give it to a handler. `origin` is the number of the endpoint that sent it.
    Active { id: u16, flags: u8, origin: u32, header: Vec<u8> },
    /// Write it to a registered region.
    Put { key: u64, offset: u64 },
    /// It answers the receiver's get of this number.
    Reply(u64),
    /// Add it to a stream.
    Stream(Position),
}

/// Where a message's bytes are.
#[derive(Clone, Debug)]
pub(crate) enum Body<'a> {
    /// In the same frame: the eager protocol.
    Inline(Span<'a>),
    /// So many follow unasked, in fragments.
    Following(usize),
    /// With the sender, until the receiver acts on this: the rendezvous protocol.
    Rts(Rts),
}

/// Request to send: what a receiver needs in order to choose a path.
#[derive(Clone, Debug)]
pub(crate) struct Rts {
    pub(crate) length: usize,
    pub(crate) memory: MemoryType,
    /// Absent for a registered region, and for a list that is not exposed.
    pub(crate) locator: Option<Locator>,
    /// What permits a zero-copy transfer, or zero if the sender has exposed nothing.
    pub(crate) grant: u64,
}

impl Label {
    /// Whether the receiver may have to keep the message, so that it needs credit.
    pub(crate) fn may_wait(&self) -> bool {
        matches!(self, Self::Tag(_) | Self::Active { .. } | Self::Stream(_))
    }

    /// The bytes that the receiver keeps beside the payload.
    pub(crate) fn header_length(&self) -> usize {
        if let Self::Active { header, .. } = self { header.len() } else { 0 }
    }

    fn encode(&self, out: &mut Vec<u8>) {
        let (kind, first) = match self {
            Self::Tag(tag) => (0, *tag),
            Self::Active { header, .. } => (1, header.len() as u64),
            Self::Put { key, .. } => (2, *key),
            Self::Reply(id) => (3, *id),
            Self::Stream(position) => (4, position.to_word()),
        };
        out.push(kind);
        put(out, first);
        match self {
            Self::Active { id, flags, origin, header } => {
                put(out, *id);
                out.push(*flags);
                put(out, *origin);
                out.extend_from_slice(header);
            }
            Self::Put { offset, .. } => put(out, *offset),
            Self::Tag(_) | Self::Reply(_) | Self::Stream(_) => {}
        }
    }

    fn decode(body: &mut Span<'_>) -> Option<Self> {
        Some(match (body.read::<u8>()?, body.read::<u64>()?) {
            (0, tag) => Self::Tag(tag),
            (1, length) => {
                let (id, flags, origin) = (body.read()?, body.read()?, body.read()?);
                let length = usize::try_from(length)
                    .ok()
                    .filter(|&length| length <= body.len().min(MAX_ACTIVE_HEADER))?;
                let header = body.take(length).to_vec();
                *body = body.skip(length);
                Self::Active { id, flags, origin, header }
            }
            (2, key) => Self::Put { key, offset: body.read()? },
            (3, id) => Self::Reply(id),
            (4, word) => Self::Stream(Position::from_word(word)),
            _ => return None,
        })
    }
}

impl<'a> Body<'a> {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Inline(bytes) => bytes.len(),
            Self::Following(length) | Self::Rts(Rts { length, .. }) => *length,
        }
    }

    /// Writes the header of an inline message, which its `length` bytes are to follow.
    pub(crate) fn encode_inline(label: &Label, length: usize, out: &mut Vec<u8>) {
        label.encode(out);
        put(out, length as u64);
        out.push(INLINE);
    }

    /// Writes the header of a message with this body.
    pub(crate) fn encode(&self, label: &Label, out: &mut Vec<u8>) {
        let (locator, memory, grant) = match self {
            Self::Inline(bytes) => return Self::encode_inline(label, bytes.len(), out),
            Self::Following(_) => (Err(FOLLOWING), MemoryType::Host, 0),
            Self::Rts(rts) => (rts.locator.as_ref().ok_or(SCATTERED), rts.memory, rts.grant),
        };
        label.encode(out);
        put(out, self.len() as u64);
        match locator {
            Ok(locator) => put_locator(out, locator),
            Err(kind) => out.push(kind),
        }
        out.push(memory as u8);
        put(out, grant);
    }

    pub(super) fn decode(frame: &mut Span<'a>) -> Option<(Label, Self)> {
        let (label, length, kind) = (Label::decode(frame)?, read_length(frame)?, frame.read()?);
        let locator = match kind {
            INLINE if frame.len() != length => return None,
            INLINE => return Some((label, Self::Inline(std::mem::replace(frame, Span::EMPTY)))),
            SCATTERED | FOLLOWING => None,
            _ => Some(read_locator(kind, frame)?),
        };
        let (memory, grant) = (read_choice(frame, &MemoryType::ALL)?, frame.read()?);
        if kind != FOLLOWING {
            return Some((label, Self::Rts(Rts { length, memory, locator, grant })));
        }
        // Only a message that waits for its receive may have to be stored.
        let is_allowed = length > 0 && (length <= MAX_FOLLOWING || !label.may_wait());
        is_allowed.then_some((label, Self::Following(length)))
    }
}

pub(super) fn put_locator(out: &mut Vec<u8>, locator: &Locator) {
    let (kind, detail) = match locator {
        Locator::Private => (2, &[][..]),
        Locator::Local(key) => (3, bytemuck::bytes_of(key)),
        Locator::Address(address) => (4, bytemuck::bytes_of(address)),
        Locator::Parts(parts) => {
            out.extend([PARTS, parts.len() as u8]);
            return out.extend_from_slice(bytemuck::cast_slice(parts));
        }
        Locator::Mapped(place, _) => (7, bytemuck::bytes_of(place)),
        Locator::Exported(export) => (5, bytemuck::bytes_of(&**export)),
    };
    out.push(kind);
    out.extend_from_slice(detail);
    if let Locator::Mapped(_, address) = locator {
        put(out, *address);
    }
}

pub(super) fn read_locator(kind: u8, body: &mut Span<'_>) -> Option<Locator> {
    Some(match kind {
        2 => Locator::Private,
        3 => Locator::Local(body.read()?),
        4 => Locator::Address(body.read()?),
        5 => Locator::Exported(Box::new(body.read()?)),
        PARTS => {
            let count =
                Some(usize::from(body.read::<u8>()?)).filter(|&count| count <= MOST_PARTS)?;
            Locator::Parts((0..count).map(|_| body.read()).collect::<Option<_>>()?)
        }
        7 => Locator::Mapped(body.read()?, body.read()?),
        _ => return None,
    })
}
