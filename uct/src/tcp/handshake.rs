//! The messages by which each side proves that it knows the listener's secret without sending it.
//!
//! The caller sends a [`Hello`], the listener a [`Challenge`], the caller its proof, and the
//! listener a [`WELCOME`]. Only then do frames flow.
//!
//! The hello is signed too. That proves nothing, as it can be replayed, but it tells a caller that
//! is worth waiting for from a stranger.

use std::io::{self, ErrorKind, Read};
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use hmac::{Hmac, KeyInit, Mac};
use mio::net::TcpStream;
use sha2::Sha256;
use socket2::{SockRef, TcpKeepalive};
use subtle::ConstantTimeEq;
use tagwire_ucs::Result;
use tagwire_ucs::sys::socket;

use super::link::TcpLink;
use crate::address::Secret;
use crate::transport::Wishes;
use crate::{Address, WIRE_VERSION, WorkerId, random};

pub(super) const MAGIC: u32 =
    u32::from_le_bytes([b'T', b'W', WIRE_VERSION as u8, (WIRE_VERSION >> 8) as u8]);
pub(super) const WELCOME: u32 = MAGIC;
/// The welcome of a listener that asks for an upgrade too.
pub(super) const WELCOME_TO_UPGRADE: u32 = !MAGIC;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Hello {
    pub(super) magic: u32,
    pub(super) timeout_seconds: u32,
    pub(super) from: u64,
    pub(super) to: u64,
    /// Whether the caller asks for an upgrade, unless zero.
    pub(super) wants_upgrade: u64,
    pub(super) nonce: [u8; 16],
    signature: [u8; 16],
}

impl Hello {
    pub(super) fn new(
        from: WorkerId,
        to: &Address,
        timeout_seconds: u32,
        wants_upgrade: bool,
    ) -> Result<Self> {
        let unsigned = Self {
            magic: MAGIC,
            timeout_seconds,
            from: from.to_bits(),
            to: to.id().to_bits(),
            wants_upgrade: wants_upgrade.into(),
            nonce: random()?,
            signature: [0; 16],
        };
        Ok(Self { signature: unsigned.signature_by(&to.secret), ..unsigned })
    }

    pub(super) fn is_signed_by(&self, secret: &Secret) -> bool {
        self.signature.ct_eq(&self.signature_by(secret)).into()
    }

    fn signature_by(&self, secret: &Secret) -> [u8; 16] {
        let unsigned = Self { signature: [0; 16], ..*self };
        let proof = Proof::new(secret, Prover::Greeter, &unsigned, &Challenge::zeroed());
        std::array::from_fn(|index| proof.0[index])
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Challenge {
    pub(super) timeout_seconds: u32,
    pub(super) nonce: [u8; 16],
    pub(super) proof: Proof,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Proof([u8; 32]);

/// Who makes a proof. It is part of what is signed, so that neither can replay the other's.
#[derive(Clone, Copy)]
pub(super) enum Prover {
    Caller,
    Listener,
    /// The caller, before it has a challenge.
    Greeter,
}

impl Proof {
    pub(super) fn new(
        secret: &Secret,
        prover: Prover,
        hello: &Hello,
        challenge: &Challenge,
    ) -> Self {
        let mut key = hmac::digest::Key::<Hmac<Sha256>>::default();
        key[..secret.len()].copy_from_slice(secret);
        let signed = <Hmac<Sha256> as KeyInit>::new(&key)
            .chain_update([prover as u8])
            .chain_update(bytemuck::bytes_of(hello))
            .chain_update(challenge.timeout_seconds.to_le_bytes())
            .chain_update(challenge.nonce);
        Self(signed.finalize().into_bytes().into())
    }

    pub(super) fn equals(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

/// A connection that is still exchanging the messages of a handshake.
pub(crate) struct Exchange {
    pub(crate) stream: TcpStream,
    received: [u8; 64],
    filled: usize,
    /// Whether both kernels send keep-alive probes. If not, silence means nothing.
    is_probed: bool,
    wishes: Wishes,
}

impl Exchange {
    pub(crate) fn new(stream: TcpStream) -> Self {
        Self { stream, received: [0; 64], filled: 0, is_probed: false, wishes: Wishes::None }
    }

    /// The next message, once all of it is here. Nothing beyond it is read.
    pub(crate) fn receive<T: Pod>(&mut self) -> io::Result<Option<T>> {
        while self.filled < size_of::<T>() {
            match self.stream.read(&mut self.received[self.filled..size_of::<T>()]) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(length) => self.filled += length,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(error),
            }
        }
        self.filled = 0;
        Ok(Some(bytemuck::pod_read_unaligned(&self.received[..size_of::<T>()])))
    }

    /// A new socket always has room for these few bytes.
    pub(crate) fn send<T: Pod>(&self, message: &T) -> io::Result<()> {
        let sent = socket::send(&self.stream, bytemuck::bytes_of(message))?;
        if sent == size_of::<T>() { Ok(()) } else { Err(ErrorKind::WriteZero.into()) }
    }

    /// Has the kernel probe often enough that a live peer is never silent for `timeout`. Returns
    /// the time-out to tell the peer, in seconds: zero if the kernel will not.
    pub(crate) fn keep_alive(&mut self, timeout: Duration) -> u32 {
        let interval = (timeout / 4).max(Duration::from_secs(1));
        let probes =
            TcpKeepalive::new().with_time(interval).with_interval(interval).with_retries(8);
        self.is_probed = SockRef::from(&self.stream).set_tcp_keepalive(&probes).is_ok();
        if self.is_probed { timeout.as_secs() as u32 } else { 0 }
    }

    /// The same for the shorter of the two sides' time-outs, given what the peer has told us.
    pub(crate) fn agree(&mut self, ours: Duration, their_seconds: u32) -> u32 {
        let theirs = (their_seconds > 0).then(|| Duration::from_secs(their_seconds.into()));
        let seconds = self.keep_alive(theirs.map_or(ours, |theirs| theirs.min(ours)));
        self.is_probed &= theirs.is_some();
        seconds
    }

    pub(crate) fn is_probed(&self) -> bool {
        self.is_probed
    }

    /// Notes which ends have asked for an upgrade.
    pub(crate) fn note_wishes(&mut self, ours: bool, theirs: bool) {
        self.wishes = Wishes::of(ours, theirs);
    }

    pub(crate) fn into_link(self, timeout: Duration) -> TcpLink {
        // Without this, small messages are only slower.
        let _ = self.stream.set_nodelay(true);
        TcpLink::new(self.stream, self.is_probed, timeout, self.wishes)
    }
}
