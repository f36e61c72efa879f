//! This rank's worker, its links to the other ranks, and whether each has left or died.
//!
//! Every rank here is a rank in the world.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};

use rustc_hash::FxHashMap;
use tagwire::{ActiveMessage, Context, Error, Request, Result, Shared, SharedWorker, WorkerId};
use tagwire_ucs::lock;
use tagwire_ucs::sys::fork::Origin;

use crate::collective::Ledgers;
use crate::error::{is_loss, lost};
use crate::launcher::{Launcher, Seat};
use crate::memory::ScratchPool;
use crate::names::Names;
use crate::notice::{self, Notice};
use crate::tag;

/// Progress calls that take in what has arrived. The number is bounded, since a peer may never stop
/// sending.
const CATCH_UP_POLLS: usize = 8;

thread_local! {
    /// Whether this thread is in the handler of notices, and so must not wait for that.
    static IS_HEARING: Cell<bool> = const { Cell::new(false) };
}

pub(crate) type Endpoint = tagwire::Endpoint<Shared>;

/// What all the communicators of one rank share.
pub(crate) struct Peers {
    /// First, so that the launcher hears of our leaving before a peer can fail because of it.
    launcher: Mutex<Box<dyn Launcher>>,
    pub(crate) worker: SharedWorker,
    pub(crate) context: Context,
    pub(crate) rank: usize,
    pub(crate) names: Arc<Names>,
    pub(crate) ledgers: Ledgers,
    pub(crate) scratch: ScratchPool,
    /// Check it before taking any lock, which in a forked child may never be free.
    pub(crate) origin: Origin,
    has_failed: AtomicBool,
    all: Box<[Peer]>,
    ranks: Mutex<FxHashMap<WorkerId, usize>>,
    /// Whether we have sent ourselves a message since our last [`Notice::Marker`].
    has_unmarked_send: AtomicBool,
    markers_in_flight: AtomicUsize,
}

#[derive(Default)]
struct Peer {
    /// The only endpoint used for this peer, so that notices and messages stay in order.
    endpoint: OnceLock<Endpoint>,
    /// The send of our `Hello`. It is boxed because most peers of a large job never get one.
    hello: Mutex<Option<Box<Sent>>>,
    standing: AtomicU8,
}

type Sent = Request<&'static str, Shared>;

/// The last that a peer has told us of itself.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Silent,
    Greeted,
    Finished,
    Failed,
}

impl Peer {
    fn standing(&self) -> Standing {
        let all = [Standing::Silent, Standing::Greeted, Standing::Finished, Standing::Failed];
        all[usize::from(self.standing.load(SeqCst))]
    }

    fn set_standing(&self, standing: Standing) {
        self.standing.store(standing as u8, SeqCst);
    }
}

impl Peers {
    pub(crate) fn join(context: &Context, seat: Seat) -> Result<Arc<Self>> {
        let (worker, Seat { rank, size, mut launcher }) = (context.shared_worker()?, seat);
        let names = Arc::new(Names::new(size, launcher.watcher()));
        names.note_worker(rank, worker.id());
        worker.set_dialect(names.clone());
        launcher.publish(&worker.address())?;
        let peers = Arc::new(Self {
            launcher: Mutex::new(launcher),
            worker,
            context: context.clone(),
            rank,
            names,
            ledgers: Ledgers::default(),
            scratch: ScratchPool::default(),
            origin: Origin::here(),
            has_failed: false.into(),
            all: (0..size).map(|_| Peer::default()).collect(),
            ranks: Mutex::default(),
            has_unmarked_send: false.into(),
            markers_in_flight: 0.into(),
        });
        let weak = Arc::downgrade(&peers);
        peers.worker.on_message(notice::HANDLER, move |message| {
            IS_HEARING.set(true);
            weak.upgrade().and_then(|peers| peers.hear(&message));
            IS_HEARING.set(false);
        });
        Ok(peers)
    }

    /// Has the other ranks take our leaving for a death.
    pub(crate) fn note_failure(&self) {
        self.has_failed.store(true, Relaxed);
    }

