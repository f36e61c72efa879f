//! The library's own threads: GPU transfers whose owner makes no call, and the runtime calls that wait
//! for kernels.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{self, Wake, Waker};

use tagwire::buffer::After;
use tagwire::cudarc::driver::sys::*;
use tagwire_tests::gpu::Allocator::*;
use tagwire_tests::gpu::Vendor;
use tagwire_tests::{Case, Memory, Rank, assert_holds, cases, driver, pattern, write};
use tagwire_ucs::gpu::blocking;

use crate::common::*;

pub(crate) fn cases() -> Vec<Case> {
    let [paths, fence, task, link, capture] = cases![
        every_path_moves_while_one_owner_is_away,
        a_fenced_send_leaves_while_its_owner_is_away,
        a_task_wakes_while_an_unmap_waits_for_a_kernel,
        the_end_of_a_link_holds_up_no_other,
        a_graph_capture_and_the_librarys_threads_leave_each_other_alone,
    ];
    [
        paths.across(&GPU_LINKS, &Memory::DEVICES),
        fence.across(&GPU_LINKS, &Memory::DEVICES),
        task.on(&Memory::DEVICES),
        link.on(&Memory::DEVICES),
        capture.on(&[Memory::Device(Vendor::Cuda)]),
    ]
    .concat()
}

/// The rank that is away waits in the barrier, which makes no progress.
fn every_path_moves_while_one_owner_is_away(rank: &Rank) {
    let (worker, peer) = rank.pair();
    let pairs = [[Device; 2], [Pool; 2], [Managed; 2], [Pageable, Device], [Device, Pageable]];
    for (seed, kinds) in pairs.into_iter().enumerate() {
        let whole = allocate(rank, kinds[rank.index()], 9 * MIB);
        for (away, length) in [0, 1].into_iter().flat_map(|it| [(it, 100), (it, 9 * MIB)]) {
            let (region, bytes) = (whole.take(length), pattern(2 * seed + away, length));
            let mut request = Some(if rank.index() == 0 {
                write(region, &bytes);
                peer.isend(TAG, raw(region))
            } else {
                worker.irecv(TAG, raw(region))
            });
            request.take_if(|_| rank.index() != away).map(|it| it.wait().unwrap());
            rank.barrier();
            request.map(|it| it.wait().unwrap());
            assert_holds(region, &bytes, (kinds, away, length));
        }
    }
}

fn a_fenced_send_leaves_while_its_owner_is_away(rank: &Rank) {
    let (program, (worker, peer)) = (rank.program(), rank.pair());
    let region = program.allocate_with(Device, &vec![0; MIB]);
    pass((rank, &peer), 0, program.allocate(Device, 1), 0);
    if rank.index() == 0 {
        let stream = program.new_stream();
        let gate = program.hold(stream);
        program.fill(stream, region, 9);
        let send = peer.isend(TAG, After::new(raw(region), program.fence_of_stream(stream)));
        drop(gate);
        rank.barrier();
        send.wait().unwrap();
    } else {
        worker.recv(TAG, &mut raw(region)).unwrap();
        assert_holds(region, &vec![9; MIB], "after the fence");
        rank.barrier();
    }
}

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

/// Rank 1 maps rank 0's buffer, which is then freed. A message for its GPU arrives during the unmap,
/// and would hold up any thread that submitted the copy.
fn a_task_wakes_while_an_unmap_waits_for_a_kernel(rank: &Rank) {
    let (program, (worker, peer)) = (rank.program(), rank.pair());
    let (other, other_peer) = rank.pair();
    let region = program.allocate([Device, Pool][rank.index()], 4 * MIB);
    pass((rank, &peer), 0, region, 0);
    if rank.index() == 0 {
        rank.hear(1);
        program.free(region);
        rank.hear(1);
        peer.send(TAG, &[7_u8; 100]).unwrap();
        rank.hear(1);
        other_peer.send(TAG, "wake").unwrap();
        return rank.barrier();
    }
    let to_gpu = worker.irecv(TAG, raw(region));
    wait_until(|| !blocking::is_working());
    let gate = program.hold(program.new_stream());
    rank.tell(0, &[]);
    wait_until(blocking::is_working);
    rank.tell(0, &[]);

    let flag = Arc::new(Flag::default());
    let waker = Waker::from(flag.clone());
    let mut receive = pin!(other.irecv(TAG, vec![0_u8; 4]).into_future());
    let mut poll = || receive.as_mut().poll(&mut task::Context::from_waker(&waker)).is_ready();
    // A task wakes itself for its first few polls.
    while !poll() && flag.0.swap(false, SeqCst) {}
    rank.tell(0, &[]);
    wait_until(|| flag.0.swap(false, SeqCst) && poll());
    assert!(blocking::is_working());
    drop(gate);
    to_gpu.wait().unwrap();
    assert_holds(region.take(100), &[7; 100], "after the unmap");
    rank.barrier();
}

/// The first link has pinned its host relay, and ends while rank 1's kernel runs.
fn the_end_of_a_link_holds_up_no_other(rank: &Rank) {
    let (program, (worker, peer)) = (rank.program(), rank.pair());
    let leaver = (rank.index() == 0).then(|| rank.context().worker().unwrap());
    let leavers_peer = rank.connect(leaver.as_ref().unwrap_or(&worker));
    let region = allocate(rank, [Pageable, Device][rank.index()], MIB);
    pass((rank, &leavers_peer), 0, region, 0);
    let _gate = (rank.index() == 1).then(|| program.hold(program.new_stream()));
    rank.barrier();
    if rank.index() == 1 {
        rank.progress_until(&worker, || leavers_peer.send(1, "").is_err());
    }
    drop((leavers_peer, leaver));
    for seed in 1..5 {
        rank.barrier_with(&worker);
        pass((rank, &peer), 0, region, seed);
    }
}

/// While rank 1 captures, its helper maps, pins and copies, and the other thread unmaps.
fn a_graph_capture_and_the_librarys_threads_leave_each_other_alone(rank: &Rank) {
    let (program, (worker, peer)) = (rank.program(), rank.pair());
    let kinds = [[Device, Managed, Pageable], [Pool; 3]][rank.index()];
    let regions = kinds.map(|kind| program.allocate_with(kind, &pattern(rank.index(), 4 * MIB)));
    if rank.index() == 0 {
        rank.barrier();
        regions.iter().for_each(|&region| peer.send(TAG, &raw(region)).unwrap());
        rank.barrier();
        return;
    }
    let (stream, filled) = (program.new_stream(), program.allocate(Device, 64));
    let receives = regions.map(|region| worker.irecv(TAG, raw(region)));
    let global = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
    driver!(cuStreamBeginCapture_v2(stream as _, global));
    program.fill(stream, filled, 1);
    rank.barrier();
    rank.barrier();
    // Rank 0 leaves, so its memory is unmapped.
    while peer.send(1, "").is_ok() {
        worker.progress();
    }
    (0..100).for_each(|_| _ = worker.progress());
    wait_until(|| !blocking::is_working());
    driver!(cuStreamEndCapture(stream as _, &mut std::ptr::null_mut()));
    for (receive, region) in receives.into_iter().zip(regions) {
        receive.wait().unwrap();
        assert_holds(region, &pattern(0, 4 * MIB), region);
    }
}
