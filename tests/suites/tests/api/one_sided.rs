//! Put, get and atomics. Rank 0 is the target.

use tagwire::buffer::Part;
use tagwire::memory::Region;
use tagwire::{AtomicOp, Endpoint, ErrorKind, MemoryType, RemoteKey, Window, Worker};
use tagwire_tests::{Case, Link, Memory, Rank, assert_same, cases, pattern};

use crate::{LENGTHS, Refusal};

pub(crate) fn cases() -> Vec<Case> {
    let [copies, atomics, counter] = cases![
        puts_and_gets_reach_any_memory,
        atomics_need_an_aligned_word_of_host_memory,
        atomics_from_several_ranks_lose_no_update
    ];
    let rest = crate::over_all_links(cases![
        a_key_opens_only_its_own_bytes,
        each_atomic_gives_the_old_value,
        a_fence_or_a_flush_orders_accesses,
    ]);
    // These need an access that is still in flight when its call returns.
    let by_message = cases![
        unmapping_is_final_even_in_the_middle_of_a_transfer,
        a_fence_outlives_the_cancelled_access_after_it,
        a_flush_does_not_wait_for_later_accesses,
    ];
    let by_message = by_message.map(|case| case.over(&[Link::ShmOnly, Link::Tcp])).concat();
    let any_memory = [copies, atomics].map(|case| case.across(&Link::ALL, &Memory::ALL)).concat();
    let locks = cases![a_peer_that_locks_again_at_once_starves_no_other];
    let locks = locks.map(|case| case.ranks(1).over(&[Link::ShmOnly])).concat();
    [rest, by_message, locks, any_memory, counter.ranks(4).over(&Link::ALL)].concat()
}

const DENIED: ErrorKind = ErrorKind::AccessDenied;

/// Every rank has a window of the variant's memory, and rank 0's is the one that is used.
struct Setup {
    worker: Worker,
    target: Endpoint,
    window: Window,
    key: RemoteKey,
}

fn set_up(rank: &Rank, length: usize) -> Setup {
    set_up_in(&rank.context(), rank, length)
}

fn set_up_in(context: &tagwire::Context, rank: &Rank, length: usize) -> Setup {
    let worker = context.worker().unwrap();
    let window = Window::new(context, rank.memory().memory_type(), length).unwrap();
    let target = worker.connect(&rank.addresses(&worker)[0]).unwrap();
    let key = RemoteKey::from_bytes(&rank.gather(&window.key().to_bytes())[0]).unwrap();
    Setup { worker, target, window, key }
}

fn contents(window: &Window) -> Vec<u8> {
    let mut bytes = vec![0; window.key().region_length() as usize];
    window.read(0, &mut bytes).map(|()| bytes).unwrap()
}

fn puts_and_gets_reach_any_memory(rank: &Rank) {
    let Setup { worker, target, window, key } = set_up(rank, LENGTHS[2] + 10);
    let mut expected = pattern(0, LENGTHS[2] + 10);
    window.write(0, &expected).unwrap();
    rank.barrier();
    for (offset, length) in [0].into_iter().chain(LENGTHS).enumerate() {
        let bytes = pattern(length, length);
        expected[offset..][..length].copy_from_slice(&bytes);
        if rank.index() == 1 {
            target.put(key, offset as u64, &rank.allocate(&bytes)).unwrap();
            let got = target.iget(key, 0, rank.allocate(&vec![0; length + 7])).wait().unwrap();
            assert_same(&got.buffer.to_vec().unwrap(), &expected[..length + 7], length);
        }
    }
    rank.barrier_with(&worker);
    if rank.index() == 0 {
        assert_same(&contents(&window), &expected, "the window");
    }
}

fn a_key_opens_only_its_own_bytes(rank: &Rank) {
    const SIZE: usize = 200_000;
    let Setup { worker, target, window, key } = set_up(rank, SIZE);
    let changed = |index: usize| {
        let mut bytes = key.to_bytes();
        bytes[index] ^= 0x40;
        RemoteKey::from_bytes(&bytes)
    };
    if rank.index() == 1 {
        assert_eq!(changed(0).refusal(), ErrorKind::InvalidInput);
        assert_eq!(RemoteKey::from_bytes(&key.to_bytes()[..19]).refusal(), ErrorKind::InvalidInput);
        // A key that overstates its length gets past our own check, and meets the target's.
        let (guessed, overstated) = (changed(4).unwrap(), changed(19).unwrap());
        for length in [8, 100_000] {
            let last = (SIZE - length + 8) as u64;
            for (key, offset) in [
                (key, last),
                (key, u64::MAX - 7),
                (overstated, last),
                (guessed, 0),
                (window.key(), 0),
            ] {
                let mut bytes = vec![1_u8; length];
                assert_eq!(target.put(key, offset, &bytes).refusal(), DENIED);
                assert_eq!(target.get(key, offset, &mut bytes).refusal(), DENIED);
                assert!(bytes.iter().all(|&byte| byte == 1));
                if length == 8 {
                    assert_eq!(target.atomic(key, offset, AtomicOp::Add(1_u64)).refusal(), DENIED);
                }
            }
        }
        target.put(key, SIZE as u64, "").unwrap();
    }
    rank.barrier_with(&worker);
    assert_same(&contents(&window), &vec![0; SIZE], "the window");
}

