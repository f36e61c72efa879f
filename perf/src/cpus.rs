//! Choosing CPUs, and keeping a process on one.

use anyhow::{Context, Result, ensure};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

/// The CPUs of the first and the second process: those given, or else two that share no core.
pub(crate) fn choose(given: &[usize]) -> Result<[usize; 2]> {
    let set = sched_getaffinity(Pid::from_raw(0)).context("cannot list the CPUs")?;
    let allowed: Vec<usize> =
        (0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true)).collect();
    ensure!(given.len() <= 2, "-c takes one CPU for each process, so at most two");
    for cpu in given {
        ensure!(allowed.contains(cpu), "-c: CPU {cpu} is not one of those allowed, {allowed:?}");
    }
    let first = *given.first().or(allowed.first()).context("no CPU is allowed")?;
    // Prefer the CPUs just after the first process's, as they are the likeliest to share its
    // socket.
    let others = allowed.iter().filter(|&&cpu| cpu != first);
    let second = others.min_by_key(|&&cpu| (core_of(cpu) == core_of(first), cpu < first));
    Ok([first, *given.get(1).or(second).unwrap_or(&first)])
}

/// Keeps this thread, and those that it starts, on `cpu`.
pub(crate) fn pin(cpu: usize) -> Result<()> {
    let mut set = CpuSet::new();
    set.set(cpu)
        .and_then(|()| sched_setaffinity(Pid::from_raw(0), &set))
        .with_context(|| format!("cannot run on CPU {cpu}"))
}

fn core_of(cpu: usize) -> Option<String> {
    let siblings = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
    std::fs::read_to_string(siblings).ok()
}
