//! Making links to other workers.

use std::os::fd::AsFd;
use std::sync::Arc;

use mio::net::UnixStream;
use nix::errno::Errno;
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::signal::kill;
use nix::unistd::Pid;
use tagwire_ucs::config::Transport;
use tagwire_ucs::sys::{Process, socket};
use tagwire_ucs::{Error, ErrorKind, Result};

use super::{Interface, Source};
use crate::address::Shm;
use crate::link::{Fault, State};
use crate::shm::{self, Dialled, Obstacle, ShmLink};
use crate::tcp::{Dial, TcpLink};
use crate::{Address, LinkId, LinkInfo, Sink};

impl Interface {
    /// Makes a new link without waiting for the peer: over shared memory if its socket is on this
    /// host and shows our user, and the system allows it; otherwise over TCP. The choice is final.
    pub fn connect(&mut self, to: &Address) -> Result<(LinkId, LinkInfo)> {
        let transports = self.config.transports;
        let (mut detour, mut failure) = (None, None);
        if transports.contains(Transport::Loopback) && to.id() == self.address.id() {
            match self.connect_to_self() {
                Ok(id) => return Ok((id, self.links[id.index()].info(&mut self.same_host, None))),
                Err(error) => failure = Some(error),
            }
        }
        let shm = if transports.contains(Transport::Shm) { to.shm } else { Shm::Off };
        match shm {
            Shm::On => match self.connect_shm(to) {
                Ok(Some(id)) => {
                    return Ok((id, self.links[id.index()].info(&mut self.same_host, None)));
                }
                Ok(None) => {}
                Err(Obstacle { error, .. }) if error.kind() == ErrorKind::PeerLost => {
                    return Err(error);
                }
                Err(obstacle) => (detour, failure) = (Some(obstacle.detour), Some(obstacle.error)),
            },
            Shm::Refused => detour = self.detour.or(Some(Obstacle::AT_PEER)),
            Shm::Off => {}
        }
        if !transports.contains(Transport::Tcp) || to.sockets().is_empty() {
            return Err(failure.unwrap_or_else(|| unreachable(to, shm)));
        }
        let id = self.connect_tcp(to)?;
        Ok((id, self.links[id.index()].info(&mut self.same_host, detour)))
    }

    /// Tries again to send the hellos that could not be sent. Returns whether any went.
    pub(super) fn retry_calls(&mut self) -> bool {
        let mut went = false;
        for id in std::mem::take(&mut self.calling) {
            match self.retry_call(id) {
                Ok(true) => went = true,
                Ok(false) => self.calling.push(id),
                Err(fault) => self.faulty.push((id, fault)),
            }
        }
        went
    }

    /// Carries on a TCP handshake of ours. Returns whether the link opened.
    pub(super) fn advance_dial(&mut self, id: LinkId, sink: &mut impl Sink) -> bool {
        let State::Dialling(dial) = &mut self.links[id.index()].state else { return false };
        match dial.advance(self.poller.registry()) {
            Ok(Some(link)) => {
                self.open_dialled(id, link, sink);
                self.resume_guests(self.links[id.index()].remote, sink);
                return true;
            }
            Ok(None) => {}
            Err(error) => self.faulty.push((id, Fault::Refused(error))),
        }
        false
    }

    pub(super) fn open_dialled(&mut self, id: LinkId, link: TcpLink, sink: &mut impl Sink) {
        self.drain_links_to(self.links[id.index()].remote, sink);
        self.links[id.index()].state = State::Tcp(Box::new(link));
        self.activate(id);
    }

    /// The process behind `stream`, unless neither a pidfd nor `/proc` shows it.
    pub(super) fn process_behind(&mut self, stream: &UnixStream) -> Result<Option<Arc<Process>>> {
        let Some(pid) = shm::peer_pid(stream) else { return Ok(None) };
        let known = self.processes.get(&pid).and_then(|process| process.upgrade());
        if let Some(process) = known.filter(|process| process.is_visible() && !process.has_exited())
        {
            return Ok(Some(process));
        }
        match Process::behind(stream.as_fd(), pid)
            .map_err(|error| Error::system("watch the peer's process", error))
        {
            Ok(process) => {
                match process.pidfd() {
                    Some(pidfd) => self.poller.watch(&pidfd, Source::Process(pid))?,
                    None => self.has_polled_process = true,
                }
                let process = Arc::new(process);
                self.processes.retain(|_, process| process.strong_count() > 0);
                self.processes.insert(pid, Arc::downgrade(&process));
                Ok(Some(process))
            }
            Err(error) if error.kind() == ErrorKind::Limit => Err(error),
            Err(_) => Ok(None),
        }
    }

