//! Accesses and messages that go straight to a peer's memory, and what unmapping promises in spite of
//! them. Rank 0 stops and kills, so the rank that it does that to differs from case to case.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;

use nix::errno::Errno;
use tagwire::{
    Allocation, AtomicOp, Block, Config, Context, Endpoint, ErrorKind, MemoryType, Path, RemoteKey,
    Window, Worker,
};
use tagwire_tests::gpu::Vendor;
use tagwire_tests::{
    Case, Link, Memory, Rank, assert_same, cases, in_forked_child, pattern, sandbox,
};

use crate::{LENGTHS, Refusal};

pub(crate) fn cases() -> Vec<Case> {
    let plain = cases![
        a_stopped_target_has_its_own_memory_accessed,
        denied_cross_memory_attach_falls_back_to_messages,
        a_peer_stopped_inside_holds_only_that_window,
        a_late_store_lands_in_no_other_window,
        a_spinning_initiator_serves_its_peers,
        a_spinning_initiator_runs_its_handlers,
        a_message_in_allocated_memory_is_one_memcpy,
    ];
    let alone = cases![
        small_allocations_share_a_descriptor_and_give_their_pages_back,
        a_forked_child_cannot_change_its_parents_memory,
        allocations_work_where_memory_cannot_be_shared,
    ];
    let [stopped, racing, blocks, staged, counter, round_trip, slice] = cases![
        a_stopped_target_has_its_window_accessed,
        unmapping_is_final_at_full_speed,
        blocks_go_to_their_places,
        what_cannot_be_mapped_is_staged,
        atomics_agree_among_all_their_users,
        a_get_over_tcp_takes_one_round_trip,
        a_window_lies_over_a_cuda_slice,
    ];
    let mappable = [&[Memory::Host][..], &Memory::DEVICES].concat();
    [
        plain.into(),
        alone.map(|case| case.ranks(1)).into(),
        stopped.on(&mappable),
        racing.on(&mappable),
        blocks.across(&Link::ALL, &Memory::ALL),
        staged.on(&Memory::ALL[1..]),
        vec![counter.ranks(3)],
        round_trip.over(&[Link::Tcp]),
        slice.on(&[Memory::Device(Vendor::Cuda)]),
    ]
    .concat()
}

const DENIED: ErrorKind = ErrorKind::AccessDenied;
const ADD: AtomicOp = AtomicOp::Add(1);
const SIZE: usize = LENGTHS[2];

fn set_up(rank: &Rank, settings: &[(&str, &str)]) -> (Context, Worker, Endpoint) {
    let mut config = rank.context().config().clone();
    for (name, value) in settings {
        config.set(name, value).unwrap();
    }
    let context = Context::with_config(config).unwrap();
    let worker = context.worker().unwrap();
    let peer = rank.connect(&worker);
    (context, worker, peer)
}

/// The key that the other of two ranks gives.
fn swap(rank: &Rank, key: RemoteKey) -> RemoteKey {
    RemoteKey::from_bytes(&rank.gather(&key.to_bytes())[1 - rank.index()]).unwrap()
}

fn hear_key(rank: &Rank) -> Option<RemoteKey> {
    RemoteKey::from_bytes(&rank.hear(0)).ok()
}

fn contents<B>(window: &Window<B>) -> Vec<u8> {
    let mut bytes = vec![0; window.key().region_length() as usize];
    window.read(0, &mut bytes).map(|()| bytes).unwrap()
}

/// Puts and gets each length, ending with the pattern that fills the window.
fn put_and_get(rank: &Rank, peer: &Endpoint, key: RemoteKey) {
    for length in LENGTHS {
        let (offset, bytes) = ((SIZE - length) as u64, pattern(length, length));
        peer.put(key, offset, &rank.allocate(&bytes)).unwrap();
        let got = peer.iget(key, offset, rank.allocate(&vec![0; length])).wait().unwrap();
        assert_same(&got.buffer.to_vec().unwrap(), &bytes, length);
    }
}

