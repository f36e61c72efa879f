//! Non-blocking collectives, and calls from several threads, on four ranks.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};
use std::thread;
use std::time::Duration;

use libtest_mimic::Trial;
use tagwire_mpi::op::{Max, Sum};
use tagwire_mpi::tagwire::buffer::After;
use tagwire_mpi::{ANY_SOURCE, Error, ErrorKind, Result, World};
use tagwire_tests::gpu::Vendor;

use crate::harness::{Job, case, on_every_link, roles};

roles!(
    many_are_in_flight,
    collectives_are_futures,
    an_own_operation_runs_in_any_call,
    a_dropped_collective_goes_on,
    a_failed_scope_fails_its_collectives,
    a_panicking_operation_fails_every_rank,
    a_panic_surfaces_at_its_own_collective,
    a_scope_frees_every_buffer_though_a_drop_panics,
    two_threads_await_one_collective,
    a_collective_waits_for_its_fence,
    threads_share_a_world,
    the_driver_needs_no_call,
);

const LARGE: usize = 100_000;

pub(crate) fn trials() -> Vec<Trial> {
    let mut trials = on_every_link("overlap", ROLES, 4);
    // Without the driver, the calls do all the work.
    for &(role, _) in &ROLES[..3] {
        let job = Job::run(4, role).env("TAGWIRE_PROGRESS", "manual");
        trials.push(case(format!("overlap::{role}::manual"), || job.finish().assert_success()));
    }
    trials
}

/// Ranks start the collectives of two communicators in different orders, and wait in a third.
fn many_are_in_flight(world: &World) -> Result<()> {
    let (rank, groups) = (world.rank(), [world.dup()?, world.dup()?]);
    let count = |index: usize| if index.is_multiple_of(9) { LARGE } else { index };
    let start = |group: usize| {
        let sum = move |index| (index, vec![rank + index; count(index)]);
        (0..30)
            .map(sum)
            .map(|(it, ours)| (it, groups[group].iallreduce_in_place(ours, Sum)))
            .collect()
    };
    let sums: [Vec<_>; 2] = [rank % 2, 1 - rank % 2].map(start);
    // A blocking one takes its place in the order.
    assert_eq!(groups[0].sum(1)?, 4);
    for (index, sum) in sums.into_iter().flatten().rev() {
        assert!(sum.wait()? == vec![6 + 4 * index; count(index)]);
    }

    let (ours, mut all, mut top, mut note) = ([rank], [0; 4], [rank], [0u8]);
    world.scope(|scope| {
        scope.irecv(rank ^ 1, 0, &mut note)?;
        let gathered = scope.iallgather(&ours, &mut all);
        scope.iallreduce_in_place(&mut top, Max);
        while !gathered.test() {
            thread::yield_now();
        }
        scope.isend(rank ^ 1, 0, "x").map(drop)
    })?;
    assert_eq!((all, top, note), ([0, 1, 2, 3], [3], *b"x"));

    // Rank 1 does not enter the barrier before rank 0 has given up waiting.
    if rank == 1 {
        world.recv(0, 1, &mut note)?;
    }
    let mut barrier = world.ibarrier();
    if rank == 0 {
        assert!(!barrier.wait_timeout(Duration::from_millis(5)) && !barrier.test());
        world.send(1, 1, "x")?;
    }
    Ok(barrier.wait()?)
}

fn collectives_are_futures(world: &World) -> Result<()> {
    fn sendable<F: Future + Send>(future: F) -> F {
        future
    }
    pollster::block_on(sendable(async {
        let sum = world.iallreduce(vec![1u32; LARGE], vec![0; LARGE], Sum);
        let least = world.iallreduce_in_place(vec![world.rank() + 5; LARGE], usize::min);
        assert!(least.await? == [5; LARGE] && sum.await?.1 == [4; LARGE]);
        let failed = world.ibroadcast(vec![7u8], 4).await.unwrap_err();
        assert_eq!((failed.buffer, failed.error.kind()), (vec![7], ErrorKind::InvalidInput));
        Ok(())
    }))
}

