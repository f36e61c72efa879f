//! UCX's own `ucx_perftest`, as a server and a client with our library preloaded.

use tagwire_tests::Case;

use crate::tools::{client, counters, isolated, run};

const ITERATIONS: u64 = 200;
const MESSAGES: [&str; 11] = [
    "tag_lat",
    "tag_bw",
    "tag_sync_lat",
    "tag_sync_bw",
    "stream_lat",
    "stream_bw",
    "ucp_am_lat",
    "ucp_am_bw",
    "ucp_put_lat",
    "ucp_put_bw",
    "ucp_get",
];
const ATOMICS: [&str; 4] = ["ucp_add", "ucp_fadd", "ucp_swap", "ucp_cswap"];
/// Further ways of running the first test, by name.
const OPTIONS: [(&str, &str); 4] = [
    ("unexpected", "-U"),
    ("sleeping", "-I -E sleep"),
    ("multi_threaded", "-M multi"),
    ("iov", "-D iov,iov -s 8,100,20000"),
];

pub(crate) fn cases() -> Vec<Case> {
    let mut runs = Vec::new();
    for (size, bytes) in [("small", 8), ("large", 1 << 18)] {
        runs.extend(MESSAGES.map(|test| (format!("{test}::{size}"), format!("{test} -s {bytes}"))));
    }
    runs.extend(ATOMICS.map(|test| (test.into(), test.into())));
    runs.extend(
        OPTIONS.map(|(name, flags)| (format!("tag_lat::{name}"), format!("tag_lat {flags}"))),
    );
    // With `-o` the target makes no progress.
    runs.extend(
        ["ucp_put_lat", "ucp_put_bw", "ucp_get", "ucp_fadd"]
            .map(|test| (format!("{test}::one_sided"), format!("{test} -o"))),
    );
    let case = |(name, arguments): (String, String)| {
        Case::new(format!("ucx_perftest::{name}"), move |_| check(&arguments))
            .needs("ucx", || client("openmpi/bin/ucx_perftest").exists())
    };
    runs.into_iter().map(case).collect()
}

fn check(arguments: &str) {
    let script = format!(
        r#"LD_PRELOAD="$1" "$2" -p 13337 &
        until ss -Hltn sport 13337 | grep -q .; do kill -0 $!; sleep 0.02; done
        LD_PRELOAD="$1" "$2" 127.0.0.1 -p 13337 -w 10 -n {ITERATIONS} -t {arguments}
        wait $!"#
    );
    let folder = tempfile::tempdir().unwrap();
    let output = run(isolated(&script, folder.path()).arg(client("openmpi/bin/ucx_perftest")));
    let last = output.lines().find_map(|line| line.strip_prefix("Final:")).expect(&output);
    assert_eq!(last.split_whitespace().next(), Some(&*ITERATIONS.to_string()), "{output}");

    let processes = counters(folder.path());
    assert!(processes.len() == 2 && processes.iter().all(|it| it["endpoints.shm"] > 0));
    // Atomics are not messages, and are not counted.
    let sent = processes
        .iter()
        .flatten()
        .filter(|(name, _)| name.starts_with("sent.") || *name == "received.mapped");
    assert!(
        ATOMICS.iter().any(|it| arguments.starts_with(it))
            || sent.map(|(_, count)| count).sum::<u64>() >= ITERATIONS
    );
}