fn access_while_stopped<B>(rank: &Rank, peer: &Endpoint, window: &Window<B>, path: Path) {
    let key = swap(rank, window.key());
    if rank.index() == 0 {
        rank.stop(1);
        if path == Path::Mapped {
            assert_eq!([(); 2].map(|()| peer.atomic(key, 8, ADD).unwrap()), [0, 1]);
        }
        put_and_get(rank, peer, key);
        peer.flush().unwrap();
        let statistics = peer.worker().statistics();
        assert_eq!([statistics.sent(path), statistics.received(path)], [3, 3]);
        rank.resume(1);
    }
    rank.barrier();
    if rank.index() == 1 {
        assert_same(&contents(window), &pattern(SIZE, SIZE), "the window");
    }
}

fn a_stopped_target_has_its_window_accessed(rank: &Rank) {
    let (context, _worker, peer) = set_up(rank, &[]);
    let window = Window::new(&context, rank.memory().memory_type(), SIZE).unwrap();
    let path = if rank.memory() == Memory::Host { Path::Mapped } else { Path::GpuIpc };
    access_while_stopped(rank, &peer, &window, path);
}

fn a_stopped_target_has_its_own_memory_accessed(rank: &Rank) {
    let (context, _worker, peer) = set_up(rank, &[]);
    access_while_stopped(rank, &peer, &Window::over(&context, vec![0u8; SIZE]).unwrap(), Path::Cma);
}

fn denied_cross_memory_attach_falls_back_to_messages(rank: &Rank) {
    let (context, worker, peer) = set_up(rank, &[("TAGWIRE_PROGRESS", "manual")]);
    let window = Window::over(&context, vec![0u8; SIZE]).unwrap();
    let key = swap(rank, window.key());
    if rank.index() == 0 {
        sandbox::refuse(libc::SYS_process_vm_readv, &[], Errno::EPERM);
        sandbox::refuse(libc::SYS_process_vm_writev, &[], Errno::EPERM);
        // The put waits in the queue, and learns of the denial only when its turn has come.
        let atomic = peer.iatomic(key, 0, ADD);
        let put = peer.iput(key, 0, pattern(1, SIZE));
        peer.fence();
        let get = peer.iget(key, 0, vec![0u8; SIZE]);
        assert_same(&get.wait().unwrap().buffer, &put.wait().unwrap().buffer, "queued");
        assert_eq!(atomic.wait().unwrap().buffer, [0]);
        put_and_get(rank, &peer, key);
        assert_eq!(worker.statistics().sent(Path::Cma), 0);
    }
    rank.barrier_with(&worker);
}

/// Rank 1 goes on accessing each window until it is refused. What it reads is never a freed page's
/// zeros, nor what the owner wrote afterwards.
fn unmapping_is_final_at_full_speed(rank: &Rank) {
    const LENGTH: usize = 64 << 10;
    let (context, _worker, peer) = set_up(rank, &[]);
    let is_on_host = rank.memory() == Memory::Host;
    if rank.index() == 1 {
        let (ones, mut got) = (rank.allocate(&[1; LENGTH]), rank.allocate(&[0; LENGTH]));
        while let Some(key) = hear_key(rank) {
            let mut last = 0u64;
            let mut access = || {
                peer.put(key, 8, &ones)?;
                peer.get(key, 8, &mut got)?;
                assert!(got.to_vec()? == [1; LENGTH]);
                for _ in (0..20).filter(|_| is_on_host) {
                    assert_eq!(peer.atomic(key, 0, ADD)?, last);
                    last += 1;
                }
                Ok::<(), tagwire::Error>(())
            };
            access().unwrap();
            rank.tell(0, &[]);
            let refusal = std::iter::repeat_with(access).find_map(Result::err).unwrap();
            assert_eq!(refusal.kind(), DENIED);
            rank.tell(0, &[]);
        }
        return;
    }
    let offer = |key: RemoteKey| {
        rank.tell(1, &key.to_bytes());
        rank.hear(1);
    };
    for _ in 0..10 {
        let window = Window::new(&context, rank.memory().memory_type(), 8 + LENGTH).unwrap();
        offer(window.key());
        drop(window);
        rank.hear(1);

        let mut buffers = vec![rank.allocate(&[0; 8 + LENGTH])];
        buffers.extend(is_on_host.then(|| Allocation::private(8 + LENGTH).unwrap()));
        for buffer in buffers {
            let window = Window::over(&context, buffer).unwrap();
            offer(window.key());
            let mut buffer = window.into_inner().unwrap();
            buffer.write(0, &[2; 8 + LENGTH]).unwrap();
            rank.hear(1);
            assert_same(&buffer.to_vec().unwrap(), &[2; 8 + LENGTH], "after the unmapping");
        }
    }
    rank.tell(1, &[]);
}

