//! Upgrading a worker's TCP links, and hearing of its adapter's incidents. It makes no link itself.

use std::io;
use std::sync::Arc;

use tagwire_ucs::Result;
use tagwire_ucs::config::{self, Config};

use super::adapter::Adapter;
use super::connection::Connection;
use super::handshake::Handshake;
use super::link::RdmaLink;
use super::obstacle::Obstacle;
use super::verbs::Incident;
use crate::events::{Interest, Watcher};
use crate::transport::{Connect, Context, Decline, Fault, Link, Transport, Wishes};
use crate::{Address, LinkId, WorkerId};

/// The one key of its events: the device's, the alarms', and a new link's until that takes them over.
const KEY: u64 = 0;

pub(crate) struct RdmaTransport {
    adapter: Result<Arc<Adapter>, Obstacle>,
    has_failed: bool,
}

impl RdmaTransport {
    /// Nothing unless the settings name it, so that no other worker loads the library.
    pub(crate) fn if_named(config: &Config) -> Option<Box<dyn Transport>> {
        let is_named = config.transports.contains(config::Transport::Rdma);
        is_named.then(|| Box::new(Self { adapter: Adapter::open(config), has_failed: false }) as _)
    }

    /// The adapter, if new links can use it.
    fn usable(&self) -> Result<&Arc<Adapter>, Obstacle> {
        let adapter = self.adapter.as_ref().map_err(|obstacle| *obstacle)?;
        if self.has_failed { Err(Obstacle::Refused) } else { Ok(adapter) }
    }

    fn connection(&self, watcher: Watcher<'_>) -> Result<Connection, Obstacle> {
        let connection = Connection::new(self.usable()?)?;
        let watched = watcher.watch(connection.completions(), KEY, Interest::READABLE);
        watched.map(|()| connection).map_err(|_| Obstacle::Descriptors)
    }
}

impl Transport for RdmaTransport {
    fn listen(&mut self, cx: &mut Context<'_>) -> Result<()> {
        let Ok(adapter) = &self.adapter else { return Ok(()) };
        cx.watcher().watch(adapter.device(), KEY, Interest::READABLE)?;
        cx.watcher().watch(adapter.alarms(), KEY, Interest::READABLE)
    }

    fn stop_listening(&mut self) {}

    fn connect(
        &mut self,
        _: &mut Context<'_>,
        _: LinkId,
        _: &Address,
        _: usize,
    ) -> Result<Connect> {
        let decline = Decline::because("RDMA needs TCP to open its links");
        Ok(Connect::Declined(Decline { detour: self.detour(), ..decline }))
    }

    fn accept(&mut self, _: &mut Context<'_>) -> Result<()> {
        Ok(())
    }

    fn upgrade(
        &mut self,
        cx: &mut Context<'_>,
        remote: WorkerId,
        link: Box<dyn Link>,
    ) -> Box<dyn Link> {
        let handshake = match link.upgrade_wishes() {
            Wishes::None => return link,
            Wishes::Ours => Handshake::unanswered(self.usable().map(drop)),
            Wishes::Both => Handshake::start(self.connection(cx.watcher())),
        };
        Box::new(RdmaLink::new(link, remote, handshake))
    }

    fn on_event(&mut self, cx: &mut Context<'_>, _: u64) {
        let Ok(adapter) = &self.adapter else { return };
        let (alarms, port) = (adapter.alarms(), adapter.port());
        while let Some(incident) = adapter.device().next_incident() {
            match incident {
                Incident::QueueFailed(stamp) => {
                    alarms.raise(Some(stamp), &format!("its RDMA queues on {port} have failed"));
                }
                Incident::DeviceFailed => {
                    alarms.raise(None, &format!("the RDMA device of {port} has failed"));
                    self.has_failed = true;
                }
                // It may be back before any send gives up.
                Incident::PortDown => {
                    tagwire_ucs::debug(format_args!("a port of {} has gone down", port.device));
                }
                Incident::Harmless => {}
            }
        }
        for (link, cause) in alarms.take() {
            cx.failed(link, Fault::Broken(io::Error::other(cause)));
        }
    }

    fn cancel(&mut self, _: &mut Context<'_>, _: LinkId) {}

    fn detour(&self) -> Option<&'static str> {
        Some(match self.usable() {
            Ok(_) => {
                "the link is still opening, and moves to RDMA before its first message if it can"
            }
            Err(obstacle) => obstacle.here(),
        })
    }
}
