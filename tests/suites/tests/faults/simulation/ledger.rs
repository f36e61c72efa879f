//! The record of one engine's operations, and what must hold of it.

use std::collections::BTreeMap;

use fastrand::Rng;
use tagwire::engine::{Buffer, Handle, Outcome};
use tagwire::memory::Region;
use tagwire::{ErrorKind, MemoryType, WorkerId};
use tagwire_tests::{assert_same, pattern};

/// A tag's low bits are its lane, within which messages keep their order. The rest is its token.
pub(super) const LANES: u64 = 4;
/// The lane of active messages.
pub(super) const ACTIVE: u64 = 3;
/// What a buffer is filled with once it is back.
const SCRIBBLE: u8 = 0xEE;
/// The bytes on each side of a buffer.
const GUARD: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Send { tag: u64, is_synchronous: bool },
    Receive { lane: u64 },
    Put { offset: usize },
    Get { offset: usize },
    Add,
    Forbidden,
    Flush,
}

pub(super) struct Operation {
    pub(super) kind: Kind,
    pub(super) handle: Handle,
    pub(super) outcome: Option<Outcome>,
    pub(super) was_cancelled: bool,
    /// Its peer may have matched it all the same.
    pub(super) was_withdrawn: bool,
    /// Its peer was asked to drop it, and decides how it ends.
    pub(super) was_recalled: bool,
    /// What its buffer held when it ended.
    pub(super) bytes: Vec<u8>,
    memory: Vec<u8>,
}

impl Operation {
    /// An operation on a copy of `bytes`, and its buffer: one piece, or now and then a list.
    pub(super) fn new(kind: Kind, bytes: &[u8], random: &mut Rng) -> (Self, Buffer) {
        let mut memory = [&[SCRIBBLE; GUARD], bytes, &[SCRIBBLE; GUARD]].concat();
        // SAFETY: the operation keeps the memory, and leaves it alone until it has ended.
        let whole =
            unsafe { Region::new(memory.as_mut_ptr().add(GUARD), bytes.len(), MemoryType::Host) };
        let cut = if random.u8(..4) == 0 { random.usize(..=bytes.len()) } else { 0 };
        let operation = Self {
            kind,
            handle: Handle::default(),
            outcome: None,
            was_cancelled: false,
            was_withdrawn: false,
            was_recalled: false,
            bytes: Vec::new(),
            memory,
        };
        (operation, [whole.take(cut), whole.skip(cut)].map(Buffer::from).into_iter().collect())
    }

    pub(super) fn end(&mut self, outcome: Outcome) {
        assert!(self.outcome.replace(outcome).is_none(), "{:?} ended twice", self.kind);
        let inside = GUARD..self.memory.len() - GUARD;
        self.bytes = self.memory[inside.clone()].to_vec();
        self.memory[inside].fill(SCRIBBLE);
    }

    pub(super) fn error(&self) -> Option<ErrorKind> {
        Some(self.outcome.as_ref()?.error.as_ref()?.kind())
    }

    /// The tag of the message that a receive met.
    pub(super) fn met(&self, sender: WorkerId) -> Option<u64> {
        let envelope = self.outcome.as_ref()?.envelope;
        (matches!(self.kind, Kind::Receive { .. }) && envelope.sender == sender)
            .then_some(envelope.tag)
    }

    /// The tag of a send that has to arrive, unless the link dies.
    pub(super) fn owed(&self) -> Option<u64> {
        let Kind::Send { tag, .. } = self.kind else { return None };
        (!self.was_cancelled && !self.was_withdrawn && !self.was_dropped_by_peer()).then_some(tag)
    }

    fn was_dropped_by_peer(&self) -> bool {
        self.was_recalled && self.error() == Some(ErrorKind::Cancelled)
    }
}

/// Checks that each operation ended for a good reason, and that its buffer was left alone after.
pub(super) fn audit_endings(operations: &[Operation], is_cut: bool) {
    for operation @ Operation { kind, outcome, .. } in operations {
        assert!(outcome.is_some(), "{kind:?} never ended");
        assert_same(&operation.memory, &vec![SCRIBBLE; operation.memory.len()], kind);
        let is_receive = matches!(kind, Kind::Receive { .. });
        let is_right = match operation.error() {
            error if operation.was_cancelled || operation.was_withdrawn => {
                error == Some(ErrorKind::Cancelled)
            }
            Some(ErrorKind::PeerLost | ErrorKind::Unreachable) => is_cut,
            Some(ErrorKind::Cancelled) => is_cut || is_receive || operation.was_recalled,
            Some(ErrorKind::Truncated { .. }) => is_receive,
            Some(ErrorKind::AccessDenied) => *kind == Kind::Forbidden,
            Some(_) => false,
            None => *kind != Kind::Forbidden,
        };
        assert!(is_right, "{kind:?} ended with {outcome:?}");
    }
}

/// Checks the messages from `sender`: whole, in order, and none missing but the last before a cut.
pub(super) fn audit_messages(
    (sender, sends): (WorkerId, &[Operation]),
    receives: &[Operation],
    is_cut: bool,
) {
    let mut arrived = BTreeMap::new();
    let mut latest = [None; LANES as usize];
    for receive in receives {
        let Some(tag) = receive.met(sender) else { continue };
        assert_eq!(receive.kind, Kind::Receive { lane: tag % LANES });
        assert!(latest[(tag % LANES) as usize].replace(tag) < Some(tag), "{tag} came late");
        arrived.insert(tag, receive);

        let send = &sends[(tag / LANES) as usize];
        let (length, capacity) = (send.bytes.len(), receive.bytes.len());
        assert!(!send.was_cancelled, "{tag} was cancelled, and came");
        assert_eq!(receive.outcome.as_ref().unwrap().envelope.length, length);
        let truncation = (length > capacity).then_some(ErrorKind::Truncated { tag, length });
        if receive.error() == truncation {
            let common = length.min(capacity);
            let was_stopped = send.was_withdrawn && capacity > 0 || send.was_dropped_by_peer();
            assert!(!was_stopped || is_cut, "{tag} was withdrawn, and came");
            assert_same(&receive.bytes[..common], &pattern(tag as usize, common), tag);
            assert_same(&receive.bytes[common..], &vec![0; capacity - common], tag);
        } else {
            assert!(is_cut || send.owed().is_none(), "{tag} ended with {:?}", receive.outcome);
        }
    }
    for send in sends {
        let Some(tag) = send.owed().filter(|tag| !arrived.contains_key(tag)) else { continue };
        let was_matched = send.kind == Kind::Send { tag, is_synchronous: true };
        assert!(!was_matched || send.error().is_some(), "{tag} completed unmatched");
        // A dead sender's loan is revoked, and its offer may go with it.
        let was_skipped = latest[(tag % LANES) as usize] > Some(tag) && send.error().is_none();
        assert!(is_cut && !was_skipped, "{tag} was lost");
    }
}
