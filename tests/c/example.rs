//! The install step, pkg-config and the C example, as a new user meets them.

use std::fs;
use std::path::Path;
use std::process::Command;

use tagwire_tests::{Case, Link, Rank, cases};

use crate::tools::{compiler, has, library, run, source};

const OUTPUT: &str = "hello, and 1048576 bytes that add up to 7340032\n";

pub(crate) fn cases() -> Vec<Case> {
    let [runs, memcheck, refusal] = cases![runs, is_clean_under_memcheck, ucx_is_not_overwritten];
    let builds = [runs, memcheck.needs("valgrind", || has("valgrind"))];
    let builds = builds.map(|case| case.needs("cc", || has("cc") && has("pkg-config")));
    builds.into_iter().flat_map(|case| case.over(&Link::APART)).chain([refusal]).collect()
}

fn runs(_: &Rank) {
    assert_eq!(run_example(&mut Command::new("env")), OUTPUT);
}

fn is_clean_under_memcheck(_: &Rank) {
    let mut valgrind = Command::new("valgrind");
    valgrind.args(["--quiet", "--error-exitcode=9", "--leak-check=full"]);
    let output = run_example(&mut valgrind);
    assert!(output.starts_with(OUTPUT) && !output.contains("=="), "{output}");
}

fn ucx_is_not_overwritten(_: &Rank) {
    let prefix = tempfile::tempdir().unwrap();
    let theirs = prefix.path().join("lib/libucp.so.0");
    fs::create_dir(theirs.parent().unwrap()).unwrap();
    fs::write(&theirs, "theirs").unwrap();
    let refusal = install(prefix.path()).output().unwrap();
    assert!(!refusal.status.success());
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("choose another prefix"));
    assert_eq!(fs::read_to_string(theirs).unwrap(), "theirs");
}

fn install(prefix: &Path) -> Command {
    let mut command = Command::new(source("bindings/c/install"));
    command.arg(prefix).arg(library());
    command
}

fn run_example(runner: &mut Command) -> String {
    let folder = tempfile::tempdir().unwrap();
    let (prefix, example) = (folder.path(), folder.path().join("example"));
    run(&mut install(prefix));
    let mut pkg_config = Command::new("pkg-config");
    pkg_config.env("PKG_CONFIG_PATH", prefix.join("lib/pkgconfig"));
    let flags = run(pkg_config.args(["--cflags", "--libs", "tagwire-ucp"]));
    let mut command = compiler();
    command.arg(source("bindings/c/examples/two_processes.c")).args(flags.split_whitespace());
    run(command.arg("-o").arg(&example));
    run(runner.arg(example).env("LD_LIBRARY_PATH", prefix.join("lib")))
}
