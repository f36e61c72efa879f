//! The memory type of a pointer. `detect` and `xfer` check what UCX's tests of those names do.

use tagwire::buffer::RawBuffer;
use tagwire::{Context, MemoryType};
use tagwire_tests::{Case, Link, Memory, Rank, assert_same, cases, pattern};

use crate::common::*;

pub(crate) fn cases() -> Vec<Case> {
    let [detect, xfer, before, after] = cases![
        detect,
        xfer,
        memory_made_before_our_start_is_detected,
        a_runtime_started_after_traffic_is_noticed
    ];
    [
        detect.ranks(1).on(&Memory::ALL),
        xfer.across(&Link::ALL, &Memory::ALL),
        before.ranks(1).on(&Memory::DEVICES),
        after.on(&Memory::DEVICES),
    ]
    .concat()
}

fn detect(rank: &Rank) {
    let (context, buffer) = (rank.context(), rank.allocate(&[0; 256]));
    assert_eq!(context.memory_type(buffer.as_ptr(), 256), rank.memory().memory_type());
}

/// The buffers are allocated before the context exists.
fn xfer(rank: &Rank) {
    const SIZE: usize = 10_000;
    let bytes = pattern(1, SIZE);
    let mut buffer = rank.allocate(&bytes);
    let context = rank.context();
    let worker = context.worker().unwrap();
    let peer = rank.connect(&worker);
    assert_eq!(context.memory_type(buffer.as_ptr(), SIZE), rank.memory().memory_type());

    // SAFETY: the allocation outlives each request, and is touched only between them.
    let raw = unsafe { RawBuffer::new(buffer.as_ptr(), SIZE) };
    for _ in 0..3 {
        if rank.index() == 0 {
            peer.isend(1, raw).wait().unwrap();
        } else {
            buffer.write(0, &pattern(0, SIZE)).unwrap();
            worker.irecv(tagwire::Match::masked(1, 1), raw).wait().unwrap();
            assert_same(&buffer.to_vec().unwrap(), &bytes, "the message");
        }
    }
}

fn memory_made_before_our_start_is_detected(rank: &Rank) {
    check_each_allocator(rank, || Context::new().unwrap());
}

fn a_runtime_started_after_traffic_is_noticed(rank: &Rank) {
    // It stands for the /dev/kfd of a machine with an AMD card.
    tagwire_ucs::gpu::hip::expect_runtime();
    let context = Context::new().unwrap();
    let peer = rank.connect(&context.worker().unwrap());
    pass((rank, &peer), 0, allocate(rank, tagwire_tests::gpu::Allocator::Pageable, MIB), 0);
    check_each_allocator(rank, || context);
    pass_between_all((rank, &peer), &one_of_each(rank.program()));
}

fn check_each_allocator(rank: &Rank, context: impl FnOnce() -> Context) {
    const SIZE: usize = 5 * MIB;
    let program = rank.program();
    let kinds = program.allocators()[1..].iter();
    let made: Vec<_> = kinds.map(|&kind| (kind, program.allocate_raw(kind, SIZE))).collect();
    let context = context();
    for (allocator, start) in made {
        for offset in [0, SIZE / 2, SIZE - 1] {
            let found = context.memory_type(start.wrapping_add(offset), 1);
            assert_eq!(found, program.type_of(allocator), "{allocator:?} at {offset}");
        }
    }
    assert_eq!(context.memory_type(&0_u8, 1), MemoryType::Host);
    assert_eq!(context.memory_type(std::ptr::null::<u8>(), 0), MemoryType::Host);
}
