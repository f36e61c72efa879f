//! Which launcher a rank joins, when the environment speaks of none, of several, or of a stale one.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use libtest_mimic::Trial;
use tagwire_mpi::World;
use tagwire_ucs::sys::ptracer::Launcher;

use crate::clusters::{self, mpiexec, mpirun};
use crate::harness::{Job, Role, case, tagwire_run};

pub(crate) const ROLES: &[Role] = &[
    ("joins", joins),
    ("joins_beside_a_socket", joins_beside_a_socket),
    ("starts_a_child", starts_a_child),
    ("names_its_launcher", names_its_launcher),
];

/// Two wrappers that stay. The outer one, a child of the launcher, tells the rank its parent.
pub(crate) const WRAPPERS: [&str; 3] =
    ["sh", "-c", r#"LAUNCHER=$PPID sh -c '"$0"; exit $?' "$0"; exit $?"#];

pub(crate) fn trials() -> Vec<Trial> {
    let anywhere = |name: &str, body: fn()| case(format!("joining::{name}"), body);
    let with = |mpi, name: &str, body: fn()| clusters::with(mpi, &format!("joining::{name}"), body);
    vec![
        anywhere("a_launcher_out_of_reach_is_refused", a_launcher_out_of_reach_is_refused),
        anywhere("a_job_of_one_needs_no_launcher", a_job_of_one_needs_no_launcher),
        anywhere("tagwire_run_with_stale_pmix", || {
            assert_joined(stale_pmix(Job::run(4, "joins")));
        }),
        anywhere("a_child_is_refused::tagwire_run", || assert_child_refused(Job::launcher(4))),
        anywhere("the_launcher_is_named::tagwire_run", || assert_named(Job::launcher(4), "Pmi")),
        anywhere("the_launcher_is_named::mock_pmix", || {
            // The outer shell stands for an outer job's rank, and the inner one for our launcher.
            let start = r#"PMIX_NAMESPACE=inner PMIX_RANK=0 "$@"; exit $?"#;
            assert_named(stale_pmix(Job::new("sh")).args(["-c", start, "sh"]), "Pmix");
        }),
        anywhere("the_launcher_is_named::none", || {
            Job::alone("names_its_launcher").finish().assert_printed("no launcher");
        }),
        with("openmpi", "mpirun_with_a_stale_pmi_fd", || {
            assert_joined(stale_pmi(mpirun()).playing("joins"));
        }),
        with("openmpi", "mpirun_inside_tagwire_run", || {
            let outer = format!(r#"exec "{}" -n 1 "$@""#, tagwire_run().display());
            assert_joined(clusters::mpirun_through(&outer).playing("joins"));
        }),
        with("openmpi", "tagwire_run_inside_mpirun", || {
            let job = mpirun().args([tagwire_run()]).args(["-n", "2"]).playing("joins");
            assert_eq!(job.finish().output.matches("rank 1 of 2").count(), 4);
        }),
        with("openmpi", "a_child_is_refused::mpirun", || assert_child_refused(mpirun())),
        with("openmpi", "a_child_is_refused::tagwire_run_inside_mpirun", || {
            assert_child_refused(mpirun().args([tagwire_run()]).args(["-n", "2"]));
        }),
        with("openmpi", "the_launcher_is_named::mpirun", || assert_named(mpirun(), "Pmix")),
        with("mpich", "the_launcher_is_named::mpiexec", || assert_named(mpiexec(), "Pmi")),
        with("mpich", "a_pmi_port_is_refused", || {
            let job = stale_pmix(stale_pmi(mpiexec())).args(["-pmi-port"]);
            let ending = job.playing("joins").finish();
            assert!(ending.code != Some(0) && ending.errors.contains("-pmi-port"), "{ending:?}");
        }),
    ]
}

fn stale_pmi(job: Job) -> Job {
    job.env("PMI_FD", "77").env("PMI_RANK", "0").env("PMI_SIZE", "2")
}

fn stale_pmix(job: Job) -> Job {
    job.env("PMIX_NAMESPACE", "outer").env("PMIX_RANK", "0")
}

fn assert_joined(job: Job) {
    job.finish().assert_printed("rank 3 of 4");
}

fn assert_child_refused(launcher: Job) {
    let ending = launcher.playing("starts_a_child").finish();
    ending.assert_printed("refused");
    ending.assert_printed("rank 0 of 1");
}

fn assert_named(launcher: Job, protocol: &str) {
    let ending = launcher.args(WRAPPERS).playing("names_its_launcher").finish();
    ending.assert_printed(&format!("{protocol} behind 2 wrappers"));
}

fn a_launcher_out_of_reach_is_refused() {
    for (name, value) in [
        ("PMI_SIZE", "4"),
        ("PMI_SIZE", "many"),
        ("PMI_RANK", "1"),
        ("OMPI_COMM_WORLD_SIZE", "2"),
        ("MV2_COMM_WORLD_SIZE", "2"),
        ("SLURM_STEP_NUM_TASKS", " 4"),
        ("FLUX_JOB_SIZE", "2"),
        ("PALS_LOCAL_SIZE", "2"),
        ("PALS_RANKID", "1"),
        ("PMI_PORT", "127.0.0.1:1"),
    ] {
        Job::alone("joins").env(name, value).finish().assert_failed(101, name);
    }
    stale_pmi(Job::alone("joins")).finish().assert_failed(101, "PMI_FD=77 is no socket");
    let reused = stale_pmi(Job::alone("joins_beside_a_socket")).env("PMI_FD", "3");
    reused.finish().assert_failed(101, "PMI_FD=3 is no socket");
}

fn a_job_of_one_needs_no_launcher() {
    // A batch script has `SLURM_NTASKS`, but is only one process.
    for job in [
        Job::alone("joins").env("SLURM_NTASKS", "4"),
        Job::alone("joins").env("PMI_FD", "").env("PMIX_RANK", "").env("PMI_SIZE", ""),
        stale_pmi(Job::alone("joins")).env("PMI_SIZE", "1"),
    ] {
        job.finish().assert_printed("rank 0 of 1");
    }
}

fn joins() {
    let world = World::init().unwrap();
    world.barrier().unwrap();
    println!("rank {} of {}", world.rank(), world.size());
}

/// Its own socket has the number in a stale `PMI_FD`.
fn joins_beside_a_socket() {
    let (ours, _other_end) = UnixStream::pair().unwrap();
    assert_eq!(ours.as_raw_fd(), 3);
    joins();
}

/// The child is refused, and runs alone once it does what the refusal says. The job goes on.
fn starts_a_child() {
    let world = World::init().unwrap();
    if world.rank() == 0 {
        let mut child = Job::alone("joins").0;
        let errors = String::from_utf8(child.output().unwrap().stderr).unwrap();
        let (_, remedy) = errors.split_once("unset ").expect(&errors);
        println!("refused");
        for name in remedy.split(|it: char| !it.is_ascii_uppercase() && it != '_') {
            if name.contains('_') {
                child.env_remove(name);
            }
        }
        print!("{}", String::from_utf8(child.output().unwrap().stdout).unwrap());
    }
    world.barrier().unwrap();
}

fn names_its_launcher() {
    let Some(Launcher { protocol, pid, wrappers }) = Launcher::nearest() else {
        return println!("no launcher");
    };
    assert_eq!(pid, std::env::var("LAUNCHER").unwrap().parse().ok());
    println!("{protocol:?} behind {} wrappers", wrappers.len());
}