    fn connect_to_self(&mut self) -> Result<LinkId> {
        let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
            .map_err(|error| Error::system("make an eventfd", error))?;
        self.poller.watch(&bell, Source::Link(self.next_id()))?;
        let link = ShmLink::looped(shm::ring_bytes(0), bell)
            .map_err(|error| shm::memory_error("map a ring", error))?;
        Ok(self.insert(self.address.id(), State::Shm(link)))
    }

    fn connect_shm(&mut self, to: &Address) -> Result<Option<LinkId>, Obstacle> {
        let stream = match shm::dial(to.id()).map_err(Obstacle::socket)? {
            Dialled::Connected(stream) => Some(stream),
            Dialled::Busy => None,
            Dialled::Absent => return Ok(None),
        };
        let link = ShmLink::calling(self.address.id(), to, shm::ring_bytes(self.links.len()))
            .map_err(Obstacle::memory)?;
        let id = self.insert(to.id(), State::Shm(link));
        if let Some(Err(error)) = stream.map(|stream| self.attach(id, stream)) {
            self.remove(id);
            return Err(Obstacle::socket(error));
        }
        // Older calls first, so that the peer reads its links in the order of their making.
        self.retry_calls();
        match self.retry_call(id) {
            Ok(true) => {}
            Ok(false) => self.calling.push(id),
            Err(Fault::Broken(error)) if socket::is_refusal(&error) => {
                self.remove(id);
                return Err(Obstacle::passing(Error::system("send a descriptor", error)));
            }
            Err(fault) => self.faulty.push((id, fault)),
        }
        Ok(Some(id))
    }

    fn connect_tcp(&mut self, to: &Address) -> Result<LinkId> {
        let (timeout, token) = (self.config.link_timeout, Source::Link(self.next_id()).token());
        let dial = Dial::start(self.address.id(), to, timeout, self.poller.registry(), token)?;
        // Every attempt may have failed already, and then no event would come.
        self.next_liveness_check = std::time::Instant::now();
        Ok(self.insert(to.id(), State::Dialling(Box::new(dial))))
    }

    fn attach(&mut self, id: LinkId, stream: UnixStream) -> Result<()> {
        let process = self.process_behind(&stream)?;
        // A forked child may hold a dead worker's listener, and older kernels then give no pidfd.
        let is_gone = |pid| pid > 0 && kill(Pid::from_raw(pid), None) == Err(Errno::ESRCH);
        if process.is_none() && shm::peer_pid(&stream).is_some_and(is_gone) {
            return Err(Fault::Closed.into_error(self.links[id.index()].remote));
        }
        self.poller.watch(&stream, Source::Link(id))?;
        if let State::Shm(link) = &self.links[id.index()].state {
            link.peer().attach(stream, process);
        }
        Ok(())
    }

    fn retry_call(&mut self, id: LinkId) -> Result<bool, Fault> {
        let link = &self.links[id.index()];
        if matches!(&link.state, State::Shm(link) if link.socket().is_none()) {
            match shm::dial(link.remote).map_err(Fault::Refused)? {
                Dialled::Connected(stream) => self.attach(id, stream).map_err(Fault::Refused)?,
                Dialled::Busy => return Ok(false),
                Dialled::Absent => return Err(Fault::Closed),
            }
        }
        match &mut self.links[id.index()].state {
            State::Shm(link) => {
                link.greet().map_err(|error| link.hang_up().unwrap_or(Fault::Broken(error)))
            }
            _ => Ok(true),
        }
    }
}

fn unreachable(to: &Address, shm: Shm) -> Error {
    let shm = match shm {
        Shm::On => "it is not running on this host as this user",
        Shm::Off => "shared memory is off",
        Shm::Refused => "its system refuses it shared memory",
    };
    let message = format!(
        "cannot reach worker {}: {shm}, and TCP is off on one side; see TAGWIRE_TLS, and any warning that it printed",
        to.id()
    );
    Error::new(ErrorKind::Unreachable, message)
}
