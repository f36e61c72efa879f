//! A sample of mpi4py's tests on MPICH, over Soft-RoCE, in the guest of `tests/rdma/guest`.

use std::process::Command;
use std::time::Duration;

use tagwire_tests::{Case, is_in_guest};

use crate::tools::{client, counters, library, run};

/// Those tests send nothing long, so this follows them.
const LARGE_MESSAGE: &str = "from mpi4py import MPI; world = MPI.COMM_WORLD; \
    assert world.sendrecv(bytes([world.rank]) * 2**20, 1 - world.rank) == bytes([1 - world.rank]) * 2**20";

pub(crate) fn cases() -> Vec<Case> {
    let case = Case::new("mpi4py::mpich::sample::softroce", |_: &_| check());
    let case = case.needs("softroce", is_in_guest).needs("mpi", || client("mpi4py/test").exists());
    vec![case.watchdog(Duration::from_secs(600))]
}

fn check() {
    let folder = tempfile::tempdir().unwrap();
    let program = format!(
        "import runpy, sys\n{LARGE_MESSAGE}\nsys.path.insert(0, 'test')\n\
         runpy.run_path('test/main.py', run_name='__main__')"
    );
    let mut command = Command::new(client("mpich/bin/mpiexec"));
    command.args(
        "-launcher fork -hosts 127.0.0.1 -iface lo -genv MPIR_CVAR_CH4_NETMOD ucx".split(' '),
    );
    command
        .args("-genv MPIR_CVAR_NOLOCAL 1 -genv UCX_TLS rc -genv LD_PRELOAD".split(' '))
        .arg(library());
    for rank in 0..2 {
        command.args((rank > 0).then_some(":"));
        command.args(["-n", "1", "-env", "UCX_NET_DEVICES", &format!("rxe{rank}:1,lo")]);
        command.arg(client("mpich/bin/python")).args([
            "-c",
            &program,
            "--no-builddir",
            "--no-numpy",
        ]);
        command.args(["-i", "^test_(p2p|cco)_obj\\.py$", "-k", "World.test"]);
    }
    // It is set up as UCX's users would set it up.
    command
        .env_remove("TAGWIRE_TLS")
        .env_remove("TAGWIRE_NET_DEVICES")
        .env_remove("UCX_NET_DEVICES");
    command.env("TAGWIRE_REPORT_FILE", folder.path().join("report"));
    let output = run(command.current_dir(client("mpi4py")));
    assert_eq!(output.matches("Ran 33 tests").count(), 2, "{output}");

    let processes = counters(folder.path());
    assert_eq!(processes.len(), 2);
    for counters in processes {
        let count = |name: &str| counters.get(name).copied().unwrap_or(0);
        assert_eq!((count("endpoints.rdma"), count("endpoints.tcp")), (1, 0), "{counters:?}");
        assert!(count("sent.eager") > 500 && count("received.dma") > 0, "{counters:?}");
    }
}
