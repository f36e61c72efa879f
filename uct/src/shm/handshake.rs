//! Meeting over an abstract Unix socket. The connector makes the memory and never waits for a reply.

use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;

use bytemuck::{Pod, Zeroable};
use mio::net::{UnixListener, UnixStream};
use nix::sys::socket::{getsockopt, sockopt};
use subtle::ConstantTimeEq;
use tagwire_ucs::sys::socket;
use tagwire_ucs::{Error, Result};

use super::obstacle::{Obstacle, memory_error};
use crate::address::Secret;
use crate::transport::Fault;
use crate::{Address, Segment, WorkerId};

/// The bytes that follow the hello: one wakes a sleeper, and the other ends the link.
pub(super) const RING: u8 = 1;
pub(super) const CANNOT_MAP: u8 = 2;

/// The first message, sent with the memfd.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Hello {
    secret: Secret,
    from: u64,
    ring_bytes: u64,
    /// The name of the [socket that the link shares](super::shared_socket), or zero if it keeps this one.
    socket: u64,
}

/// What a caller has sent.
pub(super) struct Offer {
    pub(super) remote: WorkerId,
    pub(super) segment: Segment,
    pub(super) shared_socket: Option<u64>,
}

/// How a call to a worker's socket went.
pub(super) enum Dialled {
    Connected(UnixStream),
    /// It is on this host, but its backlog is full.
    Busy,
    /// It is not here, or belongs to another user.
    Absent,
}

/// How far a caller has come.
pub(super) enum Admission {
    Admitted(Offer),
    Waiting,
    /// Its hello is malformed, or lacks our secret.
    Refused,
    /// We cannot map its memory. Its hello stays in the socket, for another try.
    Unmappable(Error),
}

pub(super) fn listen(id: WorkerId) -> Result<UnixListener> {
    name(id)
        .and_then(|name| UnixListener::bind_addr(&name))
        // The kernel would take in callers that we could never reach.
        .and_then(|listener| {
            listener.accept().err().filter(socket::is_refusal).map_or(Ok(listener), Err)
        })
        .map_err(|error| Error::system("listen on a Unix socket", error))
}

/// Calls our own `listener` and admits the call.
///
/// A caller never waits for a reply, so it could not fall back to TCP once it had sent its memory.
/// A worker that cannot take that memory must find out first, and say so in its address.
pub(super) fn self_test(listener: &UnixListener, local: &Address) -> Result<(), Obstacle> {
    let Dialled::Connected(ours) = dial(local.id()).map_err(Obstacle::socket)? else {
        let cause = io::Error::from(ErrorKind::ConnectionRefused);
        return Err(Obstacle::socket(Error::system("connect a Unix socket", cause)));
    };
    let (segment, memory) =
        Segment::create(super::ring_bytes(usize::MAX)).map_err(Obstacle::memory)?;
    let sent = Greeting::new(local.id(), local, &segment, memory).try_send(&ours);
    if !sent.map_err(|error| Obstacle::passing(Error::system("send a descriptor", error)))? {
        return Ok(());
    }
    loop {
        let accepted =
            listener.accept().map_err(|error| Error::system("accept a connection", error));
        match admit(&accepted.map_err(Obstacle::socket)?.0, local) {
            Ok(Admission::Admitted(..)) => return Ok(()),
            Ok(Admission::Unmappable(error)) | Err(error) => return Err(Obstacle::passing(error)),
            // A stranger came first.
            Ok(Admission::Waiting | Admission::Refused) => {}
        }
    }
}

pub(super) fn dial(id: WorkerId) -> Result<Dialled> {
    let dialled = name(id).and_then(|name| UnixStream::connect_addr(&name)).and_then(|stream| {
        check_doorbell(&stream)?;
        let is_ours = credentials(&stream)?.is_some();
        Ok(if is_ours { Dialled::Connected(stream) } else { Dialled::Absent })
    });
    dialled.or_else(|error| match error.kind() {
        ErrorKind::WouldBlock => Ok(Dialled::Busy),
        ErrorKind::ConnectionRefused => Ok(Dialled::Absent),
        _ => Err(Error::system("connect a Unix socket", error)),
    })
}

