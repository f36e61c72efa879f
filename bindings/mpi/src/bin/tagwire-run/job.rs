//! The supervisor: it starts the ranks, serves them, and ends them all when one fails.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::{Pid, getppid, setsid};

use crate::deadlock::Detector;
use crate::options::Options;
use crate::pmi::News;
use crate::rank::Starter;
use crate::roster::Roster;
use crate::verdict::{self, Cause, Verdict};
use crate::{LAUNCHER_FAILED, front, output, pmi, processes};

/// How long the others have, after a rank has failed, to notice and end in their own way.
const TO_NOTICE: Duration = Duration::from_secs(1);
/// How long ranks have to obey a signal before they are killed.
const TO_OBEY: Duration = Duration::from_secs(5);
/// How long the last of the output has, once the ranks have ended and we are told to.
const TO_DRAIN: Duration = Duration::from_secs(1);

enum Event {
    Signal(Signal),
    /// From a rank, which waits until the sender is dropped.
    News(usize, News, Sender<()>),
}

struct Job<'a> {
    options: &'a Options,
    roster: Roster,
    detector: Detector,
    has_started_ranks: bool,
    /// Why we are ending the ranks, once we are.
    cause: Option<Cause>,
    next_signal: Option<(Instant, Signal)>,
    /// The signals that have come from outside, and that can end a rank.
    received: SigSet,
    server: Arc<pmi::Server>,
    /// The threads that write to our outputs, each with the rank that it speaks for or of.
    writers: Vec<(usize, JoinHandle<io::Result<()>>)>,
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
    let mut job = Job::new(options);
    let started = job.start(sender);
    let is_watched = started.is_ok() && job.supervise(&events, front);
    processes::end_descendants(&[]);
    if let Err(error) = started {
        if job.has_started_ranks {
            return Err(io::Error::other(format!("cannot serve {} ranks: {error}", options.ranks)));
        }
        output::report(format_args!("cannot start {}: {error}", options.program.display()));
        return Ok(match error.kind() {
            ErrorKind::NotFound => 127,
            ErrorKind::PermissionDenied => 126,
            _ => LAUNCHER_FAILED,
        });
    }
    if !is_watched {
        return Ok(LAUNCHER_FAILED);
    }
    let (sender, late_signals) = mpsc::channel();
    spawn(move || leave_on_signal(&events, &sender, front))?;
    job.conclude(&late_signals)
}

impl<'a> Job<'a> {
    fn new(options: &'a Options) -> Self {
        Self {
            options,
            roster: Roster::default(),
            detector: Detector::new(options.ranks),
            has_started_ranks: false,
            cause: None,
            next_signal: None,
            received: SigSet::empty(),
            server: Arc::new(pmi::Server::new(options.ranks)),
            writers: Vec::new(),
        }
    }

    fn start(&mut self, events: Sender<Event>) -> io::Result<()> {
        let options = self.options;
        let (starter, mut started) = (Starter::new(options)?, Vec::new());
        for index in 0..options.ranks {
            let (outputs, forwarders) = output::connect(index, options)?;
            let (process, socket) = starter.start(index, outputs)?;
            self.roster.add(process);
            started.push((socket, forwarders));
        }
        starter.finish()?;
        self.has_started_ranks = true;
        // No thread may come before the last fork.
        for (index, (socket, forwarders)) in started.into_iter().enumerate() {
            let (server, events) = (self.server.clone(), events.clone());
            spawn(move || {
                server.serve(&socket, |news| {
                    let (sender, noted) = mpsc::channel();
                    let _ = events.send(Event::News(index, news, sender)).map(|()| noted.recv());
                })
            })?;
            for forwarder in forwarders {
                self.writers.push((index, spawn(move || forwarder.run())?));
            }
        }
        let signals = front::signals();
        spawn(move || {
            while signals.wait().is_ok_and(|signal| events.send(Event::Signal(signal)).is_ok()) {}
        })
        .map(drop)
    }

    /// Returns true once every rank has ended, or false as soon as the front has.
    fn supervise(&mut self, events: &Receiver<Event>, front: Pid) -> bool {
        while getppid() == front {
            if self.roster.running().next().is_none() {
                return true;
            }
            let now = Instant::now();
            if let Some((_, signal)) = self.next_signal.take_if(|&mut (due, _)| due <= now) {
                self.reap();
                self.end_with(signal);
                continue;
            }
            match events.recv_timeout(self.next_signal.map_or(Duration::MAX, |(due, _)| due - now))
            {
                Ok(Event::News(index, news, _noted)) => self.hear(index, news),
                Ok(Event::Signal(signal)) => self.obey(signal),
                Err(_) => {}
            }
        }
        false
    }

