//! Where Yama keeps siblings out of each other's memory, both programs still get the single copy.

use std::process::Command;

use crate::program::{column, program, records, results};

/// Runs `path` without root's exemption from Yama.
fn restricted(path: &str, arguments: &str) -> Command {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
    assert_eq!(scope.ok().as_deref(), Some("1\n"), "this test needs Yama's ptrace_scope=1");
    let is_root = nix::unistd::geteuid().is_root();
    let mut command = program("setpriv", if is_root { "--bounding-set=-sys_ptrace" } else { "" });
    command.arg(path).args(arguments.split_whitespace());
    command
}

#[test]
#[ignore = "needs Yama's ptrace_scope=1"]
fn the_two_processes_copy_once() {
    let mut perf = restricted(env!("CARGO_BIN_EXE_tagwire-perf"), "-t tag_lat -s 1m -n 4");
    assert_eq!(column(&records(&mut perf), "path")[0], "shm/cma");
}

#[test]
#[ignore = "needs Yama's ptrace_scope=1"]
fn the_report_says_who_gets_the_single_copy() {
    let report = results(&mut restricted(env!("CARGO_BIN_EXE_tagwire-info"), ""));
    assert!(report.contains("that share a launcher"), "{report}");
}
