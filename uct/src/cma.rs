//! Cross-memory attach: copying straight between the host memory of two processes.

use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};

use mio::net::UnixStream;
use tagwire_ucs::memory::Region;
use tagwire_ucs::sys::Process;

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

    /// Absent where the kernel gives no pidfd.
    pub(crate) fn process(&self) -> Option<&Arc<Process>> {
        self.0.get()?.1.as_ref()
    }

    pub(crate) fn read(&self, address: u64, local: Region) -> io::Result<()> {
        let (socket, process) = self.other_process()?;
        process.read(socket.as_fd(), address, local)
    }

    pub(crate) fn write(&self, address: u64, local: Region) -> io::Result<()> {
        let (socket, process) = self.other_process()?;
        // SAFETY: the process is not this one.
        unsafe { process.write(socket.as_fd(), address, local) }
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
