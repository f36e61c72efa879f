//! The launchers of Open MPI and MPICH, and ranks on two "hosts" that are network namespaces.
//!
//! Each job has a network namespace of its own, which keeps the launchers off the real network.

use std::path::PathBuf;
use std::sync::LazyLock;

use libtest_mimic::Trial;
use tagwire_mpi::op::Sum;
use tagwire_mpi::tagwire::Transport;
use tagwire_mpi::{Communicator, ErrorKind, MemoryType, Result, World};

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
/// The script that only runs its arguments.
pub(crate) const RUN: &str = r#"exec "$@""#;

pub(crate) fn trials() -> Vec<Trial> {
    vec![
        with("openmpi", "clusters::mpirun", || check(mpirun().playing("four_ranks"))),
        with("mpich", "clusters::mpiexec", || check(mpiexec().playing("four_ranks"))),
        with("mpich", "clusters::mpiexec_on_two_hosts", || {
            on_two_hosts(mpiexec_through(TWO_HOSTS))
        }),
        with("netns", "clusters::tagwire_run_on_two_hosts", || {
            on_two_hosts(isolated(TWO_HOSTS).args([tagwire_run()]).args(["-n", "4"]));
        }),
    ]
}

/// A case that needs namespaces, and the MPI called `word` unless that is `netns`.
pub(crate) fn with(word: &str, name: &str, body: fn()) -> Trial {
    static HAS_NAMESPACES: LazyLock<bool> = LazyLock::new(|| {
        isolated("ip link add near type veth peer name far").finish().code == Some(0)
    });
    let is_present = *HAS_NAMESPACES && (word == "netns" || program(word, "mpiexec").exists());
    case(name, body).with_ignored_flag(lacks(word, is_present))
}

fn program(mpi: &str, name: &str) -> PathBuf {
    let folder = std::env::var_os("TAGWIRE_TEST_MPI").unwrap_or_default();
    PathBuf::from(folder).join(mpi).join("bin").join(name)
}

/// Runs `script`, with the job's further arguments, in a new network namespace.
///
/// It is root there, but without the capability that would exempt it from Yama.
pub(crate) fn isolated(script: &str) -> Job {
    // Through `env`, a missing `unshare` is only a failed job.
    let job = Job::new("env").args(["unshare", "--map-root-user", "--net"]);
    let script = format!("ip link set lo up; {script}");
    job.args(["setpriv", "--bounding-set=-sys_ptrace", "bash", "-ec", &script, "bash"])
}

pub(crate) fn mpirun() -> Job {
    mpirun_through(RUN)
}

pub(crate) fn mpirun_through(script: &str) -> Job {
    let job = isolated(script).args([program("openmpi", "mpirun")]);
    job.args(["--allow-run-as-root", "--oversubscribe", "-n", "4"])
}

pub(crate) fn mpiexec() -> Job {
    mpiexec_through(RUN)
}

fn mpiexec_through(script: &str) -> Job {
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
    assert_eq!((world.local_rank()?, world.split_by_host()?.size()), (world.rank() / 2, 2));
    // Each host's ranks in a run, which more collectives send through leaders; then a host with one.
    let in_runs = world.split(0, world.rank() % 2)?;
    crate::model::check_all(&in_runs)?;
    if let Some(three) = in_runs.create(&in_runs.group().exclude([0])?)? {
        crate::model::check_all(&three)?;
    }
    crate::topology::check_neighbours(&world.cartesian([2, 2], [true, false])?, 20_000)?;
    a_mismatch_crosses_the_leaders(&in_runs)?;
    four_ranks(world)
}

/// The last rank, which is no leader, passes more than the others.
fn a_mismatch_crosses_the_leaders(in_runs: &Communicator) -> Result<()> {
    let group = in_runs.dup()?;
    let mut values = vec![1f32; if group.rank() == 3 { 100 } else { 96 }];
    let error = group.allreduce_in_place(&mut values, Sum).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
    in_runs.barrier()
}
