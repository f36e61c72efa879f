//! Having the worker's reports and warnings speak of ranks, MPI tags and collectives.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tagwire::WorkerId;
use tagwire::report::{Dialect, Subject};
use tagwire_ucs::lock;

use crate::launcher::Watcher;
use crate::notice::{self, Notice};
use crate::{collective, tag};

/// It takes no lock to give a name, as the library's thread may ask at any moment.
pub(crate) struct Names {
    /// Each rank's worker, or zero if we have not met it.
    workers: Box<[AtomicU64]>,
    /// The tag of the latest collective that had to post its receives, whose masks hide its kind.
    collective: AtomicU64,
    watcher: Option<Watcher>,
    /// The watcher shares the launcher's socket, on which two threads must not ask at once.
    conversation: Mutex<()>,
}

impl Names {
    pub(crate) fn new(size: usize, watcher: Option<Watcher>) -> Self {
        let workers = (0..size).map(|_| AtomicU64::new(0)).collect();
        Self { workers, collective: AtomicU64::new(0), watcher, conversation: Mutex::default() }
    }

    /// Runs `talk`, which asks the launcher something, while the watcher does not.
    pub(crate) fn without_watcher<R>(&self, talk: impl FnOnce() -> R) -> R {
        let _alone = lock(&self.conversation);
        talk()
    }

    pub(crate) fn note_worker(&self, rank: usize, worker: WorkerId) {
        if let Some(place) = self.workers.get(rank) {
            place.store(worker.to_bits(), Relaxed);
        }
    }

    #[inline]
    pub(crate) fn note_collective(&self, tag: u64) {
        self.collective.store(tag, Relaxed);
    }
}

impl Dialect for Names {
    fn rank_of(&self, worker: WorkerId) -> Option<usize> {
        self.workers.iter().position(|place| place.load(Relaxed) == worker.to_bits())
    }

    fn read_tag(&self, tag: u64, mask: u64) -> (Subject, u32) {
        let subject = match (tag::is_collective(tag), mask == !0) {
            (false, true) => Subject::Tag(tag::user_part(tag).into()),
            (false, false) => Subject::masked(0, 0),
            (true, is_whole) => {
                let whole = if is_whole { tag } else { self.collective.load(Relaxed) };
                Subject::Collective(collective::name(tag::kind(whole)))
            }
        };
        (subject, tag::context(tag))
    }

    fn overhear(&self, sender: WorkerId, handler: u16, header: &[u8]) {
        if handler == notice::HANDLER
            && let Some((rank, _)) = Notice::decode(header)
        {
            self.note_worker(rank, sender);
        }
    }

    fn is_watched(&self) -> bool {
        self.watcher.is_some()
    }

    fn tell_watcher(&self, lull: u64, wait: &str) {
        if let Some(watcher) = &self.watcher {
            self.without_watcher(|| watcher.tell(lull, wait));
        }
    }
}
