//! The helper thread's job for one engine: notice that its owner has left, and serve it.
//!
//! While the owner keeps calling, the job only looks at the lock's mark, once a [`TICK`]. Once it
//! has the engine it needs no timer: it works while there is work, and otherwise arms the engine and
//! sleeps on its descriptor. The owner's return starts the ticks again.
//!
//! An owner can also keep calling and never make progress, as when it only starts sends or asks
//! whether a request is complete. The job then makes it wait for a turn now and then.
//!
//! [`Schedule`] decides all the timing.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::eventfd::EventFd;
use tagwire_ucs::biased::{Guest, Owner, Turn};
use tagwire_ucs::gpu::blocking;
use tagwire_ucs::helper::{Next, Task};
use tagwire_ucs::sys::{clock, event_fd, exit, fork};
use tagwire_ucs::{Error, Result};
use tagwire_uct::Heartbeat;

use super::inquiry::Listener;
use super::roster::Listing;
use super::schedule::{ABSENCE, Reading, Schedule, Step, TICK};
use crate::engine::Engine;

/// How long an owner that armed the engine has to wake by itself, once the descriptor is readable.
const WAKING: Duration = Duration::from_millis(1);
/// The longest turn, after which other jobs get theirs.
const TURN: Duration = Duration::from_micros(500);
/// How long a turn polls after its last work. The peer's next frame usually comes sooner than a
/// sleep would end.
const LINGER: Duration = Duration::from_micros(30);
/// An engine that has polled the GPU for this many turns in vain is waiting for a long kernel, and
/// gets one turn a tick.
const IDLE_TURNS: u32 = 8;

/// What the biased lock holds.
pub(super) struct Served {
    engine: Engine,
    stage: Stage,
    has_worked: bool,
    has_given_notice: bool,
}

/// How far the attendant has got since the owner was last inside.
#[derive(Clone, Copy)]
enum Stage {
    Fresh,
    /// The owner has armed the engine, and may be asleep on it.
    OwnerArmed,
    /// The descriptor has become readable, which should wake that owner.
    OwnerWaking,
    Serving {
        idle_turns: u32,
    },
}

/// How a turn is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Manner {
    /// The owner is away. Once there is no work, the engine is armed.
    Arming,
    /// The same, but an engine that expects nothing is looked at once and left unarmed.
    Polling,
    /// The turn waits for the owner's call to end, and does not give way to its next.
    Forced,
}

/// The owner's handle on the job. Dropping it ends the job.
pub(super) struct Attendant {
    task: Task,
    notice: Arc<EventFd>,
    _listing: Listing,
    _listener: Option<Arc<Listener>>,
}

/// A descriptor that is readable from when the attendant takes a sleeper's wake-up, until the owner
/// next enters.
pub struct Notice(Arc<EventFd>);

struct Job {
    guest: Guest<Served>,
    notice: Arc<EventFd>,
    heartbeat: Heartbeat,
    schedule: Schedule,
}

impl Attendant {
    pub(super) fn hire(owner: &mut Owner<Served>) -> Result<Self> {
        let notice = event_fd()
            .map(Arc::new)
            .map_err(|error| Error::system("make an event descriptor", error))?;
        let inside = owner.enter(|_| {});
        let (worker, heartbeat) = (inside.engine.address().id(), inside.engine.heartbeat());
        let descriptor = inside.engine.as_fd().try_clone_to_owned();
        let descriptor = descriptor.map_err(|error| Error::system("copy a descriptor", error))?;
        drop(inside);
        let guest = owner.invite();
        let listing = Listing::new(guest.clone());
        let schedule = Schedule::new(read(&heartbeat));
        let mut job = Job { guest, notice: notice.clone(), heartbeat, schedule };
        let task = Task::new(descriptor, next_tick(), move || job.run())?;
        Ok(Self { task, notice, _listing: listing, _listener: Listener::share(worker) })
    }

    pub(super) fn notice(&self) -> Notice {
        Notice(self.notice.clone())
    }

    /// Gives the engine back to its owner, who has just entered.
    #[cold]
    pub(super) fn relieve(&self, served: &mut Served) {
        // A forked child shares the notice with its parent.
        if served.engine.check().is_err() {
            return;
        }
        if let Stage::Serving { .. } = std::mem::replace(&mut served.stage, Stage::Fresh) {
            served.engine.resume_attended(std::mem::take(&mut served.has_worked));
        }
        if std::mem::take(&mut served.has_given_notice) {
            // It was written, so this read succeeds.
            let _ = self.notice.read();
        }
        self.task.run_within(clock::until_next(TICK));
    }
}

