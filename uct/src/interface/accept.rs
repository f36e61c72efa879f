//! Letting in the workers that connect to us, and nobody else.

use std::io;
use std::os::fd::AsFd;
use std::time::Instant;

use mio::Interest;
use mio::net::{TcpListener, UnixListener};
use nix::poll::{PollFd, PollFlags};
use tagwire_ucs::sys::{has_event, socket};
use tagwire_ucs::{Error, ErrorKind, Result};

use super::{Interface, Source, listen};
use crate::link::State;
use crate::shm::{self, Admission, Obstacle, ShmLink};
use crate::tcp::Guest;
use crate::{LinkId, Sink, WorkerId};

/// How many TCP callers may be without a signed hello at once. Past it the oldest is dropped; a
/// real one calls again.
const MAX_STRANGERS: usize = 512;

impl Interface {
    /// Takes in every caller that is waiting. Returns whether a link opened.
    ///
    /// When we are short of descriptors or address space, callers wait with all that they sent.
    pub fn answer_door(&mut self, sink: &mut impl Sink) -> bool {
        let before = self.links.len();
        let answered = self.accept_unix(sink).and(self.accept_tcp(sink));
        if let Err(error) = &answered
            && !self.is_stalled
        {
            let fate = if is_shortage(error) { "is waiting to connect" } else { "was turned away" };
            tagwire_ucs::warn(format_args!("a peer {fate}: {error}"));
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
        let was_stranger = guest.is_stranger();
        match guest.advance(&self.address, self.config.link_timeout, may_welcome) {
            Ok(None) if !(was_stranger && self.is_replay(key)) => false,
            Ok(Some(remote)) => {
                let guest = self.tcp_guests.remove(key);
                self.open_tcp(remote, guest, sink);
                true
            }
            _ => {
                self.drop_guest(key);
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
        self.tcp_guests
            .retain(|_, guest| !guest.is_stranger() || guest.arrived.elapsed() < timeout);
    }

    fn accept_unix(&mut self, sink: &mut impl Sink) -> Result<()> {
        // Each caller is admitted before the next is accepted, so that it gets the descriptors it needs.
        let mut unmappable = self.admit_unix_guests(sink)?;
        while let Some(listener) = &self.unix_listener {
            match next_caller(listener, UnixListener::accept) {
                Ok(Some(stream)) if shm::peer_pid(&stream).is_some() => {
                    self.poller.watch(&stream, Source::Door)?;
                    self.unix_guests.push((stream, Instant::now()));
                    unmappable = self.admit_unix_guests(sink)?;
                }
                Ok(Some(_)) => {}
                Ok(None) => break,
                Err(error) if is_shortage(&error) => return Err(error),
                Err(error) => {
                    self.give_up_shm(&Obstacle::socket(error.clone()));
                    return Err(error);
                }
            }
        }
        let Some(error) = unmappable else { return Ok(()) };
        self.turn_away_unix_guests(&error);
        Err(error)
    }

    /// A shortage may pass, so its callers are told only after a link time-out. Even then we keep
    /// their memory, to deliver what they sent once there is room.
    fn turn_away_unix_guests(&mut self, error: &Error) {
        if is_shortage(error) {
            let timeout = self.config.link_timeout;
            let overdue = self.unix_guests.iter().filter(|(_, came)| came.elapsed() >= timeout);
            return overdue.for_each(|(stream, _)| shm::turn_away(stream));
        }
        self.give_up_shm(&Obstacle::passing(error.clone()));
        for (stream, _) in self.unix_guests.drain(..) {
            shm::turn_away(&stream);
            self.poller.forget(&stream);
        }
    }

    /// Stops at a caller whose memory we cannot map, which none may overtake, and gives the cause.
    fn admit_unix_guests(&mut self, sink: &mut impl Sink) -> Result<Option<Error>> {
        let mut index = 0;
        while let Some((stream, _)) = self.unix_guests.get(index) {
            match shm::admit(stream, &self.address)? {
                Admission::Waiting => index += 1,
                Admission::Refused => self.poller.forget(&self.unix_guests.remove(index).0),
                Admission::Unmappable(error) => return Ok(Some(error)),
                Admission::Admitted(remote, segment) => {
                    let (stream, _) = self.unix_guests.remove(index);
                    // The memfd has just been closed, which leaves a descriptor for the pidfd.
                    let process = self.process_behind(&stream).unwrap_or(None);
                    let id = self.next_id();
                    self.poller.rewatch(&stream, Source::Link(id), Interest::READABLE);
                    let link = ShmLink::new(segment);
                    link.peer().attach(stream, process);
                    self.open(remote, State::Shm(link), sink);
                    self.check_process(id);
                }
            }
        }
        Ok(None)
    }

    fn accept_tcp(&mut self, sink: &mut impl Sink) -> Result<()> {
        let mut index = 0;
        while let Some(listener) = self.tcp_listeners.get(index) {
            match next_caller(listener, TcpListener::accept) {
                Ok(Some(stream)) => {
                    let key = self.tcp_guests.vacant_key();
                    self.poller.watch(&stream, Source::Guest(key as u32))?;
                    self.tcp_guests.insert(Guest::new(stream));
                    self.advance_guest(key, sink);
                    if self.tcp_guests.len() > MAX_STRANGERS {
                        self.drop_a_stranger(MAX_STRANGERS, sink);
                    }
                }
                Ok(None) => index += 1,
                Err(error) if !is_shortage(&error) => {
                    listen::close(self.tcp_listeners.remove(index));
                    return Err(error);
                }
                Err(_) if self.drop_a_stranger(0, sink) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// If there are more strangers than `allowed`, sees to it that the oldest is one no longer.
    fn drop_a_stranger(&mut self, allowed: usize, sink: &mut impl Sink) -> bool {
        let strangers = self.tcp_guests.iter().filter(|(_, guest)| guest.is_stranger());
        let ages: Vec<_> = strangers.map(|(key, guest)| (guest.arrived, key)).collect();
        let Some(&(_, oldest)) = ages.iter().min().filter(|_| ages.len() > allowed) else {
            return false;
        };
        // Its hello may have come while we were accepting the others.
        self.advance_guest(oldest, sink);
        if self.tcp_guests.get(oldest).is_some_and(Guest::is_stranger) {
            self.drop_guest(oldest);
        }
        true
    }

    /// Whoever overhears a signed hello can send it again, but holds only one place with it.
    fn is_replay(&self, key: usize) -> bool {
        let guest = &self.tcp_guests[key];
        self.tcp_guests.iter().any(|(other, earlier)| other != key && guest.repeats(earlier))
    }

    fn drop_guest(&mut self, key: usize) {
        self.poller.forget(self.tcp_guests.remove(key).stream());
    }

    /// When two workers call each other at once, they settle on one connection, so that each
    /// reply carries the acknowledgement of its request. The call of the lower identity wins.
    fn open_tcp(&mut self, remote: WorkerId, guest: Guest, sink: &mut impl Sink) {
        let local = self.address.id();
        let (may_serve, link) = (remote != local && !guest.may_be_abandoned, guest.into_link());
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
        self.poller.rewatch(&link.stream, source, Interest::READABLE | Interest::WRITABLE);
        match ours {
            Some(id) => self.open_dialled(id, link, sink),
            None => self.open(remote, State::Tcp(Box::new(link)), sink),
        }
    }

    fn open(&mut self, remote: WorkerId, state: State, sink: &mut impl Sink) {
        self.drain_links_to(remote, sink);
        let id = self.insert(remote, state);
        sink.opened(id, self.links[id.index()].info(&mut self.same_host, self.detour));
    }
}

fn is_shortage(error: &Error) -> bool {
    error.kind() == ErrorKind::Limit
}

/// Fails if a caller has to wait for a shortage to pass, or can never be accepted.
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
                let is_refused = socket::is_refusal(&error);
                let error = Error::system("accept a connection", error);
                // These failures come whether or not anyone is calling.
                let mut door = [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
                let is_stuck =
                    (is_refused || is_shortage(&error)) && has_event(&mut door).unwrap_or(true);
                return if is_stuck { Err(error) } else { Ok(None) };
            }
        }
    }
}
