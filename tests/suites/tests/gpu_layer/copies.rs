//! The copier.

use tagwire_ucs::ErrorKind;
use tagwire_ucs::memory::{self, Allocation, MemoryType, Region};
use tagwire_uct::gpu_copy::{Copier, Pinned as PinnedPages};

use crate::common::Allocator::*;
use crate::common::*;

crate::cases![
    copies_of_every_pair_are_exact,
    copies_in_large_batches_are_exact_and_in_order,
    a_bad_copy_fails_alone,
    only_a_short_batch_is_timed,
    pinned_pages_are_a_source_and_a_destination,
    dropping_a_copier_waits_for_the_device,
];

/// Around each change of method, the last crossing the chunks of a virtual range.
const LENGTHS: [usize; 14] = [
    0,
    1,
    3,
    15,
    16,
    17,
    4095,
    4097,
    32 << 10,
    (32 << 10) + 1,
    (64 << 10) + 1,
    1 << 20,
    (1 << 20) + 1,
    (2 << 20) + 7,
];
/// The offsets of a source and its destination from a multiple of 16.
const SKEWS: [(usize, usize); 4] = [(0, 0), (5, 5), (3, 7), (1, 14)];

fn copies_of_every_pair_are_exact(vendor: Vendor) {
    const SIZE: usize = 5 << 20;
    let program = start_warm(vendor);
    let (bytes, blank) = (pattern(1, SIZE), vec![0xEE; SIZE]);
    let allocators = program.allocators().iter().copied();
    let sources: Vec<_> =
        allocators.clone().map(|it| (it, program.allocate_with(it, &bytes))).collect();
    let mut copier = Copier::default();
    for (to_kind, to) in allocators.map(|it| (it, program.allocate(it, SIZE))) {
        for (&(from_kind, from), (index, skew)) in
            sources.iter().flat_map(|from| SKEWS.iter().enumerate().map(move |skew| (from, skew)))
        {
            write(to, &blank);
            let (mut expected, mut start) = (blank.clone(), 0);
            for length in LENGTHS {
                let (source, target) = (start + skew.0, start + skew.1);
                copier.submit(
                    from.part(source, length).unwrap(),
                    to.part(target, length).unwrap(),
                    0,
                );
                expected[target..][..length].copy_from_slice(&bytes[source..][..length]);
                start = (start + length + 32).next_multiple_of(16);
                // A copy that is alone in its batch can take another way.
                if index % 2 == 1 {
                    copier.launch();
                }
            }
            finish(&mut copier).into_iter().for_each(|copied| copied.result.unwrap());
            assert_holds(to, &expected, (from_kind, to_kind, skew));
        }
    }
}

fn copies_in_large_batches_are_exact_and_in_order(vendor: Vendor) {
    const COPIES: usize = 1500;
    const SLOT: usize = 4099;
    let program = start_warm(vendor);
    let bytes = pattern(2, COPIES * SLOT);
    let mut copier = Copier::default();
    let pairs = [
        (Device, Device),
        (Pinned, Pool),
        (Managed, Pinned),
        (Pageable, Device),
        (Device, Pageable),
    ];
    for (pair, batch) in
        pairs.into_iter().flat_map(|pair| [3, 17, 256, COPIES].map(|batch| (pair, batch)))
    {
        let mut expected = vec![0; bytes.len()];
        let (from, to) =
            (program.allocate_with(pair.0, &bytes), program.allocate_with(pair.1, &expected));
        let mut done = Vec::new();
        for index in 0..COPIES {
            let (source, target, length) =
                (index * 7 % COPIES * SLOT, index * SLOT, index * 613 % SLOT);
            copier.submit(
                from.part(source, length).unwrap(),
                to.part(target, length).unwrap(),
                index as u64,
            );
            expected[target..][..length].copy_from_slice(&bytes[source..][..length]);
            if index % batch == batch - 1 {
                copier.launch();
                copier.poll(&mut done);
            }
        }
        copier.drain(&mut done);
        assert!(copier.is_idle());
        assert!(done.iter().map(|copied| copied.ticket).eq(0..COPIES as u64));
        done.into_iter().for_each(|copied| copied.result.unwrap());
        assert_holds(to, &expected, (pair, batch));
    }
}

