//! UCXX, Dask and UCX's `io_demo`, unmodified, with our library preloaded.

use std::time::Duration;

use tagwire_tests::{Case, Rank, cases};

use crate::tools::{client, counters, isolated, run, source};

/// Left out: one dials a broadcast address, one needs a GPU, and one starts a cluster from a shell.
const DASK_TESTS: &str = "not (unreachable or cuda_context or w_env_var)";

pub(crate) fn cases() -> Vec<Case> {
    let in_python = cases![ucxx_echoes_arrays, dask_passes_its_own_tests, dask_outlives_a_worker]
        .map(|case| case.needs("ucxx", || client("dask/bin/pytest").exists()))
        .map(|case| case.watchdog(Duration::from_secs(600)));
    let demos = [("tags", ""), ("active_messages", "-A")].map(|(name, flag)| {
        Case::new(format!("servers::io_demo::{name}"), move |_| io_demo(flag))
            .needs("ucx", || client("openmpi/bin/io_demo").exists())
    });
    [&in_python[..], &demos].concat()
}

fn ucxx_echoes_arrays(_: &Rank) {
    assert!(python("\"$3/ucxx_echo.py\"").contains("echoed"));
}

fn dask_passes_its_own_tests(_: &Rank) {
    let tests = client("dask/lib/python3.11/site-packages/distributed_ucxx/tests");
    let output = python(&format!("-m pytest -q '{}' -k '{DASK_TESTS}'", tests.display()));
    assert!(output.contains("25 passed"), "{output}");
}

fn dask_outlives_a_worker(_: &Rank) {
    assert!(python("\"$3/dask_cluster.py\"").contains("summed"));
}

/// Runs Python with `arguments`, in which `$3` is the folder of our programs. Gives its output.
fn python(arguments: &str) -> String {
    let (folder, programs) = (tempfile::tempdir().unwrap(), source("tests/c/python"));
    let mut command = isolated(&format!("LD_PRELOAD=\"$1\" \"$2\" {arguments}"), folder.path());
    command.arg(client("dask/bin/python")).arg(&programs).current_dir(folder.path());
    command.env("PYTHONPATH", programs).env("PYTHONPYCACHEPREFIX", client("dask/bytecode"));
    let output = run(command.env_remove("PYTHONDONTWRITEBYTECODE").env("UCXPY_IFNAME", "lo"));
    // UCXX brings a UCX of its own, so our counters must show the traffic.
    let carried = counters(folder.path());
    assert!(
        carried.iter().any(|it| it.contains_key("endpoints.shm") && it.contains_key("sent.eager"))
    );
    output
}

/// The client checks every byte that it reads back.
fn io_demo(flag: &str) {
    let options = format!("-p 13337 -d 8:1M -q {flag}");
    let script = format!(
        r#"LD_PRELOAD="$1" "$2" {options} &
        until ss -Hltn sport 13337 | grep -q .; do kill -0 $!; sleep 0.02; done
        LD_PRELOAD="$1" "$2" {options} -o read,write -w 8 -i 1000 -c 1 127.0.0.1"#
    );
    let folder = tempfile::tempdir().unwrap();
    run(isolated(&script, folder.path()).arg(client("openmpi/bin/io_demo")));
    let carried = counters(folder.path());
    assert!(
        carried.iter().any(|it| it["endpoints.shm"] == 1 && it["sent.eager"] >= 500),
        "{carried:?}"
    );
}
