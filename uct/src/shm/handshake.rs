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

use super::Segment;
use crate::address::Secret;
use crate::{Address, WorkerId};

/// The only message, sent with the memfd.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Hello {
    secret: Secret,
    from: u64,
    ring_bytes: u64,
}

/// How a call to a worker's socket went.
pub(crate) enum Dialled {
    Connected(UnixStream),
    /// It is on this host, but its backlog is full.
    Busy,
    /// It is not here, or belongs to another user.
    Absent,
}

/// How far a caller has come.
pub(crate) enum Admission {
    Admitted(WorkerId, Segment),
    Waiting,
    Refused,
}

pub(crate) fn listen(id: WorkerId) -> Result<UnixListener> {
    name(id)
        .and_then(|name| UnixListener::bind_addr(&name))
        .map_err(|error| Error::system("listen on a Unix socket", error))
}

pub(crate) fn dial(id: WorkerId) -> Result<Dialled> {
    match name(id).and_then(|name| UnixStream::connect_addr(&name)) {
        Ok(stream) if peer_pid(&stream).is_some() => Ok(Dialled::Connected(stream)),
        Ok(_) => Ok(Dialled::Absent),
        Err(error) => match error.kind() {
            ErrorKind::WouldBlock => Ok(Dialled::Busy),
            ErrorKind::ConnectionRefused | ErrorKind::PermissionDenied => Ok(Dialled::Absent),
            _ => Err(Error::system("connect a Unix socket", error)),
        },
    }
}

/// The PID at the other end as we see it, if that process runs as our user.
pub(crate) fn peer_pid(stream: &UnixStream) -> Option<i32> {
    let credentials = getsockopt(stream, sockopt::PeerCredentials).ok()?;
    (credentials.uid() == nix::unistd::geteuid().as_raw()).then(|| credentials.pid())
}

/// Reads a caller's hello. An error means that we are short of something, and nothing was lost.
pub(crate) fn admit(mut stream: &UnixStream, local: &Address) -> Result<Admission> {
    let judge = |error: io::Error| match error.kind() {
        ErrorKind::WouldBlock => Ok(Admission::Waiting),
        _ => match Error::system("take a peer's shared memory", error) {
            error if error.kind() == tagwire_ucs::ErrorKind::Limit => Err(error),
            _ => Ok(Admission::Refused),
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
    Segment::open(descriptor, hello.ring_bytes as usize)
        .and_then(|segment| stream.read_exact(bytemuck::bytes_of_mut(&mut hello)).map(|()| segment))
        .map_or_else(judge, |segment| Ok(Admission::Admitted(remote, segment)))
}

/// A hello that is yet to be sent.
pub(crate) struct Greeting {
    hello: Hello,
    memory: OwnedFd,
}

impl Greeting {
    pub(crate) fn new(from: WorkerId, to: &Address, segment: &Segment, memory: OwnedFd) -> Self {
        let ring_bytes = segment.ring_bytes() as u64;
        Self { hello: Hello { secret: to.secret, from: from.to_bits(), ring_bytes }, memory }
    }

    /// Returns false if our user has too many descriptors in flight just now.
    pub(crate) fn try_send(&self, stream: &UnixStream) -> io::Result<bool> {
        match socket::send_descriptor(stream, bytemuck::bytes_of(&self.hello), self.memory.as_fd())
        {
            Err(error) if error.raw_os_error() == Some(nix::libc::ETOOMANYREFS) => Ok(false),
            sent => sent.map(|()| true),
        }
    }
}

fn name(id: WorkerId) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("tagwire-{id}"))
}
