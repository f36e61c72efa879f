//! The listener's half of the handshake.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use mio::net::TcpStream;

use super::handshake::{
    Challenge, Exchange, Hello, MAGIC, Proof, Prover, WELCOME, WELCOME_TO_UPGRADE,
};
use super::link::TcpLink;
use crate::{Address, WorkerId, random};

/// A caller that has not yet proved itself.
pub(super) struct Incoming {
    exchange: Exchange,
    arrived: Instant,
    may_be_abandoned: bool,
    /// Who it says it is, and the proof that it owes us.
    expected: Option<(WorkerId, Proof)>,
    /// The nonce of its hello, if that was signed with our secret.
    signed_nonce: Option<[u8; 16]>,
}

impl Incoming {
    pub(super) fn new(stream: TcpStream) -> Self {
        Self {
            exchange: Exchange::new(stream),
            arrived: Instant::now(),
            may_be_abandoned: false,
            expected: None,
            signed_nonce: None,
        }
    }

    /// Goes as far as it can, but no further than the challenge unless `may_welcome`. Gives the
    /// caller's identity once it has been welcomed.
    pub(super) fn advance(
        &mut self,
        local: &Address,
        (timeout, wants_upgrade): (Duration, bool),
        may_welcome: impl Fn(WorkerId) -> bool,
    ) -> io::Result<Option<WorkerId>> {
        if self.expected.is_none()
            && let Some(hello) = self.exchange.receive::<Hello>()?
        {
            let is_for_us = hello.magic == MAGIC && hello.to == local.id().to_bits();
            let remote = WorkerId::from_bits(hello.from)
                .filter(|_| is_for_us)
                .ok_or(ErrorKind::InvalidData)?;
            let nonce = random().map_err(io::Error::other)?;
            let mut challenge = Challenge {
                timeout_seconds: self.exchange.agree(timeout, hello.timeout_seconds),
                nonce,
                proof: Proof::zeroed(),
            };
            challenge.proof = Proof::new(&local.secret, Prover::Listener, &hello, &challenge);
            self.signed_nonce = hello.is_signed_by(&local.secret).then_some(hello.nonce);
            self.exchange.note_wishes(wants_upgrade, hello.wants_upgrade != 0);
            self.exchange.send(&challenge)?;
            self.expected =
                Some((remote, Proof::new(&local.secret, Prover::Caller, &hello, &challenge)));
        }
        let Some((remote, expected)) = self.expected.filter(|&(remote, _)| may_welcome(remote))
        else {
            return Ok(None);
        };
        match self.exchange.receive::<Proof>()? {
            Some(proof) if proof.equals(&expected) => {
                let welcome = if wants_upgrade { WELCOME_TO_UPGRADE } else { WELCOME };
                self.exchange.send(&welcome).map(|()| Some(remote))
            }
            Some(_) => Err(ErrorKind::PermissionDenied.into()),
            None => Ok(None),
        }
    }

    /// Whether it has yet to show that it has our address. One that has may be computing, and is
    /// never dropped.
    pub(super) fn is_stranger(&self) -> bool {
        self.signed_nonce.is_none()
    }

    /// Whether both sent one signed hello, which a real caller never does.
    pub(super) fn repeats(&self, other: &Self) -> bool {
        self.signed_nonce.is_some() && self.signed_nonce == other.signed_nonce
    }

    pub(super) fn arrived(&self) -> Instant {
        self.arrived
    }

    /// Notes that a call of ours to the same worker has ended since this one came.
    pub(super) fn note_crossed(&mut self) {
        self.may_be_abandoned = true;
    }

    /// Whether its caller may have given it up in favour of that call.
    pub(super) fn may_be_abandoned(&self) -> bool {
        self.may_be_abandoned
    }

    /// Who it says it is.
    pub(super) fn name(&self) -> Option<WorkerId> {
        self.expected.map(|(remote, _)| remote)
    }

    pub(super) fn stream(&self) -> &TcpStream {
        &self.exchange.stream
    }

    pub(super) fn into_link(self, timeout: Duration) -> TcpLink {
        self.exchange.into_link(timeout)
    }
}
