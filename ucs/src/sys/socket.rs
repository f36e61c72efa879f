//! Socket calls on raw memory, descriptor passing, and the state of a TCP connection.
//!
//! None blocks, and none raises `SIGPIPE`.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::sys::socket::{self, ControlMessage, ControlMessageOwned, MsgFlags};

use crate::memory::{Region, Span};

const FLAGS: MsgFlags = MsgFlags::MSG_DONTWAIT.union(MsgFlags::MSG_NOSIGNAL);

/// Whether the system forbids or lacks the call, so that trying again is no use.
pub fn is_refusal(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::Unsupported)
}

/// Whether a call failed because the other end has closed the connection.
pub fn is_closed(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
}

/// Writes as much of `bytes` as fits.
#[inline]
pub fn send(socket: &impl AsFd, bytes: &[u8]) -> io::Result<usize> {
    Ok(socket::send(socket.as_fd().as_raw_fd(), bytes, FLAGS)?)
}

/// Writes as much of `head` and then `body` as fits.
pub fn send_both(socket: &impl AsFd, head: &[u8], body: Span<'_>) -> io::Result<usize> {
    let vector =
        |span: Span<'_>| libc::iovec { iov_base: span.as_ptr() as *mut _, iov_len: span.len() };
    let mut parts = [vector(Span::new(head)), vector(body)];
    // SAFETY: an all-zero header is empty, and the kernel only reads the two spans.
    let sent = unsafe {
        let mut message: libc::msghdr = std::mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = (parts.as_mut_ptr(), 2);
        libc::sendmsg(socket.as_fd().as_raw_fd(), &message, FLAGS.bits())
    };
    Ok(Errno::result(sent)? as usize)
}

/// Reads into host memory.
pub fn receive(socket: &impl AsFd, target: Region) -> io::Result<usize> {
    let socket = socket.as_fd().as_raw_fd();
    // SAFETY: `target` is writable by its own promise.
    let read = unsafe { libc::recv(socket, target.as_ptr().cast(), target.len(), FLAGS.bits()) };
    Ok(Errno::result(read)? as usize)
}

/// Writes a short message together with a descriptor.
pub fn send_descriptor(
    socket: &impl AsFd,
    bytes: &[u8],
    descriptor: BorrowedFd<'_>,
) -> io::Result<()> {
    let rights = [ControlMessage::ScmRights(&[descriptor.as_raw_fd()])];
    socket::sendmsg::<()>(
        socket.as_fd().as_raw_fd(),
        &[IoSlice::new(bytes)],
        &rights,
        FLAGS,
        None,
    )?;
    Ok(())
}

/// Looks at what [`send_descriptor`] wrote, and takes a copy of the descriptor.
///
/// The message stays queued. At our descriptor limit a plain read would destroy what was sent,
/// whereas this fails with `EMFILE` and can be tried again.
pub fn peek_descriptor(
    socket: &impl AsFd,
    bytes: &mut [u8],
) -> io::Result<(usize, Option<OwnedFd>)> {
    // Room for as many as the kernel passes at once, so that truncation can only mean our limit.
    let mut space = nix::cmsg_space!([RawFd; 253]);
    let flags = FLAGS | MsgFlags::MSG_PEEK | MsgFlags::MSG_CMSG_CLOEXEC;
    let mut parts = [IoSliceMut::new(bytes)];
    let message =
        socket::recvmsg::<()>(socket.as_fd().as_raw_fd(), &mut parts, Some(&mut space), flags)?;
    let mut descriptor = None;
    for control in message.cmsgs().map_err(|_| Errno::EMFILE)? {
        if let ControlMessageOwned::ScmRights(received) = control {
            for raw in received {
                // SAFETY: the kernel has just made this descriptor for us.
                descriptor = Some(unsafe { OwnedFd::from_raw_fd(raw) });
            }
        }
    }
    Ok((message.bytes, descriptor))
}

/// Bytes written to a TCP socket that the peer's kernel has not acknowledged.
pub fn unacknowledged(socket: &impl AsFd) -> io::Result<u64> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: this request writes one int.
    Errno::result(unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::TIOCOUTQ, &mut bytes) })?;
    Ok(bytes as u64)
}

/// How many TCP segments of any kind have arrived, if the kernel counts them.
pub fn segments_received(socket: &impl AsFd) -> Option<u32> {
    /// Where `tcpi_segs_in` lies in `struct tcp_info`, which libc declares only in part.
    const SEGS_IN: usize = 140 / 4;
    let mut info = [0u32; SEGS_IN + 1];
    let mut length = size_of_val(&info) as libc::socklen_t;
    let socket = socket.as_fd().as_raw_fd();
    // SAFETY: the kernel writes at most `length` bytes.
    unsafe {
        libc::getsockopt(
            socket,
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            info.as_mut_ptr().cast(),
            &mut length,
        )
    };
    Some(info[SEGS_IN]).filter(|&count| count != 0)
}
