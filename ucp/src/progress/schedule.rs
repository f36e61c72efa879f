//! When the [attendant](super::attendant) looks for its owner, and when it takes a turn.
//!
//! Each wake-up of the helper takes about 14 us from an owner on the same core, and an owner that has
//! to restart the helper's timer loses about 10 us. This policy keeps both rare.

use std::time::{Duration, Instant};

use tagwire_ucs::biased::Presence;
use tagwire_ucs::helper::Next;

/// How often the attendant looks for the owner. All processes tick at once, so that ranks which wait
/// for each other lose that time together.
pub(super) const TICK: Duration = Duration::from_millis(2);
/// An owner that was outside at a tick has left if it does not come in for this long.
pub(super) const ABSENCE: Duration = Duration::from_micros(200);
/// A take-over that found no work was in vain if it is seen to be over within this time: two ticks,
/// and one more for seeing it.
const BRIEF: Duration = Duration::from_millis(6);
/// An owner that keeps calling, but has made no progress for this long, is served all the same.
/// It is longer than the kernel's slowest clock tick, by which the heartbeat goes.
const NEGLECT: Duration = Duration::from_millis(15);
/// How long after a take-over the timer goes on, in a process that is not computing.
const STANDBY: Duration = Duration::from_millis(100);

/// What the attendant reads each time that it runs.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub(super) now: Instant,
    pub(super) until_tick: Duration,
    /// The count of the engine's heartbeat.
    pub(super) beat: u32,
    /// The processor time of the whole process. It costs a system call, so it is read on demand.
    pub(super) cpu_time: fn() -> Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    Wait(Next),
    /// The owner is away.
    Turn,
    /// The owner is calling, and has to wait for this one.
    ForcedTurn,
}

pub(super) struct Schedule {
    is_confirming_absence: bool,
    /// Whether the last take-over was in vain, so that the next needs an absence of a whole tick.
    is_wary: bool,
    /// The heartbeat's count, and since when the owner has not raised it.
    last_beat: (u32, Instant),
    take_over: Option<TakeOver>,
}

/// From the first turn until the owner is seen again.
struct TakeOver {
    began: Instant,
    has_worked: bool,
    /// The process's time at the last tick, unless standby is over.
    cpu_time: Option<Duration>,
    /// The tick that is set only to keep the timer running.
    standby_tick: Option<Instant>,
}

impl Schedule {
    pub(super) fn new(at: Reading) -> Self {
        let last_beat = (at.beat, at.now);
        Self { is_confirming_absence: false, is_wary: false, last_beat, take_over: None }
    }

    /// Decides what to do, having looked for the owner.
    pub(super) fn after_look(&mut self, presence: Presence, at: Reading) -> Step {
        let was_confirming = std::mem::take(&mut self.is_confirming_absence);
        if presence == Presence::Absent {
            let next = self.take_over.as_mut().and_then(|it| it.pass_standby_tick(at));
            return next.map_or(Step::Turn, Step::Wait);
        }
        if let Some(TakeOver { began, has_worked, .. }) = self.take_over.take() {
            self.is_wary = !has_worked && at.now - began < BRIEF;
            self.last_beat.1 = at.now;
        }
        if at.beat != self.last_beat.0 {
            self.last_beat = (at.beat, at.now);
        }
        if at.now - self.last_beat.1 > NEGLECT {
            return Step::ForcedTurn;
        }
        self.is_confirming_absence = presence == Presence::Left && !was_confirming && !self.is_wary;
        Step::Wait(Next::After(if self.is_confirming_absence { ABSENCE } else { at.until_tick }))
    }

    /// Whether a [`Step::Turn`] may leave the engine to the next tick instead of arming it. That
    /// spares the owner's return a wake-up of the helper, and its peers their doorbells.
    pub(super) fn may_poll(&mut self, at: Reading) -> bool {
        self.take_over.as_mut().is_none_or(|take_over| {
            !take_over.has_worked && {
                take_over.check_idle(at);
                take_over.is_on_standby(at)
            }
        })
    }

    /// Decides when to run again after a [`Step::Turn`] that asks for `next`.
    pub(super) fn after_turn(&mut self, next: Next, worked: bool, at: Reading) -> Next {
        let take_over = self.take_over.get_or_insert_with(|| TakeOver {
            began: at.now,
            has_worked: false,
            cpu_time: Some((at.cpu_time)()),
            standby_tick: None,
        });
        take_over.has_worked |= worked;
        if next == Next::Readable { take_over.await_descriptor(at) } else { next }
    }

    /// While forced turns find work, there is one at every tick.
    pub(super) fn after_forced_turn(&mut self, worked: bool, at: Reading) {
        self.last_beat = (at.beat, if worked { self.last_beat.1 } else { at.now });
    }
}

