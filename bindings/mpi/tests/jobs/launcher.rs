//! `tagwire-run` as its user sees it.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use libtest_mimic::Trial;
use nix::sys::signal::{SigHandler, Signal, kill, killpg, raise, signal};
use nix::unistd::Pid;
use tagwire_mpi::World;

use crate::harness::{Ending, Job, Role, option, tagwire_run};

pub(crate) const ROLES: &[Role] = &[("rank_1_fails", rank_1_fails), ("joins_twice", joins_twice)];

/// The cases of a group, each a function of that name.
macro_rules! cases {
    ($group:literal: $($name:ident),*) => {
        vec![$(crate::harness::case(concat!($group, "::", stringify!($name)), $name)),*]
    };
}
pub(crate) use cases;

pub(crate) fn trials() -> Vec<Trial> {
    cases![
        "launcher":
        arguments_pass_untouched,
        the_ranks_are_counted_as_for_mpirun,
        only_rank_0_reads_the_input,
        ranks_are_bound_if_there_are_enough_cores,
        the_first_failure_is_named,
        a_failure_ends_the_other_ranks,
        a_rank_that_never_joins_fails_the_others,
        ctrl_c_reaches_each_rank_once,
        nothing_is_left_behind,
        mistakes_are_explained
    ]
}

pub(crate) fn script(ranks: usize, text: &str) -> Job {
    Job::launcher(ranks).args(["sh", "-c", text])
}

pub(crate) fn sorted_lines(ending: &Ending) -> Vec<&str> {
    ending.assert_success();
    let mut lines: Vec<_> = ending.output.lines().collect();
    lines.sort();
    lines
}

/// Starts a job in a process group of its own, as a shell does, and reads a line from each rank.
pub(crate) fn start_and_greet(ranks: usize, text: &str) -> (Child, Pid, Vec<String>) {
    greet(ranks, script(ranks, text))
}

pub(crate) fn greet(ranks: usize, mut job: Job) -> (Child, Pid, Vec<String>) {
    // SAFETY: it only makes a system call. A background job starts with this signal ignored.
    unsafe { job.0.pre_exec(|| Ok(signal(Signal::SIGINT, SigHandler::SigDfl).map(drop)?)) };
    job.0.process_group(0);
    let mut child = job.start();
    let lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    let (lines, pid) = (lines.take(ranks).map(Result::unwrap).collect(), child.id());
    (child, Pid::from_raw(pid.cast_signed()), lines)
}

fn arguments_pass_untouched() {
    let odd = ["-n", "--help", "", "a b", "$HOME;*", "--", "'\"\\"];
    let job = Job::launcher(1).args(["printf", "[%s]"]).args(odd);
    let output =
        job.args([std::ffi::OsStr::from_bytes(b"\xff")]).start().wait_with_output().unwrap();
    assert_eq!(output.stdout, b"[-n][--help][][a b][$HOME;*][--]['\"\\][\xff]");
}

fn the_ranks_are_counted_as_for_mpirun() {
    let run = |count: &str| {
        Job::new(tagwire_run()).args(count.split(' ')).args(["printenv", "PMI_SIZE"]).finish()
    };
    for count in ["-np 2", "--np 2", "-np2", "-np=2", "-n2", "-n=2", "--ranks=2", "-kn 2"] {
        assert_eq!(sorted_lines(&run(count)), ["2"; 2], "{count}");
    }
    run("-np").assert_failed(2, "not \"printenv\"");
}

fn only_rank_0_reads_the_input() {
    let mut job = script(2, "echo $PMI_RANK:$(cat)");
    job.0.stdin(Stdio::piped());
    let mut child = job.start();
    child.stdin.take().unwrap().write_all(b"typed").unwrap();
    assert_eq!(sorted_lines(&Ending::of(child)), ["0:typed", "1:"]);
}

fn ranks_are_bound_if_there_are_enough_cores() {
    let show = ["grep", "Cpus_allowed_list", "/proc/self/status"];
    let ours = Job::new(show[0]).args(&show[1..]).finish().output;
    let cpus: usize = Job::new("nproc").finish().output.trim().parse().unwrap();
    let bound = Job::launcher(cpus).args(show).finish();
    let mut lists = sorted_lines(&bound);
    lists.dedup();
    assert!(
        lists.len() == cpus && lists.iter().all(|list| !list.contains([',', '-'])),
        "{lists:?}"
    );
    assert_eq!(Job::launcher(cpus + 1).args(show).finish().output, ours.repeat(cpus + 1));
    assert_eq!(
        Job::launcher(cpus).args(["--no-bind"]).args(show).finish().output,
        ours.repeat(cpus)
    );
}

