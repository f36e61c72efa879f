//! Noticing that a blocking call has waited long: the warning, and news for a deadlock detector.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::{Launch, Mode, Worker};
use crate::engine::{Engine, Marks, Token};
use crate::report::{Age, Call, Dialect, Wait};

/// The longest time between two looks at a call that has waited long.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// One blocking call with no time-out, from the first time that it is about to sleep.
#[derive(Default)]
pub struct LongWait(Option<Record>);

struct Record {
    since: Instant,
    next_look: Instant,
    interval: Duration,
    has_warned: bool,
    lull: Option<Lull>,
}

/// A stretch of a call in which no tagged message has arrived or been matched, and nothing has
/// been in flight. A binding's active messages do not end it.
struct Lull {
    /// No other of this process has the same.
    number: u64,
    census: (u64, [usize; 4]),
    /// All that we had sent by its start lies before these.
    marks: Marks,
}

impl<M: Mode> Worker<M> {
    /// Has reports and warnings use the names of a binding.
    #[doc(hidden)]
    pub fn set_dialect(&self, dialect: Arc<dyn Dialect>) {
        self.enter(|state| state.engine().set_dialect(dialect));
    }

    /// Looks at a blocking call if that is due, and says when it next is, if it ever is.
    /// The caller has just made progress and found nothing.
    #[doc(hidden)]
    pub fn check_long_wait(
        &self,
        LongWait(record): &mut LongWait,
        call: &dyn Fn() -> Call,
    ) -> Option<Instant> {
        let now = Instant::now();
        let record = match record {
            Some(record) => record,
            None => record.insert(Record::new(now, self.enter(|it| it.engine().hang_after())?)?),
        };
        if now >= record.next_look {
            self.look(record, now, &call());
            record.next_look = now + record.interval;
        }
        Some(record.next_look)
    }

    #[cold]
    fn look(&self, record: &mut Record, now: Instant, call: &Call) {
        let dialect = self.enter(|state| state.engine().dialect());
        let watcher = dialect.filter(|dialect| dialect.is_watched());
        if record.has_warned && watcher.is_none() {
            return;
        }
        let (wait, lull) = self.enter(|state| {
            let engine = state.engine();
            let wait = engine.describe_wait(call);
            let lull = watcher.as_ref().and_then(|_| record.follow_lull(engine, &wait));
            (wait, lull)
        });
        // A message that has only just come may be about to meet another thread's receive.
        if !record.has_warned && wait.is_suspect(record.interval / 2) {
            record.has_warned = true;
            let (worker, waited) = (wait.worker(), Age(now - record.since));
            tagwire_ucs::warn(format_args!("{worker} has waited {waited} in {wait}"));
        }
        if let Some((watcher, lull)) = watcher.zip(lull) {
            watcher.tell_watcher(lull, &wait.to_string());
        }
    }
}

impl Launch {
    pub(super) fn token(self) -> Option<Token> {
        if let Self::Pending(token) = self { Some(token) } else { None }
    }
}

impl Record {
    fn new(now: Instant, hang_after: Duration) -> Option<Self> {
        let (next_look, interval) = (now.checked_add(hang_after)?, hang_after.min(LOOK_INTERVAL));
        Some(Self { since: now, next_look, interval, has_warned: false, lull: None })
    }

    /// The number of the current lull, if there is one and the peers' hosts have all that we sent
    /// before it.
    fn follow_lull(&mut self, engine: &mut Engine, wait: &Wait) -> Option<u64> {
        static LULLS: AtomicU64 = AtomicU64::new(0);
        let earlier = self.lull.take();
        let census = (engine.unexpected_so_far(), wait.census()?);
        let lull =
            self.lull.insert(earlier.filter(|lull| lull.census == census).unwrap_or_else(|| {
                Lull { number: LULLS.fetch_add(1, Relaxed), census, marks: engine.marks() }
            }));
        engine.is_delivered_until(&lull.marks).then_some(lull.number)
    }
}
