//! cudarc's slices and views, which bring their own stream order.

use tagwire::buffer::{List, Part, Tracked};
use tagwire::cudarc::driver::CudaContext;
use tagwire::{Allocation, MemoryType};
use tagwire_tests::gpu::{Cuda, Program, Vendor};
use tagwire_tests::{Case, Memory, Rank, cases};

use crate::common::*;

pub(crate) fn cases() -> Vec<Case> {
    let all = cases![
        slices_and_views_are_buffers,
        a_slice_waits_for_the_work_queued_on_it,
        an_allocation_is_an_operand_and_keeps_stream_order,
        a_pinned_slice_waits_for_its_copy,
        a_list_of_views_waits_for_its_stream,
        a_tracked_slice_leaves_before_the_later_work_on_its_stream
    ];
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

fn an_allocation_is_an_operand_and_keeps_stream_order(rank: &Rank) {
    let context = CudaContext::new(0).unwrap();
    let (stream, (worker, peer)) = (context.new_stream().unwrap(), rank.pair());
    let sevens = stream.clone_htod(&[7_u32; 5000]).unwrap();
    let mut array = Allocation::<u32>::zeroed(MemoryType::Cuda, 5000).unwrap();
    assert!(Allocation::<u32>::zeroed(MemoryType::Host, 1).unwrap().view(&stream).is_err());
    rank.barrier();
    if rank.index() == 0 {
        let gate = Cuda.hold(stream.cu_stream() as _);
        stream.memcpy_dtod(&sevens, &mut array.view_mut(&stream).unwrap()).unwrap();
        let mut send = peer.isend(TAG, array);
        (0..20).for_each(|_| rank.barrier_with(&worker));
        assert!(!send.is_complete());
        drop(gate);
        array = send.wait().unwrap().buffer;
    } else {
        let receive = worker.irecv(TAG, array);
        (0..20).for_each(|_| rank.barrier_with(&worker));
        array = receive.wait().unwrap().buffer;
    }
    assert!(stream.clone_dtoh(&array.view(&stream).unwrap()).unwrap() == [7; 5000]);
    stream.memset_zeros(&mut array.view_mut(&stream).unwrap()).unwrap();
    assert!(array.to_vec().unwrap() == [0; 5000]);
}

fn a_pinned_slice_waits_for_its_copy(rank: &Rank) {
    let context = CudaContext::new(0).unwrap();
    let (stream, (worker, peer)) = (context.new_stream().unwrap(), rank.pair());
    let sevens = stream.clone_htod(&[7_u32; 50_000]).unwrap();
    // SAFETY: it is filled before it is read.
    let mut pinned = unsafe { context.alloc_pinned::<u32>(50_000) }.unwrap();
    rank.barrier();
    let gate = (rank.index() == 0).then(|| Cuda.hold(stream.cu_stream() as _));
    let mut request = if rank.index() == 0 {
        stream.memcpy_dtoh(&sevens, &mut pinned).unwrap();
        peer.isend(TAG, pinned)
    } else {
        worker.irecv(TAG, pinned)
    };
    (0..20).for_each(|_| rank.barrier_with(&worker));
    assert!(gate.is_none() || !request.is_complete());
    drop(gate);
    assert!(request.wait().unwrap().buffer.as_slice().unwrap() == [7; 50_000]);
}

fn a_list_of_views_waits_for_its_stream(rank: &Rank) {
    let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
    let (worker, peer) = rank.pair();
    let mut matrix = stream.alloc_zeros::<u32>(1024 * 1024).unwrap();
    if rank.index() == 0 {
        stream.memcpy_htod(&(0..1024 * 1024).collect::<Vec<u32>>(), &mut matrix).unwrap();
        let column = (0..1024).map(|row| matrix.slice(row * 1024 + 5..row * 1024 + 6));
        peer.send(TAG, &List(column.collect())).unwrap();
    } else {
        worker
            .recv(TAG, &mut List(matrix.as_view_mut().chunks_exact_mut(4).take(256).collect()))
            .unwrap();
        let column: Vec<u32> = (0..1024).map(|row| row * 1024 + 5).collect();
        assert!(stream.clone_dtoh(&matrix.slice(..1024)).unwrap() == column);
    }
}

fn a_tracked_slice_leaves_before_the_later_work_on_its_stream(rank: &Rank) {
    let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
    let (worker, peer) = rank.pair();
    let mut slice = stream.clone_htod(&[[7_u32, 0][rank.index()]; 50_000]).unwrap();
    rank.barrier();
    if rank.index() == 0 {
        let _later = Cuda.hold(stream.cu_stream() as _);
        peer.send(TAG, &Tracked::new(slice.as_view_mut()).unwrap()).unwrap();
    } else {
        worker.recv(TAG, &mut slice).unwrap();
        assert!(stream.clone_dtoh(&slice).unwrap() == [7; 50_000]);
    }
}
