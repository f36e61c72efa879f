//! The caller's half of the handshake. It ends with sending the hello, which usually works at once.

use std::sync::Arc;

use mio::net::UnixStream;
use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use tagwire_ucs::Result;

use super::ShmLink;
use super::handshake::{self, Dialled, Greeting};
use super::obstacle::Obstacle;
use super::processes::Processes;
use super::shared_socket::{SharedSocket, SharedSockets};
use crate::events::Watcher;
use crate::transport::{Context, Fault};
use crate::{Address, Segment, WorkerId};

/// A link whose memory the peer does not have yet.
pub(super) struct Dial {
    remote: WorkerId,
    link: ShmLink,
    greeting: Greeting,
    /// The connection for the hello, unless the peer's backlog has been full so far.
    call: Option<Arc<UnixStream>>,
}

/// What a worker's links have in common. Without the second, each keeps a socket of its own.
pub(super) type Common<'a> = (&'a mut Processes, Option<&'a mut SharedSockets>);

impl Dial {
    /// Gives nothing if the socket of `to` is not on this host, or shows another user.
    pub(super) fn start(
        cx: &Context<'_>,
        common: Common<'_>,
        to: &Address,
        ring_bytes: usize,
    ) -> Result<Option<Self>, Obstacle> {
        let known = SharedSocket::known(to.id());
        let call = match handshake::dial(to.id()).map_err(Obstacle::socket)? {
            Dialled::Connected(call) => Some(call),
            Dialled::Busy => None,
            Dialled::Absent => return Ok(None),
        };
        // A limit on files or address space may leave room for short rings.
        let (segment, memory) = Segment::create(ring_bytes)
            .or_else(|_| Segment::create(ring_bytes.min(super::SHORT_LAP_BYTES)))
            .map_err(Obstacle::memory)?;
        let greeting = Greeting::new(cx.address().id(), to, &segment, memory);
        let mut dial = Self { remote: to.id(), link: ShmLink::new(segment), greeting, call: None };
        if let Some(call) = call {
            dial.attach(cx.watcher(), common, call, known).map_err(Obstacle::socket)?;
        }
        Ok(Some(dial))
    }

    /// Returns whether the hello has gone. It has to wait while the peer's backlog is full, or our
    /// user has too many descriptors in flight.
    pub(super) fn advance(
        &mut self,
        watcher: Watcher<'_>,
        common: Common<'_>,
    ) -> Result<bool, Fault> {
        if self.call.is_none() {
            let known = SharedSocket::known(self.remote);
            match handshake::dial(self.remote).map_err(Fault::Refused)? {
                Dialled::Connected(call) => {
                    self.attach(watcher, common, call, known).map_err(Fault::Refused)?
                }
                Dialled::Busy => {}
                Dialled::Absent => return Err(Fault::Closed),
            }
        }
        let Some(call) = &self.call else { return Ok(false) };
        // Its last event may have come while we waited.
        self.link.shared_socket().map_or(Ok(()), |socket| socket.check())?;
        match self.greeting.try_send(call) {
            Ok(true) => {
                if let Some(socket) = self.link.shared_socket() {
                    socket.publish(self.remote);
                }
                Ok(true)
            }
            Ok(false) if self.link.peer().has_exited() => Err(Fault::Closed),
            Ok(false) => self.link.check_socket().map(|()| false),
            Err(error) => self.link.check_socket().and(Err(Fault::Broken(error))),
        }
    }

    pub(super) fn link(&self) -> &ShmLink {
        &self.link
    }

    pub(super) fn into_link(self) -> ShmLink {
        self.link
    }

    pub(super) fn close(self, watcher: Watcher<'_>) {
        let Some(call) = self.call else { return };
        watcher.forget(&*call);
        crate::listening::close(&*call);
    }

    fn attach(
        &mut self,
        watcher: Watcher<'_>,
        (processes, sockets): Common<'_>,
        call: UnixStream,
        known: Option<Arc<SharedSocket>>,
    ) -> Result<()> {
        let (process, call) = (processes.behind(watcher, &call)?, Arc::new(call));
        // A forked child may hold a dead worker's listener, and older kernels then give no pidfd.
        let is_gone = |pid| pid > 0 && kill(Pid::from_raw(pid), None) == Err(Errno::ESRCH);
        if process.is_none() && handshake::peer_pid(&call).is_some_and(is_gone) {
            return Err(Fault::Closed.into_error(self.remote));
        }
        match sockets.map(|it| it.for_call(watcher, &call, known)).transpose()?.flatten() {
            Some(socket) => {
                self.greeting.name_socket(socket.key());
                self.link.share_socket(socket, process);
            }
            None => {
                ShmLink::reserve_watch(watcher, &*call)?;
                self.link.peer().attach(call.clone(), process);
            }
        }
        self.call = Some(call);
        Ok(())
    }
}
