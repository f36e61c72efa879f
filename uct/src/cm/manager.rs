//! One worker's listeners and unfinished calls, and making links of them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use tagwire_ucs::config::{Config, Transport};
use tagwire_ucs::{Error, ErrorKind, Result};

use super::callers::Callers;
use super::dial::{Call, Carrier, Dial};
use super::handshake::{Key, Terms, Verdict};
use super::{ListenerId, Request, Sockets};
use crate::address::Shm;
use crate::events::Interest;
use crate::shm::ShmPairs;
use crate::tcp::TcpLink;
use crate::transport::{Context, Fault, Link, LinkInfo, Timers};
use crate::{LinkId, WorkerId};

/// The event key of a call is this plus its link's number. Lower keys are the listeners'.
const FIRST_DIAL_KEY: u64 = 1 << 55;
/// Listeners' numbers lie below this, so that their keys do.
const LISTENER_NUMBERS: u64 = 1 << 23;

/// It is called as a [transport](crate::transport::Transport) is, but takes no address.
pub(crate) struct ConnectionManager {
    takes_tcp: bool,
    wants_upgrade: bool,
    timeout: Duration,
    listeners: BTreeMap<ListenerId, Callers>,
    latest_listener: u64,
    /// Our unfinished calls, each with our name for the worker that will accept it.
    dials: BTreeMap<LinkId, (Dial, WorkerId)>,
    shm: ShmPairs,
}

/// Listening.
impl ConnectionManager {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            takes_tcp: config.transports.contains(Transport::Tcp),
            wants_upgrade: config.transports.upgrades_tcp(),
            timeout: config.link_timeout,
            listeners: BTreeMap::new(),
            latest_listener: 0,
            dials: BTreeMap::new(),
            shm: ShmPairs::new(config),
        }
    }

    pub(crate) fn listen(
        &mut self,
        cx: &mut Context<'_>,
        address: SocketAddr,
        secret: &[u8],
    ) -> Result<(ListenerId, SocketAddr)> {
        let id = loop {
            self.latest_listener = self.latest_listener % (LISTENER_NUMBERS - 1) + 1;
            if !self.listeners.contains_key(&ListenerId(self.latest_listener)) {
                break ListenerId(self.latest_listener);
            }
        };
        let (callers, address) =
            Callers::listen((id, address), Key::new(secret), self.timeout, cx.watcher())?;
        self.listeners.insert(id, callers);
        Ok((id, address))
    }

    pub(crate) fn close_listener(&mut self, cx: &mut Context<'_>, id: ListenerId) {
        if let Some(callers) = self.listeners.remove(&id) {
            callers.close(cx.watcher());
        }
    }

    pub(crate) fn close_listeners(&mut self, cx: &mut Context<'_>) {
        for callers in std::mem::take(&mut self.listeners).into_values() {
            callers.close(cx.watcher());
        }
    }

    pub(crate) fn has_request(&self, id: ListenerId) -> bool {
        self.listeners.get(&id).is_some_and(Callers::has_request)
    }

    pub(crate) fn take_request(&mut self, cx: &mut Context<'_>, id: ListenerId) -> Option<Request> {
        self.listeners.get_mut(&id)?.take_request(cx.watcher())
    }

    /// Makes the link of a request, for a worker that already has `links` links.
    pub(crate) fn accept(
        &mut self,
        cx: &mut Context<'_>,
        mut request: Request,
        links: usize,
    ) -> Result<(LinkInfo, Box<dyn Link>, Sockets)> {
        let (remote, sockets, terms) =
            (WorkerId::random()?, request.sockets(), request.transcript().terms());
        if terms.takes_shm != 0
            && takes_shm(cx)
            && let Some((info, link)) =
                self.shm.offer(cx, &request.transcript().door(), remote, links)
        {
            request.decide(Verdict::Shm);
            return Ok((info, Box::new(link), sockets));
        }
        let is_tcp = terms.takes_tcp != 0 && self.takes_tcp;
        let tcp = if self.wants_upgrade { Verdict::UpgradedTcp } else { Verdict::Tcp };
        let verdict = if is_tcp { tcp } else { Verdict::NoTransport };
        let Some(mut exchange) = request.decide(verdict).filter(|_| is_tcp) else {
            let message = format!(
                "cannot accept {}: no transport that both sides allow joins them; see TAGWIRE_TLS",
                sockets.remote
            );
            return Err(Error::new(ErrorKind::Unreachable, message));
        };
        exchange.note_wishes(self.wants_upgrade, terms.takes_tcp == Terms::UPGRADED_TCP);
        // Its events are ignored until the link takes it over.
        cx.watcher().watch(&exchange.stream, 0, Interest::READABLE)?;
        Ok((TcpLink::info(remote), Box::new(exchange.into_link(self.timeout)), sockets))
    }
}

