//! Running a program under a watchdog, and reading what it wrote.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Output, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

const WATCHDOG_SECONDS: &str = "120";

/// `tagwire-perf` on loopback alone, with no setting from outside and no GPU.
pub(crate) fn perf(arguments: &str) -> Command {
    program(env!("CARGO_BIN_EXE_tagwire-perf"), arguments)
}

pub(crate) fn program(path: &str, arguments: &str) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--foreground", WATCHDOG_SECONDS, path]).args(arguments.split_whitespace());
    for setting in tagwire::config::SETTINGS {
        command.env_remove(setting.name);
    }
    command.env("TAGWIRE_NET_DEVICES", "lo").env("UCX_NET_DEVICES", "lo");
    command.env("CUDA_VISIBLE_DEVICES", "-1").env("HIP_VISIBLE_DEVICES", "-1");
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// The same, with the test double's simulated ROCm devices.
pub(crate) fn simulated(mut command: Command) -> Command {
    command.env("LD_PRELOAD", tagwire_hip_double::path()).env_remove("HIP_VISIBLE_DEVICES");
    // The tests assert paths, and on a loaded machine the double can seem busy.
    command.env("TAGWIRE_GPU_BUSY", "no");
    command
}

/// What a program that must succeed writes.
pub(crate) fn results(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

pub(crate) fn records(command: &mut Command) -> Vec<Value> {
    serde_json::from_str(&results(command.arg("--json"))).unwrap()
}

/// One field of each record.
pub(crate) fn column(records: &[Value], field: &str) -> Value {
    records.iter().map(|record| record[field].clone()).collect()
}

/// Checks that a program ended by itself with an error that says `cause`.
#[track_caller]
pub(crate) fn assert_fails(output: Output, cause: &str) {
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(matches!(output.status.code(), Some(1 | 2)), "{output:?}");
    assert!(complaint.contains(cause), "wanted `{cause}` in: {complaint}");
}

/// A program that runs while the test goes on. It is ended if the test fails.
pub(crate) struct Running(Option<Child>);

impl Running {
    pub(crate) fn start(command: &mut Command) -> Self {
        Self(Some(command.spawn().unwrap()))
    }

    /// Reads its output up to the end of the first line that has `text`.
    pub(crate) fn line_with(&mut self, text: &str) -> String {
        let output = self.0.as_mut().unwrap().stdout.as_mut().unwrap();
        let mut lines = BufReader::with_capacity(1, output).lines().map(Result::unwrap);
        lines.find(|line| line.contains(text)).expect("the program ended")
    }

    /// The program itself, under its watchdog.
    pub(crate) fn pid(&self) -> Pid {
        children(self.watchdog(), 1)[0]
    }

    /// Waits until every process that holds its output has ended.
    pub(crate) fn finish(mut self) -> Output {
        self.0.take().unwrap().wait_with_output().unwrap()
    }

    fn watchdog(&self) -> Pid {
        Pid::from_raw(self.0.as_ref().unwrap().id() as i32)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.0.is_some() {
            let _ = kill(self.watchdog(), Signal::SIGTERM);
        }
        let _ = self.0.as_mut().map(Child::wait);
    }
}

/// Waits until `parent` has `count` children.
pub(crate) fn children(parent: Pid, count: usize) -> Vec<Pid> {
    loop {
        assert!(kill(parent, None).is_ok(), "the program ended");
        let pids = std::fs::read_dir("/proc").unwrap().flatten();
        let pids = pids.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let is_child = |pid: &i32| {
            let status = std::fs::read_to_string(format!("/proc/{pid}/status"));
            status.is_ok_and(|status| status.contains(&format!("\nPPid:\t{parent}\n")))
        };
        let found: Vec<Pid> = pids.filter(is_child).map(Pid::from_raw).collect();
        if found.len() >= count {
            return found;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}
