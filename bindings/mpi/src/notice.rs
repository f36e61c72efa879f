//! What ranks tell each other beside the program's messages, as headers of active messages.

use bytemuck::{Pod, Zeroable};
use tagwire::{Error, ErrorKind};

use crate::collective::{Position, Signature};

/// The one handler's id.
pub(crate) const HANDLER: u16 = 0;
/// Well within an active message's header.
const LONGEST_TEXT: usize = 2048;

#[derive(Clone, Debug)]
pub(crate) enum Notice {
    /// The first thing sent to each peer. It promises a `Goodbye`.
    Hello,
    /// The sender is leaving, so the end of its link is no surprise.
    Goodbye { has_failed: bool },
    /// The sender asks for our `Answer` about the collective numbered `sequence`.
    Question { context: u32, sequence: u64 },
    /// How far the sender has come in one of the collectives of `context`.
    Answer { context: u32, position: Position },
    /// The collective numbered `sequence` has failed at the sender.
    Failure { context: u32, sequence: u64, error: Error },
    /// From a rank to itself: all that it sent itself before this has arrived.
    Marker,
    /// The sender has posted to a board on which we were asleep.
    Wake,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Head {
    kind: u32,
    context: u32,
    sender: u64,
    words: [u64; 2],
}

const HELLO: u32 = 0;
const GOODBYE: u32 = 1;
const QUESTION: u32 = 2;
const ANSWER: u32 = 3;
const FAILURE: u32 = 4;
const MARKER: u32 = 5;
const WAKE: u32 = 6;

/// The kinds of error that a notice can carry. Other ranks see any other kind as the loss of the
/// sender.
const ERROR_KINDS: [ErrorKind; 2] = [ErrorKind::PeerLost, ErrorKind::InvalidInput];

impl Notice {
    pub(crate) fn encode(&self, sender: usize) -> Vec<u8> {
        let mut rest = Vec::new();
        let (kind, context, words) = match *self {
            Self::Hello => (HELLO, 0, [0, 0]),
            Self::Marker => (MARKER, 0, [0, 0]),
            Self::Wake => (WAKE, 0, [0, 0]),
            Self::Goodbye { has_failed } => (GOODBYE, 0, [has_failed.into(), 0]),
            Self::Question { context, sequence } => (QUESTION, context, [sequence, 0]),
            Self::Answer { context, position } => {
                rest.extend(position.signature.iter().flat_map(bytemuck::bytes_of));
                (ANSWER, context, [position.sequence, position.has_finished.into()])
            }
            Self::Failure { context, sequence, ref error } => {
                rest = error.to_string().into_bytes();
                let kind = ERROR_KINDS.iter().position(|&kind| kind == error.kind()).unwrap_or(0);
                (FAILURE, context, [sequence, kind as u64])
            }
        };
        let head = Head { kind, context, sender: sender as u64, words };
        [bytemuck::bytes_of(&head), &rest[..rest.len().min(LONGEST_TEXT)]].concat()
    }

    /// The sender's rank in the world and its notice, if `bytes` are one.
    pub(crate) fn decode(bytes: &[u8]) -> Option<(usize, Self)> {
        let (head, rest) = bytes.split_at_checked(size_of::<Head>())?;
        let Head { kind, context, sender, words } = bytemuck::pod_read_unaligned(head);
        let notice = match (kind, words) {
            (HELLO, _) => Self::Hello,
            (MARKER, _) => Self::Marker,
            (WAKE, _) => Self::Wake,
            (GOODBYE, [has_failed, _]) => Self::Goodbye { has_failed: has_failed != 0 },
            (QUESTION, [sequence, _]) => Self::Question { context, sequence },
            (ANSWER, [sequence, has_finished]) => {
                let signature = bytemuck::try_pod_read_unaligned::<Signature>(rest).ok();
                let position = Position { sequence, signature, has_finished: has_finished != 0 };
                Self::Answer { context, position }
            }
            (FAILURE, [sequence, kind]) => {
                let kind = *ERROR_KINDS.get(usize::try_from(kind).ok()?)?;
                let error = Error::new(kind, String::from_utf8_lossy(rest));
                Self::Failure { context, sequence, error }
            }
            _ => return None,
        };
        Some((sender.try_into().ok()?, notice))
    }
}