/// Calling.
impl ConnectionManager {
    /// Starts the link `id`. What it gives holds only until that is [connected](Context::connected).
    pub(crate) fn dial(
        &mut self,
        cx: &mut Context<'_>,
        id: LinkId,
        to: SocketAddr,
        (secret, client_id): (&[u8], u64),
    ) -> Result<(LinkInfo, Sockets)> {
        let takes_tcp =
            if self.wants_upgrade { Terms::UPGRADED_TCP } else { self.takes_tcp.into() };
        let takes_shm = takes_shm(cx).into();
        let terms = Terms { client_id, timeout_seconds: 0, takes_shm, takes_tcp };
        let event = FIRST_DIAL_KEY + id.index() as u64;
        let call = Call { to, key: Key::new(secret), terms, timeout: self.timeout, event };
        let (remote, mut sockets) = (WorkerId::random()?, Sockets { local: to, remote: to });
        match Dial::start(call, cx.watcher()) {
            Ok(dial) => {
                sockets = dial.sockets();
                self.dials.insert(id, (dial, remote));
                // A caller that computes from now on has still said hello.
                self.advance_dial(cx, id);
            }
            Err(error) if error.kind() == ErrorKind::Limit => return Err(error),
            // The kernel finds this out at once for some addresses, and later for others.
            Err(error) => cx.failed(id, Fault::Refused(error)),
        }
        Ok((TcpLink::info(remote), sockets))
    }

    pub(crate) fn cancel(&mut self, cx: &mut Context<'_>, id: LinkId) {
        if let Some((dial, _)) = self.dials.remove(&id) {
            dial.hang_up(cx.watcher());
        }
    }

    fn advance_dial(&mut self, cx: &mut Context<'_>, id: LinkId) {
        let Some((dial, _)) = self.dials.get_mut(&id) else { return };
        let Some(ended) = dial.advance(cx.watcher()).transpose() else { return };
        let Some((dial, remote)) = self.dials.remove(&id) else { return };
        let sockets = dial.sockets();
        let door = match ended {
            Ok(Carrier::Tcp) => {
                let link = dial.into_exchange().into_link(self.timeout);
                return cx.connected(id, TcpLink::info(remote), sockets, Box::new(link));
            }
            Ok(Carrier::Shm(door)) => Ok(door),
            Err(error) => Err(error),
        };
        // First, so that its descriptor is free for the memory.
        dial.hang_up(cx.watcher());
        match door.and_then(|door| self.shm.take(cx, &door, remote)) {
            Ok((info, link)) => cx.connected(id, info, sockets, Box::new(link)),
            Err(error) => cx.failed(id, Fault::Refused(error)),
        }
    }
}

/// Events and timers.
impl ConnectionManager {
    pub(crate) fn on_event(&mut self, cx: &mut Context<'_>, key: u64) {
        if let Some(index) = key.checked_sub(FIRST_DIAL_KEY) {
            return self.advance_dial(cx, LinkId::from_index(index as u32));
        }
        let id = Callers::owner_of(key);
        if self.listeners.get_mut(&id).is_some_and(|it| it.on_event(key, cx.watcher())) {
            cx.called(id);
        }
    }

    pub(crate) fn timers(&self) -> Timers {
        Timers {
            retry: self.listeners.values().any(Callers::is_behind),
            check_handshakes: !self.dials.is_empty()
                || self.listeners.values().any(Callers::has_strangers),
        }
    }

    pub(crate) fn retry(&mut self, cx: &mut Context<'_>) {
        for (&id, callers) in &mut self.listeners {
            if callers.catch_up(cx.watcher()) {
                cx.called(id);
            }
        }
    }

    pub(crate) fn check_handshakes(&mut self, cx: &mut Context<'_>) {
        for callers in self.listeners.values_mut() {
            callers.drop_overdue(cx.watcher());
        }
        for id in self.dials.keys().copied().collect::<Vec<_>>() {
            self.advance_dial(cx, id);
        }
    }
}

/// Whether the worker's settings and its system both allow shared memory.
fn takes_shm(cx: &Context<'_>) -> bool {
    cx.address().shm == Shm::On
}
