//! Whole jobs: this program starts itself as the ranks, under each launcher.
//!
//! A case whose hardware or launcher is absent is ignored, unless `TAGWIRE_TEST_REQUIRE` names it:
//! `cuda`, `openmpi`, `mpich`, `netns`, `slurm` or `yama`. The MPIs are looked for under `TAGWIRE_TEST_MPI`,
//! which `../with-launchers` fills. Slurm is used only inside `../with-slurm`.

mod clusters;
mod endings;
mod faults;
mod forks;
mod gpu;
mod hangs;
mod harness;
#[path = "../../examples/jacobi/main.rs"]
mod jacobi;
mod joining;
mod launcher;
mod messages;
mod model;
mod operations;
mod output;
mod overlap;
mod rdma;
#[path = "../../examples/sample_sort.rs"]
mod sample_sort;
mod slurm;
mod topology;
#[path = "../../examples/training/main.rs"]
mod training;
mod values;
mod yama;

use harness::{Job, Role, case};
use libtest_mimic::{Arguments, Trial};

fn main() {
    let examples: &[Role] = &[
        ("jacobi", || jacobi::main().unwrap()),
        ("sample_sort", || sample_sort::main().unwrap()),
        ("training", || training::main().unwrap()),
    ];
    let roles = [
        clusters::ROLES,
        endings::ROLES,
        examples,
        faults::ROLES,
        forks::ROLES,
        gpu::ROLES,
        hangs::ROLES,
        joining::ROLES,
        launcher::ROLES,
        messages::ROLES,
        model::ROLES,
        operations::ROLES,
        output::ROLES,
        overlap::ROLES,
        rdma::ROLES,
        slurm::ROLES,
        topology::ROLES,
        values::ROLES,
        yama::ROLES,
    ];
    if harness::play(&roles.concat()) {
        return;
    }
    let trials = [
        clusters::trials,
        endings::trials,
        example_trials,
        faults::trials,
        forks::trials,
        gpu::trials,
        hangs::trials,
        joining::trials,
        launcher::trials,
        messages::trials,
        model::trials,
        operations::trials,
        output::trials,
        overlap::trials,
        rdma::trials,
        slurm::trials,
        topology::trials,
        values::trials,
        yama::trials,
    ];
    let trials = trials.into_iter().flat_map(|trials| trials()).collect();
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

fn example_trials() -> Vec<Trial> {
    let runs: [(_, _, &[&str]); 9] = [
        ("jacobi", 1, &["host", "12", "2000"]),
        ("jacobi", 6, &["HOST", "31", "100"]),
        ("jacobi", 7, &["host", "7", "100"]),
        ("jacobi", 16, &["host", "64", "200"]),
        ("sample_sort", 1, &["1000"]),
        ("sample_sort", 5, &["300000"]),
        ("sample_sort", 9, &["4"]),
        ("training", 1, &["host", "1", "1", "1"]),
        ("training", 3, &["host", "5", "50000", "3"]),
    ];
    let trial = |(name, ranks, arguments): (&'static str, _, &'static [&str])| {
        case(format!("examples::{name}_on_{ranks}"), move || {
            Job::run(ranks, name).args(arguments).finish().assert_printed("equals the serial run");
        })
    };
    runs.map(trial).into()
}
