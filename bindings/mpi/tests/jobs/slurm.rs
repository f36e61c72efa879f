//! Jobs under `srun`, on the two nodes that `../with-slurm` makes.

use std::os::unix::process::CommandExt;
use std::process::{Command, exit};

use libtest_mimic::Trial;
use tagwire_mpi::World;

use crate::endings::end_rank_1;
use crate::harness::{Job, Role, case, lacks, option, tagwire_run};

pub(crate) const ROLES: &[Role] = &[("all_leave", all_leave)];

pub(crate) fn trials() -> Vec<Trial> {
    let cases: [(_, fn(&str)); 8] = [
        ("collectives_agree", collectives_agree),
        ("an_abort_ends_the_job", an_abort_ends_the_job),
        ("a_failure_ends_the_job", a_failure_ends_the_job),
        ("a_death_ends_the_job", a_death_ends_the_job),
        ("a_rank_that_cannot_start_ends_the_job", a_rank_that_cannot_start_ends_the_job),
        ("a_step_can_outlive_a_failure", a_step_can_outlive_a_failure),
        ("leaving_ends_no_other_rank", leaving_ends_no_other_rank),
        ("tagwire_run_has_a_job_of_its_own", tagwire_run_has_a_job_of_its_own),
    ];
    let both = |(name, body): (_, fn(&str))| {
        ["pmi2", "pmix"].map(|mpi| case(format!("slurm::{name}::{mpi}"), move || body(mpi)))
    };
    let mut trials: Vec<_> = cases.into_iter().flat_map(both).collect();
    trials.push(case("slurm::ranks_that_all_fail_keep_their_code::pmi2", || {
        let job = || srun("pmi2", 4).playing("all_leave").args(["--by", "failing"]).finish();
        // They must fail within a second of each other, which a stalled machine can prevent.
        assert!((0..5).any(|_| job().code == Some(3)), "{:?}", job());
    }));
    trials.push(case("slurm::a_step_without_pmi_is_refused", || {
        srun("none", 2).playing("joins").finish().assert_failed(101, "--mpi=pmi2");
    }));
    // A real cluster's `srun` must not be used.
    let is_ignored = lacks("slurm", std::env::var_os("TAGWIRE_TEST_SLURM").is_some());
    trials.into_iter().map(|trial| trial.with_ignored_flag(is_ignored)).collect()
}

fn srun(mpi: &str, ranks: usize) -> Job {
    assert!(std::env::var_os("TAGWIRE_TEST_SLURM").is_some(), "run this with with-slurm");
    let (nodes, ranks) = (ranks.min(2).to_string(), ranks.to_string());
    Job::new("srun").args(["--mpi", mpi, "--nodes", &nodes, "--ntasks", &ranks, "--overlap"])
}

fn collectives_agree(mpi: &str) {
    let ending = srun(mpi, 4).playing("four_ranks").finish();
    (0..4).for_each(|rank| ending.assert_printed(&format!("rank {rank} of 4 agrees")));
    let jacobi = srun(mpi, 16).env("TAGWIRE_TLS", "self,tcp").playing("jacobi");
    jacobi.args(["host", "64", "20"]).finish().assert_printed("equals the serial run");
}

/// PMI's abort has no exit code, and so `srun` reports that ranks were killed.
fn code_under(mpi: &str, code: i32) -> i32 {
    if mpi == "pmix" { code } else { 137 }
}

fn an_abort_ends_the_job(mpi: &str) {
    let ending = end_rank_1(srun(mpi, 4), "abort");
    ending.assert_failed(code_under(mpi, 7), "rank 1 aborts the job with exit code 7");
}

/// Rank 1 is alone on its node, so Slurm is done with that node as soon as the rank is.
fn a_failure_ends_the_job(mpi: &str) {
    for (way, code) in [("return", 7), ("exit", 7), ("panic", 101)] {
        let text = format!("rank 1 has failed, and ends the job with exit code {code}");
        end_rank_1(srun(mpi, 2), way).assert_failed(code_under(mpi, code), &text);
    }
}

fn a_death_ends_the_job(mpi: &str) {
    let ending = end_rank_1(srun(mpi, 4), "signal");
    assert_ne!(ending.code, Some(0), "{ending:?}");
}

fn a_rank_that_cannot_start_ends_the_job(mpi: &str) {
    let text = r#"[ $SLURM_PROCID != 1 ] || export TAGWIRE_LINK_TIMEOUT=soon; exec "$0""#;
    let ending = srun(mpi, 2).args(["sh", "-c", text]).playing("joins").finish();
    ending.assert_failed(code_under(mpi, 101), "rank 1 has failed, and ends the job");
}

fn a_step_can_outlive_a_failure(mpi: &str) {
    let job = srun(mpi, 2).env("SLURM_KILL_BAD_EXIT", "0").playing("all_leave");
    let ending = job.args(["--by", "failing-early"]).finish();
    assert_eq!((ending.code, &*ending.output), (Some(3), "rank 0 is done\n"), "{ending:?}");
}

/// Each rank leaves in the way that `--by` names, except that rank 0 then goes on for a while.
fn all_leave() {
    let world = World::init().unwrap();
    world.barrier().unwrap();
    let rank = world.rank();
    drop(world);
    match option("--by").unwrap().as_str() {
        "failing" => exit(3),
        // This is longer than an abort would leave it.
        _ if rank == 0 => std::thread::sleep(std::time::Duration::from_millis(1500)),
        "failing-early" => exit(3),
        "exec" => panic!("{}", Command::new("true").exec()),
        _ => {}
    }
    println!("rank {rank} is done");
}

fn leaving_ends_no_other_rank(mpi: &str) {
    for way in ["return", "exec"] {
        let job = srun(mpi, 4).playing("all_leave").args(["--by", way]);
        job.finish().assert_printed("rank 0 is done");
    }
}

/// Its ranks have Slurm's variables too, but their failure is not the step's.
fn tagwire_run_has_a_job_of_its_own(mpi: &str) {
    let job = srun(mpi, 1).args([tagwire_run()]).args(["-n", "3"]);
    end_rank_1(job, "return").assert_failed(7, "tagwire-run: rank 1 failed first");
}
