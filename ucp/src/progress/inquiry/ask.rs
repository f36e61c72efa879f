//! The side that asks. It finds the socket through `/proc`, and says why if there is no answer.

use std::fs;
use std::io::{self, BufRead, BufReader, Read};
use std::time::Duration;

use rustc_hash::FxHashSet;
use socket2::{Domain, SockAddr, Socket, Type};
use tagwire_ucs::config::Progress;
use tagwire_ucs::{Error, ErrorKind, Result};

use super::{END, NAME_PREFIX, pid_of_same_user};
use crate::Config;

const TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_ANSWER: u64 = 1 << 20;

/// The reports of all the workers of the process `pid`, as text.
pub fn ask_process(pid: u32) -> Result<String> {
    let process = Process(pid);
    let names = process.socket_names()?;
    if process.is_stopped() {
        return Err(process.error("is stopped, so it cannot answer; resume it with SIGCONT"));
    }
    // A program may have two copies of the library: its own, and libucp.so.
    let listeners = names.iter().filter(|name| name.starts_with(NAME_PREFIX));
    let answers = listeners.map(|name| process.ask(name)).collect::<Result<Vec<_>>>()?;
    if answers.is_empty() {
        return Err(process.explain_silence(&names));
    }
    Ok(answers.join("\n"))
}

struct Process(u32);

impl Process {
    fn ask(&self, name: &str) -> Result<String> {
        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::WouldBlock => self.error(format_args!(
                "has not answered in {TIMEOUT:?}: it may be frozen, or out of descriptors"
            )),
            io::ErrorKind::ConnectionRefused => self.error(format_args!(
                "has just ended, or is in another network namespace: ask from its container, or \
                 under `nsenter --net --target {}`",
                self.0
            )),
            _ => self.error(format_args!("cannot be asked: {error}")),
        };
        let socket = connect(name).map_err(failed)?;
        if pid_of_same_user(&socket).map_err(failed)?.map(i32::cast_unsigned) != Some(self.0) {
            return Err(self.is_anothers());
        }
        let mut answer = Vec::new();
        BufReader::new(socket.take(LONGEST_ANSWER)).read_until(END, &mut answer).map_err(failed)?;
        match answer.pop() {
            Some(END) => Ok(String::from_utf8_lossy(&answer).into()),
            _ => Err(self.error("hung up: it is ending, or now belongs to another user")),
        }
    }

    /// The abstract names of the listening sockets that it holds. Anyone could bind a name that
    /// only looks like its own.
    fn socket_names(&self) -> Result<Vec<String>> {
        /// The flags of a listening socket in `/proc/net/unix`.
        const LISTENING: &str = "00010000";
        let unreadable = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound => Error::invalid(format!("there is no process {}", self.0)),
            io::ErrorKind::PermissionDenied => self.is_anothers(),
            _ => Error::system("read /proc", error),
        };
        let descriptors = fs::read_dir(self.path("fd")).map_err(unreadable)?;
        let held: FxHashSet<_> =
            descriptors.flatten().flat_map(|it| it.path().read_link()).collect();
        let table = fs::read(self.path("net/unix")).map_err(unreadable)?;
        let name = |line: &str| {
            let [_, _, _, LISTENING, _, _, inode, name] =
                line.split_whitespace().collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let is_held = held.contains(std::path::Path::new(&format!("socket:[{inode}]")));
            name.strip_prefix('@').filter(|_| is_held).map(str::to_owned)
        };
        Ok(String::from_utf8_lossy(&table).lines().filter_map(name).collect())
    }

    fn explain_silence(&self, socket_names: &[String]) -> Error {
        const NO_THREAD: &str = "has no thread to answer for its workers";
        // Shared memory listens under such a name.
        let has_worker = socket_names.iter().any(|name| name.starts_with("tagwire-"));
        match (self.was_started_manual(), has_worker) {
            (true, _) => self.error(format_args!(
                "{NO_THREAD}, as it runs with TAGWIRE_PROGRESS=manual; it can print Worker::report itself"
            )),
            (false, true) => self.error(format_args!(
                "{NO_THREAD}: it chose manual progress, is of an older release, or lacked a \
                 thread or a descriptor, which TAGWIRE_LOG=debug would show"
            )),
            (false, false) => self.error(
                "has no Tagwire worker; if it is a launcher or a script, ask one of its children",
            ),
        }
    }

    fn was_started_manual(&self) -> bool {
        const NAME: &str = "TAGWIRE_PROGRESS";
        let variables = self.read("environ");
        let value = variables.split('\0').find_map(|it| it.strip_prefix(NAME)?.strip_prefix('='));
        let mut config = Config::default();
        config.set(NAME, value.unwrap_or_default()).is_ok() && config.progress == Progress::Manual
    }

    fn is_stopped(&self) -> bool {
        self.read("status").lines().any(|line| line.starts_with("State:\tT"))
    }

    fn is_anothers(&self) -> Error {
        let message = format!("process {} belongs to another user, who alone may ask it", self.0);
        Error::new(ErrorKind::AccessDenied, message)
    }

    fn error(&self, predicate: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Unreachable, format!("process {} {predicate}", self.0))
    }

    /// One of its files in `/proc`, which is empty if it cannot be read.
    fn read(&self, file: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(file)).unwrap_or_default()).into()
    }

    fn path(&self, file: &str) -> String {
        format!("/proc/{}/{file}", self.0)
    }
}

fn connect(name: &str) -> io::Result<Socket> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    // The first also bounds the wait for room in the listener's queue.
    socket.set_write_timeout(Some(TIMEOUT))?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.connect(&SockAddr::unix(format!("\0{name}"))?)?;
    Ok(socket)
}
