//! The programs in `one_sided/`, on an unmodified Open MPI, its OpenSHMEM and NIXL, with our library
//! preloaded.

use std::collections::HashMap;

use tagwire_tests::Case;

use crate::mpi::OPEN_MPI;
use crate::tools::{client, compiler, counters, isolated, run, source};

type Counters = Vec<HashMap<String, u64>>;

pub(crate) fn cases() -> Vec<Case> {
    let on_open_mpi = [
        Case::new("openshmem::default_heap", |_| {
            for counters in launch("shmem", "--mca spml ucx", 1) {
                assert!(counters["sent.mapped"] >= 40 && counters["received.mapped"] >= 20);
            }
        }),
        Case::new("openmpi::passive_target", |_| {
            for counters in launch("passive_target", "--mca osc ucx", 1) {
                assert!(counters["sent.cma"] >= 10 && counters["sent.mapped"] >= 10);
            }
        }),
        Case::new("openmpi::shared_list", |_| {
            let processes = launch("shared_list", "--mca osc ucx", 5);
            assert!(processes.iter().any(|it| it.contains_key("received.cma")), "{processes:?}");
        }),
    ];
    let on_nixl = [("blocks", "n"), ("sgl", "y")]
        .map(|(name, has_sgl)| Case::new(format!("nixl::{name}"), move |_| check_nixl(has_sgl)));
    let on_open_mpi =
        on_open_mpi.map(|it| it.needs("mpi", || client("openmpi/bin/oshrun").exists()));
    [&on_open_mpi[..], &on_nixl.map(|it| it.needs("nixl", || client("nixl/nixl_cu13").exists()))]
        .concat()
}

/// Builds a program, and runs it so many `times` on two ranks.
fn launch(name: &str, options: &str, times: usize) -> Counters {
    let folder = tempfile::tempdir().unwrap();
    let (program, libraries) = (folder.path().join(name), client("openmpi/lib"));
    let mut build = compiler();
    build
        .arg(source(&format!("tests/c/one_sided/{name}.c")))
        .arg("-I")
        .arg(client("openmpi/include"));
    build
        .args((name == "shmem").then(|| libraries.join("liboshmem.so")))
        .arg(libraries.join("libmpi.so"));
    run(build.arg(format!("-Wl,-rpath,{}", libraries.display())).arg("-o").arg(&program));

    let script = format!("PATH=\"$2:$PATH\" {OPEN_MPI} {options} -n 2 \"$3\"\n").repeat(times);
    run(isolated(&script, folder.path()).arg(client("openmpi/bin")).arg(program));
    let processes = counters(folder.path());
    assert_eq!(processes.len(), 2 * times);
    processes
}

fn check_nixl(has_sgl: &str) {
    let folder = tempfile::tempdir().unwrap();
    let mut command = isolated(r#"LD_PRELOAD="$1" "$2" "$3""#, folder.path());
    command.arg(client("openmpi/bin/python")).arg(source("tests/c/one_sided/nixl_agents.py"));
    run(command.env("PYTHONPATH", client("nixl")).env("NIXL_UCX_SGL_ENABLE", has_sgl));
    let processes = counters(folder.path());
    let moved_all = |it: &HashMap<String, u64>| {
        ["sent.cma", "received.cma"].iter().all(|&name| it.get(name) == Some(&32))
    };
    assert!(processes.len() == 2 && processes.iter().any(moved_all), "{processes:?}");
}