impl AsFd for Notice {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Job {
    fn run(&mut self) -> Next {
        match self.schedule.after_look(self.guest.look(), read(&self.heartbeat)) {
            Step::Wait(next) => next,
            Step::Turn => {
                let may_poll = self.schedule.may_poll(read(&self.heartbeat));
                let manner = if may_poll { Manner::Polling } else { Manner::Arming };
                let (next, worked) = self.take_turn(manner);
                self.schedule.after_turn(next, worked, read(&self.heartbeat))
            }
            Step::ForcedTurn => {
                let (next, worked) = self.take_turn(Manner::Forced);
                self.schedule.after_forced_turn(worked, read(&self.heartbeat));
                next
            }
        }
    }

    /// Returns when to run next, and whether there was work.
    fn take_turn(&self, manner: Manner) -> (Next, bool) {
        let is_forced = manner == Manner::Forced;
        let (began, mut worked) = (Instant::now(), false);
        let step = || {
            let Some(mut turn) = self.guest.take(|| is_forced && began.elapsed() < ABSENCE) else {
                return next_tick();
            };
            let next = self.step(&mut turn, manner);
            worked = matches!(turn.stage, Stage::Serving { idle_turns: 0 });
            next
        };
        // A copy submitted during a blocking GPU call would wait for the program's kernels.
        let step = || blocking::turn(step).unwrap_or_else(next_tick);
        let next = exit::turn(|| fork::without_fork(step)).unwrap_or_else(next_tick);
        (next, worked)
    }

    fn step(&self, turn: &mut Turn<'_, Served>, manner: Manner) -> Next {
        let is_forced = manner == Manner::Forced;
        let idle_turns = match turn.stage {
            Stage::Serving { idle_turns } => idle_turns,
            Stage::Fresh if !turn.engine.is_armed() => 0,
            Stage::Fresh if !is_forced => {
                turn.stage = Stage::OwnerArmed;
                return Next::Readable;
            }
            Stage::OwnerArmed if !is_forced => {
                turn.stage = Stage::OwnerWaking;
                return Next::After(WAKING);
            }
            Stage::Fresh | Stage::OwnerArmed | Stage::OwnerWaking => {
                if self.notice.write(1).is_err() {
                    // A filter refuses the call. Without the notice, a sleeper would never wake.
                    return next_tick();
                }
                turn.has_given_notice = true;
                0
            }
        };
        let polls =
            manner == Manner::Polling && !turn.engine.is_armed() && !turn.engine.is_expecting();
        if polls && !turn.engine.look_unattended() {
            turn.stage = Stage::Serving { idle_turns: 1 };
            return next_tick();
        }
        let (worked, is_armed) = serve(turn, is_forced);
        let worked = worked || polls;
        let idle_turns = if worked { 0 } else { idle_turns.saturating_add(1) };
        turn.stage = Stage::Serving { idle_turns };
        turn.has_worked |= worked;
        if turn.is_wanted() || (idle_turns > IDLE_TURNS && turn.engine.polls_gpu()) {
            next_tick()
        } else if is_armed {
            Next::Readable
        } else {
            Next::After(Duration::ZERO)
        }
    }
}

/// Makes progress for one turn. Returns whether anything happened, and whether the engine is armed.
fn serve(turn: &mut Turn<'_, Served>, is_forced: bool) -> (bool, bool) {
    let (began, mut last_work) = (Instant::now(), None);
    while is_forced || !turn.is_wanted() {
        let now = Instant::now();
        let is_lingering = last_work.is_some_and(|at| now - at < LINGER);
        if now - began > TURN {
            break;
        } else if !is_lingering && turn.engine.arm_unattended() {
            return (last_work.is_some(), true);
        } else if !is_lingering || turn.engine.progress_unattended() {
            last_work = Some(Instant::now());
        }
    }
    (last_work.is_some(), false)
}

fn read(heartbeat: &Heartbeat) -> Reading {
    let (now, until_tick) = (Instant::now(), clock::until_next(TICK));
    Reading { now, until_tick, beat: heartbeat.count(), cpu_time: clock::process_time }
}

fn next_tick() -> Next {
    Next::After(clock::until_next(TICK))
}

impl Served {
    pub(super) fn new(engine: Engine) -> Self {
        Self { engine, stage: Stage::Fresh, has_worked: false, has_given_notice: false }
    }

    #[inline(always)]
    pub(super) fn engine(&self) -> &Engine {
        &self.engine
    }

    #[inline(always)]
    pub(super) fn engine_mut(&mut self) -> &mut Engine {
        &mut self.engine
    }
}
