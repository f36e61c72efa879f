//! Opening and closing a worker's listeners. A transport that the system refuses costs only itself.

use std::net::Shutdown;
use std::os::fd::AsFd;

use mio::net::UnixListener;
use tagwire_ucs::config::Transport;
use tagwire_ucs::{ErrorKind, Result, warn};

use super::{Interface, Source};
use crate::address::Shm;
use crate::shm::{self, Obstacle};
use crate::tcp;

impl Interface {
    /// Turns away all later callers, even if a forked child holds our listeners.
    pub fn stop_listening(&mut self) {
        if let Some(listener) = self.unix_listener.take() {
            close(listener);
        }
        self.tcp_listeners.drain(..).for_each(close);
    }

    pub(super) fn listen(&mut self) -> Result<()> {
        if self.config.transports.contains(Transport::Tcp) {
            self.listen_tcp()?;
        }
        if self.config.transports.contains(Transport::Shm) {
            self.listen_shm()?;
        }
        Ok(())
    }

    /// Has later callers on this host use TCP.
    pub(super) fn give_up_shm(&mut self, obstacle: &Obstacle) {
        if let Some(listener) = self.unix_listener.take() {
            close(listener);
        }
        (self.address.shm, self.detour) = (Shm::Refused, Some(obstacle.detour));
    }

    fn listen_tcp(&mut self) -> Result<()> {
        let listeners = tcp::listen(&self.config.net_devices).or_else(|error| {
            if error.kind() != ErrorKind::System {
                return Err(error);
            }
            warn(format_args!("no peer can call this worker over TCP: {error}"));
            Ok(Vec::new())
        })?;
        let sockets: Vec<_>;
        (self.tcp_listeners, sockets) = listeners.into_iter().unzip();
        self.address = self.address.via(&sockets)?;
        self.tcp_listeners.iter().try_for_each(|listener| self.poller.watch(listener, Source::Door))
    }

    fn listen_shm(&mut self) -> Result<()> {
        match self.open_unix_listener() {
            Ok(listener) => {
                self.poller.watch(&listener, Source::Door)?;
                (self.unix_listener, self.address.shm) = (Some(listener), Shm::On);
            }
            Err(Obstacle { error, .. }) if error.kind() == ErrorKind::Limit => return Err(error),
            Err(obstacle) => {
                if self.tcp_listeners.is_empty() {
                    warn(format_args!("no peer can call this worker: {}", obstacle.error));
                }
                self.give_up_shm(&obstacle);
            }
        }
        Ok(())
    }

    fn open_unix_listener(&self) -> Result<UnixListener, Obstacle> {
        let listener = shm::listen(self.address.id()).map_err(Obstacle::socket)?;
        // With no TCP to send callers to, a doubtful listener is better than none.
        if !self.tcp_listeners.is_empty()
            && let Err(obstacle) = shm::rehearse(&listener, &self.address)
            && obstacle.error.kind() != ErrorKind::Limit
        {
            return Err(obstacle);
        }
        Ok(listener)
    }
}

/// Closing alone would leave it open in a forked child.
pub(super) fn close(listener: impl AsFd) {
    let _ = socket2::SockRef::from(&listener).shutdown(Shutdown::Both);
}