fn unmapping_is_final_even_in_the_middle_of_a_transfer(rank: &Rank) {
    const SIZE: usize = 64 << 20;
    let context = rank.context();
    let worker = context.worker().unwrap();
    let peer = rank.connect(&worker);
    for is_put in [true, false] {
        if rank.index() == 1 {
            let key = RemoteKey::from_bytes(&rank.hear(0)).unwrap();
            let bytes = vec![1_u8; SIZE];
            let start = bytes.as_ptr();
            let request = if is_put { peer.iput(key, 0, bytes) } else { peer.iget(key, 0, bytes) };
            if !is_put {
                // SAFETY: the request keeps the vector, and only this thread writes to it.
                rank.progress_until(&worker, || unsafe { start.read_volatile() } == 2);
                rank.tell(0, &[]);
                rank.hear(0);
            }
            let failed = request.wait().err().unwrap();
            assert_eq!(failed.error.kind(), DENIED);
            assert!(!failed.buffer.contains(&3));
            assert_eq!(peer.put(key, 0, "late").refusal(), DENIED);
            rank.barrier_with(&worker);
            continue;
        }
        let mut memory = vec![2_u8; SIZE];
        let start = memory.as_mut_ptr();
        // SAFETY: the vector outlives the registration, and only this thread makes progress.
        let (region, first) =
            unsafe { (Region::new(start, SIZE, MemoryType::Host), || start.read_volatile()) };
        let registration = context.register(region).unwrap();
        rank.tell(1, &registration.key().to_bytes());
        rank.progress_until(&worker, || if is_put { first() == 1 } else { rank.can_hear(1) });
        drop(registration);
        memory.fill(3);
        if !is_put {
            rank.hear(1);
            rank.tell(1, &[]);
        }
        rank.barrier_with(&worker);
        assert_same(&memory, &vec![3; SIZE], "the memory after unmapping");
    }
}

fn each_atomic_gives_the_old_value(rank: &Rank) {
    use AtomicOp::*;
    let Setup { worker, target, window, key } = set_up(rank, 16);
    let steps: [(AtomicOp<u32>, u32); 8] = [
        (Swap(0b1100), 0),
        (And(0b0110), 0b1100),
        (Or(0b0101), 0b0100),
        (Xor(0b0011), 0b0101),
        (CompareSwap { expected: 7, new: 1 }, 6),
        (CompareSwap { expected: 6, new: u32::MAX }, 6),
        (Add(3), u32::MAX),
        (Add(0), 2),
    ];
    if rank.index() == 1 {
        for (index, (operation, old)) in steps.into_iter().enumerate() {
            assert_eq!(target.atomic(key, 0, operation).unwrap(), old);
            let wide = u64::from(old) + (u64::from(index == 7) << 32);
            assert_eq!(target.atomic(key, 8, operation.widen()).unwrap(), wide);
        }
    }
    rank.barrier_with(&worker);
    if rank.index() == 0 {
        // The narrow word's carry has gone nowhere.
        assert_eq!([0, 4].map(|offset| window.atomic(offset, Add(0_u32)).unwrap()), [2, 0]);
    }
}

fn atomics_need_an_aligned_word_of_host_memory(rank: &Rank) {
    let Setup { worker, target, window: _window, key } = set_up(rank, 16);
    if rank.index() == 1 {
        assert_eq!(target.atomic(key, 4, AtomicOp::Add(1_u64)).refusal(), DENIED);
        assert_eq!(target.atomic(key, 2, AtomicOp::Add(1_u32)).refusal(), DENIED);
        let aligned = target.atomic(key, 8, AtomicOp::Add(1_u64)).map_err(|error| error.kind());
        assert_eq!(aligned, if rank.memory() == Memory::Host { Ok(0) } else { Err(DENIED) });
    }
    rank.barrier_with(&worker);
}

fn atomics_from_several_ranks_lose_no_update(rank: &Rank) {
    const EACH: usize = 1000;
    let Setup { worker, target, window, key } = set_up(rank, 8);
    let add = AtomicOp::Add(1_u64);
    let tickets: Vec<u64> = if rank.index() == 0 {
        (0..EACH).map(|_| (worker.progress(), window.atomic(0, add).unwrap()).1).collect()
    } else {
        let requests: Vec<_> = (0..EACH).map(|_| target.iatomic(key, 0, add)).collect();
        requests.into_iter().map(|request| request.wait().unwrap().buffer[0]).collect()
    };
    rank.barrier_with(&worker);
    let all = rank.gather(bytemuck::cast_slice(&tickets)).concat();
    let mut all: Vec<u64> = bytemuck::pod_collect_to_vec(&all);
    all.sort_unstable();
    assert!(all.into_iter().eq(0..(rank.count() * EACH) as u64));
}

