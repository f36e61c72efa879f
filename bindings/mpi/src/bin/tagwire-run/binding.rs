//! Sharing the cores among the ranks.

use std::collections::BTreeMap;
use std::fs;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

/// The CPUs of each rank, out of those that we may use, unless there are fewer than ranks.
pub(crate) fn plan(ranks: usize) -> Option<Vec<CpuSet>> {
    let allowed = sched_getaffinity(Pid::from_raw(0)).ok()?;
    let mut cores = BTreeMap::<_, Vec<usize>>::new();
    for cpu in (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)) {
        let core = (topology(cpu, "physical_package_id"), topology(cpu, "core_cpus_list"));
        cores.entry((core.0, core.1.unwrap_or(cpu))).or_default().push(cpu);
    }
    let as_set = |cpus: Vec<usize>| {
        cpus.into_iter().try_fold(CpuSet::new(), |mut set, cpu| set.set(cpu).ok().map(|()| set))
    };
    share(cores.into_values().collect(), ranks)?.into_iter().map(as_set).collect()
}

/// Each rank gets a run of whole cores, which leaves room for its threads. With too few cores, it
/// gets hardware threads.
fn share(mut units: Vec<Vec<usize>>, ranks: usize) -> Option<Vec<Vec<usize>>> {
    if units.len() < ranks {
        units = units.concat().into_iter().map(|cpu| vec![cpu]).collect();
    }
    let start = |rank: usize| rank * units.len() / ranks;
    let of_rank = |rank| units[start(rank)..start(rank + 1)].concat();
    (units.len() >= ranks).then(|| (0..ranks).map(of_rank).collect())
}

/// The first number in one of the CPU's topology files.
fn topology(cpu: usize, name: &str) -> Option<usize> {
    let text = fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/{name}"));
    text.ok()?.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::share;

    #[test]
    fn ranks_share_a_core_only_when_they_must() {
        let plan = |ranks| share(vec![vec![0, 3], vec![1, 4], vec![2, 5]], ranks);
        assert_eq!(plan(1).unwrap(), [[0, 3, 1, 4, 2, 5]]);
        assert_eq!(plan(2).unwrap(), [&[0, 3][..], &[1, 4, 2, 5]]);
        assert_eq!(plan(3).unwrap(), [[0, 3], [1, 4], [2, 5]]);
        assert_eq!(plan(6).unwrap(), [[0], [3], [1], [4], [2], [5]]);
        assert_eq!(plan(7), None);
    }
}
