//! Making links to other workers.

use std::os::fd::AsFd;
use std::sync::Arc;

use mio::net::UnixStream;
use nix::errno::Errno;
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::signal::kill;
use nix::unistd::Pid;
use tagwire_ucs::config::Transport;
use tagwire_ucs::sys::Process;
use tagwire_ucs::{Error, ErrorKind, Result};

use super::{Interface, Source};
use crate::link::{Fault, State};
use crate::shm::{self, Dialled, ShmLink};
use crate::tcp::{Dial, TcpLink};
use crate::{Address, LinkId, LinkInfo, Sink};

impl Interface {
    /// Makes a new link without waiting for the peer: over shared memory if its socket is on this
    /// host and shows our user, and otherwise over TCP. The choice is final.
    pub fn connect(&mut self, to: &Address) -> Result<(LinkId, LinkInfo)> {
        let allows = |transport| self.config.transports.contains(transport);
        let (tries_shm, tries_tcp) = (
            allows(Transport::Shm) && to.has_shm,
            allows(Transport::Tcp) && !to.sockets().is_empty(),
        );
        let id = if allows(Transport::Loopback) && to.id() == self.address.id() {
            self.connect_to_self()?
        } else if tries_shm && let Some(id) = self.connect_shm(to)? {
            id
        } else if tries_tcp {
            let token = Source::Link(self.next_id()).token();
            let dial = Dial::start(
                self.address.id(),
                to,
                self.config.link_timeout,
                self.poller.registry(),
                token,
            )?;
            // Every attempt may have failed already, and then no event would come.
            self.next_liveness_check = std::time::Instant::now();
            self.insert(to.id(), State::Dialling(Box::new(dial)))
        } else {
            let shm = if tries_shm {
                "it is not running on this host as this user"
            } else {
                "shared memory is off"
            };
            let message = format!(
                "cannot reach worker {}: {shm}, and TCP is off on one side; see TAGWIRE_TLS",
                to.id()
            );
            return Err(Error::new(ErrorKind::Unreachable, message));
        };
        Ok((id, self.links[id.index()].info()))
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
            Ok(Some(stream)) => {
                self.open_dialled(id, TcpLink::new(stream), sink);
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

    /// The process behind `stream`, unless the kernel gives no pidfd for it.
    pub(super) fn process_behind(&mut self, stream: &UnixStream) -> Result<Option<Arc<Process>>> {
        let Some(pid) = shm::peer_pid(stream) else { return Ok(None) };
        let known = self.processes.get(&pid).and_then(|process| process.upgrade());
        if let Some(process) = known.filter(|process| process.is_visible() && !process.has_exited())
        {
            return Ok(Some(process));
        }
        match Process::behind(stream.as_fd(), pid)
            .map_err(|error| Error::system("open a pidfd", error))
        {
            Ok(process) => {
                self.poller.watch(&process, Source::Process(pid))?;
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
        let link = ShmLink::looped(shm::ring_bytes(0), bell).map_err(no_memory)?;
        Ok(self.insert(self.address.id(), State::Shm(link)))
    }

    fn connect_shm(&mut self, to: &Address) -> Result<Option<LinkId>> {
        let stream = match shm::dial(to.id())? {
            Dialled::Connected(stream) => Some(stream),
            Dialled::Busy => None,
            Dialled::Absent => return Ok(None),
        };
        let link = ShmLink::calling(self.address.id(), to, shm::ring_bytes(self.links.len()))
            .map_err(no_memory)?;
        let id = self.insert(to.id(), State::Shm(link));
        if let Some(Err(error)) = stream.map(|stream| self.attach(id, stream)) {
            self.remove(id);
            return Err(error);
        }
        self.calling.push(id);
        self.retry_calls();
        Ok(Some(id))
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
            link.attachment().attach(stream, process);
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
            State::Shm(link) => link.greet().map_err(Fault::Broken),
            _ => Ok(true),
        }
    }
}

fn no_memory(error: std::io::Error) -> Error {
    Error::system("make shared memory", error)
}
