//! How a job ends: who is blamed, what an abort does, and what outlives a failure.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Command, exit};

use libtest_mimic::Trial;
use nix::sys::signal::{Signal, kill, raise};
use nix::unistd::Pid;
use tagwire_mpi::{ANY_SOURCE, World};

use crate::clusters::{self, mpiexec, mpirun};
use crate::harness::{Ending, Job, Role, option};
use crate::launcher::{cases, greet, start_and_greet};

pub(crate) const ROLES: &[Role] = &[
    ("rank_1_ends", rank_1_ends),
    ("rank_1_leaves_early", rank_1_leaves_early),
    ("rank_0_fails_alone", rank_0_fails_alone),
    ("waits_for_a_signal", waits_for_a_signal),
    ("leaves_and_runs_a_script", leaves_and_runs_a_script),
    ("outlives_rank_1", outlives_rank_1),
];

const OBEYS_WITH_99: &str = "trap 'exit 99' TERM; sleep 100 & echo; wait";

pub(crate) fn trials() -> Vec<Trial> {
    let mut trials = cases![
        "endings":
        an_abort_ends_every_rank,
        an_abort_needs_no_launcher,
        a_rank_that_exits_early_is_named,
        a_rank_that_has_finished_is_not_blamed,
        a_signal_from_outside_blames_no_rank,
        a_signal_to_every_process_blames_no_rank,
        ranks_that_handle_a_signal_choose_the_code,
        a_rank_that_obeys_a_signal_is_not_blamed,
        a_job_can_outlive_a_rank
    ];
    trials.extend([
        clusters::with("openmpi", "clusters::abort_under_mpirun", || assert_aborted(mpirun())),
        clusters::with("mpich", "clusters::abort_under_mpiexec", || assert_aborted(mpiexec())),
    ]);
    trials
}

/// Rank 1 ends in the way that `--by` names. The others make no call, and so cannot notice.
fn rank_1_ends() {
    let world = World::init().unwrap();
    if world.rank() != 1 {
        world.send(1, 0, "").unwrap();
        std::thread::sleep(std::time::Duration::from_secs(60));
        return println!("survived");
    }
    for _ in 1..world.size() {
        world.recv(ANY_SOURCE, 0, &mut [0u8; 0]).unwrap();
    }
    eprintln!("last words");
    match option("--by").unwrap().as_str() {
        "abort" => {
            print!("unfinished");
            world.abort(7);
        }
        "abort-with-0" => world.abort(0),
        "signal" => raise(Signal::SIGKILL).unwrap(),
        "panic" => panic!("on purpose"),
        "return" => drop(world),
        _ => {}
    }
    exit(7);
}

/// Runs that role, and checks that no rank outlived rank 1, and that its last words came through.
pub(crate) fn end_rank_1(launcher: Job, way: &str) -> Ending {
    let ending = launcher.playing("rank_1_ends").args(["--by", way]).finish();
    assert!(
        !ending.output.contains("survived") && ending.errors.contains("last words"),
        "{ending:?}"
    );
    ending
}

fn assert_aborted(launcher: Job) {
    end_rank_1(launcher, "abort").assert_failed(7, "rank 1 aborts the job with exit code 7");
}

fn an_abort_ends_every_rank() {
    for launcher in [Job::launcher(3), Job::launcher(3).args(["--keep-going"])] {
        let ending = end_rank_1(launcher, "abort");
        assert_eq!(
            ending.errors,
            "last words\ntagwire-run: rank 1 aborted the job with exit code 7\n"
        );
        assert_eq!((ending.code, &*ending.output), (Some(7), "unfinished"));
    }
    end_rank_1(Job::launcher(3), "abort-with-0").assert_success();
}

fn an_abort_needs_no_launcher() {
    let ending = Job::alone("rank_0_fails_alone").args(["--by", "abort"]).finish();
    assert_eq!((ending.code, &*ending.errors), (Some(7), ""));
}

/// Rank 1 goes with code 0 in the way that `--by` names, and the others then make the `--call`.
fn rank_1_leaves_early() {
    let (world, way) = (World::init().unwrap(), option("--by").unwrap());
    if way == "exit" {
        world.barrier().unwrap();
    }
    match (world.rank(), option("--call").unwrap().as_str()) {
        (1, _) if way == "exit" => exit(0),
        (1, _) => {}
        (_, "recv") => drop(world.recv(1, 0, &mut [0u8]).unwrap()),
        (_, "recv-any") => drop(world.recv(ANY_SOURCE, 0, &mut [0u8]).unwrap()),
        _ => world.barrier().unwrap(),
    }
}

