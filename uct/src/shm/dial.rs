//! The caller's half of the handshake. It ends with sending the hello, which usually works at once.

use std::net::Shutdown;

use mio::net::UnixStream;
use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use tagwire_ucs::Result;

use super::ShmLink;
use super::handshake::{self, Dialled, Greeting};
use super::obstacle::Obstacle;
use super::processes::Processes;
use crate::events::Watcher;
use crate::transport::{Context, Fault};
use crate::{Address, Segment, WorkerId};

/// A link whose memory the peer does not have yet.
pub(super) struct Dial {
    remote: WorkerId,
    link: ShmLink,
    greeting: Greeting,
}

impl Dial {
    /// Gives nothing if the socket of `to` is not on this host, or shows another user.
    pub(super) fn start(
        cx: &Context<'_>,
        processes: &mut Processes,
        to: &Address,
        ring_bytes: usize,
    ) -> Result<Option<Self>, Obstacle> {
        let socket = match handshake::dial(to.id()).map_err(Obstacle::socket)? {
            Dialled::Connected(socket) => Some(socket),
            Dialled::Busy => None,
            Dialled::Absent => return Ok(None),
        };
        let (segment, memory) = Segment::create(ring_bytes).map_err(Obstacle::memory)?;
        let greeting = Greeting::new(cx.address().id(), to, &segment, memory);
        let dial = Self { remote: to.id(), link: ShmLink::new(segment), greeting };
        if let Some(socket) = socket {
            dial.attach(cx.watcher(), processes, socket).map_err(Obstacle::socket)?;
        }
        Ok(Some(dial))
    }

    /// Returns whether the hello has gone. It has to wait while the peer's backlog is full, or our
    /// user has too many descriptors in flight.
    pub(super) fn advance(
        &mut self,
        watcher: Watcher<'_>,
        processes: &mut Processes,
    ) -> Result<bool, Fault> {
        if self.link.peer().socket().is_none() {
            match handshake::dial(self.remote).map_err(Fault::Refused)? {
                Dialled::Connected(socket) => {
                    self.attach(watcher, processes, socket).map_err(Fault::Refused)?
                }
                Dialled::Busy => {}
                Dialled::Absent => return Err(Fault::Closed),
            }
        }
        let Some(socket) = self.link.peer().socket() else { return Ok(false) };
        match self.greeting.try_send(socket) {
            Ok(true) => Ok(true),
            Ok(false) if self.link.peer().has_exited() => Err(Fault::Closed),
            Ok(false) => self.link.read_socket().map(|()| false),
            Err(error) => self.link.read_socket().and(Err(Fault::Broken(error))),
        }
    }

    pub(super) fn link(&self) -> &ShmLink {
        &self.link
    }

    pub(super) fn into_link(self) -> ShmLink {
        self.link
    }

    pub(super) fn close(self, watcher: Watcher<'_>) {
        if let Some(socket) = self.link.peer().socket() {
            watcher.forget(socket);
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    fn attach(
        &self,
        watcher: Watcher<'_>,
        processes: &mut Processes,
        socket: UnixStream,
    ) -> Result<()> {
        let process = processes.behind(watcher, &socket)?;
        // A forked child may hold a dead worker's listener, and older kernels then give no pidfd.
        let is_gone = |pid| pid > 0 && kill(Pid::from_raw(pid), None) == Err(Errno::ESRCH);
        if process.is_none() && handshake::peer_pid(&socket).is_some_and(is_gone) {
            return Err(Fault::Closed.into_error(self.remote));
        }
        ShmLink::reserve_watch(watcher, &socket)?;
        self.link.peer().attach(socket, process);
        Ok(())
    }
}
