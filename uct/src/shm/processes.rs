//! Watching the processes of peers on this host.
//!
//! A forked child may keep a dead peer's socket open, so the socket alone would not show the death.

use std::os::fd::AsFd;
use std::sync::{Arc, Weak};

use mio::net::UnixStream;
use rustc_hash::FxHashMap;
use tagwire_ucs::sys::Process;
use tagwire_ucs::{Error, Result};

use super::handshake::peer_pid;
use crate::events::Watcher;
use crate::listening::is_shortage;

/// The processes by PID, so that one descriptor serves all links to each.
#[derive(Default)]
pub(super) struct Processes(FxHashMap<i32, Weak<Process>>);

impl Processes {
    /// The process behind `socket`, unless neither a pidfd nor `/proc` shows it. Its exit is a shared
    /// event whose key is its PID, if it has a pidfd.
    pub(super) fn behind(
        &mut self,
        watcher: Watcher<'_>,
        socket: &UnixStream,
    ) -> Result<Option<Arc<Process>>> {
        let Some(pid) = peer_pid(socket) else { return Ok(None) };
        let known = self.0.get(&pid).and_then(Weak::upgrade);
        if let Some(process) = known.filter(|it| it.is_visible() && !it.has_exited()) {
            return Ok(Some(process));
        }
        let process = match Process::behind(socket.as_fd(), pid) {
            Ok(process) => Arc::new(process),
            Err(cause) => {
                let error = Error::system("watch the peer's process", cause);
                return if is_shortage(&error) { Err(error) } else { Ok(None) };
            }
        };
        if let Some(pidfd) = process.pidfd() {
            watcher.watch_shared(&pidfd, pid as u64)?;
        }
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, process| process.strong_count() > 0);
        }
        self.0.insert(pid, Arc::downgrade(&process));
        Ok(Some(process))
    }
}