/// With `-k`, no timer ends a rank before it has failed.
fn a_rank_that_exits_early_is_named() {
    for (ranks, call) in [(2, "recv"), (2, "recv-any"), (5, "barrier")] {
        for way in ["return", "exit"] {
            let job = Job::launcher(ranks).args(["-k"]).playing("rank_1_leaves_early");
            let job = job.args(["--by", way, "--call", call]);
            job.finish().assert_failed(101, "tagwire-run: rank 1 exited with code 0 while rank ");
        }
    }
}

/// Rank 0 fails for a reason of its own, once the others have been reaped.
fn rank_0_fails_alone() {
    let world = World::init().unwrap();
    let mut processes = vec![0; world.size()];
    world.allgather(&[std::process::id().cast_signed()], &mut processes).unwrap();
    if world.rank() == 0 {
        while processes[1..].iter().any(|&it| kill(Pid::from_raw(it), None).is_ok()) {
            std::thread::yield_now();
        }
        assert_eq!(option("--by").as_deref(), Some("abort"), "on purpose");
        world.abort(7);
    }
}

/// A rank that panics tries to tell every other, and cannot reach those that it never met.
fn a_rank_that_has_finished_is_not_blamed() {
    let ending = Job::run(8, "rank_0_fails_alone").finish();
    ending.assert_failed(101, "tagwire-run: rank 0 failed first, with exit status: 101\n");
}

/// Each rank waits for the next, so whichever the signal ends first makes another fail.
fn waits_for_a_signal() {
    let world = World::init().unwrap();
    world.barrier().unwrap();
    println!();
    world.recv((world.rank() + 1) % world.size(), 0, &mut [0u8]).unwrap();
}

fn assert_ended_from_outside(ending: &Ending, code: i32, signal: Signal) {
    let verdicts: Vec<_> =
        ending.errors.lines().filter(|it| it.starts_with("tagwire-run")).collect();
    assert_eq!(verdicts, [format!("tagwire-run: the job was ended from outside, by {signal}")]);
    assert_eq!(ending.code, Some(code), "{ending:?}");
}

fn a_signal_from_outside_blames_no_rank() {
    for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGUSR1] {
        let job = Job::run(4, "waits_for_a_signal").env("TAGWIRE_HANG_AFTER", "off");
        let (child, launcher, _) = greet(4, job);
        kill(launcher, signal).unwrap();
        assert_ended_from_outside(&Ending::of(child), 128 + signal as i32, signal);
    }
}

/// A rank gets it first, as it may from a batch system. With `-k` no timer ends the job meanwhile.
fn a_signal_to_every_process_blames_no_rank() {
    let job = Job::launcher(2).args(["-k", "sh", "-c", "echo $$; exec sleep 100"]);
    let (mut child, launcher, lines) = greet(2, job);
    kill(Pid::from_raw(lines[0].parse().unwrap()), Signal::SIGTERM).unwrap();
    let notice = BufReader::new(child.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
    assert!(notice.ends_with("(SIGTERM); the others go on"), "{notice}");
    kill(launcher, Signal::SIGTERM).unwrap();
    assert_ended_from_outside(&Ending::of(child), 143, Signal::SIGTERM);
}

fn ranks_that_handle_a_signal_choose_the_code() {
    let (child, launcher, _) = start_and_greet(2, OBEYS_WITH_99);
    kill(launcher, Signal::SIGTERM).unwrap();
    assert_ended_from_outside(&Ending::of(child), 99, Signal::SIGTERM);
}

fn leaves_and_runs_a_script() {
    drop(World::init().unwrap());
    panic!("{}", Command::new("sh").args(["-c", OBEYS_WITH_99]).exec());
}

fn a_rank_that_obeys_a_signal_is_not_blamed() {
    let (child, launcher, _) = greet(2, Job::run(2, "leaves_and_runs_a_script"));
    kill(launcher, Signal::SIGTERM).unwrap();
    assert_ended_from_outside(&Ending::of(child), 99, Signal::SIGTERM);
}

fn outlives_rank_1() {
    let world = World::init().unwrap();
    let survivors = world.split(usize::from(world.rank() == 1), 0).unwrap();
    if world.rank() == 1 {
        [0, 2].into_iter().for_each(|rank| _ = world.recv(rank, 0, &mut [0u8; 0]).unwrap());
        raise(Signal::SIGKILL).unwrap();
    }
    world.send(1, 0, "").unwrap();
    world.recv(1, 0, &mut [0u8]).unwrap_err();
    // This is longer than a failure otherwise leaves the others.
    std::thread::sleep(std::time::Duration::from_secs(2));
    survivors.barrier().unwrap();
    println!("survived");
}

fn a_job_can_outlive_a_rank() {
    let ending = Job::launcher(3).args(["--keep-going"]).playing("outlives_rank_1").finish();
    ending.assert_failed(137, "rank 1 ended with signal: 9 (SIGKILL); the others go on\n");
    ending.assert_failed(137, "rank 1 failed first");
    assert_eq!(ending.output, "survived\n".repeat(2));
}
