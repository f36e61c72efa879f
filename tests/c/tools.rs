//! Finding, building and running what the tests need.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// A path from the root of the repository.
pub(crate) fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// A path in the folder that `tests/c/clients` fills.
pub(crate) fn client(path: &str) -> PathBuf {
    let folder = std::env::var_os("TAGWIRE_TEST_CLIENTS");
    folder.map_or_else(|| source("target/c-clients"), PathBuf::from).join(path)
}

/// The library under test, which Cargo builds beside this program.
pub(crate) fn library() -> PathBuf {
    std::env::current_exe().unwrap().with_file_name("libucp.so")
}

/// The C compiler, with warnings as errors.
pub(crate) fn compiler() -> Command {
    let mut command = Command::new("cc");
    command.args(["-std=gnu11", "-g", "-Wall", "-Werror"]);
    command
}

/// Whether `program` is installed.
pub(crate) fn has(program: &str) -> bool {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&folders).any(|folder| folder.join(program).exists())
}

/// Runs a command that must succeed, and gives its standard output and error, in that order.
pub(crate) fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?}: {}\n{text}", output.status);
    text
}

/// A shell script with only a loopback network, all of whose processes end with it.
///
/// The library is its `$1`, and leaves its [`counters`] in `folder`.
pub(crate) fn isolated(script: &str, folder: &Path) -> Command {
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]);
    // Root in the namespace would be exempt from Yama, as users are not.
    command.args(["setpriv", "--bounding-set=-sys_ptrace"]);
    // Both MPIs name their files by PID, and every namespace has the same ones. Jobs that shared a
    // folder would read each other's queues.
    let script = format!("ip link set lo up\nmount -t tmpfs none /dev/shm\n{script}");
    command.args(["sh", "-ec", &script, "sh"]).arg(library()).env("TMPDIR", folder);
    // These programs are set up as UCX's users would set them up.
    command.env_remove("TAGWIRE_TLS").env_remove("TAGWIRE_NET_DEVICES");
    command.env("UCX_NET_DEVICES", "lo").env("TAGWIRE_REPORT_FILE", folder.join("report"));
    command
}

/// What the workers of each process counted, by name.
pub(crate) fn counters(folder: &Path) -> Vec<HashMap<String, u64>> {
    let mut processes = HashMap::<String, HashMap<String, u64>>::new();
    for line in fs::read_to_string(folder.join("report")).expect("our library ran").lines() {
        let mut words = line.split(' ');
        let counters = processes.entry(words.next().unwrap().into()).or_default();
        for (name, count) in words.skip(1).map(|word| word.split_once('=').unwrap()) {
            *counters.entry(name.into()).or_default() += count.parse::<u64>().unwrap();
        }
    }
    processes.into_values().collect()
}
