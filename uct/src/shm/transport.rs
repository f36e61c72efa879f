//! Making shared-memory links: to this worker itself, and to and from the others on its host.

use std::time::Duration;

use mio::net::UnixStream;
use tagwire_ucs::config::{self, Config, Transports};
use tagwire_ucs::sys::{event_fd, socket};
use tagwire_ucs::{Error, ErrorKind, Result, warn};

use super::dial::{Common, Dial};
use super::listener::Listener;
use super::obstacle::{Obstacle, memory_error};
use super::processes::Processes;
use super::shared_socket::SharedSockets;
use super::{ShmLink, ring_bytes};
use crate::address::Shm;
use crate::listening::is_shortage;
use crate::transport::{Connect, Context, Decline, Fault, Timers, Transport};
use crate::zcopy::SameHostPeers;
use crate::{Address, LinkId, WorkerId};

pub(crate) struct ShmTransport {
    allowed: Transports,
    timeout: Duration,
    listener: Listener,
    /// Our own links whose hello has not been sent, oldest first.
    dials: Vec<(LinkId, Dial)>,
    processes: Processes,
    sockets: SharedSockets,
    peers: SameHostPeers,
}

impl ShmTransport {
    pub(crate) fn new(config: &Config, local: WorkerId) -> Self {
        Self {
            allowed: config.transports,
            timeout: config.link_timeout,
            listener: Listener::default(),
            dials: Vec::new(),
            processes: Processes::default(),
            sockets: SharedSockets::default(),
            peers: SameHostPeers::new(local, config.transports),
        }
    }

    fn common(&mut self) -> Common<'_> {
        (&mut self.processes, Some(&mut self.sockets))
    }

    fn connect_to_self(&mut self, cx: &mut Context<'_>) -> Result<Connect> {
        let doorbell = event_fd().map_err(|error| Error::system("make an eventfd", error))?;
        ShmLink::reserve_watch(cx.watcher(), &doorbell)?;
        let link = ShmLink::looped(super::SHORT_LAP_BYTES, doorbell)
            .map_err(|error| memory_error("map a ring", error))?;
        Ok(Connect::Open(link.info(cx.address().id(), &mut self.peers), Box::new(link)))
    }

    /// Gives nothing if the peer's socket is not on this host, or shows another user.
    fn connect_to_other(
        &mut self,
        cx: &mut Context<'_>,
        id: LinkId,
        to: &Address,
        links: usize,
    ) -> Result<Option<Connect>, Obstacle> {
        let Some(mut dial) = Dial::start(cx, self.common(), to, ring_bytes(links))? else {
            return Ok(None);
        };
        // Older links first, so that the peer reads its links in the order of their making.
        self.retry(cx);
        let advanced = dial.advance(cx.watcher(), self.common());
        let info = dial.link().info(to.id(), &mut self.peers);
        match advanced {
            Ok(true) => return Ok(Some(Connect::Open(info, Box::new(dial.into_link())))),
            Ok(false) => self.dials.push((id, dial)),
            Err(Fault::Broken(error)) if socket::is_refusal(&error) => {
                dial.close(cx.watcher());
                return Err(Obstacle::passing(Error::system("send a descriptor", error)));
            }
            Err(fault) => {
                dial.close(cx.watcher());
                cx.failed(id, fault);
            }
        }
        Ok(Some(Connect::Opening(info)))
    }
}

impl Transport for ShmTransport {
    fn listen(&mut self, cx: &mut Context<'_>) -> Result<()> {
        if !self.allowed.contains(config::Transport::Shm) {
            return Ok(());
        }
        let has_fallback = !cx.address().sockets().is_empty();
        match Listener::bind(cx.address(), has_fallback) {
            Ok(socket) => self.listener.start(cx, socket),
            Err(Obstacle { error, .. }) if is_shortage(&error) => Err(error),
            Err(obstacle) => {
                if !has_fallback {
                    warn(format_args!("no peer can call this worker: {}", obstacle.error));
                }
                self.listener.give_up(cx, &obstacle);
                Ok(())
            }
        }
    }

    fn stop_listening(&mut self) {
        self.listener.stop();
    }

    fn connect(
        &mut self,
        cx: &mut Context<'_>,
        id: LinkId,
        to: &Address,
        links: usize,
    ) -> Result<Connect> {
        let (mut error, mut detour) = (None, None);
        if self.allowed.contains(config::Transport::Loopback) && to.id() == cx.address().id() {
            match self.connect_to_self(cx) {
                Ok(connect) => return Ok(connect),
                Err(failure) => error = Some(failure),
            }
        }
        let reason = match to.shm {
            _ if !self.allowed.contains(config::Transport::Shm) => "shared memory is off",
            Shm::Off => "shared memory is off",
            Shm::Refused => {
                detour = self.detour().or(Some(Obstacle::AT_PEER));
                "its system refuses it shared memory"
            }
            Shm::On => {
                match self.connect_to_other(cx, id, to, links) {
                    Ok(Some(connect)) => return Ok(connect),
                    Ok(None) => {}
                    Err(it) if it.error.kind() == ErrorKind::PeerLost => return Err(it.error),
                    Err(it) => (error, detour) = (Some(it.error), Some(it.detour)),
                }
                "it is not running on this host as this user"
            }
        };
        Ok(Connect::Declined(Decline { reason, error, detour }))
    }

    fn accept(&mut self, cx: &mut Context<'_>) -> Result<()> {
        self.listener.accept(cx, self.timeout, |cx, offer, call| {
            let (watcher, mut link) = (cx.watcher(), ShmLink::new(offer.segment));
            // The memfd has just been closed, which leaves a descriptor for the pidfd.
            let mut process_behind =
                |it: &UnixStream| self.processes.behind(watcher, it).unwrap_or(None);
            if let Some(name) = offer.shared_socket {
                let socket = self.sockets.for_caller(watcher, name, call);
                let process = process_behind(socket.stream());
                link.share_socket(socket, process);
            } else {
                let process = process_behind(&call);
                link.peer().attach(call.into(), process);
            }
            cx.accepted(link.info(offer.remote, &mut self.peers), Box::new(link));
        })
    }

    fn on_event(&mut self, cx: &mut Context<'_>, key: u64) {
        self.sockets.on_event(cx.watcher(), key);
    }

    fn cancel(&mut self, cx: &mut Context<'_>, id: LinkId) {
        for (_, dial) in self.dials.extract_if(.., |(other, _)| *other == id) {
            dial.close(cx.watcher());
        }
    }

    fn timers(&self) -> Timers {
        Timers { retry: !self.dials.is_empty(), check_handshakes: false }
    }

    fn retry(&mut self, cx: &mut Context<'_>) {
        for (id, mut dial) in std::mem::take(&mut self.dials) {
            match dial.advance(cx.watcher(), self.common()) {
                Ok(true) => cx.opened(id, Box::new(dial.into_link())),
                Ok(false) => self.dials.push((id, dial)),
                Err(fault) => {
                    dial.close(cx.watcher());
                    cx.failed(id, fault);
                }
            }
        }
    }

    fn detour(&self) -> Option<&'static str> {
        self.listener.detour()
    }
}
