//! Cross-memory attach: copying straight between the host memory of two processes.

use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use mio::net::UnixStream;
use nix::errno::Errno;
use tagwire_ucs::memory::Region;
use tagwire_ucs::sys::Process;

/// For this long after the peer was seen alive, its PID is taken to be its own: no process exits,
/// is reaped and has a successor so soon. An `exec` shows only once it closes the socket, which is
/// far later than this anyway. Looking can cost a seventh of a 64 KiB copy.
const SIGHTING_LASTS: Duration = Duration::from_micros(50);

/// Copies to and from one peer, and never a stranger that has its PID.
#[derive(Debug)]
pub(crate) struct CrossMemory {
    pub(crate) attachment: Arc<Attachment>,
    last_seen: Option<Instant>,
}

impl CrossMemory {
    pub(crate) fn new(attachment: Arc<Attachment>) -> Self {
        Self { attachment, last_seen: None }
    }

    pub(crate) fn read(&mut self, address: u64, local: Region) -> io::Result<()> {
        self.attachment.other_process()?.1.read(address, local)?;
        self.check_unchanged()
    }

    pub(crate) fn write(&mut self, address: u64, local: Region) -> io::Result<()> {
        self.check_unchanged()?;
        // SAFETY: the process is not this one.
        unsafe { self.attachment.other_process()?.1.write(address, local) }
    }

    fn check_unchanged(&mut self) -> io::Result<()> {
        let now = Instant::now();
        if self.last_seen.is_none_or(|seen| now - seen > SIGHTING_LASTS) {
            let (socket, process) = self.attachment.other_process()?;
            if !process.is_unchanged(socket.as_fd()) {
                return Err(Errno::ESRCH.into());
            }
            self.last_seen = Some(now);
        }
        Ok(())
    }
}

/// The socket and the process at the other end of a shared-memory link, once it is connected.
///
/// Both come from the kernel, never from a message.
#[derive(Debug, Default)]
pub(crate) struct Attachment(OnceLock<(UnixStream, Option<Arc<Process>>)>);

impl Attachment {
    pub(crate) fn attach(&self, socket: UnixStream, process: Option<Arc<Process>>) {
        self.0.get_or_init(|| (socket, process));
    }

    pub(crate) fn socket(&self) -> Option<&UnixStream> {
        self.0.get().map(|(socket, _)| socket)
    }

    /// Absent where neither a pidfd nor `/proc` shows it.
    pub(crate) fn process(&self) -> Option<&Arc<Process>> {
        self.0.get()?.1.as_ref()
    }

    /// An address from a message is never used in our own memory.
    fn other_process(&self) -> io::Result<(&UnixStream, &Process)> {
        match self.0.get() {
            Some((socket, Some(process))) if process.is_visible() && !process.is_ours() => {
                Ok((socket, process))
            }
            _ => Err(io::ErrorKind::PermissionDenied.into()),
        }
    }
}