    pub(crate) fn size(&self) -> usize {
        self.all.len()
    }

    /// The endpoint to `rank`, which is made on first use.
    #[inline]
    pub(crate) fn endpoint(&self, rank: usize) -> Result<&Endpoint> {
        self.link(rank).map_err(|error| self.explain(rank, error))
    }

    /// As [`endpoint`](Self::endpoint), where a failure need not reach the program.
    #[inline]
    pub(crate) fn link(&self, rank: usize) -> Result<&Endpoint> {
        self.all[rank].endpoint.get().map_or_else(|| self.connect(rank), Ok)
    }

    /// The endpoint to `rank`, for one of the program's own messages.
    #[inline]
    pub(crate) fn destination(&self, rank: usize) -> Result<&Endpoint> {
        if rank == self.rank {
            self.has_unmarked_send.store(true, SeqCst);
        }
        self.endpoint(rank)
    }

    /// Whether a message that we have sent ourselves may still be on its way.
    ///
    /// A send's completion does not tell: it can come before the arrival, or only with a receive.
    pub(crate) fn is_sending_to_self(&self) -> Result<bool> {
        // Counted first, so that another thread sees either the send or its marker.
        self.markers_in_flight.fetch_add(1, SeqCst);
        let is_unmarked = self.has_unmarked_send.swap(false, SeqCst);
        if is_unmarked && self.tell(self.rank, &Notice::Marker).is_some() {
            self.catch_up();
        } else {
            self.markers_in_flight.fetch_sub(1, SeqCst);
        }
        Ok(self.markers_in_flight.load(SeqCst) > 0 && self.is_running(self.rank)?)
    }

    /// The rank of a worker that has sent us a message. Its `Hello`, which names the rank, came
    /// first.
    pub(crate) fn rank_of(&self, sender: WorkerId) -> Option<usize> {
        self.origin.check().ok()?;
        let known = || lock(&self.ranks).get(&sender).copied();
        known().or_else(|| {
            self.catch_up();
            known()
        })
    }

    /// Takes in the notices that have come.
    pub(crate) fn catch_up(&self) {
        for _ in 0..CATCH_UP_POLLS {
            if !self.worker.progress() {
                break;
            }
        }
        // Another thread may be in the middle of one. No handler runs in the other three cases.
        let may_wait = !IS_HEARING.get() && !std::thread::panicking() && self.origin.is_here();
        while may_wait && self.worker.has_handlers_due() {
            if !self.worker.progress() {
                std::thread::yield_now();
            }
        }
    }

    /// Sends `notice` without waiting. A peer that it cannot reach needs none.
    pub(crate) fn tell(&self, rank: usize, notice: &Notice) -> Option<Sent> {
        self.link(rank).ok().map(|endpoint| self.send(endpoint, notice))
    }

    /// Whether more can come from `rank`. It is an error if that rank is known to have died.
    pub(crate) fn is_running(&self, rank: usize) -> Result<bool> {
        let probe = |endpoint| self.worker.try_probe(tag::NOTHING.from(endpoint));
        let probed = self.link(rank).and_then(probe).inspect_err(|_| self.catch_up());
        match (probed, self.all[rank].standing()) {
            (_, Standing::Failed) => Err(self.explain(rank, lost("its link has ended"))),
            (_, Standing::Finished) => Ok(false),
            (Ok(_), _) => Ok(true),
            // It left before it had a link to us, so the missing `Goodbye` does not mean that it
            // died.
            (Err(error), Standing::Silent) if is_loss(&error) => Ok(false),
            (Err(error), _) => Err(self.explain(rank, error)),
        }
    }

    /// Names `rank` in an error of an operation with it.
    #[cold]
    pub(crate) fn explain(&self, rank: usize, error: Error) -> Error {
        // The helper thread may have seen the link end, and left the `Goodbye` before it for us.
        self.catch_up();
        if !is_loss(&error) {
            return error;
        }
        self.note_loss(rank);
        match self.all[rank].standing() {
            Standing::Finished => lost(format!("rank {rank} has already finished")),
            Standing::Failed => lost(format!("rank {rank} has failed")),
            Standing::Greeted => lost(format!("rank {rank} has died: {error}")),
            Standing::Silent => lost(format!("rank {rank} is gone or out of reach: {error}")),
        }
    }