fn a_bad_copy_fails_alone(vendor: Vendor) {
    const SIZE: usize = 2 << 20;
    let program = start_warm(vendor);
    let bytes = pattern(3, SIZE);
    let (from, to) = (program.allocate_with(Device, &bytes), program.allocate(Device, SIZE));
    // SAFETY: both are lies, which the layer is expected to catch before it touches them.
    let (overrun, not_gpu) = unsafe {
        let end = from.as_ptr().wrapping_add(SIZE - 8);
        (
            Region::new(end, 64, from.memory_type()),
            Region::new(bytes.as_ptr(), 64, from.memory_type()),
        )
    };
    let mut copier = Copier::default();
    let spare = to.part(1000, 64).unwrap();
    copier.submit(from.take(64), to.take(64), 0);
    for (ticket, bad) in (1..).zip([from.take(63), overrun, not_gpu]) {
        assert!(memory::copy(bad, spare).is_err());
        copier.submit(bad, spare, ticket);
    }
    copier.submit(from.part(64, 64).unwrap(), to.part(64, 64).unwrap(), 4);
    let kinds: Vec<_> =
        finish(&mut copier).into_iter().map(|it| it.result.err().map(|it| it.kind())).collect();
    let invalid = Some(ErrorKind::InvalidInput);
    assert_eq!(kinds, [None, invalid, Some(ErrorKind::Gpu), invalid, None]);
    assert_holds(to.take(128), &bytes[..128], "the good copies");
}

fn only_a_short_batch_is_timed(vendor: Vendor) {
    let program = start_warm(vendor);
    let (from, to) = (program.allocate(Device, 2 << 20), program.allocate(Device, 2 << 20));
    let mut copier = Copier::default();
    let mut timed = |length| {
        copier.submit(from.take(8), to.take(8), 0);
        copier.submit(from.skip(8).take(length), to.skip(8).take(length), 1);
        finish(&mut copier).iter().map(|copied| copied.took.is_some()).collect::<Vec<_>>()
    };
    assert_eq!(timed(1 << 20), [false, false]);
    // Any one try may be paused by the scheduler.
    while timed(8) != [false, true] {}
}

fn pinned_pages_are_a_source_and_a_destination(vendor: Vendor) {
    const SIZE: usize = 1 << 20;
    let program = start_warm(vendor);
    let pages = Allocation::new(MemoryType::Host, SIZE).unwrap();
    // SAFETY: the pages outlive every use.
    let (host, device) = (unsafe { pages.region() }, program.allocate(Pool, SIZE));
    let mut copier = Copier::default();
    assert!(PinnedPages::new(device, device).is_err() && PinnedPages::new(host, host).is_err());
    // Pinning again works only if the drop unpinned. The longest copy runs past the pinned half.
    for length in [8, SIZE / 2, SIZE] {
        let pinned = PinnedPages::new(host.take(SIZE / 2), device).unwrap();
        let (host, device, bytes) =
            (host.take(length), device.take(length), pattern(length, length));
        write(host, &bytes);
        copy(&mut copier, host, device);
        write(host, &vec![0; length]);
        copy(&mut copier, device, host);
        assert_holds(host, &bytes, length);
        assert!(pinned.is_live());
    }
}

fn dropping_a_copier_waits_for_the_device(vendor: Vendor) {
    let program = start_warm(vendor);
    let bytes = pattern(4, 32 << 20);
    let (from, to) = (program.allocate_with(Device, &bytes), program.allocate(Pinned, bytes.len()));
    let mut copier = Copier::default();
    copier.submit(from, to, 0);
    copier.launch();
    drop(copier);
    assert_holds(to.skip(bytes.len() - 64), &bytes[bytes.len() - 64..], "the last bytes");
}