/// Fills each window that rank 0 offers with ones, again and again, until that is refused.
fn fill_until_refused(rank: &Rank, peer: &Endpoint) {
    let ones = vec![1u8; 16 << 20];
    while let Some(key) = hear_key(rank) {
        peer.put(key, 0, &ones).unwrap();
        rank.tell(0, &[]);
        while peer.put(key, 0, &ones).is_ok() {}
    }
}

/// Stops rank 1 while it is filling `window`.
fn stop_inside<B>(rank: &Rank, window: &Window<B>) {
    rank.tell(1, &window.key().to_bytes());
    rank.hear(1);
    // Its next put has begun once this word changes.
    window.write(0, &[0u64]).unwrap();
    while window.atomic(0, AtomicOp::Add(0u64)).unwrap() == 0 {
        std::thread::yield_now();
    }
    rank.stop(1);
}

fn a_peer_stopped_inside_holds_only_that_window(rank: &Rank) {
    let (context, _worker, peer) = set_up(rank, &[]);
    if rank.index() == 1 {
        return fill_until_refused(rank, &peer);
    }
    let open = || Window::over(&context, vec![0u8; 16 << 20]).unwrap();
    // It is nearly always inside a system call, and stops on leaving that, with its pin still held.
    loop {
        let (window, other) = (open(), open());
        stop_inside(rank, &window);
        other.into_inner().unwrap();
        let closed = window.into_inner();
        rank.resume(1);
        if let Err(error) = closed {
            break assert_eq!(error.kind(), ErrorKind::Limit);
        }
    }
    let window = open();
    stop_inside(rank, &window);
    rank.kill(1);
    window.into_inner().unwrap();
}

fn a_late_store_lands_in_no_other_window(rank: &Rank) {
    let (context, worker, peer) = set_up(rank, &[]);
    if rank.index() == 1 {
        fill_until_refused(rank, &peer);
        return rank.barrier_with(&worker);
    }
    let open = || Window::new(&context, MemoryType::Host, 16 << 20).unwrap();
    let window = open();
    stop_inside(rank, &window);
    drop(window);
    assert_eq!(heap_bytes(), 0);
    let successor = open();
    rank.resume(1);
    rank.tell(1, &[]);
    rank.barrier_with(&worker);
    assert_eq!(heap_bytes(), 0, "the late stores have kept pages alive");
    assert!(contents(&successor).iter().all(|&byte| byte == 0));
}

/// Rank 0 makes only direct accesses, and waits for one that rank 1 makes after a message to it.
fn a_spinning_initiator_serves_its_peers(rank: &Rank) {
    let (context, worker, peer) = set_up(rank, &[("TAGWIRE_PROGRESS", "manual")]);
    if rank.index() == 0 {
        let window = Window::over(&context, vec![0u64]).unwrap();
        let key = swap(rank, window.key());
        while peer.iatomic(key, 0, AtomicOp::Add(0u64)).wait().unwrap().buffer == [0] {}
        assert_eq!(window.into_inner().unwrap(), [1]);
        return rank.barrier_with(&worker);
    }
    let window = Window::new(&context, MemoryType::Host, 8).unwrap();
    peer.atomic(swap(rank, window.key()), 0, ADD).unwrap();
    window.atomic(0, ADD).unwrap();
    rank.barrier_with(&worker);
}

/// Rank 0 spins on a word that rank 1 sets only once the handler has answered.
fn a_spinning_initiator_runs_its_handlers(rank: &Rank) {
    let (context, worker, peer) = set_up(rank, &[("TAGWIRE_PROGRESS", "manual")]);
    let window = Window::new(&context, MemoryType::Host, 8).unwrap();
    let (key, mut word) = (swap(rank, window.key()), [0u64]);
    if rank.index() == 0 {
        peer.get(key, 0, &mut word).unwrap();
        worker.on_message(1, |it| it.payload.reply_endpoint().unwrap().send(2, "").unwrap());
        rank.barrier_with(&worker);
        while word == [0] {
            peer.get(key, 0, &mut word).unwrap();
        }
        assert_eq!(word, [7]);
    } else {
        rank.barrier_with(&worker);
        peer.send_active(1, &[], "").unwrap();
        worker.recv_vec::<u8>(2).unwrap();
        window.write(0, &[7u64]).unwrap();
    }
    rank.barrier_with(&worker);
}

