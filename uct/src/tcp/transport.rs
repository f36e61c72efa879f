//! Making TCP links: our calls, our callers, and settling on one connection when the two cross.
//!
//! Two workers that call each other at once keep only one connection, so that each reply carries the
//! acknowledgement of its request. The call from the lower identity wins.

use std::time::Duration;

use mio::net::TcpListener;
use slab::Slab;
use tagwire_ucs::config::{self, Config};
use tagwire_ucs::{ErrorKind, Result, warn};

use super::dial::Dial;
use super::incoming::Incoming;
use super::link::TcpLink;
use super::listener;
use crate::events::Interest;
use crate::listening::{self, is_shortage, next_caller};
use crate::transport::{Connect, Context, Decline, Fault, Timers, Transport};
use crate::{Address, LinkId, WorkerId};

/// How many callers may be without a signed hello at once. Past it the oldest is dropped; a real one
/// calls again.
const MAX_STRANGERS: usize = 512;

/// A caller's event key is its place in the table, and that of our own call is this plus its link's
/// number. So callers are heard first, while our call can still give way to theirs.
const FIRST_DIAL_KEY: u64 = 1 << 32;

pub(crate) struct TcpTransport {
    is_allowed: bool,
    wants_upgrade: bool,
    devices: Vec<String>,
    timeout: Duration,
    listeners: Vec<TcpListener>,
    incoming: Slab<Incoming>,
    /// Our own unfinished calls, oldest first. One that has failed stays until it is cancelled, as a
    /// call from its peer may yet take its place.
    dials: Vec<(LinkId, Dial)>,
}

impl Transport for TcpTransport {
    fn listen(&mut self, cx: &mut Context<'_>) -> Result<()> {
        if !self.is_allowed {
            return Ok(());
        }
        let listeners = listener::listen(&self.devices).or_else(|error| {
            if error.kind() != ErrorKind::System {
                return Err(error);
            }
            warn(format_args!("no peer can call this worker over TCP: {error}"));
            Ok(Vec::new())
        })?;
        (self.listeners, cx.address_mut().sockets) = listeners.into_iter().unzip();
        self.listeners.iter().try_for_each(|listener| cx.watcher().watch_listener(listener))
    }

    fn stop_listening(&mut self) {
        self.listeners.drain(..).for_each(listening::close);
    }

    fn connect(
        &mut self,
        cx: &mut Context<'_>,
        id: LinkId,
        to: &Address,
        _: usize,
    ) -> Result<Connect> {
        if !self.is_allowed || to.sockets().is_empty() {
            return Ok(Connect::Declined(Decline::because("TCP is off on one side")));
        }
        let key = FIRST_DIAL_KEY + id.index() as u64;
        let terms = (self.timeout, self.wants_upgrade);
        let dial = Dial::start(cx.address().id(), to, terms, cx.watcher(), key)?;
        // Every attempt may have failed already, and then no event would come.
        if let Err(error) = dial.check() {
            cx.failed(id, Fault::Refused(error));
        }
        self.dials.push((id, dial));
        Ok(Connect::Opening(TcpLink::info(to.id())))
    }

