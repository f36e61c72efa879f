//! The supervisor: it starts the ranks, serves them, and ends them all when one fails.

use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::process::Child;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getppid, setsid};

use crate::deadlock::Detector;
use crate::options::Options;
use crate::output::{self, Stream};
use crate::pmi::News;
use crate::roster::Roster;
use crate::{DEADLOCKED, LAUNCHER_FAILED, binding, front, pmi, processes, rank};

/// How long the others have, after a rank has failed, to notice and end in their own way.
const TO_NOTICE: Duration = Duration::from_secs(1);
/// How long ranks have to obey a signal before they are killed.
const TO_OBEY: Duration = Duration::from_secs(5);

enum Event {
    Signal(Signal),
    /// From a rank, which waits until the sender is dropped.
    News(usize, News, Sender<()>),
}

struct Job {
    roster: Roster,
    detector: Detector,
    /// What each rank waited for, if we have ended them for a deadlock.
    deadlock: Option<Vec<String>>,
    next_signal: Option<(Instant, Signal)>,
    server: Arc<pmi::Server>,
    forwarders: Vec<JoinHandle<io::Result<()>>>,
}

/// Runs the whole job, and returns its exit code.
pub(crate) fn run(options: &Options, front: Pid) -> io::Result<u8> {
    // Leave the front's process group: a signal to it must reach us only once, by way of the front.
    setsid()?;
    prctl::set_child_subreaper(true)?;
    // When the front dies, SIGCONT makes us check our parent, even if we are stopped.
    prctl::set_pdeathsig(Signal::SIGCONT)?;
    // We need three descriptors a rank, and each rank three a peer.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);

    let (sender, events) = mpsc::channel();
    let mut job = Job::new(options.ranks);
    let started = job.start(options, sender);
    let is_watched = started.is_ok() && job.supervise(&events, front);
    processes::end_descendants(&[]);
    if let Err(error) = started {
        let (rank, program) = (job.roster.len(), options.program.display());
        output::report(format_args!("cannot start {program} as rank {rank}: {error}"));
        return Ok(match error.kind() {
            ErrorKind::NotFound => 127,
            ErrorKind::PermissionDenied => 126,
            _ => LAUNCHER_FAILED,
        });
    }
    if !is_watched {
        return Ok(LAUNCHER_FAILED);
    }
    spawn(move || leave_on_signal(&events, front))?;
    job.conclude()
}

impl Job {
    fn new(size: usize) -> Self {
        Self {
            roster: Roster::default(),
            detector: Detector::new(size),
            deadlock: None,
            next_signal: None,
            server: Arc::new(pmi::Server::new(size)),
            forwarders: Vec::new(),
        }
    }

    fn start(&mut self, options: &Options, events: Sender<Event>) -> io::Result<()> {
        let plan = options.binds.then(|| binding::plan(options.ranks)).flatten();
        for index in 0..options.ranks {
            let (child, socket) = rank::start(options, index, plan.as_ref().map(|it| it[index]))?;
            let (server, events) = (self.server.clone(), events.clone());
            spawn(move || {
                server.serve(&socket, |news| {
                    let (sender, noted) = mpsc::channel();
                    let _ = events.send(Event::News(index, news, sender)).map(|()| noted.recv());
                })
            })?;
            self.adopt(index, child)?;
        }
        let signals = front::signals();
        spawn(move || {
            while signals.wait().is_ok_and(|signal| events.send(Event::Signal(signal)).is_ok()) {}
        })
        .map(drop)
    }

    fn adopt(&mut self, index: usize, child: Child) -> io::Result<()> {
        let process = Pid::from_raw(child.id().cast_signed());
        if let Some((output, error)) = child.stdout.zip(child.stderr) {
            self.forwarders.push(spawn(move || output::forward(index, output, Stream::Output))?);
            self.forwarders.push(spawn(move || output::forward(index, error, Stream::Error))?);
        }
        self.roster.add(process);
        Ok(())
    }