    /// Tells the launcher that one of the program's calls fails for want of `rank`, so that it
    /// blames the right one.
    pub(crate) fn note_loss(&self, rank: usize) {
        if self.origin.is_here() {
            let saw_it_go = self.all[rank].standing() != Standing::Silent;
            self.names.without_watcher(|| lock(&self.launcher).note_loss(rank, saw_it_go));
        }
    }

    #[cold]
    fn connect(&self, rank: usize) -> Result<&Endpoint> {
        // A forked child shares its parent's connection to the launcher, but has none of its threads.
        self.origin.check()?;
        // The peer may have connected first, sent messages and exited. Its link is then the one to
        // use.
        let its_call = || {
            self.catch_up();
            self.all[rank].endpoint.get()
        };
        if let Some(endpoint) = its_call() {
            return Ok(endpoint);
        }
        let address = self.names.without_watcher(|| lock(&self.launcher).address_of(rank))?;
        match self.worker.connect(&address) {
            Ok(endpoint) => Ok(self.adopt(rank, endpoint)),
            Err(error) => its_call().ok_or(error),
        }
    }

    fn adopt(&self, rank: usize, endpoint: Endpoint) -> &Endpoint {
        let peer = &self.all[rank];
        peer.endpoint.get_or_init(|| {
            self.names.note_worker(rank, (&endpoint).into());
            *lock(&peer.hello) = Some(Box::new(self.send(&endpoint, &Notice::Hello)));
            endpoint
        })
    }

    fn send(&self, endpoint: &Endpoint, notice: &Notice) -> Sent {
        endpoint.isend_active(notice::HANDLER, &notice.encode(self.rank), "")
    }

    fn hear(&self, message: &ActiveMessage<Shared>) -> Option<()> {
        let (rank, notice) = Notice::decode(&message.header)?;
        let peer = self.all.get(rank)?;
        match notice {
            Notice::Hello => {
                peer.set_standing(Standing::Greeted);
                let sender = message.payload.envelope().sender;
                lock(&self.ranks).insert(sender, rank);
                self.names.note_worker(rank, sender);
                self.adopt(rank, message.payload.reply_endpoint().ok()?);
            }
            Notice::Goodbye { has_failed: false } => peer.set_standing(Standing::Finished),
            Notice::Goodbye { has_failed: true } => peer.set_standing(Standing::Failed),
            Notice::Marker => _ = self.markers_in_flight.fetch_sub(1, SeqCst),
            Notice::Wake => {}
            Notice::Question { context, sequence } => {
                let position = self.ledgers.position(context, sequence);
                self.tell(rank, &Notice::Answer { context, position });
            }
            Notice::Answer { context, position } => self.ledgers.get(context)?.note(rank, position),
            Notice::Failure { context, sequence, error } => {
                self.ledgers.get(context)?.fail(sequence, error);
            }
        }
        Some(())
    }
}

impl Drop for Peers {
    fn drop(&mut self) {
        if !self.origin.is_here() {
            // A forked child must not speak for its parent.
            let alone = Mutex::new(Seat::alone().launcher);
            return std::mem::forget(std::mem::replace(&mut self.launcher, alone));
        }
        let has_failed = self.has_failed.load(Relaxed) || std::thread::panicking();
        let mut owed = Vec::new();
        for (rank, peer) in self.all.iter().enumerate() {
            if rank != self.rank && (has_failed || peer.endpoint.get().is_some()) {
                let goodbye = self.tell(rank, &Notice::Goodbye { has_failed });
                owed.extend(lock(&peer.hello).take().zip(goodbye));
            }
        }
        self.catch_up();
        for (mut hello, goodbye) in owed {
            // A peer that has not got our `Hello` expects no `Goodbye`, and a failing rank should
            // not wait for it.
            if hello.is_complete() && !has_failed {
                let _ = goodbye.wait();
            }
        }
    }
}
