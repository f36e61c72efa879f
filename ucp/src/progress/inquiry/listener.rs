//! The side that answers, on the helper thread. It never waits for a caller.

use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Weak};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};
use socket2::{Domain, SockAddr, SockRef, Socket, Type};
use tagwire_ucs::helper::{Next, Task};
use tagwire_ucs::sys::fork::{PerProcess, Uninherited};
use tagwire_ucs::sys::{exit, socket};
use tagwire_ucs::{Error, Result};
use tagwire_uct::WorkerId;

use super::{END, NAME_PREFIX, pid_of_same_user};
use crate::progress::roster::visit_engines;

static CURRENT: PerProcess<Weak<Listener>> = PerProcess::new();

/// Few enough that an answer fits in the socket's buffer.
const MOST_WORKERS: usize = 16;
/// The pause after each caller, so that callers cannot keep the helper from its other jobs.
const PAUSE: Duration = Duration::from_millis(10);
/// The pause when the process has no descriptor for a caller.
const RETRY: Duration = Duration::from_millis(500);

/// The process's socket. It closes when the last worker lets go.
pub(in crate::progress) struct Listener(Uninherited<Task>);

impl Listener {
    /// A share in the listener, unless the system refuses one. That costs nothing else.
    pub(in crate::progress) fn share(worker: WorkerId) -> Option<Arc<Self>> {
        let mut current = CURRENT.lock();
        let listener = current.upgrade().or_else(|| {
            let log = |error: &Error| {
                tagwire_ucs::debug(format_args!("tagwire-info will get no answer: {error}"))
            };
            Self::open(worker).inspect_err(log).ok().map(Arc::new)
        })?;
        *current = Arc::downgrade(&listener);
        Some(listener)
    }

    fn open(worker: WorkerId) -> Result<Self> {
        let listen = || {
            let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
            check_spare_descriptors(&socket)?;
            // A worker's identity is random, so nobody can have taken the name.
            let name = format!("\0{NAME_PREFIX}{}-{worker}", std::process::id());
            socket.bind(&SockAddr::unix(name)?)?;
            socket.listen(16).map(|()| socket)
        };
        let socket = listen().map_err(|error| Error::system("listen on a Unix socket", error))?;
        let job = || {
            let listener = CURRENT.lock().upgrade();
            listener.map_or(Next::After(RETRY), |listener| listener.serve_one())
        };
        Uninherited::new(Task::new(socket.into(), Next::Readable, job)?).map(Self)
    }

    fn serve_one(&self) -> Next {
        match SockRef::from(&self.0).accept() {
            Ok((caller, _)) => {
                // A caller that has left, or that gets only a part, harms nobody else.
                let _ = answer(&caller);
                Next::After(PAUSE)
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => Next::Readable,
            Err(error) if socket::is_refusal(&error) => Next::End,
            Err(_) => Next::After(RETRY),
        }
    }
}

/// Fails if `socket`, which took the lowest free descriptor, is one of the last. Links need those.
fn check_spare_descriptors(socket: &Socket) -> io::Result<()> {
    const SPARE: u64 = 32;
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
    if socket.as_raw_fd() as u64 + SPARE < limit { Ok(()) } else { Err(Errno::EMFILE.into()) }
}

fn answer(caller: &Socket) -> io::Result<()> {
    if pid_of_same_user(caller)?.is_some()
        && let Some(text) = exit::unless_exiting(describe_workers)
    {
        socket::send(caller, &[text.as_bytes(), &[END]].concat())?;
    }
    Ok(())
}

fn describe_workers() -> String {
    let mut reports = Vec::new();
    let missed = visit_engines(|engine| reports.push(engine.report()));
    reports.sort_by_key(crate::Report::is_empty);
    let mut lines: Vec<_> = reports.iter().take(MOST_WORKERS).map(ToString::to_string).collect();
    if let more @ 1.. = reports.len().saturating_sub(MOST_WORKERS) {
        lines.push(format!("and {more} more workers"));
    }
    if missed > 0 {
        lines.push(format!("workers that are shutting down, or busy in one long step: {missed}"));
    }
    lines.join("\n")
}
