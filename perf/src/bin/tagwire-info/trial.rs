//! Finding out whether a path works, by trying it with a second process or a second worker.

use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use tagwire::{Address, Allocation, Context, Match, MemoryType, Path, Transport};

/// Too long for one frame, and too short for its sender to help with the copy.
const BYTES: usize = 24 << 10;
/// Long enough for a second process to start a GPU runtime.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Sends a message to a second process, and succeeds if it arrives there by a direct copy.
///
/// The child does the reading, and needs the same permission from us as a rank from another.
pub(crate) fn direct_copy(context: &Context, kind: MemoryType) -> Result<()> {
    let worker = context.worker()?;
    // Process 1 may not be named, and then the trial fails as the ranks of such a launcher would.
    let _ = tagwire::allow_descendants_of(std::process::id());
    let mut command = Command::new(std::env::current_exe()?);
    // We have warned of unknown variables already, and we read the child's standard error as its
    // result.
    for name in tagwire::config::unknown_variables() {
        command.env_remove(name);
    }
    let mut child = command
        .args(["--receive", kind.name()])
        .env("TAGWIRE_TLS", context.config().transports.to_string())
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot start a second process")?;
    // The address holds a secret, so it is not passed as an argument, which other users could read.
    writeln!(child.stdin.take().context("no pipe")?, "{}", worker.address())?;
    let (buffer, start) = (Allocation::<u8>::zeroed(kind, BYTES)?, Instant::now());
    let (mut buffer, mut _send) = (Some(buffer), None);
    while child.try_wait()?.is_none() && start.elapsed() < TIMEOUT {
        worker.wait_until(Some(Duration::from_millis(5)), || false);
        if let Some(greeting) = worker.try_claim(0)?
            && let Some(buffer) = buffer.take()
        {
            _send = Some(greeting.reply_endpoint()?.isend_sync(0, buffer));
        }
    }
    child.kill()?;
    let output = child.wait_with_output()?;
    match String::from_utf8_lossy(&output.stderr).trim().trim_start_matches("tagwire-info: ") {
        _ if output.status.success() => Ok(()),
        "" => bail!("a trial with a second process ended with {}", output.status),
        why => bail!("{why}"),
    }
}

/// Sends a large message between two workers, and succeeds if their link is RDMA. Gives the reason if
/// the message was copied all the same.
pub(crate) fn rdma(context: &Context) -> Result<Option<&'static str>> {
    let mut config = context.config().clone();
    config.rdma.copy_limit = 0;
    let context = Context::with_config(config)?;
    let (sender, receiver) = (context.worker()?, context.worker()?);
    let peer = sender.connect(&receiver.address())?;
    let (mut send, _receive) =
        (peer.isend(0, vec![0u8; BYTES]), receiver.irecv(0, vec![0u8; BYTES]));
    // A link that cannot be made, or moved to RDMA, gives up within its time-out.
    while !send.wait_timeout(Duration::from_millis(1)) {
        while receiver.progress() {}
    }
    send.wait().map_err(tagwire::Error::from)?;
    let route = peer.route(&vec![0u8; 1 << 20], MemoryType::Host)?;
    ensure!(route.transport == Transport::Rdma, route.refusal.unwrap_or("the link stayed on TCP"));
    Ok(receiver.statistics().last_refusal())
}

/// The second process's part.
pub(crate) fn receive(kind: MemoryType) -> Result<()> {
    let address: Address = io::read_to_string(io::stdin())?.trim().parse()?;
    let worker = Context::new()?.worker()?;
    let peer = worker.connect(&address)?;
    peer.send(0, "")?;
    worker.recv(Match::ANY.from(&peer), &mut Allocation::<u8>::zeroed(kind, BYTES)?)?;
    let statistics = worker.statistics();
    let is_direct = [Path::Cma, Path::Mapped, Path::GpuIpc]
        .into_iter()
        .any(|path| statistics.received(path) > 0);
    ensure!(is_direct, statistics.last_refusal().unwrap_or("a trial message took another path"));
    Ok(())
}