    /// Returns true once every rank has ended, or false as soon as the front has.
    fn supervise(&mut self, events: &Receiver<Event>, front: Pid) -> bool {
        while getppid() == front {
            if self.roster.running().next().is_none() {
                return true;
            }
            let due =
                self.next_signal.map(|(due, _)| due.saturating_duration_since(Instant::now()));
            match events.recv_timeout(due.unwrap_or(Duration::MAX)) {
                Ok(Event::News(index, news, _noted)) => self.hear(index, news),
                Ok(Event::Signal(Signal::SIGCHLD)) => self.reap(),
                // The ranks have no terminal, so the gentler signal might not stop them.
                Ok(Event::Signal(Signal::SIGTSTP)) => self.signal_all(Signal::SIGSTOP),
                Ok(Event::Signal(signal)) if is_fatal(signal) => self.end_with(signal),
                Ok(Event::Signal(signal)) => self.signal_all(signal),
                Err(_) => {
                    self.roster.begin_culling();
                    if let Some((_, signal)) = self.next_signal.take() {
                        self.end_with(signal);
                    }
                }
            }
        }
        false
    }

    fn hear(&mut self, index: usize, news: News) {
        match news {
            News::Finalized => self.roster.note_finalized(index),
            News::HungUp => self.detector.note_hang_up(index),
            // The job is already being ended for another cause.
            News::Blocked(..) if self.next_signal.is_some() => {}
            News::Blocked(lull, call) => {
                if let Some(waits) = self.detector.note_blocked(index, lull, &call) {
                    self.deadlock = Some(waits);
                    self.end_with(Signal::SIGTERM);
                }
            }
        }
    }

    fn reap(&mut self) {
        while let Some((process, status)) = processes::reap() {
            let Some(index) = self.roster.note_exit(process, status) else { continue };
            self.server.note_exit(index);
            self.detector.note_exit(index);
            if !status.success() && self.next_signal.is_none() {
                self.next_signal = Some((Instant::now() + TO_NOTICE, Signal::SIGTERM));
            }
        }
    }

    fn end_with(&mut self, signal: Signal) {
        self.signal_all(signal);
        self.signal_all(Signal::SIGCONT);
        if !matches!(self.next_signal, Some((_, Signal::SIGKILL))) {
            self.next_signal = Some((Instant::now() + TO_OBEY, Signal::SIGKILL));
        }
    }

    fn signal_all(&self, signal: Signal) {
        // It fails only for a rank that has just ended.
        self.roster.running().for_each(|process| _ = killpg(process, signal));
    }

    /// Waits for the last of the output, and names the deadlock or the rank that failed first.
    fn conclude(mut self) -> io::Result<u8> {
        let outcomes: Vec<_> = self.forwarders.drain(..).flat_map(JoinHandle::join).collect();
        // A closed output, as behind `head`, is not our failure. The ranks see their own pipes
        // close.
        let mut errors = outcomes.into_iter().filter_map(Result::err);
        if let Some(error) = errors.find(|error| error.kind() != ErrorKind::BrokenPipe) {
            return Err(io::Error::other(format!("cannot pass on the ranks' output: {error}")));
        }
        if let Some(waits) = self.deadlock {
            let waits = waits.join("\n  ");
            output::report(format_args!(
                "deadlock: no rank can go on, and nothing is in flight\n  {waits}"
            ));
            return Ok(DEADLOCKED);
        }
        let Some((index, status)) = self.roster.first_failure() else { return Ok(0) };
        output::report(format_args!("rank {index} failed first, with {status}"));
        Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
    }
}

/// The last of the output may be stuck behind a reader that has stopped reading.
fn leave_on_signal(events: &Receiver<Event>, front: Pid) {
    for event in events {
        match event {
            Event::Signal(signal) if is_fatal(signal) => std::process::exit(128 + signal as i32),
            _ if getppid() != front => std::process::exit(LAUNCHER_FAILED.into()),
            _ => {}
        }
    }
}

fn is_fatal(signal: Signal) -> bool {
    matches!(signal, Signal::SIGINT | Signal::SIGTERM | Signal::SIGHUP | Signal::SIGQUIT)
}

fn spawn<R: Send + 'static>(
    body: impl FnOnce() -> R + Send + 'static,
) -> io::Result<JoinHandle<R>> {
    thread::Builder::new().stack_size(128 << 10).spawn(body)
}
