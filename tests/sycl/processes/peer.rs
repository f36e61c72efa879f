//! The other process: this program again, told its role by an environment variable.

use std::env;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::LazyLock;

use tagwire::{Allocation, Endpoint, MemoryType, Shared, SharedWorker};
use tagwire_sycl::{Cuda, OpenCl, Result};

use super::MESSAGES;
use super::holder::{Holder, Shape};
use crate::harness::{Rig, Slot, watchdog, worker};
use crate::native::Native;

/// A device's name and a shape, or `plain` and a memory type; then the address to answer to.
const ROLE: &str = "SYCL_TESTS_PEER";

/// Ours at the start. An OpenCL loader cuts `OCL_ICD_FILENAMES` in place as it reads it, so a peer
/// that inherited that would find only the first platform.
static ENVIRONMENT: LazyLock<Vec<(OsString, OsString)>> =
    LazyLock::new(|| env::vars_os().collect());

/// A running peer, which is killed if it is dropped.
pub(super) struct Peer(Child);

impl Peer {
    pub(super) fn spawn(
        worker: &SharedWorker,
        role: &[&str],
        transports: &str,
    ) -> Result<(Self, Endpoint<Shared>)> {
        let mut command = Command::new(env::current_exe().unwrap());
        command.envs(ENVIRONMENT.iter().cloned());
        command.env(ROLE, format!("{} {}", role.join(" "), worker.address()));
        command.env("TAGWIRE_TLS", transports).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut peer = Self(command.spawn().unwrap());
        let mut address = String::new();
        BufReader::new(peer.0.stdout.as_mut().unwrap()).read_line(&mut address).unwrap();
        Ok((peer, worker.connect(&address.trim().parse()?)?))
    }

    pub(super) fn start(&mut self) {
        self.0.stdin.take().unwrap().write_all(b"start\n").unwrap();
    }

    pub(super) fn assert_succeeds(mut self) {
        let status = self.0.wait().unwrap();
        assert!(status.success(), "the peer ended with {status}");
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Plays the peer, if this process was started as one.
pub(crate) fn act_as_peer() -> Option<ExitCode> {
    LazyLock::force(&ENVIRONMENT);
    let role = env::var(ROLE).ok()?;
    let _watchdog = watchdog(format!("the peer {role}"));
    let [kind, memory, address] = role.splitn(3, ' ').collect::<Vec<_>>()[..] else {
        panic!("{role:?} is not a role");
    };
    if memory.starts_with("rocm") {
        tagwire_hip_double::load();
    }
    let worker = worker().unwrap();
    println!("{}", worker.address());
    io::stdin().lines().next().expect("the test ended early").unwrap();

    let caller = worker.connect(&address.parse().unwrap()).unwrap();
    let result = match kind {
        "plain" => answer_without_a_queue(&caller, memory.parse().unwrap()),
        _ if kind.starts_with("cuda") => answer::<Cuda>(&caller, kind, memory),
        _ => answer::<OpenCl>(&caller, kind, memory),
    };
    result.and_then(|()| caller.close()).unwrap();
    Some(ExitCode::SUCCESS)
}

fn answer<B: Native>(caller: &Endpoint<Shared>, device: &str, shape: &str) -> Result<()> {
    let slot = Slot::<B>::all().into_iter().find(|slot| slot.name == device).unwrap();
    let shape = Shape::ALL.into_iter().find(|known| known.name() == shape).unwrap();
    let rig = Rig::new(slot.device?)?;
    let affine = rig.kernel("affine")?;
    for (length, _) in MESSAGES {
        let words = Holder::new(&rig.context, shape, &vec![0; length])?;
        rig.queue.recv(caller.worker(), 1, &words)?;
        // SAFETY: that is the length.
        unsafe { rig.queue.parallel_for(length, &affine, &[&words.read_write(), &3_u32, &0_u32]) }?;
        rig.queue.send(caller, 2, &words)?;
    }
    rig.queue.wait()
}

/// The same answers from a program that knows nothing of SYCL.
fn answer_without_a_queue(caller: &Endpoint<Shared>, memory_type: MemoryType) -> Result<()> {
    for (length, _) in MESSAGES {
        let mut words = Allocation::<u32>::zeroed(memory_type, length)?;
        caller.worker().recv(1, &mut words)?;
        let tripled = Vec::from_iter(words.to_vec()?.iter().map(|word| word.wrapping_mul(3)));
        caller.send(2, &Allocation::from_slice(memory_type, &tripled)?)?;
    }
    Ok(())
}