/// Rank 0 owns the word, rank 1 maps it, and rank 2 has only TCP.
fn atomics_agree_among_all_their_users(rank: &Rank) {
    const BY_TCP: u64 = 300;
    let mut config = Config::from_env().unwrap();
    config.set("TAGWIRE_TLS", if rank.index() == 2 { "tcp" } else { "all" }).unwrap();
    let context = Context::with_config(config).unwrap();
    let worker = context.worker().unwrap();
    let window = Window::new(&context, MemoryType::Host, 16).unwrap();
    let owner = worker.connect(&rank.addresses(&worker)[0]).unwrap();
    let key = RemoteKey::from_bytes(&rank.gather(&window.key().to_bytes())[0]).unwrap();
    let apply = |offset, operation: AtomicOp| match rank.index() {
        0 => (worker.progress(), window.atomic(offset, operation).unwrap()).1,
        _ => owner.atomic(key, offset, operation).unwrap(),
    };
    // The second word says that rank 2 has finished.
    let mut count = 0u64;
    while apply(8, AtomicOp::Add(u64::from(rank.index() == 2 && count == BY_TCP))) == 0 {
        apply(0, ADD);
        count += 1;
    }
    rank.barrier_with(&worker);
    let counts = rank.gather(&count.to_ne_bytes());
    let total: u64 = counts.iter().map(|it| bytemuck::pod_read_unaligned::<u64>(it)).sum();
    assert_eq!(apply(0, AtomicOp::Add(0)), total);
    rank.barrier_with(&worker);
}

fn blocks_go_to_their_places(rank: &Rank) {
    let (context, worker, peer) = set_up(rank, &[]);
    let window = Window::new(&context, rank.memory().memory_type(), 1 << 20).unwrap();
    let key = swap(rank, window.key());
    let (bytes, mut expected) = (pattern(1, 1 << 20), vec![0; 1 << 20]);
    let lengths = [0, 1, 4096, 100_001].into_iter().cycle();
    let block =
        |(index, length)| Block { local: index << 17, remote: (7 - index as u64) << 17, length };
    let blocks: Vec<Block> = (0..8usize).zip(lengths).map(block).collect();
    let mut gotten = expected.clone();
    for &Block { local, remote, length } in &blocks {
        expected[remote as usize..][..length].copy_from_slice(&bytes[local..][..length]);
        gotten[local..][..length].copy_from_slice(&bytes[local..][..length]);
    }
    let source = rank.allocate(&bytes);
    let whole = Block { local: 0, remote: 0, length: 1 << 20 };
    // The first round maps the window, so the second takes the fast path.
    for _ in 0..2 {
        for (stray, kind) in [
            (Block { local: 1, ..whole }, ErrorKind::InvalidInput),
            (Block { remote: 1, ..whole }, DENIED),
        ] {
            assert_eq!(peer.put_blocks(key, &[whole, stray], &source).refusal(), kind);
        }
        peer.put_blocks(key, &[], &source).unwrap();
        peer.put_blocks(key, &blocks, &source).unwrap();
    }
    let got = peer.iget_blocks(key, &blocks, rank.allocate(&vec![0; 1 << 20])).wait().unwrap();
    assert_same(&got.buffer.to_vec().unwrap(), &gotten, "the buffer");
    rank.barrier_with(&worker);
    assert_same(&contents(&window), &expected, "the window");
    drop(window);
    rank.barrier_with(&worker);
    assert_eq!(peer.iput_blocks(key, &blocks, source).wait().refusal(), DENIED);
    rank.barrier_with(&worker);
}

