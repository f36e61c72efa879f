//! Letting in the workers that connect to us, and nobody else.

use std::io;
use std::os::fd::AsFd;

use mio::Interest;
use mio::net::{TcpListener, UnixListener};
use nix::poll::{PollFd, PollFlags, poll};
use tagwire_ucs::{Error, ErrorKind, Result};

use super::{Interface, Source};
use crate::link::State;
use crate::shm::{self, Admission, ShmLink};
use crate::tcp::{Guest, TcpLink};
use crate::{LinkId, Sink, WorkerId};

/// How many TCP callers may be unproved at once. Past it the oldest is dropped; a real one calls again.
const MAX_GUESTS: usize = 512;

impl Interface {
    /// Takes in every caller that is waiting. Returns whether a link opened.
    ///
    /// When we are short of descriptors, callers wait in the kernel with all that they sent.
    pub fn answer_door(&mut self, sink: &mut impl Sink) -> bool {
        let before = self.links.len();
        let answered = self.accept_unix(sink).and(self.accept_tcp(sink));
        if let Err(error) = &answered
            && !self.is_stalled
        {
            tagwire_ucs::warn(format_args!("a peer is waiting to connect: {error}"));
        }
        self.is_stalled = answered.is_err();
        self.links.len() != before
    }

    /// Carries on a TCP caller's handshake. Returns whether a link opened.
    pub(super) fn advance_guest(&mut self, key: usize, sink: &mut impl Sink) -> bool {
        let Some(guest) = self.tcp_guests.get_mut(key) else { return false };
        // A higher caller gives up its call when one of ours reaches it, with whatever we had sent.
        let may_welcome = |remote| {
            let links = self.by_remote.get(&remote).into_iter().flatten();
            let mut dials = links.filter_map(|id| self.links[id.index()].dial());
            remote <= self.address.id()
                || (dials.next().is_none_or(|dial| !dial.has_proved()) && dials.next().is_none())
        };
        match guest.advance(&self.address, self.config.link_timeout, may_welcome) {
            Ok(None) => false,
            Ok(Some(remote)) => {
                let guest = self.tcp_guests.remove(key);
                self.open_tcp(remote, guest, sink);
                true
            }
            Err(_) => {
                self.poller.forget(self.tcp_guests.remove(key).stream());
                false
            }
        }
    }

    /// Carries on with the callers that were held back while we were calling `remote`.
    pub(super) fn resume_guests(&mut self, remote: WorkerId, sink: &mut impl Sink) {
        let theirs = self.tcp_guests.iter().filter(|(_, guest)| guest.name() == Some(remote));
        for key in theirs.map(|(key, _)| key).collect::<Vec<_>>() {
            self.tcp_guests
                .get_mut(key)
                .into_iter()
                .for_each(|guest| guest.may_be_abandoned = true);
            self.advance_guest(key, sink);
        }
    }

    pub(super) fn drop_silent_guests(&mut self) {
        let timeout = self.config.link_timeout;
        self.tcp_guests.retain(|_, guest| guest.has_greeted() || guest.arrived.elapsed() < timeout);
    }

    fn accept_unix(&mut self, sink: &mut impl Sink) -> Result<()> {
        // Each caller is admitted before the next is accepted, so that it gets the descriptors it needs.
        self.admit_unix_guests(sink)?;
        while let Some(listener) = &self.unix_listener
            && let Some(stream) = next_caller(listener, UnixListener::accept)?
        {
            if shm::peer_pid(&stream).is_some() {
                self.poller.watch(&stream, Source::Door)?;
                self.unix_guests.push(stream);
                self.admit_unix_guests(sink)?;
            }
        }
        Ok(())
    }

    fn admit_unix_guests(&mut self, sink: &mut impl Sink) -> Result<()> {
        let mut index = 0;
        while let Some(stream) = self.unix_guests.get(index) {
            match shm::admit(stream, &self.address)? {
                Admission::Waiting => index += 1,
                Admission::Refused => self.poller.forget(&self.unix_guests.remove(index)),
                Admission::Admitted(remote, segment) => {
                    let stream = self.unix_guests.remove(index);
                    // The memfd has just been closed, which leaves a descriptor for the pidfd.
                    let process = self.process_behind(&stream).unwrap_or(None);
                    let id = self.next_id();
                    self.poller.rewatch(&stream, Source::Link(id), Interest::READABLE);
                    let link = ShmLink::new(segment);
                    link.attachment().attach(stream, process);
                    self.open(remote, State::Shm(link), sink);
                    self.check_process(id);
                }
            }
        }
        Ok(())
    }

    fn accept_tcp(&mut self, sink: &mut impl Sink) -> Result<()> {
        for index in 0..self.tcp_listeners.len() {
            while let Some(stream) = next_caller(&self.tcp_listeners[index], TcpListener::accept)? {
                if self.tcp_guests.len() == MAX_GUESTS {
                    let oldest = self
                        .tcp_guests
                        .iter()
                        .min_by_key(|(_, guest)| (guest.has_greeted(), guest.arrived));
                    oldest.map(|(key, _)| key).map(|key| self.tcp_guests.remove(key));
                }
                let key = self.tcp_guests.vacant_key();
                self.poller.watch(&stream, Source::Guest(key as u32))?;
                self.tcp_guests.insert(Guest::new(stream));
                self.advance_guest(key, sink);
            }
        }
        Ok(())
    }

    /// When two workers call each other at once, they settle on one connection, so that each
    /// reply carries the acknowledgement of its request. The call of the lower identity wins.
    fn open_tcp(&mut self, remote: WorkerId, guest: Guest, sink: &mut impl Sink) {
        let local = self.address.id();
        let (may_serve, stream) = (remote != local && !guest.may_be_abandoned, guest.into_stream());
        if remote < local {
            // A call of ours that has been welcomed may be in use.
            self.links_to(remote)
                .to_vec()
                .into_iter()
                .for_each(|id| _ = self.advance_dial(id, sink));
        }
        let yields = |id: &LinkId| may_serve && self.links[id.index()].dial().is_some();
        let ours = self.links_to(remote).iter().copied().find(yields);
        self.faulty.retain(|&(id, _)| Some(id) != ours);
        let source = Source::Link(ours.unwrap_or(self.next_id()));
        self.poller.rewatch(&stream, source, Interest::READABLE | Interest::WRITABLE);
        match ours {
            Some(id) => self.open_dialled(id, TcpLink::new(stream), sink),
            None => self.open(remote, State::Tcp(Box::new(TcpLink::new(stream))), sink),
        }
    }

    fn open(&mut self, remote: WorkerId, state: State, sink: &mut impl Sink) {
        self.drain_links_to(remote, sink);
        let id = self.insert(remote, state);
        sink.opened(id, self.links[id.index()].info());
    }
}

fn next_caller<L: AsFd, S, A>(
    listener: &L,
    accept: fn(&L) -> io::Result<(S, A)>,
) -> Result<Option<S>> {
    loop {
        match accept(listener) {
            Ok((stream, _)) => return Ok(Some(stream)),
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            Err(error) => {
                let error = Error::system("accept a connection", error);
                // At the limit, `accept` fails whether or not anyone is calling.
                let mut door = [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
                let is_stalled = error.kind() == ErrorKind::Limit && poll(&mut door, 0u8) != Ok(0);
                return if is_stalled { Err(error) } else { Ok(None) };
            }
        }
    }
}
