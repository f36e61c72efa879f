//! One line on a blocking call: what it waits for, and what else its worker holds.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use super::text::{About, Bytes, On};
use super::{Direction, Entry, Peer, Report, Section, Subject};
use crate::completion::Token;
use crate::matcher::Match;

/// How many entries of each list the line names.
const MOST_NAMED: usize = 3;

/// What a blocking call waits for.
pub enum Call {
    /// Some or all of these operations.
    Operations(Vec<Token>),
    /// A message that it will not receive yet.
    Probe(Match),
    /// One step of an MPI collective.
    Collective {
        /// Which collective.
        name: &'static str,
        /// Whose.
        communicator: u32,
        /// The sends and receives of the step.
        operations: Vec<Token>,
    },
    /// A condition of the program's own, which may depend on any operation.
    Condition,
    /// Not a call at all, but a C client's own loop, or a task. It may wait for any operation.
    Loop,
}

/// A blocking call and its worker. It prints as `recv(from 0, tag 2); unmatched: tag 1 from rank 0`.
pub(crate) struct Wait {
    kind: Kind,
    awaited: Section<Entry>,
    /// All that is not the call's own.
    rest: Report,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Operations,
    Probe,
    Collective(&'static str, u32),
    Condition,
    Loop,
}

impl Call {
    pub(super) fn operations(&self) -> &[Token] {
        match self {
            Self::Operations(operations) | Self::Collective { operations, .. } => operations,
            Self::Probe(_) | Self::Condition | Self::Loop => &[],
        }
    }
}

impl Wait {
    pub(super) fn new(call: &Call, awaited: Section<Entry>, rest: Report) -> Self {
        let kind = match *call {
            Call::Operations(_) => Kind::Operations,
            Call::Probe(_) => Kind::Probe,
            Call::Collective { name, communicator, .. } => Kind::Collective(name, communicator),
            Call::Condition => Kind::Condition,
            Call::Loop => Kind::Loop,
        };
        Self { kind, awaited, rest }
    }

    pub(crate) fn worker(&self) -> Peer {
        self.rest.worker
    }

    /// Whether the worker has held something for `long` that suggests a mistake: a message that
    /// nobody receives, or a send that nobody receives and that the call does not wait for.
    pub(crate) fn is_suspect(&self, long: Duration) -> bool {
        let has_old = |section: &Section<Entry>| section.listed.iter().any(|it| it.age >= long);
        if self.kind == Kind::Loop {
            let (has_receives, has_sends) =
                (self.rest.posted.count > 0, has_old(&self.rest.unreceived));
            return has_old(&self.rest.unmatched) && (has_receives || has_sends);
        }
        // A call that has no operation to show may be waiting for any send, as a close does.
        has_old(&self.rest.unmatched) || (self.awaited.count > 0 && has_old(&self.rest.unreceived))
    }

    /// The lengths of the lists, unless something is in flight. A tagged message that arrives or is
    /// matched changes one of them.
    pub(crate) fn census(&self) -> Option<[usize; 4]> {
        let Report { posted, unmatched, unreceived, .. } = &self.rest;
        let counts = [self.awaited.count, posted.count, unmatched.count, unreceived.count];
        self.rest.is_still().then_some(counts)
    }

    fn write_call(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Condition => f.write_str("wait_until"),
            Kind::Loop => {
                f.write_str("its own loop")?;
                let receive = |f: &mut Formatter<'_>, it: &Entry| write_operation(f, self.kind, it);
                write_list(f, "; posted: ", &self.rest.posted, receive)
            }
            Kind::Collective(name, communicator) => {
                write!(f, "{name}{}", On(communicator))?;
                let partner = |f: &mut Formatter<'_>, entry: &Entry| match entry.direction {
                    Direction::In => write!(f, "to hear from {}", entry.peer),
                    Direction::Out => write!(f, "to send to {}", entry.peer),
                };
                write_list(f, ", ", &self.awaited, partner)
            }
            _ if self.awaited.count == 0 => f.write_str("a call that waits for a link to drain"),
            kind => write_list(f, "", &self.awaited, |f, entry| write_operation(f, kind, entry)),
        }
    }
}

impl Display for Wait {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write_call(f)?;
        let message = |f: &mut Formatter<'_>, entry: &Entry| write!(f, "{}", About(entry));
        write_list(f, "; unmatched: ", &self.rest.unmatched, message)?;
        write_list(f, "; not received: ", &self.rest.unreceived, message)
    }
}

/// Writes an operation as the call that started it, such as `recv(from 0, tag 2)`.
fn write_operation(f: &mut Formatter<'_>, kind: Kind, entry: &Entry) -> fmt::Result {
    let Entry { direction, peer, subject, communicator, length, .. } = *entry;
    let name = match (subject, direction) {
        _ if kind == Kind::Probe => "probe",
        (Subject::Put | Subject::Get | Subject::Atomic, _) => return write!(f, "{}", About(entry)),
        (_, Direction::In) => "recv",
        (_, Direction::Out) => "send",
    };
    match peer {
        Peer::Rank(rank) => write!(f, "{name}({direction} {rank}")?,
        peer => write!(f, "{name}({direction} {peer}")?,
    }
    write!(f, ", {subject}{}", On(communicator))?;
    if direction == Direction::Out {
        write!(f, ", {}", Bytes(length))?;
    }
    f.write_str(")")
}

/// Writes `lead` and the first few of `section`, unless it is empty.
fn write_list(
    f: &mut Formatter<'_>,
    lead: &str,
    section: &Section<Entry>,
    write_entry: impl Fn(&mut Formatter<'_>, &Entry) -> fmt::Result,
) -> fmt::Result {
    for (index, entry) in section.listed.iter().take(MOST_NAMED).enumerate() {
        f.write_str(if index == 0 { lead } else { ", " })?;
        write_entry(f, entry)?;
    }
    match section.count.saturating_sub(MOST_NAMED) {
        0 => Ok(()),
        more => write!(f, " and {more} more"),
    }
}
