//! The caller's half of the handshake, tried on all of a peer's sockets side by side.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use tagwire_ucs::{Error, Result};

use super::handshake::{Challenge, Exchange, Hello, MAGIC, Proof, Prover, WELCOME, shorter};
use super::silence::{self, Silence};
use crate::{Address, WorkerId, random};

/// A listener drops a caller that is slow to speak, as we are if our user computes. So call again.
const REDIALS: u8 = 3;

pub(crate) struct Dial {
    from: WorkerId,
    to: Address,
    timeout: Duration,
    token: Token,
    attempts: Vec<Attempt>,
    failures: Vec<String>,
}

struct Attempt {
    socket: SocketAddr,
    exchange: Exchange,
    silence: Silence,
    redials: u8,
    stage: Stage,
}

enum Stage {
    Connecting,
    Greeted(Hello),
    Proved,
}

impl Dial {
    pub(crate) fn start(
        from: WorkerId,
        to: &Address,
        timeout: Duration,
        registry: &Registry,
        token: Token,
    ) -> Result<Self> {
        let mut dial = Self {
            from,
            to: to.clone(),
            timeout,
            token,
            attempts: Vec::new(),
            failures: Vec::new(),
        };
        for &socket in to.sockets() {
            dial.call(socket, REDIALS, registry)?;
        }
        Ok(dial)
    }

    /// Goes as far as it can. Gives the connection once the peer has welcomed us on it.
    pub(crate) fn advance(&mut self, registry: &Registry) -> Result<Option<TcpStream>> {
        let mut index = 0;
        while index < self.attempts.len() {
            // Only one attempt may give our proof, or the peer would see two links.
            let may_prove = !self.has_proved();
            match self.attempts[index].advance(self.from, &self.to, self.timeout, may_prove) {
                Ok(true) => return Ok(Some(self.attempts.swap_remove(index).exchange.stream)),
                Ok(false) => index += 1,
                Err(error) => {
                    let Attempt { socket, redials, .. } = self.attempts.swap_remove(index);
                    let was_dropped = matches!(
                        error.kind(),
                        ErrorKind::UnexpectedEof
                            | ErrorKind::ConnectionReset
                            | ErrorKind::BrokenPipe
                    );
                    match redials.checked_sub(1) {
                        Some(redials) if was_dropped => self.call(socket, redials, registry)?,
                        _ if was_dropped => self
                            .failures
                            .push(format!("{socket}: what listens there is not this worker")),
                        _ => self.failures.push(format!("{socket}: {error}")),
                    }
                    index = 0;
                }
            }
        }
        if self.attempts.is_empty() {
            let message =
                format!("cannot reach worker {}: {}", self.to.id(), self.failures.join("; "));
            return Err(Error::new(tagwire_ucs::ErrorKind::Unreachable, message));
        }
        Ok(None)
    }

    /// Whether the peer may already have made a link of this call.
    pub(crate) fn has_proved(&self) -> bool {
        self.attempts.iter().any(|attempt| matches!(attempt.stage, Stage::Proved))
    }

    /// Fails only for a shortage of our own.
    fn call(&mut self, socket: SocketAddr, redials: u8, registry: &Registry) -> Result<()> {
        let connected = TcpStream::connect(socket).and_then(|mut stream| {
            registry.register(&mut stream, self.token, Interest::READABLE | Interest::WRITABLE)?;
            Ok(Exchange::new(stream))
        });
        match connected.map_err(|error| Error::system("connect", error)) {
            Ok(exchange) => self.attempts.push(Attempt {
                socket,
                exchange,
                silence: Silence::new(),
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
    fn advance(
        &mut self,
        from: WorkerId,
        to: &Address,
        timeout: Duration,
        may_prove: bool,
    ) -> io::Result<bool> {
        let silent = || io::Error::other(silence::explain(timeout));
        if let Stage::Connecting = self.stage {
            if let Some(error) = self.exchange.stream.take_error()? {
                return Err(error);
            }
            if self.exchange.stream.peer_addr().is_err() {
                return if self.silence.is_long(timeout) { Err(silent()) } else { Ok(false) };
            }
            let (timeout_seconds, nonce) =
                (timeout.as_secs() as u32, random().map_err(io::Error::other)?);
            let hello = Hello {
                magic: MAGIC,
                timeout_seconds,
                from: from.to_bits(),
                to: to.id().to_bits(),
                nonce,
            };
            self.exchange.keep_alive(timeout)?;
            self.exchange.send(&hello)?;
            self.stage = Stage::Greeted(hello);
        }
        if self.silence.outlasts(&self.exchange.stream, timeout) {
            return Err(silent());
        }
        if let Stage::Greeted(hello) = self.stage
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
            self.exchange.keep_alive(shorter(timeout, challenge.timeout_seconds))?;
            self.exchange.send(&Proof::new(&to.secret, Prover::Caller, &hello, &challenge))?;
            self.stage = Stage::Proved;
        }
        let Stage::Proved = self.stage else { return Ok(false) };
        match self.exchange.receive::<u32>()? {
            Some(reply) if reply != WELCOME => Err(ErrorKind::InvalidData.into()),
            reply => Ok(reply.is_some()),
        }
    }
}