/// Left alone, a short access would overtake the long one before it.
fn a_fence_or_a_flush_orders_accesses(rank: &Rank) {
    const SIZE: usize = LENGTHS[2];
    let Setup { worker, target, window: _window, key } = set_up(rank, SIZE);
    for round in (0..4).filter(|_| rank.index() == 1) {
        let order = || if round % 2 == 0 { target.fence() } else { target.flush().unwrap() };
        let bytes = pattern(round, SIZE);
        drop(target.iput(key, 0, bytes.clone()));
        order();
        let tail = target.iget(key, SIZE as u64 - 8, vec![0_u8; 8]);
        let whole = target.iget(key, 0, vec![0_u8; SIZE]);
        order();
        target.put(key, SIZE as u64 - 8, &Part(&[0_u8; 9], 1..9)).unwrap();
        assert_eq!(tail.wait().unwrap().buffer, bytes[SIZE - 8..]);
        assert_same(&whole.wait().unwrap().buffer, &bytes, round);
    }
    rank.barrier_with(&worker);
}

fn a_fence_outlives_the_cancelled_access_after_it(rank: &Rank) {
    const SIZE: usize = LENGTHS[2];
    let Setup { worker, target, window: _window, key } =
        set_up_in(&rank.manual_context(), rank, SIZE);
    if rank.index() == 1 {
        drop(target.iput(key, 0, vec![1_u8; SIZE]));
        target.fence();
        assert!(target.iput(key, 0, vec![2_u8]).cancel());
        let mut last = [0_u8];
        target.get(key, SIZE as u64 - 1, &mut last).unwrap();
        assert_eq!(last, [1]);
    }
    rank.barrier_with(&worker);
}

/// The later get is far more than a link holds, so it cannot end in the same progress call.
fn a_flush_does_not_wait_for_later_accesses(rank: &Rank) {
    const LENGTH: usize = 64 << 20;
    let Setup { worker, target, window: _window, key } =
        set_up_in(&rank.manual_context(), rank, LENGTH);
    if rank.index() == 0 {
        return rank.barrier_with(&worker);
    }
    let mut earlier = target.iget(key, 0, vec![0u8; 8]);
    let mut flush = target.iflush();
    let mut later = target.iget(key, 0, vec![0u8; LENGTH]);
    rank.progress_until(&worker, || flush.is_complete());
    assert!(earlier.is_complete() && !later.is_complete());
    later.wait().unwrap();
    rank.barrier_with(&worker);
}

/// One thread drives all three workers, so the hog's unlock and lock always arrive together.
fn a_peer_that_locks_again_at_once_starves_no_other(rank: &Rank) {
    const LOCK: AtomicOp = AtomicOp::CompareSwap { expected: 0, new: 1 };
    let mut config = rank.context().config().clone();
    config.set("TAGWIRE_PROGRESS", "manual").unwrap();
    let context = tagwire::Context::with_config(config).unwrap();
    let workers = [(); 3].map(|()| context.worker().unwrap());
    let window = Window::new(&context, MemoryType::Host, 8).unwrap();
    let [hog, waiter] = [1, 2].map(|it| workers[it].connect(&workers[0].address()).unwrap());
    let start = |peer: &Endpoint, operation| peer.iatomic(window.key(), 0, operation);
    let progress = || workers.iter().for_each(|worker| _ = worker.progress());
    let finish = |mut request: tagwire::Request<Vec<u64>>| {
        while !request.test() {
            progress();
        }
        request.wait().unwrap().buffer[0]
    };
    let unlock_and_lock = || {
        let requests = [AtomicOp::Swap(0), LOCK].map(|operation| start(&hog, operation));
        (0..3).for_each(|_| progress());
        requests
    };

    assert_eq!(finish(start(&hog, LOCK)), 0);
    // The waiter gives up each time, and the hog still gets the lock.
    for _ in 0..3 {
        (0..20).for_each(|_| assert_eq!(finish(start(&waiter, LOCK)), 1));
        assert_eq!(unlock_and_lock().map(finish), [1, 0]);
    }
    let is_handed_over = (0..10_000).any(|_| {
        let hogs = unlock_and_lock();
        let olds = (finish(start(&waiter, LOCK)), hogs.map(finish));
        assert!(matches!(olds, (0, [1, 1]) | (1, [1, 0])), "two holders, or none: {olds:?}");
        olds.0 == 0
    });
    assert!(is_handed_over);

    // A link does not close on an attempt that is waiting for its turn.
    (0..20).for_each(|_| assert_eq!(finish(start(&hog, LOCK)), 1));
    let held = start(&waiter, LOCK);
    drop(waiter);
    assert_eq!(finish(held), 1);
}
