//! Jobs that hang say why, and jobs that only wait say nothing.

use std::io::{BufRead, BufReader};
use std::thread;
use std::time::Duration;

use libtest_mimic::Trial;
use tagwire_mpi::op::Sum;
use tagwire_mpi::tagwire::buffer::After;
use tagwire_mpi::tagwire::internals::ask_process;
use tagwire_mpi::{ANY_SOURCE, ANY_TAG, Result, World, wait_all, wait_any};
use tagwire_tests::gpu::Vendor;

use crate::harness::{Ending, Job, case, roles};

roles!(
    both_send_first,
    tags_differ,
    a_barrier_is_skipped,
    a_later_collective_is_skipped,
    every_kind_of_wait,
    a_rank_is_late,
    a_second_thread_runs,
    a_rank_polls,
    a_collective_waits_for_a_kernel,
    a_rank_sleeps_on_a_message,
);

const HANG_AFTER: &str = "50ms";
/// Several times what the launcher needs with that setting, so that a false alarm would show.
const LONG: Duration = Duration::from_secs(1);
const LARGE: usize = 1 << 20;

/// A role, its number of ranks, and what the launcher must say of each.
const DEADLOCKS: [(&str, &[&str]); 5] = [
    (
        "both_send_first",
        &[
            "waits in send(to 1, tag 7, 1 MiB); unmatched: tag 7 from rank 1",
            "waits in send(to 0, tag 7, 1 MiB); unmatched: tag 7 from rank 0",
        ],
    ),
    (
        "tags_differ",
        &[
            "waits in recv(from 1, tag 3)",
            "waits in recv(from 0, tag 2); unmatched: tag 1 from rank 0",
        ],
    ),
    (
        "a_barrier_is_skipped",
        &[
            "waits in barrier, to hear from rank 1",
            "waits in recv(from 0, tag 0); unmatched: barrier from rank 0",
        ],
    ),
    (
        "a_later_collective_is_skipped",
        &["waits in reduce, to hear from rank 1", "waits in recv(from 0, tag 0)"],
    ),
    (
        "every_kind_of_wait",
        &[
            "waits in recv(from anyone, any tag on communicator 1); not received: tag 9 to rank 1",
            "waits in probe(from anyone, tag 1); unmatched: tag 9 from rank 0",
            "waits in recv(from 0, tag 2), recv(from 1, tag 2)",
            "waits in recv(from 0, tag 3), recv(from 1, tag 3)",
            "waits in probe(from 0, tag 4)",
            "has exited",
        ],
    ),
];

pub(crate) fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for (link, setting, value) in [
        ("shm", "TAGWIRE_TLS", "all"),
        ("tcp", "TAGWIRE_TLS", "self,tcp"),
        ("manual", "TAGWIRE_PROGRESS", "manual"),
    ] {
        for (role, waits) in DEADLOCKS {
            let job = hasty(waits.len(), role).env(setting, value);
            trials.push(case(format!("hangs::{role}::{link}"), || {
                assert_deadlock(&job.finish(), waits)
            }));
        }
    }
    for (role, ranks) in [
        ("a_rank_is_late", 4),
        ("a_second_thread_runs", 2),
        ("a_rank_polls", 2),
        ("a_collective_waits_for_a_kernel", 2),
    ] {
        trials.push(case(format!("hangs::{role}"), move || {
            let ending = hasty(ranks, role).finish();
            ending.assert_success();
            assert_eq!(ending.errors, "");
        }));
    }
    trials.push(case("hangs::the_default_is_ten_seconds", || {
        let ending = Job::run(2, "tags_differ").finish();
        assert_deadlock(&ending, DEADLOCKS[1].1);
        let warnings: Vec<_> = ending.errors.lines().filter(|it| it.contains("warning")).collect();
        let [warning] = warnings[..] else { panic!("{ending:?}") };
        let waited = warning.strip_prefix("tagwire: warning: rank 1 has waited ").unwrap();
        let (seconds, call) = waited.split_once(" s in ").unwrap();
        assert!(seconds.parse::<u32>().unwrap() >= 10, "{warning}");
        assert_eq!(call, "recv(from 0, tag 2); unmatched: tag 1 from rank 0");
    }));
    trials.push(case("hangs::a_rank_answers_in_ranks_and_tags", a_rank_answers_in_ranks_and_tags));
    trials
}

fn hasty(ranks: usize, role: &str) -> Job {
    Job::run(ranks, role).env("TAGWIRE_HANG_AFTER", HANG_AFTER)
}

fn assert_deadlock(ending: &Ending, waits: &[&str]) {
    let lines = waits.iter().enumerate().map(|(rank, wait)| format!("  rank {rank} {wait}\n"));
    let verdict = "tagwire-run: deadlock: no rank can go on, and nothing is in flight\n";
    ending.assert_failed(1, &format!("{verdict}{}", lines.collect::<String>()));
}

fn both_send_first(world: &World) -> Result<()> {
    let (other, mut buffer) = (1 - world.rank(), vec![0u8; LARGE]);
    world.send(other, 7, &buffer)?;
    world.recv(other, 7, &mut buffer).map(drop)
}

fn tags_differ(world: &World) -> Result<()> {
    if world.rank() == 0 {
        world.send(1, 1, &[0u8])?;
        return world.recv(1, 3, &mut [0u8]).map(drop);
    }
    world.recv(0, 2, &mut [0u8])?;
    world.send(0, 3, &[0u8])
}