    fn accept(&mut self, cx: &mut Context<'_>) -> Result<()> {
        let mut index = 0;
        while let Some(listener) = self.listeners.get(index) {
            match next_caller(listener, TcpListener::accept) {
                Ok(Some(stream)) => {
                    let key = self.incoming.vacant_key();
                    cx.watcher().watch(&stream, key as u64, Interest::READABLE)?;
                    self.incoming.insert(Incoming::new(stream));
                    self.advance_incoming(cx, key);
                    if self.incoming.len() > MAX_STRANGERS {
                        self.shed_a_stranger(cx, MAX_STRANGERS);
                    }
                }
                Ok(None) => index += 1,
                Err(error) if !is_shortage(&error) => {
                    listening::close(self.listeners.remove(index));
                    return Err(error);
                }
                Err(_) if self.shed_a_stranger(cx, 0) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn on_event(&mut self, cx: &mut Context<'_>, key: u64) {
        match key.checked_sub(FIRST_DIAL_KEY) {
            Some(index) => self.advance_dial(cx, LinkId::from_index(index as u32)),
            None => self.advance_incoming(cx, key as usize),
        }
    }

    fn cancel(&mut self, cx: &mut Context<'_>, id: LinkId) {
        if let Some(index) = self.dial_of(id) {
            let remote = self.dials.remove(index).1.remote();
            self.resume_incoming(cx, remote);
        }
    }

    fn timers(&self) -> Timers {
        Timers { retry: false, check_handshakes: self.incoming.len() + self.dials.len() > 0 }
    }

    fn check_handshakes(&mut self, cx: &mut Context<'_>) {
        self.incoming.retain(|_, it| !it.is_stranger() || it.arrived().elapsed() < self.timeout);
        for id in self.dials.iter().map(|&(id, _)| id).collect::<Vec<_>>() {
            self.advance_dial(cx, id);
        }
    }
}

impl TcpTransport {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            is_allowed: config.transports.contains(config::Transport::Tcp),
            wants_upgrade: config.transports.upgrades_tcp(),
            devices: config.net_devices.clone(),
            timeout: config.link_timeout,
            listeners: Vec::new(),
            incoming: Slab::new(),
            dials: Vec::new(),
        }
    }

    fn dial_of(&self, id: LinkId) -> Option<usize> {
        self.dials.iter().position(|&(other, _)| other == id)
    }

    fn advance_dial(&mut self, cx: &mut Context<'_>, id: LinkId) {
        let Some(index) = self.dial_of(id) else { return };
        match self.dials[index].1.advance(cx.watcher()) {
            Ok(Some(link)) => {
                let remote = self.dials.remove(index).1.remote();
                cx.opened(id, Box::new(link));
                self.resume_incoming(cx, remote);
            }
            Ok(None) => {}
            Err(error) => cx.failed(id, Fault::Refused(error)),
        }
    }

    fn advance_incoming(&mut self, cx: &mut Context<'_>, key: usize) {
        let Some(incoming) = self.incoming.get_mut(key) else { return };
        let local = cx.address();
        // A higher caller drops its call when one of ours reaches it, and with it whatever we had sent
        // on that call. So it has to wait while a call of ours could still get there.
        let may_welcome = |remote| {
            let mut ours = self.dials.iter().filter(|(_, dial)| dial.remote() == remote);
            remote <= local.id()
                || (ours.next().is_none_or(|(_, dial)| !dial.has_proved()) && ours.next().is_none())
        };
        let was_stranger = incoming.is_stranger();
        match incoming.advance(local, (self.timeout, self.wants_upgrade), may_welcome) {
            Ok(None) if !(was_stranger && self.is_replay(key)) => {}
            Ok(Some(remote)) => {
                let incoming = self.incoming.remove(key);
                self.open(cx, remote, incoming);
            }
            _ => self.drop_incoming(cx, key),
        }
    }

    /// Carries on with the callers that had to wait while we were calling `remote`.
    fn resume_incoming(&mut self, cx: &mut Context<'_>, remote: WorkerId) {
        let theirs = self.incoming.iter().filter(|(_, incoming)| incoming.name() == Some(remote));
        for key in theirs.map(|(key, _)| key).collect::<Vec<_>>() {
            if let Some(incoming) = self.incoming.get_mut(key) {
                incoming.note_crossed();
                self.advance_incoming(cx, key);
            }
        }
    }

    /// Makes a link of a welcomed caller. It takes the place of our own call to it, if we have one.
    fn open(&mut self, cx: &mut Context<'_>, remote: WorkerId, incoming: Incoming) {
        let local = cx.address().id();
        let may_replace_ours = remote != local && !incoming.may_be_abandoned();
        if remote < local {
            // A call of ours that has been welcomed may already be in use, and must not be replaced.
            let ours = self.dials.iter().filter(|(_, dial)| dial.remote() == remote);
            for id in ours.map(|&(id, _)| id).collect::<Vec<_>>() {
                self.advance_dial(cx, id);
            }
        }
        let link = Box::new(incoming.into_link(self.timeout));
        match self.dials.iter().position(|(_, it)| may_replace_ours && it.remote() == remote) {
            Some(index) => cx.opened(self.dials.remove(index).0, link),
            None => cx.accepted(TcpLink::info(remote), link),
        }
    }

    /// If there are more strangers than `allowed`, drops the oldest, unless its hello has now come.
    /// Returns whether there were.
    fn shed_a_stranger(&mut self, cx: &mut Context<'_>, allowed: usize) -> bool {
        let strangers = self.incoming.iter().filter(|(_, incoming)| incoming.is_stranger());
        let ages: Vec<_> = strangers.map(|(key, incoming)| (incoming.arrived(), key)).collect();
        let Some(&(_, oldest)) = ages.iter().min().filter(|_| ages.len() > allowed) else {
            return false;
        };
        self.advance_incoming(cx, oldest);
        if self.incoming.get(oldest).is_some_and(Incoming::is_stranger) {
            self.drop_incoming(cx, oldest);
        }
        true
    }

    /// An eavesdropper can send a signed hello again. Dropping the copies limits it to one place.
    fn is_replay(&self, key: usize) -> bool {
        let incoming = &self.incoming[key];
        self.incoming.iter().any(|(other, earlier)| other != key && incoming.repeats(earlier))
    }

    fn drop_incoming(&mut self, cx: &mut Context<'_>, key: usize) {
        cx.watcher().forget(self.incoming.remove(key).stream());
    }
}
