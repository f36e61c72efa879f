//! The messages by which each side proves that it knows the listener's secret without sending it.
//!
//! The caller sends a [`Hello`], the listener a [`Challenge`], the caller its proof, and the
//! listener a [`WELCOME`]. Only then do frames flow.

use std::io::{self, ErrorKind, Read};
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use hmac::{Hmac, KeyInit, Mac};
use mio::net::TcpStream;
use sha2::Sha256;
use socket2::{SockRef, TcpKeepalive};
use subtle::ConstantTimeEq;
use tagwire_ucs::sys::socket;

use crate::WIRE_VERSION;
use crate::address::Secret;

pub(super) const MAGIC: u32 =
    u32::from_le_bytes([b'T', b'W', WIRE_VERSION as u8, (WIRE_VERSION >> 8) as u8]);
pub(super) const WELCOME: u32 = MAGIC;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Hello {
    pub(super) magic: u32,
    pub(super) timeout_seconds: u32,
    pub(super) from: u64,
    pub(super) to: u64,
    pub(super) nonce: [u8; 16],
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

/// A connection that is still exchanging the messages above.
pub(super) struct Exchange {
    pub(super) stream: TcpStream,
    received: [u8; 64],
    filled: usize,
}

impl Exchange {
    pub(super) fn new(stream: TcpStream) -> Self {
        Self { stream, received: [0; 64], filled: 0 }
    }

    /// The next message, once all of it is here. Nothing beyond it is read.
    pub(super) fn receive<T: Pod>(&mut self) -> io::Result<Option<T>> {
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
    pub(super) fn send<T: Pod>(&self, message: &T) -> io::Result<()> {
        let sent = socket::send(&self.stream, bytemuck::bytes_of(message))?;
        if sent == size_of::<T>() { Ok(()) } else { Err(ErrorKind::WriteZero.into()) }
    }

    /// Has the kernel probe often enough that a live peer is never silent for `timeout`.
    pub(super) fn keep_alive(&self, timeout: Duration) -> io::Result<()> {
        let interval = (timeout / 4).max(Duration::from_secs(1));
        let probes =
            TcpKeepalive::new().with_time(interval).with_interval(interval).with_retries(8);
        self.stream.set_nodelay(true)?;
        SockRef::from(&self.stream).set_tcp_keepalive(&probes)
    }
}

/// The shorter of the two sides' timeouts, which both must probe for.
pub(super) fn shorter(ours: Duration, their_seconds: u32) -> Duration {
    ours.min(Duration::from_secs(their_seconds.into()))
}