fn a_barrier_is_skipped(world: &World) -> Result<()> {
    if world.rank() == 1 {
        return world.recv(0, 0, &mut [0u8]).map(drop);
    }
    world.barrier()?;
    world.send(1, 0, &[0u8])
}

/// Both ranks have a driver by then, which does not count as a thread of the program's.
fn a_later_collective_is_skipped(world: &World) -> Result<()> {
    world.ibarrier().wait()?;
    if world.rank() == 1 {
        return world.recv(0, 0, &mut [0u8]).map(drop);
    }
    // Only rank 0 waits for anything, on any link.
    Ok(world.ireduce_in_place(vec![0u8], Sum, 0).wait().map(drop)?)
}

/// Rank 0 is blocked in a receive, while its collective waits for a GPU stream.
fn a_collective_waits_for_a_kernel(world: &World) -> Result<()> {
    if world.rank() == 1 {
        world.sum(0u8)?;
        return world.send(0, 0, "x");
    }
    let gpu = Vendor::SIMULATED.start();
    let (stream, (held, is_held)) = (gpu.new_stream(), std::sync::mpsc::channel());
    // By its name the detector overlooks this thread, as it does a real GPU.
    let kernel = thread::Builder::new().name("tagwire-kernel".into()).spawn(move || {
        let _work = gpu.hold(stream);
        held.send(()).unwrap();
        thread::sleep(LONG);
    });
    is_held.recv().unwrap();
    let sum = world.iallreduce_in_place(After::new(vec![0u8], gpu.fence_of_stream(stream)), Sum);
    world.recv(1, 0, &mut [0u8])?;
    kernel.unwrap().join().unwrap();
    Ok(sum.wait().map(drop)?)
}

fn every_kind_of_wait(world: &World) -> Result<()> {
    let copy = world.dup()?;
    let two = |tag| [0, 1].map(|from| world.irecv(from, tag, vec![0u8]).unwrap());
    match world.rank() {
        0 => {
            let _send = world.isend(1, 9, vec![0u8; LARGE])?;
            copy.recv(ANY_SOURCE, ANY_TAG, &mut [0u8]).map(drop)
        }
        1 => world.probe::<u8>(ANY_SOURCE, 1).map(drop),
        2 => wait_all(two(2)).map(drop),
        3 => wait_any(&mut two(3).into()).map(drop),
        4 => world.probe::<u8>(0, 4).map(drop),
        _ => Ok(()),
    }
}

/// The others hold early messages of the barrier, and then sends that they are waiting for.
fn a_rank_is_late(world: &World) -> Result<()> {
    let be_late = |how: fn()| (world.rank() == 3).then(how);
    be_late(|| thread::sleep(LONG));
    world.barrier()?;
    be_late(|| {
        let start = std::time::Instant::now();
        while start.elapsed() < LONG {}
    });
    let (mut theirs, size) = (vec![0u8; LARGE], world.size());
    let (to, from) = ((world.rank() + 1) % size, (world.rank() + size - 1) % size);
    world.sendrecv(to, 0, &vec![0u8; LARGE], from, 0, &mut theirs).map(drop)
}

/// Both ranks are blocked, until a second thread ends one of them.
fn a_second_thread_runs(world: &World) -> Result<()> {
    if world.rank() == 0 {
        thread::spawn(|| {
            thread::sleep(LONG);
            std::process::exit(0);
        });
    }
    assert!(world.recv(1 - world.rank(), 0, &mut [0u8]).is_err());
    Ok(())
}

/// Rank 0 gives its receive a time-out of its own making.
fn a_rank_polls(world: &World) -> Result<()> {
    if world.rank() == 1 {
        return world.recv(0, 0, &mut [0u8]).map(drop);
    }
    let (mut request, start) = (world.irecv(1, 0, vec![0u8])?, std::time::Instant::now());
    while start.elapsed() < LONG {
        assert!(!request.test());
        thread::sleep(Duration::from_millis(1));
    }
    world.send(1, 0, &[0u8])
}

/// Rank 0 makes no call after it has joined, so no handler tells it who rank 1 is.
fn a_rank_sleeps_on_a_message(world: &World) -> Result<()> {
    if world.rank() == 1 {
        return world.send(0, 5, &vec![0u8; LARGE]);
    }
    println!("{}", std::process::id());
    std::io::stdin().read_line(&mut String::new()).unwrap();
    assert!(world.report().to_string().contains("tag 5 from rank 1, 1 MiB"));
    world.recv(1, 5, &mut vec![0u8; LARGE]).map(drop)
}

fn a_rank_answers_in_ranks_and_tags() {
    let mut job = Job::run(2, "a_rank_sleeps_on_a_message");
    job.0.stdin(std::process::Stdio::piped());
    let (mut launcher, mut line) = (job.start(), String::new());
    BufReader::new(launcher.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    let mut answers = std::iter::repeat_with(|| ask_process(line.trim().parse().unwrap()).unwrap());
    let answer = answers.find(|answer| answer.contains("unmatched")).unwrap();
    let expected = "rank 0\n  unmatched messages: 1\n    tag 5 from rank 1, 1 MiB, for ";
    assert!(answer.starts_with(expected), "{answer}");
    Ending::of(launcher).assert_success();
}
