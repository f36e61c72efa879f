//! Rank 0 follows rank 1 with `ptrace`, and counts what it does between two marks.

use std::collections::BTreeMap;

use nix::sys::ptrace;
use nix::sys::signal::{Signal, raise};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;
use tagwire_tests::Rank;

#[derive(Debug, Default)]
pub(crate) struct Steps {
    pub(crate) instructions: usize,
    /// Atomic read-modify-writes, without which no lock can be taken, and full fences.
    pub(crate) atomics: usize,
    /// System calls.
    pub(crate) calls: usize,
}

/// For rank 1: has `work` counted. Rank 0 must make one call below for each of these.
pub(crate) fn counted(rank: &Rank, work: impl FnOnce()) {
    rank.tell(0, &[]);
    rank.hear(0);
    raise(Signal::SIGSTOP).unwrap();
    work();
    raise(Signal::SIGSTOP).unwrap();
}

/// The calls by number, among them those of the marks.
pub(crate) fn system_calls(rank: &Rank) -> BTreeMap<i64, usize> {
    let mut calls = BTreeMap::new();
    follow(
        rank,
        |pid| ptrace::syscall(pid, None),
        |_, registers| {
            // Each call stops twice, and on entry its result is still this.
            if registers.rax as i64 == -i64::from(libc::ENOSYS) {
                *calls.entry(registers.orig_rax as i64).or_default() += 1;
            }
        },
    );
    calls
}

pub(crate) fn steps(rank: &Rank) -> Steps {
    let (mut steps, mut previous) = (Steps::default(), 0);
    follow(
        rank,
        |pid| ptrace::step(pid, None),
        |pid, registers| {
            // A repeated string instruction stops once for each element.
            if std::mem::replace(&mut previous, registers.rip) != registers.rip {
                let code = ptrace::read(pid, registers.rip as _).unwrap().to_le_bytes();
                steps.instructions += 1;
                steps.calls += usize::from(code.starts_with(&[0x0F, 0x05]));
                steps.atomics += usize::from(is_atomic(&code));
            }
        },
    );
    steps
}

fn is_atomic(code: &[u8]) -> bool {
    match *code {
        // The `lock` prefix, and `mfence`.
        [0xF0, ..] | [0x0F, 0xAE, 0xF0, ..] => true,
        // `xchg` with memory.
        [0x86 | 0x87, operands, ..] => operands >> 6 != 3,
        // Other prefixes.
        [0x40..=0x4F | 0x64..=0x67, ref rest @ ..] => is_atomic(rest),
        _ => false,
    }
}

fn follow(
    rank: &Rank,
    advance: impl Fn(Pid) -> nix::Result<()>,
    mut at_each_stop: impl FnMut(Pid, libc::user_regs_struct),
) {
    let pid = rank.pid(1);
    let mark = WaitStatus::Stopped(pid, Signal::SIGSTOP);
    rank.hear(1);
    ptrace::seize(pid, ptrace::Options::PTRACE_O_TRACESYSGOOD).unwrap();
    rank.tell(1, &[]);
    assert_eq!(waitpid(pid, None).unwrap(), mark);
    while advance(pid).and_then(|()| waitpid(pid, None)).unwrap() != mark {
        at_each_stop(pid, ptrace::getregs(pid).unwrap());
    }
    ptrace::detach(pid, None).unwrap();
}
