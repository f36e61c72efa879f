//! The caller's half of the handshake, tried on all of a peer's sockets side by side.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use mio::net::TcpStream;
use tagwire_ucs::sys::socket;
use tagwire_ucs::{Error, Result};

use super::handshake::{Challenge, Exchange, Hello, Proof, Prover, WELCOME, WELCOME_TO_UPGRADE};
use super::link::TcpLink;
use super::liveness::{self, Liveness};
use crate::events::{Interest, Watcher};
use crate::{Address, WorkerId};

/// How often we call again after a listener has dropped us, perhaps just as our hello came.
const REDIALS: u8 = 3;
const NOT_THIS_WORKER: &str = "what listens there is not this worker";

pub(super) struct Dial {
    from: WorkerId,
    to: Address,
    timeout: Duration,
    wants_upgrade: bool,
    key: u64,
    attempts: Vec<Attempt>,
    failures: Vec<String>,
}

struct Attempt {
    socket: SocketAddr,
    exchange: Exchange,
    liveness: Liveness,
    redials: u8,
    hello: Hello,
    stage: Stage,
}

enum Stage {
    Connecting,
    Greeted,
    Proved,
}

impl Dial {
    pub(super) fn start(
        from: WorkerId,
        to: &Address,
        (timeout, wants_upgrade): (Duration, bool),
        watcher: Watcher<'_>,
        key: u64,
    ) -> Result<Self> {
        let (attempts, failures) = (Vec::new(), Vec::new());
        let mut dial =
            Self { from, to: to.clone(), timeout, wants_upgrade, key, attempts, failures };
        for &socket in to.sockets() {
            dial.call(socket, REDIALS, watcher)?;
        }
        Ok(dial)
    }

    /// Goes as far as it can. Gives the link once the peer has welcomed us.
    pub(super) fn advance(&mut self, watcher: Watcher<'_>) -> Result<Option<TcpLink>> {
        // A listener drops a caller that sends no hello in time, as happens while our user computes.
        // That is no sign of a wrong listener, so each attempt that was waiting may call again for free.
        let mut free_redials = self.attempts.len();
        let mut index = 0;
        while index < self.attempts.len() {
            // Only one attempt may give our proof, or the peer would see two links.
            let may_prove = !self.has_proved();
            match self.attempts[index].advance(&self.to, self.timeout, may_prove) {
                Ok(true) => {
                    return Ok(Some(
                        self.attempts.swap_remove(index).exchange.into_link(self.timeout),
                    ));
                }
                Ok(false) => index += 1,
                Err(error) => {
                    let Attempt { socket, mut redials, stage, .. } =
                        self.attempts.swap_remove(index);
                    let was_dropped = socket::is_closed(&error);
                    if was_dropped && matches!(stage, Stage::Connecting) && free_redials > 0 {
                        (free_redials, redials) = (free_redials - 1, redials + 1);
                    }
                    match redials.checked_sub(1) {
                        Some(redials) if was_dropped => self.call(socket, redials, watcher)?,
                        _ if was_dropped => {
                            self.failures.push(format!("{socket}: {NOT_THIS_WORKER}"))
                        }
                        _ => self.failures.push(format!("{socket}: {error}")),
                    }
                    index = 0;
                }
            }
        }
        self.check().map(|()| None)
    }

    /// Fails if every attempt has.
    pub(super) fn check(&self) -> Result<()> {
        if !self.attempts.is_empty() {
            return Ok(());
        }
        let message = format!("cannot reach worker {}: {}", self.to.id(), self.failures.join("; "));
        Err(Error::new(tagwire_ucs::ErrorKind::Unreachable, message))
    }

    pub(super) fn remote(&self) -> WorkerId {
        self.to.id()
    }

    /// Whether the peer may already have made a link of this call.
    pub(super) fn has_proved(&self) -> bool {
        self.attempts.iter().any(|attempt| matches!(attempt.stage, Stage::Proved))
    }

    /// Fails only for a shortage of our own.
    fn call(&mut self, socket: SocketAddr, redials: u8, watcher: Watcher<'_>) -> Result<()> {
        let connected = TcpStream::connect(socket).map_err(|error| Error::system("connect", error));
        let watched = connected.and_then(|stream| {
            watcher.watch(&stream, self.key, Interest::READABLE | Interest::WRITABLE)?;
            Ok(Exchange::new(stream))
        });
        match watched {
            Ok(mut exchange) => self.attempts.push(Attempt {
                hello: Hello::new(
                    self.from,
                    &self.to,
                    exchange.keep_alive(self.timeout),
                    self.wants_upgrade,
                )?,
                socket,
                exchange,
                liveness: Liveness::new(),
                redials,
                stage: Stage::Connecting,
            }),
            Err(error) if error.kind() == tagwire_ucs::ErrorKind::Limit => return Err(error),
            Err(error) => self.failures.push(format!("{socket}: {error}")),
        }
        Ok(())
    }
}

impl Attempt {
    /// Returns whether we have been welcomed.
    fn advance(&mut self, to: &Address, timeout: Duration, may_prove: bool) -> io::Result<bool> {
        let silent = || liveness::timed_out(timeout);
        let hello = self.hello;
        if let Stage::Connecting = self.stage {
            // This finds a call that has failed or was dropped. No worker speaks first.
            if self.exchange.receive::<u8>()?.is_some() {
                return Err(io::Error::other(NOT_THIS_WORKER));
            }
            match self.exchange.send(&hello) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    return if self.liveness.is_overdue(timeout) {
                        Err(silent())
                    } else {
                        Ok(false)
                    };
                }
                sent => sent?,
            }
            self.stage = Stage::Greeted;
        }
        if self.exchange.is_probed() && self.liveness.is_silent(&self.exchange.stream, timeout) {
            return Err(silent());
        }
        if let Stage::Greeted = self.stage
            && may_prove
            && let Some(challenge) = self.exchange.receive::<Challenge>()?
        {
            if !challenge.proof.equals(&Proof::new(
                &to.secret,
                Prover::Listener,
                &hello,
                &challenge,
            )) {
                return Err(io::Error::other(
                    "what listens there does not know the address's secret",
                ));
            }
            self.exchange.agree(timeout, challenge.timeout_seconds);
            self.exchange.send(&Proof::new(&to.secret, Prover::Caller, &hello, &challenge))?;
            self.stage = Stage::Proved;
        }
        let Stage::Proved = self.stage else { return Ok(false) };
        match self.exchange.receive::<u32>()? {
            Some(reply @ (WELCOME | WELCOME_TO_UPGRADE)) => {
                self.exchange.note_wishes(hello.wants_upgrade != 0, reply == WELCOME_TO_UPGRADE);
                Ok(true)
            }
            Some(_) => Err(ErrorKind::InvalidData.into()),
            None => Ok(false),
        }
    }
}
