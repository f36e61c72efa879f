//! A two-way, ordered connection to one worker, over whichever transport reaches it.

use std::fmt;
use std::io;

use tagwire_ucs::config::Transport;
use tagwire_ucs::{Error, ErrorKind};

use crate::shm::ShmLink;
use crate::tcp::{Dial, TcpLink, framing, silence};
use crate::{Neighbour, WorkerId};

/// Names a link until it is [removed](crate::Interface::remove). Numbers are small and reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkId(pub(crate) u32);

impl LinkId {
    /// The number, for indexing a table.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// What the layer above needs to know of a new link.
#[derive(Debug)]
pub struct LinkInfo {
    /// The worker at the other end.
    pub remote: WorkerId,
    /// What carries the frames.
    pub transport: Transport,
    /// The longest body of a frame.
    pub max_body: usize,
    /// The longest body of a bulk frame.
    pub max_bulk: usize,
    /// Present if the peer is on this host.
    pub neighbour: Option<Neighbour>,
    /// Why it is TCP, if the system refused either side shared memory.
    pub detour: Option<&'static str>,
}

pub(crate) struct Link {
    pub(crate) remote: WorkerId,
    pub(crate) state: State,
    /// Whether every progress call polls it.
    pub(crate) is_active: bool,
    /// Whether it has brought anything since the last clock tick.
    pub(crate) was_busy: bool,
    pub(crate) needs_flush: bool,
}

pub(crate) enum State {
    Shm(ShmLink),
    Tcp(Box<TcpLink>),
    Dialling(Box<Dial>),
    Ended { was_delivered: bool, written: u64, mark: u64 },
}

impl Link {
    /// Has it polled on every call, as one of the `active`.
    #[inline(always)]
    pub(crate) fn note_busy(&mut self, id: LinkId, active: &mut Vec<LinkId>) {
        self.was_busy = true;
        if !self.is_active {
            self.is_active = true;
            active.push(id);
        }
    }

    pub(crate) fn dial(&self) -> Option<&Dial> {
        if let State::Dialling(dial) = &self.state { Some(dial) } else { None }
    }

    pub(crate) fn info(&self, detour: Option<&'static str>) -> LinkInfo {
        let (transport, max_body, max_bulk, neighbour) = match &self.state {
            State::Shm(link) => {
                (link.transport(), link.max_body(), link.max_bulk(), Some(link.neighbour()))
            }
            _ => (Transport::Tcp, framing::MAX_BODY, framing::MAX_BULK, None),
        };
        let detour = detour.filter(|_| neighbour.is_none());
        LinkInfo { remote: self.remote, transport, max_body, max_bulk, neighbour, detour }
    }
}

/// Why a link ends.
pub(crate) enum Fault {
    Closed,
    /// The peer could not take our shared memory.
    Unmapped,
    Silent(std::time::Duration),
    Broken(io::Error),
    Refused(Error),
}

impl Fault {
    pub(crate) fn into_error(self, remote: WorkerId) -> Error {
        let lost = |why: &dyn fmt::Display| {
            Error::new(ErrorKind::PeerLost, format!("lost worker {remote}: {why}"))
        };
        match self {
            Self::Closed => lost(&"it exited, or closed the link by force"),
            Self::Unmapped => {
                let why =
                    "it cannot map our shared memory, and gives the cause on its standard error";
                Error::new(ErrorKind::Unreachable, format!("cannot reach worker {remote}: {why}"))
            }
            Self::Silent(timeout) => lost(&silence::explain(timeout)),
            Self::Broken(error) => lost(&error),
            Self::Refused(error) => error,
        }
    }
}
