//! Where Yama keeps siblings out of each other's memory, ranks still move a message with one copy.

use std::fs;
use std::os::unix::process::parent_id;

use libtest_mimic::Trial;
use tagwire_mpi::tagwire::Path;
use tagwire_mpi::{Result, World};

use crate::clusters::{self, mpiexec, mpirun};
use crate::harness::{Job, lacks, roles, tagwire_run};
use crate::joining::WRAPPERS;

roles!(copies_once);

pub(crate) fn trials() -> Vec<Trial> {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let trials = [
        clusters::with("netns", "yama::tagwire_run", || {
            check(clusters::isolated(clusters::RUN).args([tagwire_run()]).args(["-n", "4"]));
        }),
        clusters::with("openmpi", "yama::mpirun", || check(mpirun())),
        clusters::with("mpich", "yama::mpiexec", || check(mpiexec())),
    ];
    let needing_yama = |trial: Trial| {
        let is_ignored = trial.has_ignored_flag() || lacks("yama", scope.trim() == "1");
        trial.with_ignored_flag(is_ignored)
    };
    trials.map(needing_yama).into()
}

fn check(launcher: Job) {
    launcher.args(WRAPPERS).playing("copies_once").finish().assert_success();
}

fn copies_once(world: &World) -> Result<()> {
    let parents_memory = fs::File::open(format!("/proc/{}/mem", parent_id()));
    assert!(parents_memory.is_err(), "Yama does not restrict this process");
    let (partner, mut theirs) = (world.rank() ^ 1, vec![0; 1 << 17]);
    world.sendrecv(partner, 0, &vec![world.rank(); 1 << 17], partner, 0, &mut theirs)?;
    assert!(theirs.iter().all(|&rank| rank == partner));
    let statistics = world.statistics();
    assert_eq!(statistics.received(Path::Cma), 1, "{:?}", statistics.last_refusal());
    Ok(())
}
