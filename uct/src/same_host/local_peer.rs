//! The process at the other end of a shared-memory link.

use std::io;
use std::sync::{Arc, OnceLock};

use mio::net::UnixStream;
use tagwire_ucs::sys::{FileId, Process, SharedFile};

/// A link's socket and the process behind it, once it is connected. Both come from the kernel, never
/// from a message. It outlives the link, for as long as a transfer may need to see the peer's exit.
#[derive(Debug, Default)]
pub(crate) struct LocalPeer {
    /// Whether the link joins a worker to itself.
    is_self: bool,
    attached: OnceLock<(Arc<UnixStream>, Option<Arc<Process>>)>,
}

/// How close a peer's process is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Locality {
    /// It is this process.
    SameProcess,
    /// We would learn of its exit, and it has a PID in our namespace.
    Visible,
    /// We would learn of its exit, but it has no PID in our namespace.
    Hidden,
    /// We would learn only that its socket has closed, so it may copy no buffer of ours.
    Unwatched,
}

impl LocalPeer {
    pub(crate) fn new(is_self: bool) -> Self {
        Self { is_self, ..Self::default() }
    }

    pub(crate) fn attach(&self, socket: Arc<UnixStream>, process: Option<Arc<Process>>) {
        self.attached.get_or_init(|| (socket, process));
    }

    pub(crate) fn socket(&self) -> Option<&UnixStream> {
        self.attached.get().map(|(socket, _)| &**socket)
    }

    /// Absent where neither a pidfd nor `/proc` shows it.
    pub(crate) fn process(&self) -> Option<&Arc<Process>> {
        self.attached.get()?.1.as_ref()
    }

    #[inline]
    pub(crate) fn locality(&self) -> Locality {
        match self.process() {
            _ if self.is_self => Locality::SameProcess,
            Some(process) if process.is_ours() => Locality::SameProcess,
            Some(process) if process.is_visible() => Locality::Visible,
            Some(_) => Locality::Hidden,
            None => Locality::Unwatched,
        }
    }

    pub(crate) fn has_exited(&self) -> bool {
        self.process().is_some_and(|process| process.has_exited())
    }

    /// Opens one of its shared files. Gives nothing while it has no PID that we know.
    pub(crate) fn open_file(&self, id: FileId) -> Option<io::Result<SharedFile>> {
        let pid = match self.locality() {
            Locality::SameProcess => std::process::id().cast_signed(),
            Locality::Visible => self.process()?.pid(),
            Locality::Hidden | Locality::Unwatched => return None,
        };
        Some(SharedFile::open(pid, id))
    }

    /// Its socket and process, unless that is ours: an address from a message is never used in our
    /// own memory.
    pub(crate) fn other_process(&self) -> io::Result<(&UnixStream, &Process)> {
        match self.attached.get() {
            Some((socket, Some(process))) if self.locality() == Locality::Visible => {
                Ok((socket, process))
            }
            _ => Err(io::ErrorKind::PermissionDenied.into()),
        }
    }
}
