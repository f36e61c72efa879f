//! The listener's half of the handshake: taking the memory of callers who know our secret.

use std::time::{Duration, Instant};

use mio::net::{UnixListener, UnixStream};
use tagwire_ucs::{Error, Result};

use super::handshake::{self, Admission, Offer};
use super::obstacle::Obstacle;
use crate::Address;
use crate::address::Shm;
use crate::listening::{self, is_shortage, next_caller};
use crate::transport::Context;

#[derive(Default)]
pub(super) struct Listener {
    socket: Option<UnixListener>,
    /// The callers that have not been admitted, oldest first.
    incoming: Vec<Incoming>,
    /// Why callers must use TCP, if the system refuses us shared memory.
    detour: Option<&'static str>,
}

struct Incoming {
    socket: UnixStream,
    arrived: Instant,
}

impl Listener {
    /// Makes the socket for [`start`](Self::start). If callers have a fall-back, it first tries a
    /// whole handshake; if they have none, a doubtful listener is better than no listener.
    pub(super) fn bind(local: &Address, has_fallback: bool) -> Result<UnixListener, Obstacle> {
        let socket = handshake::listen(local.id()).map_err(Obstacle::socket)?;
        if has_fallback
            && let Err(obstacle) = handshake::self_test(&socket, local)
            && !is_shortage(&obstacle.error)
        {
            return Err(obstacle);
        }
        Ok(socket)
    }

    pub(super) fn start(&mut self, cx: &mut Context<'_>, socket: UnixListener) -> Result<()> {
        cx.watcher().watch_listener(&socket)?;
        (self.socket, cx.address_mut().shm) = (Some(socket), Shm::On);
        Ok(())
    }

    pub(super) fn stop(&mut self) {
        if let Some(socket) = self.socket.take() {
            listening::close(socket);
        }
    }

    /// Has later callers on this host use TCP.
    pub(super) fn give_up(&mut self, cx: &mut Context<'_>, obstacle: &Obstacle) {
        self.stop();
        (cx.address_mut().shm, self.detour) = (Shm::Refused, Some(obstacle.detour));
    }

    pub(super) fn detour(&self) -> Option<&'static str> {
        self.detour
    }

    /// Gives `open` each caller whose hello has come, in order.
    pub(super) fn accept(
        &mut self,
        cx: &mut Context<'_>,
        timeout: Duration,
        mut open: impl FnMut(&mut Context<'_>, Offer, UnixStream),
    ) -> Result<()> {
        // Each caller is admitted before the next is accepted, so that it gets the descriptors it needs.
        let mut unmappable = self.admit(cx, &mut open)?;
        while let Some(listener) = &self.socket {
            match next_caller(listener, UnixListener::accept) {
                Ok(Some(socket)) if handshake::peer_pid(&socket).is_some() => {
                    cx.watcher().watch_listener(&socket)?;
                    self.incoming.push(Incoming { socket, arrived: Instant::now() });
                    unmappable = self.admit(cx, &mut open)?;
                }
                Ok(Some(_)) => {}
                Ok(None) => break,
                Err(error) if is_shortage(&error) => return Err(error),
                Err(error) => {
                    self.give_up(cx, &Obstacle::socket(error.clone()));
                    return Err(error);
                }
            }
        }
        let Some(error) = unmappable else { return Ok(()) };
        self.turn_away(cx, &error, timeout);
        Err(error)
    }

    /// Stops at a caller whose memory we cannot map, which none may overtake, and gives the cause.
    fn admit(
        &mut self,
        cx: &mut Context<'_>,
        open: &mut impl FnMut(&mut Context<'_>, Offer, UnixStream),
    ) -> Result<Option<Error>> {
        let mut index = 0;
        while let Some(incoming) = self.incoming.get(index) {
            match handshake::admit(&incoming.socket, cx.address())? {
                Admission::Waiting => index += 1,
                Admission::Refused => cx.watcher().forget(&self.incoming.remove(index).socket),
                Admission::Unmappable(error) => return Ok(Some(error)),
                Admission::Admitted(offer) => open(cx, offer, self.incoming.remove(index).socket),
            }
        }
        Ok(None)
    }

    /// A shortage may pass, so its callers are told only after a link time-out. Even then we keep
    /// their memory, to deliver what they sent once there is room.
    fn turn_away(&mut self, cx: &mut Context<'_>, error: &Error, timeout: Duration) {
        if is_shortage(error) {
            for incoming in self.incoming.iter().filter(|it| it.arrived.elapsed() >= timeout) {
                handshake::turn_away(&incoming.socket);
            }
            return;
        }
        self.give_up(cx, &Obstacle::passing(error.clone()));
        for Incoming { socket, .. } in self.incoming.drain(..) {
            handshake::turn_away(&socket);
            cx.watcher().forget(&socket);
        }
    }
}