    fn obey(&mut self, signal: Signal) {
        match signal {
            Signal::SIGCHLD => self.reap(),
            // The ranks have no controlling terminal, so the gentler signal might not stop them.
            Signal::SIGTSTP => self.signal_all(Signal::SIGSTOP),
            Signal::SIGCONT => self.signal_all(signal),
            _ if is_fatal(signal) => {
                self.received.add(signal);
                self.reap();
                self.cause.get_or_insert(Cause::Signal(signal));
                self.end_with(signal);
            }
            _ => {
                self.received.add(signal);
                self.signal_all(signal);
            }
        }
    }

    fn hear(&mut self, index: usize, news: News) {
        match news {
            News::Finalized => self.roster.note_departure(index),
            News::Lost { rank, saw_it_go } => self.roster.note_loss(index, rank, saw_it_go),
            News::HungUp => self.detector.note_hang_up(index),
            News::Aborted(code) if !self.roster.is_closed() => {
                self.reap();
                self.roster.note_abort(index, code);
                self.cause = Some(Cause::Abort { rank: index, code });
                self.end_with(Signal::SIGTERM);
            }
            News::Blocked(lull, call) if self.cause.is_none() => {
                if let Some(waits) = self.detector.note_blocked(index, lull, &call) {
                    self.cause = Some(Cause::Deadlock(waits));
                    self.end_with(Signal::SIGTERM);
                }
            }
            // The job is already being ended for another cause.
            News::Aborted(_) | News::Blocked(..) => {}
        }
    }

    fn reap(&mut self) {
        while let Some((process, status)) = processes::reap() {
            let Some(index) = self.roster.note_exit(process, status) else { continue };
            self.server.note_exit(index);
            self.detector.note_exit(index);
            if status.success() || self.cause.is_some() {
                continue;
            }
            if !self.options.keeps_going {
                self.cause = Some(Cause::Failure);
                self.next_signal = Some((Instant::now() + TO_NOTICE, Signal::SIGTERM));
            } else if self.roster.running().next().is_some() {
                // A thread says it, since we must not wait for a reader that has stopped reading.
                let writer = spawn(move || {
                    output::report(format_args!(
                        "rank {index} ended with {status}; the others go on"
                    ));
                    Ok(())
                });
                self.writers.extend(writer.map(|writer| (index, writer)));
            }
        }
    }

    fn end_with(&mut self, signal: Signal) {
        self.roster.close();
        self.signal_all(signal);
        self.signal_all(Signal::SIGCONT);
        if !matches!(self.next_signal, Some((_, Signal::SIGKILL))) {
            self.next_signal = Some((Instant::now() + TO_OBEY, Signal::SIGKILL));
        }
    }

    fn signal_all(&self, signal: Signal) {
        for (index, process) in self.roster.running() {
            // A rank that has aborted is on its way out, and has yet to flush its output.
            let has_aborted =
                matches!(self.cause, Some(Cause::Abort { rank, .. }) if rank == index);
            if !(has_aborted && signal == Signal::SIGTERM) {
                // It fails only for a rank that has just ended.
                let _ = killpg(process, signal);
            }
        }
    }

    /// Waits for the last of the output, and gives the verdict.
    fn conclude(mut self, late_signals: &Receiver<Signal>) -> io::Result<u8> {
        let (mut unread, mut lost_output) = (Vec::new(), None);
        for (index, writer) in self.writers {
            match writer.join() {
                // A closed output, as behind `head`, is not our failure. The rank sees its own close.
                Ok(Err(error)) if error.kind() == ErrorKind::BrokenPipe => unread.push(index),
                Ok(Err(error)) => lost_output = Some(error),
                _ => {}
            }
        }
        self.received.extend(late_signals.try_iter());
        let verdict = Verdict::reach(&self.roster, self.cause, &self.received, &unread);
        verdict.lines.iter().for_each(output::report);
        match lost_output {
            Some(error) => {
                Err(io::Error::other(format!("cannot pass on the ranks' output: {error}")))
            }
            None => Ok(verdict.code),
        }
    }
}

/// The last of the output may be stuck behind a reader that has stopped reading.
fn leave_on_signal(events: &Receiver<Event>, late_signals: &Sender<Signal>, front: Pid) {
    for event in events {
        match event {
            Event::Signal(signal) if is_fatal(signal) => {
                let _ = late_signals.send(signal);
                thread::sleep(TO_DRAIN);
                std::process::exit(verdict::code_for(signal).into());
            }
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
