//! The client of version 1 of the PMI wire protocol: `tagwire-run`, MPICH's `mpiexec`, and `srun`.
//!
//! Each request and each reply is one line of `key=value` words.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Weak};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use tagwire::{Address, Error, Result};

use super::ending::{self, Control};
use super::slurm::Step;
use super::{Launcher, Seat, Watcher, number};
use crate::error::lost;

/// An address goes in pieces, since a value has a limit. No launcher's is known to be below 256.
const PIECE: usize = 250;
/// Ends every piece but the last.
const MORE: &str = "+";

struct Client {
    socket: Arc<UnixStream>,
    /// The name of the job's key-value store.
    store: String,
    rank: usize,
    /// Present under `srun`, if a failure is to end the job.
    step: Option<Arc<Step>>,
    /// What we last reported, so that a call which fails again and again is reported once.
    latest_loss: Option<(usize, bool)>,
}

/// Aborts a job that has no [`Step`], for as long as the rank is connected.
struct Aborter {
    socket: Weak<UnixStream>,
    is_tagwire_run: bool,
}

pub(super) fn connect() -> Result<Seat> {
    let (rank, size) = (number("PMI_RANK")?, number("PMI_SIZE")?);
    let socket = Arc::new(take_socket(number("PMI_FD")?)?);
    let mut client = Client { socket, store: String::new(), rank, step: None, latest_loss: None };
    ask(&client.socket, "init pmi_version=1 pmi_subversion=1")?;
    client.store = client.ask_for("get_my_kvsname", "kvsname")?;
    client.step = Step::join(&client.socket, &client.store);
    if let Some(step) = &client.step {
        ending::enrol(rank, step.clone());
    } else {
        let socket = Arc::downgrade(&client.socket);
        ending::enrol(rank, Aborter { socket, is_tagwire_run: client.is_tagwire_run() });
    }
    Ok(Seat { rank, size, launcher: Box::new(client) })
}

fn take_socket(descriptor: RawFd) -> Result<UnixStream> {
    // SAFETY: `find` has seen that a launcher made it, and lets us come here only once.
    let socket = unsafe { UnixStream::from_raw_fd(descriptor) };
    let prepared = fcntl(&socket, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).map_err(Into::into);
    let prepared = prepared.and_then(|_| socket.set_nonblocking(false));
    prepared.map_err(|error| Error::system("set up the launcher's socket", error))?;
    Ok(socket)
}

/// Sends one request, and reads its reply. The launcher says nothing unasked.
pub(super) fn ask(mut socket: &UnixStream, request: &str) -> Result<String> {
    let mut reply = String::new();
    let sent = socket.write_all(format!("cmd={request}\n").as_bytes());
    sent.and_then(|()| BufReader::new(socket).read_line(&mut reply))
        .map_err(|error| Error::system("talk to the launcher", error))?;
    let command = request.split(' ').next().unwrap_or_default();
    match field(&reply, "rc") {
        _ if reply.is_empty() => Err(lost(format!("the launcher hung up on `{command}`"))),
        None | Some("0") => Ok(reply),
        Some(_) => {
            let why = field(&reply, "msg").unwrap_or(reply.trim()).replace('_', " ");
            Err(lost(format!("the launcher refused `{command}`: {why}")))
        }
    }
}

/// Sends `abort`, which has no reply, and waits until the launcher has taken it.
pub(super) fn send_abort(mut socket: &UnixStream, code: u8) {
    if socket.write_all(format!("cmd=abort exitcode={code}\n").as_bytes()).is_ok() {
        ending::wait_until_read(socket.as_fd());
    }
}

impl Client {
    /// Any other launcher would take our own commands for a fault, and end the job.
    fn is_tagwire_run(&self) -> bool {
        self.store.starts_with("tagwire-run-")
    }

    fn ask_for(&self, request: &str, key: &str) -> Result<String> {
        let reply = ask(&self.socket, request)?;
        let absent = || Error::protocol(format_args!("the PMI reply {reply:?}, with no {key}"));
        field(&reply, key).map(str::to_owned).ok_or_else(absent)
    }

    fn place(&self, rank: usize, piece: usize) -> String {
        format!("kvsname={} key=tagwire-{rank}-{piece}", self.store)
    }
}

impl Launcher for Client {
    fn publish(&mut self, address: &Address) -> Result<()> {
        let text = address.to_string();
        for (index, start) in (0..text.len()).step_by(PIECE).enumerate() {
            let rest = &text[start..];
            let (piece, end) = if rest.len() > PIECE { (&rest[..PIECE], MORE) } else { (rest, "") };
            ask(&self.socket, &format!("put {} value={piece}{end}", self.place(self.rank, index)))?;
        }
        ask(&self.socket, "barrier_in")?;
        if let Some(step) = &self.step {
            step.note_start();
        }
        Ok(())
    }

    fn address_of(&mut self, rank: usize) -> Result<Address> {
        let mut text = String::new();
        for index in 0.. {
            let piece = self.ask_for(&format!("get {}", self.place(rank, index)), "value")?;
            text += piece.trim_end_matches(MORE);
            if !piece.ends_with(MORE) {
                break;
            }
        }
        text.parse()
    }

    fn note_loss(&mut self, rank: usize, saw_it_go: bool) {
        let loss = (rank, saw_it_go);
        if self.is_tagwire_run() && self.latest_loss.replace(loss) != Some(loss) {
            // If the launcher has gone, so will we.
            let _ = ask(&self.socket, &format!("lost rank={rank} seen={saw_it_go}"));
        }
    }

    fn watcher(&self) -> Option<Watcher> {
        self.is_tagwire_run().then(|| Watcher(Arc::downgrade(&self.socket)))
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        match &self.step {
            Some(step) => step.leave(),
            None => drop(ask(&self.socket, "finalize")),
        }
    }
}

impl Control for Aborter {
    fn abort(&self, code: u8) {
        let Some(socket) = self.socket.upgrade() else { return };
        send_abort(&socket, code);
        // The launcher hangs up, or kills us, once it has acted. Were we to exit sooner, it might
        // take that for the cause. Ours always answers.
        let _ = socket.set_read_timeout((!self.is_tagwire_run).then_some(ending::GRACE));
        let _ = (&*socket).read_to_end(&mut Vec::new());
    }

    fn reports_aborts(&self) -> bool {
        self.is_tagwire_run
    }
}

fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
}