/// The others fail because of it, and at once.
fn rank_1_fails() {
    let world = World::init().unwrap();
    world.alltoall(&[0; 3], &mut [0; 3]).unwrap();
    if world.rank() != 1 {
        world.send(1, 0, "").unwrap();
        world.recv(1, 0, &mut [0]).unwrap_err();
        drop(world);
        std::process::exit(1);
    }
    [0, 2].into_iter().for_each(|rank| _ = world.recv(rank, 0, &mut [0u8; 0]).unwrap());
    match option("--by").unwrap().as_str() {
        "signal" => raise(Signal::SIGKILL).unwrap(),
        "panic" => panic!("on purpose"),
        "return" => {
            drop(world);
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        _ => {}
    }
    std::process::exit(7);
}

fn the_first_failure_is_named() {
    for (way, code) in [("exit", 7), ("return", 7), ("signal", 137), ("panic", 101)] {
        let ending = Job::run(3, "rank_1_fails").args(["--by", way]).finish();
        ending.assert_failed(code, "tagwire-run: rank 1 failed first");
    }
}

fn a_failure_ends_the_other_ranks() {
    // Rank 0 ignores the polite signal, and has to be killed.
    let text = r#"case $PMI_RANK in
        0) trap '' TERM; echo; sleep 100; echo survived;;
        1) echo; sleep 100; echo survived;;
        2) echo $$; exec sleep 100;;
    esac"#;
    let (child, _, lines) = start_and_greet(3, text);
    kill(Pid::from_raw(lines.concat().parse().unwrap()), Signal::SIGUSR1).unwrap();
    let ending = Ending::of(child);
    ending.assert_failed(138, "rank 2 failed first, with signal: 10 (SIGUSR1)");
    assert_eq!(ending.output, "");
}

fn a_rank_that_never_joins_fails_the_others() {
    let ending = script(3, r#"[ $PMI_RANK = 1 ] || exec "$0""#).playing("model").finish();
    ending.assert_failed(101, "rank 1 ended without joining");
    ending.assert_failed(101, "tagwire-run: rank 1 exited with code 0 while rank ");
}

fn ctrl_c_reaches_each_rank_once() {
    let text = "trap 'echo interrupted; exit 0' INT; echo; sleep 100 & wait";
    let (child, group, _) = start_and_greet(3, text);
    killpg(group, Signal::SIGINT).unwrap();
    assert_eq!(sorted_lines(&Ending::of(child)), ["interrupted"; 3]);

    let (child, group, _) = start_and_greet(2, "echo; exec sleep 100");
    killpg(group, Signal::SIGINT).unwrap();
    Ending::of(child).assert_failed(130, "ended from outside, by SIGINT");
}

fn nothing_is_left_behind() {
    // Each rank has a daemon in another session. All print the supervisor, the rank and the daemon.
    let daemon = "echo $PPID $$ $(setsid sleep 100 >/dev/null & echo $!)";
    let pids = |lines: Vec<String>| -> Vec<Pid> {
        lines.join(" ").split(' ').map(|pid| Pid::from_raw(pid.parse().unwrap())).collect()
    };
    for victim in ["none", "front", "group", "supervisor"] {
        let rest = if victim == "none" { "" } else { "; exec sleep 100" };
        let (child, front, lines) = start_and_greet(2, &format!("{daemon}{rest}"));
        let pids = pids(lines);
        match victim {
            "front" => kill(front, Signal::SIGKILL).unwrap(),
            "group" => killpg(front, Signal::SIGKILL).unwrap(),
            "supervisor" => kill(pids[0], Signal::SIGKILL).unwrap(),
            _ => {}
        }
        // The output ends only when the last of the launcher's two processes has.
        Ending::of(child);
        let left: Vec<_> =
            pids.iter().filter(|&&it| it != pids[0] && kill(it, None).is_ok()).collect();
        assert!(left.is_empty(), "killing {victim} left {left:?}");
    }
}

fn joins_twice() {
    let _world = World::init().unwrap();
    println!("{}", World::init().unwrap_err());
}

fn mistakes_are_explained() {
    let run = |arguments: &[&str]| Job::new(tagwire_run()).args(arguments).finish();
    run(&["--help"]).assert_printed("--no-bind");
    run(&["-n", "2"]).assert_failed(2, "no program");
    run(&["true"]).assert_failed(2, "number of ranks");
    run(&["-n", "0", "true"]).assert_failed(2, "1 or more");
    run(&["-n", "2", "/no/such"]).assert_failed(127, "cannot start /no/such");
    run(&["-n", "2", "/"]).assert_failed(126, "cannot start /: Permission denied");
    Job::run(2, "joins_twice").finish().assert_printed("only once");
    let under_srun = Job::alone("model").env("SLURM_STEP_NUM_TASKS", "4");
    under_srun.finish().assert_failed(101, "--mpi=pmi2");
}