/// Tells a caller that we cannot take its memory.
pub(super) fn turn_away(stream: &UnixStream) {
    // A full socket has said so already, and a closed one has nobody to tell.
    let _ = socket::send(stream, &[CANNOT_MAP]);
}

/// What a caller makes of that.
pub(super) fn unmapped() -> Fault {
    Fault::Unreachable("it cannot map our shared memory, and gives the cause on its standard error")
}

/// The PID at the other end as we see it, if that process runs as our user.
pub(super) fn peer_pid(stream: &UnixStream) -> Option<i32> {
    credentials(stream).ok()?
}

/// Reads a caller's hello. An error means that we are short of descriptors, and nothing was lost.
pub(super) fn admit(mut stream: &UnixStream, local: &Address) -> Result<Admission> {
    let judge = |error: io::Error| match error.kind() {
        ErrorKind::WouldBlock => Ok(Admission::Waiting),
        ErrorKind::ConnectionReset => Ok(Admission::Refused),
        _ => match Error::system("take a peer's shared memory", error) {
            error if error.kind() == tagwire_ucs::ErrorKind::Limit => Err(error),
            error => Ok(Admission::Unmappable(error)),
        },
    };
    let mut hello = Hello::zeroed();
    let descriptor = match socket::peek_descriptor(stream, bytemuck::bytes_of_mut(&mut hello)) {
        Ok((length, Some(descriptor))) if length == size_of::<Hello>() => descriptor,
        Ok(_) => return Ok(Admission::Refused),
        Err(error) => return judge(error),
    };
    let Some(remote) =
        WorkerId::from_bits(hello.from).filter(|_| hello.secret.ct_eq(&local.secret).into())
    else {
        return Ok(Admission::Refused);
    };
    match Segment::open(descriptor, hello.ring_bytes as usize) {
        Ok(segment) => {
            let shared_socket = (hello.socket != 0).then_some(hello.socket);
            let read = stream.read_exact(bytemuck::bytes_of_mut(&mut hello));
            let offer = Offer { remote, segment, shared_socket };
            read.map_or_else(judge, |()| Ok(Admission::Admitted(offer)))
        }
        Err(error) if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::InvalidInput) => {
            Ok(Admission::Refused)
        }
        Err(error) => Ok(Admission::Unmappable(memory_error("map a peer's shared memory", error))),
    }
}

/// A hello that is yet to be sent.
pub(super) struct Greeting {
    hello: Hello,
    memory: OwnedFd,
}

impl Greeting {
    pub(super) fn new(from: WorkerId, to: &Address, segment: &Segment, memory: OwnedFd) -> Self {
        let ring_bytes = segment.ring_bytes() as u64;
        let hello = Hello { secret: to.secret, from: from.to_bits(), ring_bytes, socket: 0 };
        Self { hello, memory }
    }

    pub(super) fn name_socket(&mut self, name: u64) {
        self.hello.socket = name;
    }

    /// Returns false if our user has too many descriptors in flight just now.
    pub(super) fn try_send(&self, stream: &UnixStream) -> io::Result<bool> {
        match socket::send_descriptor(stream, bytemuck::bytes_of(&self.hello), self.memory.as_fd())
        {
            Err(error) if error.raw_os_error() == Some(nix::libc::ETOOMANYREFS) => Ok(false),
            sent => sent.map(|()| true),
        }
    }
}

fn credentials(stream: &UnixStream) -> io::Result<Option<i32>> {
    let credentials = getsockopt(stream, sockopt::PeerCredentials)?;
    Ok((credentials.uid() == nix::unistd::geteuid().as_raw()).then(|| credentials.pid()))
}

/// Fails if we may not make the calls that ring and hear the doorbell. No byte moves.
fn check_doorbell(mut stream: &UnixStream) -> io::Result<()> {
    let results = [socket::send(stream, &[]), stream.read(&mut [])];
    results.into_iter().filter_map(io::Result::err).find(socket::is_refusal).map_or(Ok(()), Err)
}

fn name(id: WorkerId) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("tagwire-{id}"))
}
