//! cudarc's slices and views, which bring their own stream order.

use tagwire::buffer::Part;
use tagwire::cudarc::driver::CudaContext;
use tagwire_tests::gpu::{Cuda, Program, Vendor};
use tagwire_tests::{Case, Memory, Rank, cases};

use crate::common::*;

pub(crate) fn cases() -> Vec<Case> {
    let all = cases![slices_and_views_are_buffers, a_slice_waits_for_the_work_queued_on_it];
    let cuda = [Memory::Device(Vendor::Cuda)];
    all.into_iter().flat_map(|case| case.across(&GPU_LINKS, &cuda)).collect()
}

fn slices_and_views_are_buffers(rank: &Rank) {
    let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
    let (worker, peer) = rank.pair();
    for length in [100, 100_000, 3_000_000] {
        let values: Vec<u32> = (0..length as u32).collect();
        if rank.index() == 0 {
            let mut slice = stream.clone_htod(&values).unwrap();
            peer.send(1, &slice.slice(10..20)).unwrap();
            peer.send(2, &Part(&slice.slice_mut(20..), 5..15)).unwrap();
            peer.isend(3, slice).wait().unwrap();
        } else {
            let mut slice = stream.alloc_zeros::<u32>(length).unwrap();
            worker.recv(1, &mut slice.slice_mut(1..11)).unwrap();
            worker.recv(2, &mut Part(&mut slice, 12..22)).unwrap();
            let expected = [&[0], &values[10..20], &[0], &values[25..35], &[0]].concat();
            assert_eq!(stream.clone_dtoh(&slice.slice(..23)).unwrap(), expected);
            let slice = worker.irecv(3, slice).wait().unwrap().buffer;
            assert!(stream.clone_dtoh(&slice).unwrap() == values);
        }
    }
}

/// The sender's slice is yet to be written, and the receiver's is yet to be cleared.
fn a_slice_waits_for_the_work_queued_on_it(rank: &Rank) {
    const LENGTH: usize = 50_000;
    let context = CudaContext::new(0).unwrap();
    let (own, other) = (context.new_stream().unwrap(), context.new_stream().unwrap());
    let (worker, peer) = rank.pair();
    for (held_rank, stream) in [(0, &own), (0, &other), (1, &own), (1, &other)] {
        let first = own.clone_htod(&[[7_u32, 1][rank.index()]; LENGTH]).unwrap();
        let mut slice = own.alloc_zeros::<u32>(LENGTH).unwrap();
        worker.warm_up(&slice).unwrap();
        context.synchronize().unwrap();
        rank.barrier();
        let gate = (rank.index() == held_rank).then(|| Cuda.hold(stream.cu_stream() as _));
        stream.memcpy_dtod(&first, &mut slice).unwrap();
        let mut request = match rank.index() {
            0 => peer.isend(TAG, slice),
            _ => worker.irecv(TAG, slice),
        };
        (0..20).for_each(|_| rank.barrier_with(&worker));
        assert!(gate.is_none() || !request.is_complete());
        drop(gate);
        let slice = request.wait().unwrap().buffer;
        assert!(own.clone_dtoh(&slice).unwrap() == [7; LENGTH]);
        rank.barrier();
    }
}
