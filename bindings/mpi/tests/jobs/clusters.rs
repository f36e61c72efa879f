//! The launchers of Open MPI and MPICH, and ranks on two "hosts" that are network namespaces.
//!
//! Each job has a network namespace of its own, which keeps the launchers off the real network.

use std::path::PathBuf;

use libtest_mimic::Trial;
use tagwire_mpi::tagwire::Transport;
use tagwire_mpi::{MemoryType, Result, World};

use crate::harness::{Job, case, lacks, roles, tagwire_run};

roles!(four_ranks, two_hosts);

/// Joins the job's namespace to a second, whose holder's PID is left in `FAR`.
const TWO_HOSTS: &str = r#"
    ip link add near type veth peer name far
    exec 3< <(exec unshare -n sh -c 'echo $$; exec sleep 200'); read -r FAR <&3; export FAR
    trap 'kill $FAR' EXIT
    ip link set far netns $FAR
    ip address add 192.0.2.1/24 dev near; ip link set near up
    nsenter -n -t $FAR sh -ec 'ip address add 192.0.2.2/24 dev far; ip link set far up'
    for extra in $(seq 20); do ip address add 192.0.2.$((extra + 10))/24 dev near; done
    "$@""#;
const ODD_RANKS_GO_FAR: &str = r#"
    if [ $((PMI_RANK % 2)) = 1 ]; then TAGWIRE_NET_DEVICES=far exec nsenter -n -t $FAR "$0"; fi
    TAGWIRE_NET_DEVICES=near exec "$0""#;

pub(crate) fn trials() -> Vec<Trial> {
    let has_namespaces =
        isolated("ip link add near type veth peer name far").finish().code == Some(0);
    let mut trials = Vec::new();
    let mut add = |name: &str, word: &str, is_present: bool, body: fn()| {
        let is_ignored = lacks(word, is_present && has_namespaces);
        trials.push(case(format!("clusters::{name}"), body).with_ignored_flag(is_ignored));
    };
    let (has_open_mpi, has_mpich) = (program("openmpi", "mpirun"), program("mpich", "mpiexec"));
    let (has_open_mpi, has_mpich) = (has_open_mpi.exists(), has_mpich.exists());
    add("mpirun", "openmpi", has_open_mpi, || check(mpirun().playing("four_ranks")));
    add("mpiexec", "mpich", has_mpich, || check(mpiexec(r#"exec "$@""#).playing("four_ranks")));
    add("mpiexec_on_two_hosts", "mpich", has_mpich, || on_two_hosts(mpiexec(TWO_HOSTS)));
    add("tagwire_run_on_two_hosts", "netns", true, || {
        on_two_hosts(isolated(TWO_HOSTS).args([tagwire_run()]).args(["-n", "4"]));
    });
    trials
}

fn program(mpi: &str, name: &str) -> PathBuf {
    let folder = std::env::var_os("TAGWIRE_TEST_MPI").unwrap_or_default();
    PathBuf::from(folder).join(mpi).join("bin").join(name)
}

/// Runs `script`, with the job's further arguments, in a new network namespace.
fn isolated(script: &str) -> Job {
    // Through `env`, a missing `unshare` is only a failed job.
    let script = format!("ip link set lo up; {script}");
    Job::new("env").args(["unshare", "-n", "bash", "-ec", &script, "bash"])
}

fn mpirun() -> Job {
    let job = isolated(r#"exec "$@""#).args([program("openmpi", "mpirun")]);
    job.args(["--allow-run-as-root", "--oversubscribe", "-n", "4"])
}

fn mpiexec(script: &str) -> Job {
    let job = isolated(script).args([program("mpich", "mpiexec")]);
    job.args(["-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo", "-n", "4"])
}

fn check(job: Job) {
    let ending = job.finish();
    (0..4).for_each(|rank| ending.assert_printed(&format!("rank {rank} of 4 agrees")));
}

/// The near host has so many addresses that one does not fit a single PMI value.
fn on_two_hosts(launcher: Job) {
    check(launcher.args(["sh", "-c", ODD_RANKS_GO_FAR]).playing("two_hosts"));
}

fn four_ranks(world: &World) -> Result<()> {
    crate::model::model(world)?;
    println!("rank {} of {} agrees", world.rank(), world.size());
    Ok(())
}

fn two_hosts(world: &World) -> Result<()> {
    let transport = |partner| world.route(partner, "", MemoryType::Host).map(|it| it.transport);
    assert_eq!(transport(world.rank() ^ 1)?, Transport::Tcp);
    assert_eq!(transport(world.rank() ^ 2)?, Transport::Shm);
    four_ranks(world)
}