/// Rank 0 is in another call, which can end only once its part of the reduction is done.
fn an_own_operation_runs_in_any_call(world: &World) -> Result<()> {
    let waits: [fn(&World) -> Result<()>; 5] = [
        |world| world.recv(1, 0, &mut [0u8]).map(drop),
        |world| world.recv_vec::<u8>(ANY_SOURCE, 0).map(drop),
        |world| Ok(world.irecv(1, 0, vec![0u8])?.wait().map(drop)?),
        |world| Ok(pollster::block_on(world.irecv(1, 0, vec![0u8])?).map(drop)?),
        |world| {
            while world.try_claim::<u8>(1, 0)?.is_none() {
                thread::yield_now();
            }
            Ok(())
        },
    ];
    let caller = thread::current().id();
    for wait in waits {
        let add = move |a: u64, b: u64| {
            // A call for each element would be slow.
            assert!(a != 0 || thread::current().id() == caller);
            a + b
        };
        let values = (0..LARGE as u64).collect::<Vec<_>>();
        let sum = world.iallreduce_in_place(values.clone(), add);
        if world.rank() == 0 {
            wait(world)?;
        }
        assert!(sum.wait()?.into_iter().eq(values.into_iter().map(|it| 4 * it)));
        if world.rank() == 1 {
            world.send(0, 0, "x")?;
        }
    }
    Ok(())
}

fn a_dropped_collective_goes_on(world: &World) -> Result<()> {
    let ours = Arc::new(vec![1u32; LARGE]);
    let sum = world.iallreduce(ours.clone(), vec![0; LARGE], Sum);
    match world.rank() {
        0 => drop(sum),
        _ => assert!(sum.wait()?.1 == [4; LARGE]),
    }
    world.barrier()?;
    while Arc::strong_count(&ours) > 1 {
        thread::yield_now();
    }
    // One that no other rank joins does not keep this rank from leaving.
    let _unmatched = (world.rank() == 0).then(|| world.iallreduce_in_place(vec![0u8; LARGE], Sum));
    Ok(())
}

/// Rank 3 never joins, so the others are in the middle when rank 0's scope ends.
fn a_failed_scope_fails_its_collectives(world: &World) -> Result<()> {
    for is_panic in [false, true] {
        let (group, mut values) = (world.dup()?, vec![1u32; LARGE]);
        group.barrier()?;
        let run = || {
            group.scope(|scope| {
                let sum = scope.iallreduce_in_place(&mut values, Sum);
                scope.ibarrier();
                match world.rank() {
                    0 if sum.wait_timeout(Duration::from_millis(2)) => unreachable!(),
                    0 if is_panic => resume_unwind(Box::new(())),
                    0 => Err(Error::invalid("on purpose")),
                    _ => Ok(()),
                }
            })
        };
        match (world.rank() < 3).then(|| catch_unwind(AssertUnwindSafe(run))) {
            Some(Ok(outcome)) => {
                let cause =
                    if world.rank() == 0 { "on purpose" } else { "rank 0: it was given up" };
                let error = outcome.unwrap_err();
                assert!(error.to_string().contains(cause), "{error}");
            }
            Some(Err(_)) => assert!(is_panic && world.rank() == 0),
            None => {}
        }
        world.barrier()?;
        assert!(group.barrier().is_err());
    }
    Ok(())
}

fn a_panicking_operation_fails_every_rank(world: &World) -> Result<()> {
    let is_faulty = world.rank() == 0;
    let add = move |a: u8, b: u8| if is_faulty { resume_unwind(Box::new(())) } else { a | b };
    for is_blocking in [true, false] {
        let (group, mut values) = (world.dup()?, vec![0u8; LARGE]);
        let outcome = catch_unwind(AssertUnwindSafe(|| match is_blocking {
            true => group.allreduce_in_place(&mut values, add),
            false => Ok(group.iallreduce_in_place(values, add).wait().map(drop)?),
        }));
        assert!(if is_faulty { outcome.is_err() } else { outcome.unwrap().is_err() });
        assert!(group.barrier().is_err());
    }
    world.barrier()
}

fn a_panic_surfaces_at_its_own_collective(world: &World) -> Result<()> {
    let group = world.dup()?;
    let mut sum = group.iallreduce_in_place(vec![0u8; 9], |_: u8, _| resume_unwind(Box::new(())));
    while !sum.test() {}
    world.barrier()?;
    // A rank may hear of another's failure before its own operation runs.
    let outcome = catch_unwind(AssertUnwindSafe(|| sum.wait()));
    assert!(!matches!(outcome, Ok(Ok(_))) && world.any(outcome.is_err())?);
    Ok(())
}

