//! One socket for all the links that a process makes to one worker, once descriptors run short.
//!
//! With a socket for each link, a process with 24 workers needs over a thousand to reach 48. So past a
//! quarter of its limit, a caller sends each hello on a connection that it closes at once, and names
//! in it the socket that the link is to share. The first such connection stays open to be that socket.
//!
//! A ring wakes every sleeper with a link on the socket. A link's own end is a word in its segment.

use std::io::{ErrorKind, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use mio::net::UnixStream;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::socket::{MsgFlags, recv};
use rustc_hash::FxHashMap;
use tagwire_ucs::sys::fork::PerProcess;
use tagwire_ucs::sys::has_event;
use tagwire_ucs::{Result, lock};

use super::handshake::{CANNOT_MAP, unmapped};
use crate::events::Watcher;
use crate::transport::Fault;
use crate::{WorkerId, random};

/// Set in every event key here, and in no PID.
const KEY_MARK: u64 = 1 << 55;
/// Set in the key of the accepting end, as one worker may have both.
const ACCEPTED: u64 = 1;
/// How many rings may lie unread. A socket holds a few hundred.
const MOST_UNREAD: usize = 32;

/// The sockets that this process's workers have made, by the worker that each leads to.
static DIALLED: PerProcess<FxHashMap<WorkerId, Weak<SharedSocket>>> = PerProcess::new();

/// One end of a socket that links share. Only the caller's end closes it, when its last link ends.
pub(super) struct SharedSocket {
    key: u64,
    stream: Arc<UnixStream>,
    /// Held while reading, since the caller's workers may be on different threads.
    reading: Mutex<()>,
    ending: OnceLock<Ending>,
}

#[derive(Clone, Copy)]
enum Ending {
    Closed,
    Unmapped,
    Broken(Errno),
}

/// The shared sockets in one worker's epoll set, by their keys.
#[derive(Default)]
pub(super) struct SharedSockets {
    dialled: FxHashMap<u64, Weak<SharedSocket>>,
    accepted: FxHashMap<u64, Arc<SharedSocket>>,
}

impl SharedSocket {
    /// The one that this process has to `remote`. Ask before connecting: the peer takes the first
    /// connection that names a socket to be that socket, so ours must be behind it in the backlog.
    pub(super) fn known(remote: WorkerId) -> Option<Arc<Self>> {
        DIALLED.lock().get(&remote).and_then(Weak::upgrade)
    }

    /// Its events' key. The caller's is also its name in a hello.
    pub(super) fn key(&self) -> u64 {
        self.key
    }

    pub(super) fn stream(&self) -> &Arc<UnixStream> {
        &self.stream
    }

    /// Fails if an event has shown that it is over, for every link.
    pub(super) fn check(&self) -> Result<(), Fault> {
        match self.ending.get() {
            None => Ok(()),
            Some(Ending::Closed) => Err(Fault::Closed),
            Some(Ending::Unmapped) => Err(unmapped()),
            Some(&Ending::Broken(errno)) => Err(Fault::Broken(errno.into())),
        }
    }

    /// Lets later links to `remote` use it. A hello must have named it.
    pub(super) fn publish(self: &Arc<Self>, remote: WorkerId) {
        let mut dialled = DIALLED.lock();
        if dialled.len() == dialled.capacity() {
            dialled.retain(|_, socket| socket.strong_count() > 0);
        }
        dialled.insert(remote, Arc::downgrade(self));
    }

    fn new(key: u64, stream: Arc<UnixStream>) -> Arc<Self> {
        Arc::new(Self { key, stream, reading: Mutex::new(()), ending: OnceLock::new() })
    }

    /// Makes room for more rings, and looks for the end.
    ///
    /// The last byte always stays: epoll would drop another worker's event if the socket were empty.
    fn read(&self) -> Option<Ending> {
        let (_reading, mut bytes) = (lock(&self.reading), [0; 512]);
        match recv(self.stream.as_raw_fd(), &mut bytes, MsgFlags::MSG_PEEK) {
            Ok(0) | Err(Errno::ECONNRESET) => return Some(Ending::Closed),
            Ok(_) if bytes[0] == CANNOT_MAP => return Some(Ending::Unmapped),
            Ok(unread) if unread > MOST_UNREAD => {
                let read = (&*self.stream).read(&mut bytes[..unread - 1]);
                if read.is_err_and(|error| error.kind() == ErrorKind::ConnectionReset) {
                    return Some(Ending::Closed);
                }
            }
            Ok(_) | Err(Errno::EAGAIN) => {}
            Err(errno) => return Some(Ending::Broken(errno)),
        }
        let hang_up = &mut [PollFd::new(self.stream.as_fd(), PollFlags::empty())];
        has_event(hang_up).unwrap_or(false).then_some(Ending::Closed)
    }
}

impl SharedSockets {
    /// The socket for a new link whose `call` has just connected, if it should share one.
    pub(super) fn for_call(
        &mut self,
        watcher: Watcher<'_>,
        call: &Arc<UnixStream>,
        known: Option<Arc<SharedSocket>>,
    ) -> Result<Option<Arc<SharedSocket>>> {
        // A new descriptor gets the lowest free number, which shows how many are in use.
        let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
        if (call.as_raw_fd() as u64) < limit / 4 {
            return Ok(None);
        }
        let socket = match known.filter(|socket| socket.check().is_ok()) {
            Some(socket) => socket,
            None => SharedSocket::new(key_of(u64::from_le_bytes(random()?)), call.clone()),
        };
        if !self.dialled.contains_key(&socket.key) {
            watcher.watch_shared(&*socket.stream, socket.key)?;
            if self.dialled.len() == self.dialled.capacity() {
                self.dialled.retain(|_, socket| socket.strong_count() > 0);
            }
            self.dialled.insert(socket.key, Arc::downgrade(&socket));
        }
        Ok(Some(socket))
    }

    /// The socket with this `name` in a hello that came by `call`, which is being watched.
    pub(super) fn for_caller(
        &mut self,
        watcher: Watcher<'_>,
        name: u64,
        call: UnixStream,
    ) -> Arc<SharedSocket> {
        let key = key_of(name) | ACCEPTED;
        if let Some(socket) = self.accepted.get(&key) {
            watcher.forget(&call);
            return socket.clone();
        }
        watcher.take_over_shared(&call, key);
        self.accepted.entry(key).or_insert(SharedSocket::new(key, Arc::new(call))).clone()
    }

    /// Reads the socket with this `key`, if there is one. Its links then [check](SharedSocket::check) it.
    pub(super) fn on_event(&mut self, watcher: Watcher<'_>, key: u64) {
        let dialled = self.dialled.get(&key).and_then(Weak::upgrade);
        let Some(socket) = dialled.or_else(|| self.accepted.get(&key).cloned()) else { return };
        if let Some(ending) = socket.read() {
            socket.ending.get_or_init(|| ending);
            watcher.forget(&*socket.stream);
            self.accepted.remove(&key);
        }
    }
}

/// The caller's key for any 64 bits.
fn key_of(bits: u64) -> u64 {
    KEY_MARK | (bits % KEY_MARK) & !ACCEPTED
}
