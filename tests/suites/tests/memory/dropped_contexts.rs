//! Safe code can destroy a CUDA context, by dropping cudarc's. It must not reach freed memory then.

use std::sync::Arc;

use tagwire::cudarc::driver::CudaContext;
use tagwire::{Allocation, Fence, RemoteKey, Window};
use tagwire_tests::gpu::{Cuda, Program, Vendor};
use tagwire_tests::{Case, Memory, Rank, cases, pattern};

use crate::common::*;

pub(crate) fn cases() -> Vec<Case> {
    let all = cases![
        an_allocation_and_its_chunks_stay,
        a_transfer_in_flight_completes,
        a_window_stays,
        a_slice_and_a_fence_need_only_their_own_context,
    ];
    let cuda = [Memory::Device(Vendor::Cuda), Memory::Managed(Vendor::Cuda)];
    all.into_iter().flat_map(|case| case.across(&GPU_LINKS, &cuda)).collect()
}

fn an_allocation_and_its_chunks_stay(rank: &Rank) {
    let (worker, peer) = rank.pair();
    let (context, sent) = (new_context(), pattern(1, MIB));
    let mut old = filled(rank, &if rank.index() == 0 { sent.clone() } else { vec![0; MIB] });
    let successor = Successor::of(context, rank, MIB);
    if rank.index() == 0 {
        peer.send(TAG, &old).unwrap();
        peer.send(TAG, &old.chunks_mut(KIB, 2).unwrap()[1]).unwrap();
    } else {
        worker.recv(TAG, &mut old).unwrap();
        worker.recv(TAG, &mut old.chunks_mut(KIB, 1).unwrap()[0]).unwrap();
        assert!(old.to_vec().unwrap() == [&sent[KIB..2 * KIB], &sent[KIB..]].concat());
    }
    drop(old);
    successor.assert_untouched();
    rank.barrier_with(&worker);
}

fn a_transfer_in_flight_completes(rank: &Rank) {
    // More than a relay holds.
    const LENGTH: usize = 80 * MIB;
    let (worker, peer) = rank.pair();
    let sent = pattern(2, LENGTH);
    for turns in [0, 3] {
        let context = new_context();
        let mut request = match rank.index() {
            0 => peer.isend(TAG, filled(rank, &sent)),
            _ => worker.irecv(TAG, filled(rank, &vec![0; LENGTH])),
        };
        for _ in 0..turns {
            rank.barrier();
            request.is_complete();
        }
        let successor = Successor::of(context, rank, LENGTH);
        assert!(request.wait().unwrap().buffer.to_vec().unwrap() == sent);
        successor.assert_untouched();
        rank.barrier_with(&worker);
    }
}

fn a_window_stays(rank: &Rank) {
    let (ours, context) = (rank.context(), new_context());
    let worker = ours.worker().unwrap();
    let peer = rank.connect(&worker);
    let window = Window::new(&ours, rank.memory().memory_type(), MIB).unwrap();
    let successor = Successor::of(context, rank, MIB);
    let keys = rank.gather(&window.key().to_bytes());
    let key = RemoteKey::from_bytes(&keys[1 - rank.index()]).unwrap();
    let (sent, mut received) = (pattern(3, MIB), vec![0_u8; MIB]);
    peer.put(key, 0, &sent).unwrap();
    rank.barrier_with(&worker);
    window.read(0, &mut received).unwrap();
    assert!(received == sent);
    drop(window);
    successor.assert_untouched();
}

/// The context that is dropped is merely the current one.
fn a_slice_and_a_fence_need_only_their_own_context(rank: &Rank) {
    let (worker, peer) = rank.pair();
    let (stream, sent) = (new_context().new_stream().unwrap(), pattern(4, 16 * MIB));
    let gate = Cuda.hold(stream.cu_stream() as _);
    let fence = Fence::after(&stream).unwrap();
    drop(gate);
    let slice = match rank.index() {
        0 => stream.clone_htod(&sent).unwrap(),
        _ => stream.alloc_zeros(sent.len()).unwrap(),
    };
    stream.synchronize().unwrap();
    let current = new_context();
    let mut request =
        if rank.index() == 0 { peer.isend(TAG, slice) } else { worker.irecv(TAG, slice) };
    rank.barrier();
    request.is_complete();
    let successor = Successor::of(current, rank, sent.len());
    let slice = request.wait().unwrap().buffer;
    assert!(stream.clone_dtoh(&slice).unwrap() == sent);
    drop((slice, stream));
    assert!(fence.is_reached().unwrap());
    successor.assert_untouched();
    rank.barrier_with(&worker);
}

/// A new context, with memory that is likely to be where the last one's was.
struct Successor {
    memory: Allocation,
    _context: Arc<CudaContext>,
}

impl Successor {
    const FILL: u8 = 0xee;

    fn of(context: Arc<CudaContext>, rank: &Rank, length: usize) -> Self {
        drop(Arc::into_inner(context).expect("nothing else keeps it"));
        let _context = new_context();
        Self { memory: filled(rank, &vec![Self::FILL; length]), _context }
    }

    fn assert_untouched(&self) {
        assert!(self.memory.to_vec().unwrap().iter().all(|&byte| byte == Self::FILL));
    }
}

/// What `CudaContext::new_non_primary` gives, which cudarc has only for some CUDA versions.
fn new_context() -> Arc<CudaContext> {
    // SAFETY: the context is new, and on device 0.
    unsafe { CudaContext::from_raw_context(0, 0, Cuda::create_context()) }.unwrap()
}

fn filled(rank: &Rank, bytes: &[u8]) -> Allocation {
    Allocation::from_slice(rank.memory().memory_type(), bytes).unwrap()
}
