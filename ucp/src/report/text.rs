//! A report as text.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use super::{Backlog, Direction, Entry, Peer, Report, Section, Stage, Subject};

/// An entry's subject and peer, as in `tag 1 from rank 0`.
pub(super) struct About<'a>(pub(super) &'a Entry);

/// A communicator, of which nothing is said if it is the world.
pub(super) struct On(pub(super) u32);

pub(super) struct Bytes(pub(super) usize);

/// A duration, rounded down.
pub(crate) struct Age(pub(crate) Duration);

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return write!(f, "{} has nothing pending", self.worker);
        }
        write!(f, "{}", self.worker)?;
        write_section(f, "posted receives", &self.posted)?;
        write_section(f, "unmatched messages", &self.unmatched)?;
        write_section(f, "sends that wait for a receive", &self.unreceived)?;
        write_section(f, "transfers", &self.transfers)?;
        write_section(f, "links that have yet to drain", &self.backlogs)
    }
}

fn write_section(
    f: &mut Formatter<'_>,
    title: &str,
    Section { count, listed }: &Section<impl Display>,
) -> fmt::Result {
    if *count == 0 {
        return Ok(());
    }
    write!(f, "\n  {title}: {count}")?;
    for line in listed {
        write!(f, "\n    {line}")?;
    }
    match count.saturating_sub(listed.len()) {
        0 => Ok(()),
        more => write!(f, "\n    and {more} more"),
    }
}

impl Display for Entry {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}, for {}", About(self), Bytes(self.length), Age(self.age))?;
        match self.stage {
            Stage::Unmatched => Ok(()),
            Stage::Queued => f.write_str(", queued"),
            Stage::Fenced => f.write_str(", waiting for a GPU stream"),
            Stage::Asked => f.write_str(", waiting for an answer"),
            Stage::Ending => f.write_str(", waiting for a copy to stop"),
            Stage::Moving(path) => write!(f, ", by {path}"),
        }
    }
}

impl Display for Backlog {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { peer, transport, unwritten, flushes } = self;
        write!(f, "{transport} to {peer}, unwritten: {unwritten}, flushes: {flushes}")
    }
}

impl Display for Direction {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::In { "from" } else { "to" })
    }
}

impl Display for Peer {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("anyone"),
            Self::Worker(id) => write!(f, "worker {id}"),
            Self::Rank(rank) => write!(f, "rank {rank}"),
        }
    }
}

impl Display for Subject {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            // A larger tag is made of bit fields.
            Self::Tag(tag) if tag <= u32::MAX.into() => write!(f, "tag {tag}"),
            Self::Tag(tag) => write!(f, "tag {tag:#x}"),
            Self::Masked { mask: 0, .. } => f.write_str("any tag"),
            Self::Masked { tag, mask } => write!(f, "tag {tag:#x} under mask {mask:#x}"),
            Self::Collective(name) => f.write_str(name),
            Self::Active(id) => write!(f, "active message {id}"),
            Self::Put => f.write_str("put"),
            Self::Get => f.write_str("get"),
            Self::Atomic => f.write_str("atomic"),
            Self::Stream => f.write_str("stream"),
        }
    }
}

impl Display for About<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Entry { subject, direction, peer, communicator, .. } = *self.0;
        write!(f, "{subject}{} {direction} {peer}", On(communicator))
    }
}

impl Display for On {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.0 == 0 { Ok(()) } else { write!(f, " on communicator {}", self.0) }
    }
}

/// Exact, since a length that is a few bytes off may be the mistake.
impl Display for Bytes {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&tagwire_ucs::config::format_size(self.0))
    }
}

impl Display for Age {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.0.as_secs() {
            0 => write!(f, "{} ms", self.0.as_millis()),
            seconds @ ..600 => write!(f, "{seconds} s"),
            seconds => write!(f, "{} min", seconds / 60),
        }
    }
}
