//! mpi4py's own tests and the programs in `mpi/`, on an unmodified Open MPI and MPICH with our
//! library preloaded.

use std::collections::HashMap;
use std::time::Duration;

use tagwire_tests::Case;

use crate::tools::{client, compiler, counters, isolated, run, source};

pub(crate) const OPEN_MPI: &str = "mpirun --allow-run-as-root --oversubscribe --mca btl self,sm --mca mtl ^ofi --mca pml ucx \
     --mca pml_ucx_tls any --mca pml_ucx_devices any \
     --prtemca odls_base_exec_agent \"env LD_PRELOAD=$1\"";

/// Each MPI's folder, and the launch that makes it use libucp between the ranks of one host.
const LAUNCHERS: [(&str, &str); 2] = [
    ("openmpi", OPEN_MPI),
    (
        "mpich",
        "mpiexec -launcher fork -hosts 127.0.0.1 -iface lo -genv MPIR_CVAR_CH4_NETMOD ucx \
         -genv MPIR_CVAR_NOLOCAL 1 -genv LD_PRELOAD \"$1\"",
    ),
];

/// Each group's name, its files, and how many tests mpi4py 4.1.2 has in it.
const GROUPS: [(&str, &str, usize); 3] = [
    ("point_to_point", "^test_p2p_", 177),
    ("collectives", "^test_cco_", 526),
    ("windows", "^test_(rma|win)", 150),
];

/// Each form's name, its ranks, its `UCX_TLS`, and the transport that must then join the ranks.
const FORMS: [(&str, usize, &str, &str); 3] =
    [("two_ranks", 2, "all", "shm"), ("three_ranks", 3, "all", "shm"), ("tcp", 2, "tcp", "tcp")];

pub(crate) fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for (mpi, launcher) in LAUNCHERS {
        for (group, files, tests) in GROUPS {
            for (form, ranks, tls, transport) in FORMS {
                let script = format!(
                    "PATH=\"$2:$PATH\" UCX_TLS={tls} {launcher} -n {ranks} \
                     python test/main.py --no-builddir -i '{files}'"
                );
                let body = move |_: &_| check(mpi, &script, (ranks, tests), transport);
                let case = Case::new(format!("mpi4py::{mpi}::{group}::{form}"), body);
                let case = case.needs("mpi", || client("mpi4py/test").exists());
                cases.push(case.watchdog(Duration::from_secs(900)));
            }
        }
    }
    for program in ["send_first", "unreceived", "win_sync"] {
        for (tls, transport) in [("all", "shm"), ("tcp", "tcp")] {
            let body = move |_: &_| drop(check_program(program, tls, transport));
            let case = Case::new(format!("openmpi::{program}::{transport}"), body);
            cases.push(case.needs("mpi", || client("openmpi/bin/mpirun").exists()));
        }
    }
    let case = Case::new("openmpi::yama::single_copy", |_: &_| check_single_copy());
    let case = case.needs("mpi", || client("openmpi/bin/mpirun").exists());
    cases.push(case.needs("yama", || {
        std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|it| it == "1\n")
    }));
    cases
}

/// Ranks are siblings, whom Yama keeps apart unless each names `mpirun` as its ptracer.
fn check_single_copy() {
    let (output, processes) = check_program("single_copy", "all", "shm");
    assert!(processes.iter().all(|it| it.contains_key("received.cma")), "{processes:?}");
    assert_eq!(output.matches("restricted").count(), 2, "Yama does not restrict the ranks");
}

/// Builds one of the programs in `mpi/`, and runs it on two ranks of Open MPI. Gives their output
/// and their counters.
fn check_program(name: &str, tls: &str, transport: &str) -> (String, Vec<HashMap<String, u64>>) {
    let (folder, (mpi, launcher)) = (tempfile::tempdir().unwrap(), LAUNCHERS[0]);
    let program = folder.path().join(name);
    let libraries = client(mpi).join("lib");
    let mut build = compiler();
    build.arg(source(&format!("tests/c/mpi/{name}.c"))).arg("-I").arg(client(mpi).join("include"));
    build.arg(libraries.join("libmpi.so")).arg(format!("-Wl,-rpath,{}", libraries.display()));
    run(build.arg("-o").arg(&program));

    let script = format!("PATH=\"$2:$PATH\" UCX_TLS={tls} {launcher} -n 2 \"$3\"");
    let output = run(isolated(&script, folder.path()).arg(client(mpi).join("bin")).arg(program));
    let (processes, endpoints) = (counters(folder.path()), format!("endpoints.{transport}"));
    assert!(processes.len() == 2 && processes.iter().all(|it| it.contains_key(&endpoints)));
    (output, processes)
}

fn check(mpi: &str, script: &str, (ranks, tests): (usize, usize), transport: &str) {
    let folder = tempfile::tempdir().unwrap();
    let mut command = isolated(script, folder.path());
    let output = run(command.arg(client(mpi).join("bin")).current_dir(client("mpi4py")));
    assert_eq!(output.matches(&format!("Ran {tests} tests")).count(), ranks, "{output}");

    // Both MPIs can pass these tests without libucp, so our counters must show the traffic.
    let processes = counters(folder.path());
    assert_eq!(processes.len(), ranks);
    for counters in processes {
        let count = |name: &str| counters.get(name).copied().unwrap_or(0);
        assert!(count(&format!("endpoints.{transport}")) >= ranks as u64 - 1, "{counters:?}");
        assert!(count("sent.eager") > 500 && count("received.eager") > 500, "{counters:?}");
    }
}
