//! The one error type of every layer.

use std::sync::Arc;
use std::{fmt, io};

/// The result of any Tagwire call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure: a [kind](ErrorKind) for programs and a message for people.
///
/// One pointer wide and cheap to clone, since one lost peer can fail many requests.
///
/// It converts to an [`io::Error`] of the nearest kind, so `?` works in functions that return those.
#[derive(Clone)]
pub struct Error(Arc<(ErrorKind, String)>);

/// What went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument, address or setting is not valid.
    InvalidInput,
    /// The message was longer than the receive buffer, which now holds its first bytes.
    Truncated {
        /// The message's tag.
        tag: u64,
        /// The message's true length in bytes.
        length: usize,
    },
    /// The operation was cancelled here, or its sender withdrew it.
    Cancelled,
    /// No allowed transport reaches the peer.
    Unreachable,
    /// Nothing listens on that port.
    Refused,
    /// Something else already listens on that port.
    InUse,
    /// The peer has ended its stream, and all its bytes have been read.
    EndOfStream,
    /// The peer exited, closed its connection or closed by force, or the link to it was lost.
    PeerLost,
    /// The peer sent what no Tagwire of this wire version would.
    Protocol,
    /// The peer refused a one-sided access, or the two ends of a connection have different secrets.
    AccessDenied,
    /// The peer refused the message, or the connection.
    Rejected {
        /// The reason that the peer's program gave.
        code: i8,
    },
    /// The operation was to complete at once or not at all, and could not. Nothing has happened.
    WouldBlock,
    /// A limit on descriptors or memory was reached. A later try may succeed.
    Limit,
    /// The memory type or feature is absent from this machine.
    Unsupported,
    /// A GPU runtime reported a failure.
    Gpu,
    /// The object was inherited through `fork`, and belongs to the parent.
    Forked,
    /// The operating system reported another failure.
    System,
}

impl Error {
    /// Makes an error. The message names the cause and, where there is one, the remedy.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new((kind, message.into())))
    }

    /// An [`ErrorKind::InvalidInput`].
    #[cold]
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    /// An [`ErrorKind::Protocol`], given what the peer sent.
    #[cold]
    pub fn protocol(what: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Protocol, format!("the peer sent {what}"))
    }

    /// The failure of a system call made in order to do `action`.
    #[cold]
    pub fn system(action: &str, cause: impl Into<io::Error>) -> Self {
        let cause = cause.into();
        let (kind, remedy) = match cause.raw_os_error() {
            Some(libc::EMFILE) => (ErrorKind::Limit, "; raise RLIMIT_NOFILE with `ulimit -n`"),
            Some(libc::ENFILE) => (ErrorKind::Limit, "; raise the fs.file-max sysctl"),
            Some(libc::ENOMEM | libc::ENOBUFS) => (ErrorKind::Limit, ""),
            Some(libc::EADDRINUSE) => (ErrorKind::InUse, ""),
            _ => (ErrorKind::System, ""),
        };
        Self::new(kind, format!("cannot {action}: {cause}{remedy}"))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}

/// The nearest [`io::ErrorKind`]. The original stays inside, for [`io::Error::downcast`].
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::InvalidInput => io::ErrorKind::InvalidInput,
            ErrorKind::Truncated { .. } | ErrorKind::Protocol => io::ErrorKind::InvalidData,
            // Not `Interrupted`, which callers retry for ever.
            ErrorKind::Cancelled => io::ErrorKind::ConnectionAborted,
            ErrorKind::Unreachable => io::ErrorKind::HostUnreachable,
            ErrorKind::Refused | ErrorKind::Rejected { .. } => io::ErrorKind::ConnectionRefused,
            ErrorKind::InUse => io::ErrorKind::AddrInUse,
            ErrorKind::EndOfStream => io::ErrorKind::UnexpectedEof,
            ErrorKind::PeerLost => io::ErrorKind::ConnectionReset,
            ErrorKind::AccessDenied => io::ErrorKind::PermissionDenied,
            ErrorKind::WouldBlock => io::ErrorKind::WouldBlock,
            ErrorKind::Limit => io::ErrorKind::QuotaExceeded,
            ErrorKind::Unsupported => io::ErrorKind::Unsupported,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}