fn a_scope_frees_every_buffer_though_a_drop_panics(world: &World) -> Result<()> {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            resume_unwind(Box::new(()))
        }
    }
    let (group, mut first, mut second) = (world.dup()?, vec![1u32; LARGE], [1u8]);
    group.barrier()?;
    if world.rank() == 0 {
        let bomb = Bomb;
        let failed = group.scope(|scope| {
            scope.iallreduce_in_place(&mut first, Sum);
            scope.iallreduce_in_place(&mut second, move |a: u8, _| (&bomb, a).1);
            Err::<(), _>(Error::invalid("on purpose"))
        });
        assert!(failed.is_err());
    }
    world.barrier()?;
    assert!(world.rank() == 0 || group.allreduce_in_place(&mut first, Sum).is_err());
    world.barrier()?;
    assert!(world.rank() > 0 || first == [1; LARGE]);
    Ok(())
}

fn two_threads_await_one_collective(world: &World) -> Result<()> {
    let (group, polled) = (world.dup()?, &std::sync::Barrier::new(3));
    if world.rank() > 0 {
        world.barrier()?;
        return group.barrier();
    }
    group.scope(|scope| {
        let pending = scope.ibarrier();
        thread::scope(|threads| {
            for mut pending in [pending.clone(), pending] {
                let mut is_first = true;
                let poll = move |context: &mut Context<'_>| {
                    let polled_once = std::pin::Pin::new(&mut pending).poll(context);
                    if std::mem::take(&mut is_first) {
                        polled.wait();
                    }
                    polled_once
                };
                threads.spawn(move || pollster::block_on(std::future::poll_fn(poll)).unwrap());
            }
            polled.wait();
            world.barrier()
        })
    })
}

fn a_collective_waits_for_its_fence(world: &World) -> Result<()> {
    let gpu = Vendor::SIMULATED.start();
    let stream = gpu.new_stream();
    let kernel = gpu.hold(stream);
    let mut sum =
        world.iallreduce_in_place(After::new(vec![1u8], gpu.fence_of_stream(stream)), Sum);
    assert!(!sum.wait_timeout(Duration::from_millis(5)));
    drop(kernel);
    assert_eq!(sum.wait()?.into_inner(), [4]);
    Ok(())
}

fn threads_share_a_world(world: &World) -> Result<()> {
    const THREADS: u32 = 3;
    const MESSAGES: usize = 40;
    let groups = (0..THREADS).map(|_| world.dup()).collect::<Result<Vec<_>>>()?;
    let (next, received) = ((world.rank() + 1) % 4, AtomicUsize::new(0));
    let work = |(tag, parent): (u32, &tagwire_mpi::Communicator)| {
        // The threads make communicators at the same time, and must not get the same one.
        let group = parent.dup()?;
        for count in 0..MESSAGES {
            let send = world.isend(next, tag, vec![count; count * 100])?;
            assert_eq!(group.sum(tag)?, 4 * tag);
            let (values, status) = world.recv_vec::<usize>(ANY_SOURCE, None)?;
            assert!(values == vec![status.count / 100; status.count]);
            received.fetch_add(status.count / 100, Relaxed);
            send.wait()?;
        }
        Ok::<_, Error>(())
    };
    thread::scope(|threads| {
        for share in (0..).zip(&groups) {
            threads.spawn(move || work(share).unwrap());
        }
    });
    assert_eq!(received.into_inner(), THREADS as usize * (0..MESSAGES).sum::<usize>());
    world.barrier()
}

/// Every rank sleeps on a channel, which only the end of its collective writes to.
fn the_driver_needs_no_call(world: &World) -> Result<()> {
    struct Bell(mpsc::Sender<()>);
    impl Wake for Bell {
        fn wake(self: Arc<Self>) {
            let _ = self.0.send(());
        }
    }
    for count in [1, LARGE, 1, LARGE] {
        let (bell, rung) = mpsc::channel();
        let waker = Waker::from(Arc::new(Bell(bell)));
        let mut sum = world.iallreduce_in_place(vec![1.0; count], Sum);
        let mut poll = || std::pin::Pin::new(&mut sum).poll(&mut Context::from_waker(&waker));
        let mut outcome = poll();
        if outcome.is_pending() {
            rung.recv().unwrap();
            outcome = poll();
        }
        assert!(matches!(outcome, std::task::Poll::Ready(Ok(sums)) if sums == vec![4.0; count]));
    }
    Ok(())
}
