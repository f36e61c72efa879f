//! Shared memory for a connection that was made by host and port.
//!
//! The caller opens a [`Door`], and the worker that accepts it knocks there with the usual hello.
//! That works only for one user on one host, and shows neither worker's own address.

use mio::net::UnixListener;
use tagwire_ucs::config::{Config, Transports};
use tagwire_ucs::{Error, ErrorKind, Result};

use super::dial::Dial;
use super::handshake::{self, Admission};
use super::processes::Processes;
use super::{ShmLink, ring_bytes};
use crate::listening::next_caller;
use crate::transport::Context;
use crate::zcopy::SameHostPeers;
use crate::{Address, LinkInfo, WorkerId};

/// More than a door's backlog, in which the right caller is already waiting if it ever will be.
const MOST_KNOCKS: usize = 1 << 16;

/// A listener for one link.
pub(crate) struct Door {
    socket: UnixListener,
    address: Address,
}

/// Makes one worker's links through doors.
pub(crate) struct ShmPairs {
    allowed: Transports,
    processes: Processes,
}

impl Door {
    /// Gives nothing if the system refuses, and then TCP has to serve.
    pub(crate) fn open(address: Address) -> Option<Self> {
        Some(Self { socket: handshake::listen(address.id()).ok()?, address })
    }
}

impl ShmPairs {
    pub(crate) fn new(config: &Config) -> Self {
        Self { allowed: config.transports, processes: Processes::default() }
    }

    /// Leaves new memory at `door`, for a worker that already has `links` links. Gives nothing if the
    /// door is elsewhere or another user's, or the system refuses.
    pub(crate) fn offer(
        &mut self,
        cx: &Context<'_>,
        door: &Address,
        remote: WorkerId,
        links: usize,
    ) -> Option<(LinkInfo, ShmLink)> {
        let mut dial =
            Dial::start(cx, (&mut self.processes, None), door, ring_bytes(links)).ok()??;
        if !matches!(dial.advance(cx.watcher(), (&mut self.processes, None)), Ok(true)) {
            dial.close(cx.watcher());
            return None;
        }
        Some(self.describe(dial.into_link(), remote, WorkerId::FIRST))
    }

    /// Takes the memory that was left at `door`.
    pub(crate) fn take(
        &mut self,
        cx: &Context<'_>,
        door: &Door,
        remote: WorkerId,
    ) -> Result<(LinkInfo, ShmLink)> {
        for _ in 0..MOST_KNOCKS {
            let Some(socket) = next_caller(&door.socket, UnixListener::accept)? else { break };
            if handshake::peer_pid(&socket).is_none() {
                continue;
            }
            let segment = match handshake::admit(&socket, &door.address)? {
                Admission::Admitted(offer) => offer.segment,
                Admission::Unmappable(error) => return Err(error),
                Admission::Waiting | Admission::Refused => continue,
            };
            let process = self.processes.behind(cx.watcher(), &socket).unwrap_or(None);
            ShmLink::reserve_watch(cx.watcher(), &socket)?;
            let link = ShmLink::new(segment);
            link.peer().attach(socket.into(), process);
            return Ok(self.describe(link, remote, WorkerId::LAST));
        }
        Err(Error::new(ErrorKind::Protocol, "the listener promised shared memory, and left none"))
    }

    /// The two ends have random names for each other, so they could not agree on which is the lower.
    /// Each end's `rank` settles that.
    fn describe(&self, link: ShmLink, remote: WorkerId, rank: WorkerId) -> (LinkInfo, ShmLink) {
        (link.info(remote, &mut SameHostPeers::new(rank, self.allowed)), link)
    }
}
