//! The caller's half of the handshake.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use mio::net::TcpStream;
use tagwire_ucs::sys::socket;
use tagwire_ucs::{Error, ErrorKind, Result};

use super::Sockets;
use super::handshake::{Challenge, Hello, Key, Mismatch, Terms, Transcript, Verdict};
use crate::events::{Interest, Watcher};
use crate::shm::Door;
use crate::tcp::{Exchange, Liveness, timed_out};
use crate::{WIRE_VERSION, listening, random};

/// How often we call again after the listener has dropped us, as it does when it is crowded.
const REDIALS: u8 = 16;

/// What stays the same however often we call.
pub(super) struct Call {
    pub(super) to: SocketAddr,
    pub(super) key: Key,
    pub(super) terms: Terms,
    pub(super) timeout: Duration,
    /// The key of its events.
    pub(super) event: u64,
}

pub(super) struct Dial {
    call: Call,
    attempt: Attempt,
    redials: u8,
}

/// How a call that was accepted goes on.
pub(super) enum Carrier {
    Tcp,
    Shm(Door),
}

struct Attempt {
    exchange: Exchange,
    liveness: Liveness,
    hello: Hello,
    stage: Stage,
}

enum Stage {
    Connecting,
    Greeted,
    /// With our door, if we could open one.
    Proved(Option<Door>),
}

/// Why an attempt has ended.
enum Failure {
    Socket(io::Error),
    Final(ErrorKind, String),
}

impl Dial {
    pub(super) fn start(call: Call, watcher: Watcher<'_>) -> Result<Self> {
        Ok(Self { attempt: Attempt::start(&call, watcher)?, call, redials: REDIALS })
    }

    /// Goes as far as it can. Gives the carrier once the listener's program has accepted us.
    pub(super) fn advance(&mut self, watcher: Watcher<'_>) -> Result<Option<Carrier>> {
        loop {
            match self.attempt.advance(&self.call) {
                Ok(carrier) => return Ok(carrier),
                Err(Failure::Socket(error)) if socket::is_closed(&error) && self.redials > 0 => {
                    let fresh = Attempt::start(&self.call, watcher)?;
                    std::mem::replace(&mut self.attempt, fresh).hang_up(watcher);
                    self.redials -= 1;
                }
                Err(failure) => return Err(failure.into_error(self.call.to)),
            }
        }
    }

    pub(super) fn sockets(&self) -> Sockets {
        let remote = self.call.to;
        Sockets { local: self.attempt.exchange.stream.local_addr().unwrap_or(remote), remote }
    }

    pub(super) fn into_exchange(self) -> Exchange {
        self.attempt.exchange
    }

    pub(super) fn hang_up(self, watcher: Watcher<'_>) {
        self.attempt.hang_up(watcher);
    }
}

impl Attempt {
    fn start(call: &Call, watcher: Watcher<'_>) -> Result<Self> {
        let stream =
            TcpStream::connect(call.to).map_err(|it| Failure::from(it).into_error(call.to))?;
        watcher.watch(&stream, call.event, Interest::READABLE | Interest::WRITABLE)?;
        let mut exchange = Exchange::new(stream);
        let terms = Terms { timeout_seconds: exchange.keep_alive(call.timeout), ..call.terms };
        let hello = Hello::new(&call.key, terms, random()?);
        Ok(Self { exchange, liveness: Liveness::new(), hello, stage: Stage::Connecting })
    }

    fn advance(&mut self, call: &Call) -> Result<Option<Carrier>, Failure> {
        if let Stage::Connecting = self.stage {
            // This finds a call that has failed or was dropped. No listener speaks first.
            if self.exchange.receive::<u8>()?.is_some() {
                return Err(Mismatch::Protocol.into());
            }
            match self.exchange.send(&self.hello) {
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error.into()),
                Err(_) if self.liveness.is_overdue(call.timeout) => {
                    return Err(timed_out(call.timeout).into());
                }
                Err(_) => return Ok(None),
                Ok(()) => self.stage = Stage::Greeted,
            }
        }
        if let Stage::Greeted = self.stage
            && let Some(challenge) = self.exchange.receive::<Challenge>()?
        {
            let transcript = Transcript::check(&call.key, self.hello, challenge)?;
            self.exchange.agree(call.timeout, transcript.listeners_timeout_seconds());
            let door = (call.terms.takes_shm != 0).then(|| Door::open(transcript.door())).flatten();
            self.exchange.send(&transcript.proof())?;
            self.stage = Stage::Proved(door);
        }
        if let Stage::Proved(door) = &mut self.stage
            && let Some(byte) = self.exchange.receive::<u8>()?
        {
            let verdict = Verdict::decode(byte);
            let wants_upgrade = call.terms.takes_tcp == Terms::UPGRADED_TCP;
            self.exchange.note_wishes(wants_upgrade, verdict == Some(Verdict::UpgradedTcp));
            return judge(verdict, door.take(), call.terms).map(Some);
        }
        if self.exchange.is_probed() && self.liveness.is_silent(&self.exchange.stream, call.timeout)
        {
            return Err(timed_out(call.timeout).into());
        }
        Ok(None)
    }

    fn hang_up(self, watcher: Watcher<'_>) {
        watcher.forget(&self.exchange.stream);
        listening::close(self.exchange.stream);
    }
}

fn judge(verdict: Option<Verdict>, door: Option<Door>, terms: Terms) -> Result<Carrier, Failure> {
    match (verdict, door) {
        (Some(Verdict::Tcp | Verdict::UpgradedTcp), _) if terms.takes_tcp != 0 => Ok(Carrier::Tcp),
        (Some(Verdict::Shm), Some(door)) => Ok(Carrier::Shm(door)),
        (Some(Verdict::Rejected), _) => {
            Err(Failure::Final(ErrorKind::Rejected { code: 0 }, "the listener rejected us".into()))
        }
        (Some(Verdict::NoTransport), _) => Err(Failure::Final(
            ErrorKind::Unreachable,
            "no transport that both sides allow joins them; see TAGWIRE_TLS".into(),
        )),
        _ => Err(Mismatch::Protocol.into()),
    }
}

impl Failure {
    fn into_error(self, to: SocketAddr) -> Error {
        let (kind, cause) = match self {
            Self::Final(kind, cause) => (kind, cause),
            Self::Socket(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                (ErrorKind::Refused, "nothing listens there".into())
            }
            Self::Socket(error) if socket::is_closed(&error) => {
                (ErrorKind::Refused, "what listens there keeps hanging up".into())
            }
            Self::Socket(error) => {
                let error = Error::system(&format!("connect to {to}"), error);
                let is_ours = listening::is_shortage(&error);
                return if is_ours {
                    error
                } else {
                    Error::new(ErrorKind::Unreachable, error.to_string())
                };
            }
        };
        Error::new(kind, format!("cannot connect to {to}: {cause}"))
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Socket(error)
    }
}

impl From<Mismatch> for Failure {
    fn from(mismatch: Mismatch) -> Self {
        match mismatch {
            Mismatch::Protocol => {
                Self::Final(ErrorKind::Refused, "what listens there is no Tagwire listener".into())
            }
            Mismatch::Version(version) => Self::Final(
                ErrorKind::Refused,
                format!(
                    "it has wire version {version} and this library has {WIRE_VERSION}; \
                     use one Tagwire release in every process"
                ),
            ),
            Mismatch::Secret => {
                Self::Final(ErrorKind::AccessDenied, "the listener has another secret".into())
            }
        }
    }
}
