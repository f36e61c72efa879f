//! Starting a measuring process, and making sure that it ends.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Child, Command, ExitStatus};

use anyhow::{Context, Result};
use socket2::Socket;

/// A [side](crate::side) that this process started. Dropping it ends the process.
pub(crate) struct Launched(Child);

impl Launched {
    /// Starts a side that takes its orders from `control`, and measures `library` or else Tagwire.
    ///
    /// Either library listens on `devices`, or on every interface if there are none.
    pub(crate) fn start(
        control: Socket,
        library: Option<&Path>,
        cpu: usize,
        devices: &[String],
    ) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["--side", "-c", &cpu.to_string()]);
        if let Some(library) = library {
            command.arg("--against").arg(library);
        }
        if !devices.is_empty() {
            command.env("TAGWIRE_NET_DEVICES", devices.join(","));
            if std::env::var_os("UCX_NET_DEVICES").is_none() {
                command.env("UCX_NET_DEVICES", devices.join(","));
            }
        }
        // We have warned of unknown variables already.
        for name in tagwire::config::unknown_variables() {
            command.env_remove(name);
        }
        // UCX logs to standard output, where it would spoil the results.
        command.stdin(OwnedFd::from(control)).stdout(std::io::stderr());
        command.spawn().map(Self).context("cannot start a measuring process")
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }

    /// Ends the process if need be, and says how it ended.
    pub(crate) fn end(&mut self) -> std::io::Result<ExitStatus> {
        self.0.kill().and_then(|()| self.0.wait())
    }
}

impl Drop for Launched {
    fn drop(&mut self) {
        let _ = self.end();
    }
}
