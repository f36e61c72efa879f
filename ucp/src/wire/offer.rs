//! The header of a message: whom it is for, how long it is, and where its bytes are.

use tagwire_ucs::memory::{MemoryType, Span};
use tagwire_uct::gpu::Export;

use super::{put, read_choice, read_length};

/// The longest header of an active message.
pub(crate) const MAX_ACTIVE_HEADER: usize = 4 << 10;

/// What the receiver is to do with a message.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Label {
    /// Match it.
    Tag(u64),
    /// Give it to a handler.
    Active { id: u16, flags: u8, header: Vec<u8> },
    /// Write it to a registered region.
    Put { key: u64, offset: u64 },
    /// It answers the receiver's get of this number.
    Reply(u64),
}

#[derive(Clone, Debug)]
pub(crate) struct Offer {
    pub(crate) length: usize,
    pub(crate) memory: MemoryType,
    pub(crate) site: Site,
    /// The ticket of the sender's loan, or zero.
    pub(crate) loan: u64,
}

/// Where a buffer is, as its owner tells the other side.
#[derive(Clone, Debug)]
pub(crate) enum Site {
    /// In this frame.
    Inline,
    /// In a list or a registered region.
    Indirect,
    /// In one piece that only its owner can touch.
    Private,
    /// Shown to this process under a key.
    Local(u64),
    /// At an address in its owner's host memory.
    Address(u64),
    /// In GPU memory that can be imported.
    Exported(Box<Export>),
    /// In the bulk frames that follow unasked.
    Following,
}

impl Label {
    /// Whether the receiver may have to keep the message, so that it needs credit.
    pub(crate) fn may_wait(&self) -> bool {
        matches!(self, Self::Tag(_) | Self::Active { .. })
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
        };
        out.push(kind);
        put(out, first);
        match self {
            Self::Active { id, flags, header } => {
                put(out, *id);
                out.push(*flags);
                out.extend_from_slice(header);
            }
            Self::Put { offset, .. } => put(out, *offset),
            Self::Tag(_) | Self::Reply(_) => {}
        }
    }

    fn decode(body: &mut Span<'_>) -> Option<Self> {
        Some(match (body.read::<u8>()?, body.read::<u64>()?) {
            (0, tag) => Self::Tag(tag),
            (1, length) => {
                let (id, flags) = (body.read()?, body.read()?);
                let length = usize::try_from(length)
                    .ok()
                    .filter(|&length| length <= body.len().min(MAX_ACTIVE_HEADER))?;
                let header = body.take(length).to_vec();
                *body = body.skip(length);
                Self::Active { id, flags, header }
            }
            (2, key) => Self::Put { key, offset: body.read()? },
            (3, id) => Self::Reply(id),
            _ => return None,
        })
    }
}

impl Offer {
    pub(crate) fn inline(length: usize) -> Self {
        Self { length, memory: MemoryType::Host, site: Site::Inline, loan: 0 }
    }

    pub(crate) fn encode(&self, label: &Label, out: &mut Vec<u8>) {
        label.encode(out);
        put(out, self.length as u64);
        self.site.encode(out);
        if !matches!(self.site, Site::Inline) {
            out.push(self.memory as u8);
            put(out, self.loan);
        }
    }

    pub(super) fn decode(body: &mut Span<'_>) -> Option<(Label, Self)> {
        let (label, length) = (Label::decode(body)?, read_length(body)?);
        Some(match Site::decode(body)? {
            Site::Inline => (label, Self::inline(length)),
            site => (
                label,
                Self {
                    length,
                    site,
                    memory: read_choice(body, &MemoryType::ALL)?,
                    loan: body.read()?,
                },
            ),
        })
    }
}

impl Site {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let (kind, detail) = match self {
            Self::Inline => (0, &[][..]),
            Self::Indirect => (1, &[][..]),
            Self::Private => (2, &[][..]),
            Self::Local(key) => (3, bytemuck::bytes_of(key)),
            Self::Address(address) => (4, bytemuck::bytes_of(address)),
            Self::Exported(export) => (5, bytemuck::bytes_of(&**export)),
            Self::Following => (6, &[][..]),
        };
        out.push(kind);
        out.extend_from_slice(detail);
    }

    pub(super) fn decode(body: &mut Span<'_>) -> Option<Self> {
        Some(match body.read::<u8>()? {
            0 => Self::Inline,
            1 => Self::Indirect,
            2 => Self::Private,
            3 => Self::Local(body.read()?),
            4 => Self::Address(body.read()?),
            5 => Self::Exported(Box::new(body.read()?)),
            6 => Self::Following,
            _ => return None,
        })
    }
}
