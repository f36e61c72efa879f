//! Kernel, send, receive, kernel, between two processes, with no wait by either caller in between.
//!
//! This process churns some words and sends them. The peer triples them and sends them back, where
//! a last kernel adds one. The peer starts only when every command here has been submitted.

mod holder;
mod peer;

pub(crate) use peer::act_as_peer;
use tagwire::{Match, MemoryType, memory};
use tagwire_sycl::{Buffer, Cuda, ErrorKind, OpenCl, Result};
use tagwire_tests::is_required;

use self::holder::{Holder, Shape};
use self::peer::Peer;
use crate::harness::{Rig, Slot, Suite, churned, tests, worker};
use crate::native::Native;

/// The words in each message, and the rounds of `churn` that come before it.
const MESSAGES: [(usize, u32); 4] = [(1, 2_000_000), (1000, 2000), (1 << 20, 2), (3, 0)];

pub(crate) fn add<B: Native>(
    suite: &mut Suite<'_, B>,
    cuda: &[Slot<Cuda>],
    opencl: &[Slot<OpenCl>],
) {
    cuda.iter().for_each(|theirs| add_queue_peer(suite, theirs));
    opencl.iter().for_each(|theirs| add_queue_peer(suite, theirs));

    for memory_type in MemoryType::ALL {
        let (name, is_absent) = match memory_type {
            MemoryType::Host => ("host".into(), false),
            MemoryType::Cuda | MemoryType::CudaManaged => (
                memory_type.to_string(),
                memory::availability(memory_type).is_err() && !is_required("cuda"),
            ),
            _ => (format!("{memory_type}-double"), false),
        };
        let name = format!("processes::plain_peer::{}", name.replace('-', "_"));
        suite.add_on(suite.slot.clone(), &name, is_absent, move |rig| {
            round_trips(rig, Shape::Buffer, &["plain", memory_type.name()], "all")
        });
    }
    tests!(suite.add: a_lost_peer_fails_the_receive_and_what_follows);
}

fn add_queue_peer<B: Native, P: Native>(suite: &mut Suite<'_, B>, theirs: &Slot<P>) {
    let cases = [
        (Shape::Buffer, Shape::Buffer, "all"),
        (Shape::SubBuffer, Shape::SubBuffer, "tcp"),
        (Shape::SubBuffer, Shape::SvmRange, "all"),
        (Shape::SvmRange, Shape::BufferOverSvm, "all"),
    ];
    for (here, there, transports) in cases {
        let (ours, theirs) = (here.needs(suite.slot), there.needs(theirs));
        let name =
            format!("processes::{}::{}_to_{}_{transports}", theirs.name, here.name(), there.name());
        suite.add_on(ours, &name, theirs.is_excused(), move |rig| {
            round_trips(rig, here, &[&theirs.name, there.name()], transports)
        });
    }
}

fn round_trips<B: Native>(
    rig: &Rig<B>,
    shape: Shape,
    role: &[&str],
    transports: &str,
) -> Result<()> {
    let (churn, affine, worker) = (rig.kernel("churn")?, rig.kernel("affine")?, worker()?);
    let (mut peer, endpoint) = Peer::spawn(&worker, role, transports)?;

    let mut submitted = Vec::new();
    for (length, rounds) in MESSAGES {
        let out = Holder::new(&rig.context, shape, &Vec::from_iter(0..length as u32))?;
        let back = Holder::new(&rig.context, shape, &vec![0; length])?;
        // SAFETY: that is the length of both.
        let last = unsafe {
            rig.queue.parallel_for(length, &churn, &[&out.read_write(), &rounds])?;
            rig.queue.send(&endpoint, 1, &out)?;
            rig.queue.recv(&worker, Match::tag(2).from(&endpoint), &back)?;
            rig.queue.parallel_for(length, &affine, &[&back.read_write(), &1_u32, &1_u32])?
        };
        assert!(last.test().is_none() && !last.has_native_event());
        submitted.push(back);
    }

    peer.start();
    for (back, (length, rounds)) in submitted.iter().zip(MESSAGES) {
        let expected =
            (0..length as u32).map(|x| churned(x, rounds).wrapping_mul(3).wrapping_add(1));
        back.assert_holds(&Vec::from_iter(expected))?;
    }
    rig.queue.wait()?;
    peer.assert_succeeds();
    Ok(())
}

fn a_lost_peer_fails_the_receive_and_what_follows<B: Native>(rig: &Rig<B>) -> Result<()> {
    let (affine, worker) = (rig.kernel("affine")?, worker()?);
    let (peer, endpoint) = Peer::spawn(&worker, &["plain", "host"], "all")?;
    let buffer = Buffer::from_slice(&rig.context, &[1_u32])?;
    rig.queue.recv(&worker, Match::tag(2).from(&endpoint), &buffer)?;
    // SAFETY: there is one element.
    let reader =
        unsafe { rig.queue.single_task(&affine, &[&buffer.read_write(), &0_u32, &0_u32]) }?;
    drop(peer);
    assert_eq!(reader.wait().unwrap_err().kind(), ErrorKind::PeerLost);
    assert_eq!(*buffer.host_write()?, [1]);
    Ok(())
}
