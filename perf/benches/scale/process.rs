//! A member process, as seen by the one that gives it orders.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use anyhow::{Context, Result};
use nix::unistd::geteuid;
use serde::de::DeserializeOwned;

use crate::member::Order;

/// Root is spared the limit on descriptors in flight, so it would not show what users meet.
const NOBODY: u32 = 65534;

/// It ends when this is dropped.
pub(crate) struct Process {
    child: Child,
    orders: ChildStdin,
    answers: BufReader<ChildStdout>,
    address: String,
}

/// The user that the members run as.
pub(crate) fn user() -> u32 {
    if geteuid().is_root() { NOBODY } else { geteuid().as_raw() }
}

impl Process {
    pub(crate) fn start_many(count: u32) -> Result<Vec<Self>> {
        (0..count).map(|_| Self::start()).collect()
    }

    /// Gives all the order before it waits for any.
    pub(crate) fn ask_all<T: DeserializeOwned>(all: &mut [Self], order: &Order) -> Result<Vec<T>> {
        all.iter_mut().try_for_each(|process| process.tell(order))?;
        all.iter_mut().map(Self::hear).collect()
    }

    pub(crate) fn address(&self) -> String {
        self.address.clone()
    }

    pub(crate) fn ask<T: DeserializeOwned>(&mut self, order: &Order) -> Result<T> {
        self.tell(order).and_then(|()| self.hear())
    }

    pub(crate) fn tell(&mut self, order: &Order) -> Result<()> {
        writeln!(self.orders, "{}", serde_json::to_string(order)?).context("a process has ended")
    }

    pub(crate) fn hear<T: DeserializeOwned>(&mut self) -> Result<T> {
        let line = (&mut self.answers).lines().next().context("a process has ended")?;
        Ok(serde_json::from_str(&line?)?)
    }

    fn start() -> Result<Self> {
        // This name works even for a user who may not enter the build's folder.
        let mut command = Command::new("/proc/self/exe");
        command.args(["--bench", "--member"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        command.env("TAGWIRE_NET_DEVICES", "lo");
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        let mut child = command.spawn().context("cannot start a process")?;
        let (orders, answers) = child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
        let mut process =
            Self { child, orders, answers: BufReader::new(answers), address: String::new() };
        process.address = process.hear()?;
        Ok(process)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