/// Host memory on one side and the variant's on the other, or managed memory on both.
fn what_cannot_be_mapped_is_staged(rank: &Rank) {
    let (context, worker, peer) = set_up(rank, &[]);
    let (host, gpu) = (MemoryType::Host, rank.memory().memory_type());
    let mut pairs = vec![(host, gpu, Path::HostRelay), (gpu, host, Path::HostRelay)];
    pairs.extend(gpu.is_managed().then_some((gpu, gpu, Path::DeviceRelay)));
    for (seed, (ours, theirs, path)) in pairs.into_iter().enumerate() {
        let window = Window::new(&context, theirs, SIZE).unwrap();
        let (key, before, bytes) =
            (swap(rank, window.key()), worker.statistics(), pattern(seed, SIZE));
        if rank.index() == 0 {
            peer.put(key, 0, &Allocation::from_slice(ours, &bytes).unwrap()).unwrap();
            let got =
                peer.iget(key, 0, Allocation::<u8>::zeroed(ours, SIZE).unwrap()).wait().unwrap();
            assert_same(&got.buffer.to_vec().unwrap(), &bytes, (ours, theirs));
            let after = worker.statistics();
            assert_eq!(after.sent(path) - before.sent(path), 1, "{ours} to {theirs}: {after:?}");
            assert_eq!(
                after.received(path) - before.received(path),
                1,
                "{theirs} to {ours}: {after:?}"
            );
        }
        // The target makes no call.
        rank.barrier();
    }
}

fn a_window_lies_over_a_cuda_slice(rank: &Rank) {
    let stream = tagwire::cudarc::driver::CudaContext::new(0).unwrap().new_stream().unwrap();
    let (context, worker, peer) = set_up(rank, &[]);
    let window = Window::over(&context, stream.clone_htod(&pattern(1, SIZE)).unwrap()).unwrap();
    let key = swap(rank, window.key());
    let mut ours = stream.alloc_zeros::<u8>(SIZE).unwrap();
    peer.get(key, 0, &mut ours).unwrap();
    assert_same(&stream.clone_dtoh(&ours).unwrap(), &pattern(1, SIZE), "the get");
    peer.put(key, 0, &stream.clone_htod(&pattern(2, SIZE)).unwrap()).unwrap();
    rank.barrier_with(&worker);
    assert_same(&stream.clone_dtoh(&window.view()).unwrap(), &pattern(2, SIZE), "the view");
    let slice = window.into_inner().unwrap();
    assert_same(&stream.clone_dtoh(&slice).unwrap(), &pattern(2, SIZE), "the slice");
}

/// The target sends all the bytes while the initiator makes no call, so it has not asked for them twice.
fn a_get_over_tcp_takes_one_round_trip(rank: &Rank) {
    const LENGTH: usize = 80_000;
    let (context, worker, peer) = set_up(rank, &[("TAGWIRE_PROGRESS", "manual")]);
    let window = Window::over(&context, pattern(1, LENGTH)).unwrap();
    let key = swap(rank, window.key());
    peer.put(key, 0, "").unwrap();
    rank.barrier_with(&worker);
    if rank.index() == 1 {
        rank.progress_until(&worker, || worker.statistics().sent(Path::Stream) == 1);
        rank.barrier();
    } else {
        let get = peer.iget(key, 0, vec![0u8; LENGTH]);
        rank.barrier();
        assert_same(&get.wait().unwrap().buffer, &pattern(1, LENGTH), "the get");
    }
    rank.barrier_with(&worker);
}

fn a_message_in_allocated_memory_is_one_memcpy(rank: &Rank) {
    for transports in ["^tcp", "^tcp,cma"] {
        let (_context, worker, peer) = set_up(rank, &[("TAGWIRE_TLS", transports)]);
        let mut count = 0;
        for are_mapped in [[true, true], [true, false], [false, true]] {
            for length in [200_000, SIZE] {
                let mut buffer = match are_mapped[rank.index()] {
                    true => Allocation::<u8>::zeroed(MemoryType::Host, length).unwrap(),
                    false => Allocation::private(length).unwrap(),
                };
                count += 1;
                if rank.index() == 0 {
                    buffer.write(0, &pattern(count, length)).unwrap();
                    let route = peer.route(&buffer, MemoryType::Host).unwrap();
                    assert_eq!(route.path == Path::Mapped, are_mapped[0], "{route}");
                    peer.send(1, &buffer).unwrap();
                } else {
                    worker.recv(1, &mut buffer).unwrap();
                    assert_same(&buffer.to_vec().unwrap(), &pattern(count, length), are_mapped);
                    assert_eq!(worker.statistics().received(Path::Mapped), count as u64);
                }
            }
        }
        rank.barrier_with(&worker);
    }
}