impl TakeOver {
    /// Says when to run again, if this run is a standby tick. Should the descriptor be readable as
    /// well, that next run comes at once.
    fn pass_standby_tick(&mut self, at: Reading) -> Option<Next> {
        self.standby_tick.take().filter(|&due| at.now >= due)?;
        self.check_idle(at);
        Some(self.await_descriptor(at))
    }

    /// Ends standby if the process has been computing since the last tick.
    fn check_idle(&mut self, at: Reading) {
        self.cpu_time = self.cpu_time.and_then(|before| {
            Some((at.cpu_time)()).filter(|now| now.saturating_sub(before) < TICK / 2)
        });
    }

    fn is_on_standby(&self, at: Reading) -> bool {
        self.cpu_time.is_some() && at.now - self.began < STANDBY
    }

    fn await_descriptor(&mut self, at: Reading) -> Next {
        if !self.is_on_standby(at) {
            return Next::Readable;
        }
        self.standby_tick = Some(at.now + at.until_tick);
        Next::ReadableOr(at.until_tick)
    }
}

#[cfg(test)]
mod tests {
    use Presence::{Absent, Inside, Left};

    use super::*;

    const NEXT_TICK: Step = Step::Wait(Next::After(TICK));
    const CONFIRM: Step = Step::Wait(Next::After(ABSENCE));

    /// A schedule, and the reading at each later tick of an idle process whose heartbeat is still.
    fn start() -> (Schedule, impl Fn(u32) -> Reading) {
        let now = Instant::now();
        let first = Reading { now, until_tick: TICK, beat: 0, cpu_time: || Duration::ZERO };
        (Schedule::new(first), move |tick| Reading { now: now + tick * TICK, ..first })
    }

    #[test]
    fn only_a_take_over_in_vain_makes_the_next_wait_a_whole_tick() {
        let (mut schedule, at) = start();
        assert_eq!(schedule.after_look(Left, at(0)), CONFIRM);
        let mut tick = 0;
        for (worked, ticks, then) in
            [(false, 2, NEXT_TICK), (true, 1, CONFIRM), (false, 1, NEXT_TICK), (false, 4, CONFIRM)]
        {
            assert_eq!(schedule.after_look(Absent, at(tick)), Step::Turn);
            schedule.after_turn(Next::Readable, worked, at(tick));
            tick += ticks;
            assert_eq!(schedule.after_look(Left, at(tick)), then);
        }
    }

    #[test]
    fn standby_ticks_run_no_turn_and_come_to_an_end() {
        let (mut schedule, at) = start();
        assert_eq!(schedule.after_turn(Next::Readable, false, at(0)), Next::ReadableOr(TICK));
        for tick in 1..50 {
            assert_eq!(schedule.after_look(Absent, at(tick)), Step::Wait(Next::ReadableOr(TICK)));
        }
        assert_eq!(schedule.after_look(Absent, at(50)), Step::Wait(Next::Readable));
        assert_eq!(schedule.after_look(Absent, at(60)), Step::Turn);
    }

    #[test]
    fn a_readable_descriptor_gets_a_turn_and_computing_ends_standby() {
        let (mut schedule, at) = start();
        schedule.after_turn(Next::Readable, false, at(0));
        assert_eq!(schedule.after_look(Absent, at(0)), Step::Turn);
        schedule.after_turn(Next::Readable, true, at(0));
        let busy = Reading { cpu_time: || TICK, ..at(1) };
        assert_eq!(schedule.after_look(Absent, busy), Step::Wait(Next::Readable));
        assert_eq!(schedule.after_turn(Next::Readable, true, at(2)), Next::Readable);
    }

    #[test]
    fn polling_ends_with_work_computing_or_standby() {
        for (worked, tick, cpu_time) in [
            (true, 1, (|| Duration::ZERO) as fn() -> _),
            (false, 1, || TICK),
            (false, 50, || Duration::ZERO),
        ] {
            let (mut schedule, at) = start();
            assert!(schedule.may_poll(at(0)));
            schedule.after_turn(Next::After(TICK), false, at(0));
            assert!(schedule.may_poll(at(1)));
            schedule.after_turn(Next::After(TICK), worked, at(1));
            assert!(!schedule.may_poll(Reading { cpu_time, ..at(tick) }));
        }
    }

    #[test]
    fn turns_are_forced_while_the_owner_makes_no_progress_and_there_is_work() {
        let (mut schedule, at) = start();
        assert_eq!(schedule.after_look(Inside, at(7)), NEXT_TICK);
        for (tick, worked) in [(8, true), (9, false)] {
            assert_eq!(schedule.after_look(Inside, at(tick)), Step::ForcedTurn);
            schedule.after_forced_turn(worked, at(tick));
        }
        assert_eq!(schedule.after_look(Inside, at(10)), NEXT_TICK);
        assert_eq!(schedule.after_look(Inside, Reading { beat: 1, ..at(30) }), NEXT_TICK);
    }
}
