//! What a case's body is given: its place among the ranks, and a hold on the others.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Child, ExitStatus};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use tagwire::{Address, Allocation, Config, Context, Endpoint, Mode, Worker};

use crate::channel::Channel;
use crate::gpu::{Program, Vendor};
use crate::{Case, Link, Memory};

/// One of a case's processes or threads. Rank 0 is the parent of the others.
pub struct Rank {
    pub(crate) case: Case,
    pub(crate) index: usize,
    /// Rank 0 has one to each other rank, in order. They have one to rank 0.
    pub(crate) channels: Vec<Channel>,
    /// The processes of ranks 1 and up, until they are joined.
    pub(crate) children: RefCell<Vec<Option<Child>>>,
}

impl Rank {
    /// This rank's number, from 0.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The number of ranks.
    pub fn count(&self) -> usize {
        self.case.ranks
    }

    /// The variant's link. `TAGWIRE_TLS` and `TAGWIRE_NET_DEVICES` are set to match.
    pub fn link(&self) -> Link {
        self.case.link
    }

    /// The variant's memory.
    pub fn memory(&self) -> Memory {
        self.case.memory
    }

    /// Starts the runtime of the variant's memory, as the user's program would.
    pub fn program(&self) -> &'static dyn Program {
        self.memory().vendor().expect("a GPU variant").start()
    }

    /// An allocation of the variant's memory that holds `bytes`.
    pub fn allocate(&self, bytes: &[u8]) -> Allocation<u8> {
        self.load_double();
        Allocation::from_slice(self.memory().memory_type(), bytes).unwrap()
    }

    /// A new context.
    pub fn context(&self) -> Context {
        self.load_double();
        Context::new().unwrap()
    }

    /// A new worker and its endpoint to the other of two ranks. Both must call it.
    pub fn pair(&self) -> (Worker, Endpoint) {
        let worker = self.context().worker().unwrap();
        let peer = self.connect(&worker);
        (worker, peer)
    }

    /// A context whose workers move only inside their calls, so that a case can stall them.
    pub fn manual_context(&self) -> Context {
        self.load_double();
        let mut config = Config::from_env().unwrap();
        config.set("TAGWIRE_PROGRESS", "manual").unwrap();
        Context::with_config(config).unwrap()
    }

    /// A worker of a [manual context](Self::manual_context).
    pub fn manual_worker(&self) -> Worker {
        self.manual_context().worker().unwrap()
    }

    /// As [`pair`](Self::pair), with a [manual worker](Self::manual_worker).
    pub fn manual_pair(&self) -> (Worker, Endpoint) {
        let worker = self.manual_worker();
        let peer = self.connect(&worker);
        (worker, peer)
    }

    /// An endpoint to the other of two ranks. Both must call it.
    pub fn connect<M: Mode>(&self, worker: &Worker<M>) -> Endpoint<M> {
        let peer = worker.connect(&self.addresses(worker)[1 - self.index]).unwrap();
        // Neither worker may end before the other has found it.
        self.barrier();
        peer
    }

    /// Every rank's address. All must call it.
    pub fn addresses<M: Mode>(&self, worker: &Worker<M>) -> Vec<Address> {
        let texts = self.gather(worker.address().to_string().as_bytes());
        texts.iter().map(|text| str::from_utf8(text).unwrap().parse().unwrap()).collect()
    }

    /// Every rank's `bytes`. All must call it.
    pub fn gather(&self, bytes: &[u8]) -> Vec<Vec<u8>> {
        if self.index > 0 {
            self.tell(0, bytes);
            return (0..self.count()).map(|_| self.hear(0)).collect();
        }
        let mut all = vec![bytes.to_vec()];
        all.extend(self.channels.iter().map(Channel::receive));
        for channel in &self.channels {
            all.iter().for_each(|bytes| channel.send(bytes));
        }
        all
    }

    /// Waits for all ranks, without calling any worker.
    pub fn barrier(&self) {
        self.gather(&[]);
    }

    /// Waits for all ranks, making progress on `worker`.
    pub fn barrier_with<M: Mode>(&self, worker: &Worker<M>) {
        let tell_all = || self.channels.iter().for_each(|channel| channel.send(&[]));
        if self.index > 0 {
            tell_all();
        }
        for channel in &self.channels {
            self.progress_until(worker, || channel.is_readable());
            channel.receive();
        }
        if self.index == 0 {
            tell_all();
        }
    }

    /// Makes progress on `worker` until `is_done`, leaving the processor to others when idle.
    pub fn progress_until<M: Mode>(&self, worker: &Worker<M>, mut is_done: impl FnMut() -> bool) {
        while !is_done() {
            if !worker.progress() {
                std::thread::yield_now();
            }
        }
    }

    /// Sends `bytes` over the side channel, which joins rank 0 to each other rank.
    pub fn tell(&self, other: usize, bytes: &[u8]) {
        self.channel(other).send(bytes);
    }

    /// Waits for what `other` tells.
    pub fn hear(&self, other: usize) -> Vec<u8> {
        self.channel(other).receive()
    }

    /// Whether [`hear`](Self::hear) would return at once.
    pub fn can_hear(&self, other: usize) -> bool {
        self.channel(other).is_readable()
    }

    /// The process of `other`. This and the calls below are for rank 0.
    pub fn pid(&self, other: usize) -> Pid {
        Pid::from_raw(self.children.borrow()[other - 1].as_ref().expect("not joined").id() as _)
    }

    /// Stops `other`, and waits until it has stopped.
    pub fn stop(&self, other: usize) {
        kill(self.pid(other), Signal::SIGSTOP).unwrap();
        waitid(Id::Pid(self.pid(other)), WaitPidFlag::WSTOPPED).unwrap();
    }

    /// Lets a stopped rank go on.
    pub fn resume(&self, other: usize) {
        kill(self.pid(other), Signal::SIGCONT).unwrap();
    }

    /// Kills `other`, and waits until it is gone.
    pub fn kill(&self, other: usize) {
        kill(self.pid(other), Signal::SIGKILL).unwrap();
        self.join(other);
    }

    /// Waits for `other` to exit. A rank that the body does not join must exit with success.
    pub fn join(&self, other: usize) -> ExitStatus {
        self.children.borrow_mut()[other - 1].take().expect("not joined").wait().unwrap()
    }

    fn channel(&self, other: usize) -> &Channel {
        assert!((self.index == 0) != (other == 0), "one end must be rank 0");
        &self.channels[other.saturating_sub(1)]
    }

    /// It must be there before Tagwire looks for a HIP runtime, or an installed one would win.
    fn load_double(&self) {
        if let Some(vendor @ Vendor::Simulated(_)) = self.memory().vendor() {
            vendor.start();
        }
    }
}

/// Runs `child` in a forked child, and gives the status that `waitpid` reports.
pub fn in_forked_child(child: impl FnOnce()) -> i32 {
    let mut status = 0;
    // SAFETY: the child runs the closure and leaves without returning.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(catch_unwind(AssertUnwindSafe(child)).is_err().into()),
            child => assert_eq!(libc::waitpid(child, &raw mut status, 0), child),
        }
    }
    status
}
