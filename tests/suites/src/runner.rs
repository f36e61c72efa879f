//! Listing the cases, and running each in a process group of its own.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::{RwLock, mpsc};

use libtest_mimic::{Arguments, Failed, Trial};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, getpgrp};

use crate::channel::Channel;
use crate::gpu::Vendor;
use crate::{Adapter, Case, Link, Rank};

/// The name of the case that this process is a rank of.
const CASE: &str = "TEST_CASE";
const RANK: &str = "TEST_RANK";

/// The `main` of a suite. The test program starts itself again for each rank.
pub fn run(cases: impl IntoIterator<Item = Case>) {
    let mut cases = cases.into_iter();
    if let Ok(name) = std::env::var(CASE) {
        return play(cases.find(|case| case.name == name).expect("a known case"));
    }
    let trials = cases.map(|case| {
        let vendor = case.memory.vendor().and_then(Vendor::need);
        let absent = case.needs.iter().chain(&vendor).filter(|(_, is_present)| !is_present());
        let absent: Vec<_> = absent.map(|&(word, _)| word).collect();
        let is_ignored = !absent.iter().all(|word| is_required(word));
        Trial::test(case.name.clone(), move || match absent.first() {
            Some(word) => Err(format!("this machine lacks `{word}`").into()),
            None => supervise(&case),
        })
        .with_ignored_flag(is_ignored)
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit();
}

/// Whether `TAGWIRE_TEST_REQUIRE` has `word`.
pub fn is_required(word: &str) -> bool {
    let required = std::env::var("TAGWIRE_TEST_REQUIRE").unwrap_or_default();
    required.split(',').any(|given| given.trim().eq_ignore_ascii_case(word))
}

fn supervise(case: &Case) -> Result<(), Failed> {
    static MACHINE: RwLock<()> = RwLock::new(());
    let _turn =
        if case.is_alone { (Some(MACHINE.write()), None) } else { (None, Some(MACHINE.read())) };
    let mut output = File::from(memfd_create("output", MFdFlags::MFD_CLOEXEC)?);
    // Unlike writes to a shared offset, appends from several processes do not overlap.
    nix::fcntl::fcntl(&output, nix::fcntl::F_SETFL(nix::fcntl::OFlag::O_APPEND))?;
    let mut command = Command::new(std::env::current_exe()?);
    for setting in tagwire::config::SETTINGS {
        command.env_remove(setting.name);
    }
    if let Some(Vendor::Simulated(release)) = case.memory.vendor() {
        command.env("HIP_SIMULATED_ROCM", release.to_string());
    }
    command.env("TAGWIRE_TLS", case.link.transports()).env("TAGWIRE_NET_DEVICES", "lo");
    command.env(CASE, &case.name).env(RANK, "0").process_group(0);
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?);
    case.adapter.inspect(|adapter| adapter.prepare(0, &mut command));
    (case.prepare)(0, &mut command);
    let mut leader = command.spawn()?;

    // The leader is not reaped until its group has been killed, so the number is still ours.
    let (group, (exit, exited)) = (Pid::from_raw(leader.id() as _), mpsc::channel());
    std::thread::spawn(move || {
        exit.send(waitid(Id::Pid(group), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT))
    });
    let is_hung = exited.recv_timeout(case.watchdog).is_err();
    let _ = killpg(group, Signal::SIGKILL);
    let status = leader.wait()?;

    let mut printed = Vec::new();
    output.rewind()?;
    output.read_to_end(&mut printed)?;
    let verdict = match () {
        () if is_hung => format!("the watchdog ended it after {:?}", case.watchdog),
        () if !status.success() => status.to_string(),
        () if !printed.is_empty() && !case.may_print => "it printed".into(),
        () => return Ok(()),
    };
    Err(format!("{verdict}\n{}", String::from_utf8_lossy(&printed)).into())
}

fn play(case: Case) {
    let index = std::env::var(RANK).unwrap().parse().unwrap();
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        eprint!("rank {index}:");
        report(panic);
        // Unwinding could wait for a peer that waits for us.
        let _ = killpg(getpgrp(), Signal::SIGKILL);
    }));
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL).unwrap();
    // What a program that starts its own processes does, for direct copies under Yama.
    tagwire::allow_descendants_of(getpgrp().as_raw() as u32).unwrap();

    if case.adapter == Some(Adapter::Double) {
        Adapter::start_double();
    }

    let follow = |index, socket| {
        let channels = vec![Channel(socket)];
        (case.body)(&Rank { case: case.clone(), index, channels, children: Default::default() });
    };
    if index > 0 {
        return follow(index, std::io::stdin().as_fd().try_clone_to_owned().unwrap().into());
    }
    std::thread::scope(|threads| {
        let (mut channels, mut children) = (Vec::new(), Vec::new());
        for index in 1..case.ranks {
            let (ours, theirs) = UnixStream::pair().unwrap();
            channels.push(Channel(ours));
            if case.link == Link::SameProcess || case.adapter == Some(Adapter::Double) {
                threads.spawn(move || follow(index, theirs));
            } else {
                let mut command = Command::new(std::env::current_exe().unwrap());
                command.env(RANK, index.to_string()).stdin(OwnedFd::from(theirs));
                case.adapter.inspect(|adapter| adapter.prepare(index, &mut command));
                (case.prepare)(index, &mut command);
                children.push(Some(command.spawn().unwrap()));
            }
        }
        let rank = Rank { case: case.clone(), index, channels, children: children.into() };
        (case.body)(&rank);
        for (index, child) in (1..).zip(rank.children.take()) {
            let status = child.map(|mut child| child.wait().unwrap()).unwrap_or_default();
            assert!(status.success(), "rank {index} ended with {status}");
        }
    });
}