fn descriptors() -> Vec<std::path::PathBuf> {
    std::fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// The memory that this process's heap takes. Its file is by far the longest.
fn heap_bytes() -> u64 {
    let files = descriptors().into_iter().filter_map(|path| path.metadata().ok());
    files.max_by_key(|file| file.len()).unwrap().blocks() * 512
}

fn small_allocations_share_a_descriptor_and_give_their_pages_back(rank: &Rank) {
    let context = rank.context();
    let make = |_| {
        let allocation = Allocation::from_slice(MemoryType::Host, &[7u8; 100]).unwrap();
        (allocation, Window::new(&context, MemoryType::Host, 100).unwrap())
    };
    let mappings = || std::fs::read_to_string("/proc/self/maps").unwrap().lines().count();
    let first = make(0);
    let before = (descriptors().len(), mappings(), heap_bytes());
    let many: Vec<_> = (0..10_000).map(make).collect();
    assert_eq!(descriptors().len(), before.0);
    assert!(mappings() < before.1 + 1000 && heap_bytes() >= 10_000 * 4096);
    let addresses: BTreeSet<_> = many.iter().map(|(allocation, _)| allocation.as_ptr()).collect();
    assert_eq!(addresses.len(), many.len());
    drop(many);
    assert_eq!(heap_bytes(), before.2);
    assert_eq!(first.0.to_vec().unwrap(), [7; 100]);
}

fn a_forked_child_cannot_change_its_parents_memory(rank: &Rank) {
    let context = rank.context();
    for length in [100, SIZE] {
        let bytes = pattern(1, length);
        let window = Window::new(&context, MemoryType::Host, length).unwrap();
        window.write(0, &bytes).unwrap();
        let mut inherited = Some((rank.allocate(&bytes), window));
        let status = in_forked_child(|| {
            let (mut allocation, window) = inherited.take().unwrap();
            assert_eq!(allocation.write(0, &[0]).refusal(), ErrorKind::Forked);
            assert_eq!(allocation.to_vec().refusal(), ErrorKind::Forked);
            assert_eq!(window.atomic(0, ADD).refusal(), ErrorKind::Forked);
            // SAFETY: the bytes are allocated, and nothing else in this process uses them.
            let raw = unsafe { std::slice::from_raw_parts_mut(allocation.as_ptr(), length) };
            assert_same(raw, &bytes, "in the child");
            raw.fill(0);
            assert_eq!(rank.allocate(&[9; 100]).to_vec().unwrap(), [9; 100]);
        });
        assert_eq!(status, 0);
        let (allocation, window) = inherited.unwrap();
        assert_same(&allocation.to_vec().unwrap(), &bytes, "the allocation");
        assert_same(&contents(&window), &bytes, "the window");
        assert_eq!(
            Allocation::<u8>::zeroed(MemoryType::Host, 100).unwrap().to_vec().unwrap(),
            [0; 100]
        );
    }
}

fn allocations_work_where_memory_cannot_be_shared(rank: &Rank) {
    let restrictions: [fn(); 4] = [
        || sandbox::refuse(libc::SYS_memfd_create, &[], Errno::EPERM),
        || sandbox::refuse(libc::SYS_fallocate, &[], Errno::EOPNOTSUPP),
        || sandbox::refuse(libc::SYS_openat, &[], Errno::EACCES),
        || sandbox::limit(nix::sys::resource::Resource::RLIMIT_FSIZE, 1 << 20),
    ];
    for restrict in restrictions {
        let status = in_forked_child(|| {
            let context = rank.context();
            let worker = context.worker().unwrap();
            restrict();
            let window = Window::new(&context, MemoryType::Host, SIZE).unwrap();
            put_and_get(rank, &worker.connect(&worker.address()).unwrap(), window.key());
            assert_eq!(worker.statistics().sent(Path::Mapped), 0);
        });
        assert_eq!(status, 0);
    }
}
