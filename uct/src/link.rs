//! A two-way, ordered connection to one worker, over whichever transport reaches it.

use std::fmt;
use std::io;

use tagwire_ucs::config::Transport;
use tagwire_ucs::{Error, ErrorKind};

use crate::WorkerId;
use crate::gpu_copy::Staging;
use crate::shm::ShmLink;
use crate::tcp::{Dial, TcpLink, framing, silence};
use crate::zcopy::{SameHostPeers, ZeroCopy};

/// Names a link until it is [removed](crate::Interface::remove). Numbers are small and reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkId(pub(crate) u32);

impl LinkId {
    /// The number, for indexing a table.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// The link with that number.
    #[inline]
    pub fn from_index(index: u32) -> Self {
        Self(index)
    }
}

/// What the layer above needs to know of a new link.
pub struct LinkInfo {
    /// The worker at the other end.
    pub remote: WorkerId,
    /// What carries the frames.
    pub transport: Transport,
    /// Its limits, and how it behaves.
    pub caps: Caps,
    /// How it copies straight between two buffers, or why it cannot.
    pub zero_copy: Result<Box<dyn ZeroCopy>, &'static str>,
    /// Memory that both ends reach, if there is any.
    pub staging: Option<Staging>,
}

/// What a link can do. The layer above asks this, and never which transport it is.
#[derive(Clone, Copy, Debug)]
pub struct Caps {
    /// The longest message that is better sent with its header than by a rendezvous.
    pub eager_limit: usize,
    /// The longest body of a frame.
    pub max_body: usize,
    /// The longest body of a bulk frame.
    pub max_bulk: usize,
    /// Whether a send may be [gathered](crate::Sent::Gathered), and so complete later.
    pub defers_sends: bool,
    /// Whether the receiver copies one frame out while the sender copies the next in, so that even a
    /// short message gains from going in several.
    pub overlaps_copies: bool,
    /// Whether a link that has ended counts as [delivered](crate::Interface::is_delivered) only if
    /// the peer has read it all. Otherwise that says only that it reached the peer's host.
    pub sees_reads: bool,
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

    /// `detour` says why it is TCP, if the system refused either side shared memory.
    pub(crate) fn info(&self, peers: &mut SameHostPeers, detour: Option<&'static str>) -> LinkInfo {
        if let State::Shm(link) = &self.state {
            return link.info(self.remote, peers);
        }
        let caps = Caps {
            eager_limit: 64 << 10,
            max_body: framing::MAX_BODY,
            max_bulk: framing::MAX_BULK,
            defers_sends: true,
            overlaps_copies: false,
            sees_reads: false,
        };
        let zero_copy = Err(detour.unwrap_or("the link is TCP"));
        LinkInfo { remote: self.remote, transport: Transport::Tcp, caps, zero_copy, staging: None }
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
