//! What a small message costs in steady state, counted and never timed.
//!
//! One thread drives both ends of a shared-memory link, so that neither falls idle and the counts do
//! not depend on the scheduler. The rings are those that two processes use. Progress is automatic,
//! but the helper thread is kept busy: to it, an owner that is traced or preempted has left.

#[cfg(target_arch = "x86_64")]
mod instructions;
#[cfg(target_arch = "x86_64")]
mod tracer;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Once, mpsc};
use std::time::Duration;

use tagwire::buffer::{List, Strided};
use tagwire::config::Progress;
use tagwire::{Context, Endpoint, Local, Mode, Transport, Worker};
use tagwire_tests::{Rank, cases};

fn main() {
    let allocations = cases![
        small_messages_allocate_nothing,
        synchronous_sends_allocate_nothing,
        an_active_message_allocates_only_the_header_that_its_handler_is_given,
        a_list_allocates_nothing_for_each_part,
    ];
    let cases = Vec::from(allocations.map(|case| case.ranks(1)));
    #[cfg(target_arch = "x86_64")]
    let cases = [cases, instructions::cases()].concat();
    tagwire_tests::run(cases);
}

/// Two workers, and the buffers that go to and fro between them.
struct Traffic<M: Mode> {
    ends: [Endpoint<M>; 2],
    buffers: [Vec<u8>; 2],
}

impl<M: Mode> Traffic<M> {
    const MESSAGES_PER_ROUND: usize = 6;

    /// Its queues have grown to their working size.
    fn warm(length: usize) -> Self {
        occupy_helper();
        let context = Context::new().unwrap();
        assert_eq!(context.config().progress, Progress::Auto);
        let workers = [(); 2].map(|()| Worker::<M>::new(&context).unwrap());
        let ends = [0, 1].map(|it| workers[it].connect(&workers[1 - it].address()).unwrap());
        let route = ends[0].route("", tagwire::MemoryType::Host).unwrap();
        assert_eq!(route.transport, Transport::Shm);
        let mut traffic = Self { ends, buffers: [vec![1; length], vec![0; length]] };
        traffic.run(20_000);
        assert_eq!(traffic.buffers[1], vec![1; length]);
        traffic
    }

    /// Each way: a blocking pair of calls, a posted request, and a message that comes unexpected.
    fn run(&mut self, rounds: usize) {
        for turn in 0..2 * rounds {
            let (peer, receiver) = (&self.ends[turn % 2], self.ends[1 - turn % 2].worker());
            let [outgoing, mut incoming] = std::mem::take(&mut self.buffers);
            peer.send(1, &outgoing).unwrap();
            receiver.recv(1, &mut incoming).unwrap();

            let receive = receiver.irecv(2, incoming);
            let outgoing = peer.isend(2, outgoing).wait().unwrap().buffer;
            let mut incoming = receive.wait().unwrap().buffer;

            peer.send(3, &outgoing).unwrap();
            receiver.probe(3).unwrap();
            receiver.recv(3, &mut incoming).unwrap();
            self.buffers = [outgoing, incoming];
        }
    }
}

/// Gives the helper thread a job that never ends.
fn occupy_helper() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let (begin, has_begun) = mpsc::channel();
        let job = move || {
            begin.send(()).unwrap();
            std::thread::sleep(Duration::MAX);
        };
        tagwire_ucs::helper::after(Duration::ZERO, job).unwrap();
        has_begun.recv().unwrap();
    });
}

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static COUNTING: Counting = Counting;

struct Counting;

// SAFETY: it is the system's allocator. The provided methods come through `alloc`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn small_messages_allocate_nothing(_: &Rank) {
    fn count<M: Mode>(length: usize) -> usize {
        let at_start = ALLOCATIONS.load(Relaxed);
        let mut traffic = Traffic::<M>::warm(length);
        let before = ALLOCATIONS.load(Relaxed);
        assert!(before > at_start, "the counter works");
        traffic.run(100_000 / Traffic::<M>::MESSAGES_PER_ROUND);
        ALLOCATIONS.load(Relaxed) - before
    }
    for length in [0, 8, 1000, 8192] {
        assert_eq!([count::<Local>(length), count::<tagwire::Shared>(length)], [0, 0]);
    }
}

/// The allocations of one `round`, once it has run often enough for every queue to have grown.
fn allocations_of(mut round: impl FnMut()) -> usize {
    const ROUNDS: usize = 2000;
    (0..ROUNDS).for_each(|_| round());
    let before = ALLOCATIONS.load(Relaxed);
    (0..ROUNDS).for_each(|_| round());
    let count = ALLOCATIONS.load(Relaxed) - before;
    // A tick of the clock may find a table to grow, but no more than that.
    assert!(count % ROUNDS < 10, "{count} allocations in {ROUNDS} rounds");
    count / ROUNDS
}

fn synchronous_sends_allocate_nothing(_: &Rank) {
    for length in [0, 8, 1000] {
        let Traffic { ends: [peer, back], mut buffers } = Traffic::<Local>::warm(length);
        let round = || {
            let [outgoing, incoming] = std::mem::take(&mut buffers);
            let (receive, send) = (back.worker().irecv(1, incoming), peer.isend_sync(1, outgoing));
            let incoming = receive.wait().unwrap().buffer;
            buffers = [send.wait().unwrap().buffer, incoming];
        };
        assert_eq!(allocations_of(round), 0);
    }
}

fn an_active_message_allocates_only_the_header_that_its_handler_is_given(_: &Rank) {
    let Traffic { ends: [peer, back], .. } = Traffic::<Local>::warm(8);
    let (received, mut room) = (Rc::new(Cell::new(None)), [0_u8; 1000]);
    let length = received.clone();
    back.worker().on_message(1, move |message| {
        length.set(Some(message.payload.recv(&mut room).unwrap().length));
    });
    for (header, length) in [(0, 0), (0, 8), (0, 1000), (8, 8), (300, 1000)] {
        let round = || {
            peer.send_active(1, &[7; 300][..header], &[9_u8; 1000][..length]).unwrap();
            while received.take() != Some(length) {
                back.worker().progress();
            }
        };
        assert_eq!(allocations_of(round), usize::from(header > 0));
    }
}

fn a_list_allocates_nothing_for_each_part(_: &Rank) {
    let Traffic { ends: [peer, back], .. } = Traffic::<Local>::warm(8);
    let (matrix, mut room) = ([7_u64; 1024], [0_u64; 512]);
    for (count, most) in [(4, 1), (512, 2)] {
        let list = List(matrix.chunks(2).take(count).map(|pair| &pair[..1]).collect());
        let strided = Strided { buffer: &matrix, start: 0, length: 1, stride: 2, count };
        let mut receive =
            || assert_eq!(back.worker().recv(1, &mut room).unwrap().length, 8 * count);
        assert_eq!(allocations_of(|| peer.send(1, &list).map(|()| receive()).unwrap()), most);
        assert_eq!(allocations_of(|| peer.send(1, &strided).map(|()| receive()).unwrap()), 1);
    }
}
