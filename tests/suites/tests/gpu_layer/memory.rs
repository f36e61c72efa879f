//! Detection and allocation.

use tagwire_tests::Rank;
use tagwire_ucs::ErrorKind;
use tagwire_ucs::memory::{Allocation, MemoryType, availability, detect, devices};

use crate::common::*;

crate::cases![
    memory_made_before_our_start_is_detected,
    a_runtime_started_after_us_is_noticed,
    allocations_are_zeroed_aligned_and_bounded,
    an_allocation_too_large_is_an_error,
];

const REAL_HIP: &str = "libamdhip64.so.5";

fn memory_made_before_our_start_is_detected(vendor: Vendor) {
    let program = vendor.start();
    let made = program.allocators()[1..].iter().flat_map(|&allocator| {
        [1, 5 << 20].map(|bytes| (allocator, program.allocate_raw(allocator, bytes), bytes))
    });
    for (allocator, start, bytes) in made.collect::<Vec<_>>() {
        for offset in [0, bytes / 2, bytes - 1] {
            assert_eq!(
                detect(start.wrapping_add(offset)),
                program.type_of(allocator),
                "{allocator:?}"
            );
        }
    }
    for host in [std::ptr::null(), &0, Box::leak(Box::new(0)), usize::MAX as *const u8] {
        assert_eq!(detect(host), MemoryType::Host);
    }
}

fn a_runtime_started_after_us_is_noticed(vendor: Vendor) {
    // It stands for the /dev/kfd of a machine with an AMD card.
    tagwire_ucs::gpu::hip::expect_runtime();
    assert_eq!(detect(&0), MemoryType::Host);
    memory_made_before_our_start_is_detected(vendor);
}

fn allocations_are_zeroed_aligned_and_bounded(vendor: Vendor) {
    let [device, managed] = vendor.start().types();
    assert!(!devices(device).unwrap()[0].is_empty());
    for memory_type in [MemoryType::Host, device, managed] {
        // The second of a size is likely to get the first one's pages.
        for bytes in [0, 1, 1, 4097, 4097, 3 << 20, 3 << 20] {
            let mut allocation = Allocation::new(memory_type, bytes).unwrap();
            assert_eq!((allocation.len(), allocation.memory_type()), (bytes, memory_type));
            assert!(allocation.to_vec().unwrap() == vec![0; bytes]);
            let mut expected = pattern(bytes, bytes);
            allocation.write(0, &expected).unwrap();
            if bytes > 0 {
                // SAFETY: only its address is used.
                let start = unsafe { allocation.region() }.as_ptr();
                assert_eq!((start as usize % 4096, detect(start)), (0, memory_type));
                allocation.write(bytes - 1, &[9]).unwrap();
                expected[bytes - 1] = 9;
            }
            for offset in [bytes, usize::MAX] {
                assert_eq!(
                    allocation.write(offset, &[1]).unwrap_err().kind(),
                    ErrorKind::InvalidInput
                );
                assert_eq!(
                    allocation.read(offset, &mut [1]).unwrap_err().kind(),
                    ErrorKind::InvalidInput
                );
            }
            assert!(allocation.to_vec().unwrap() == expected);
        }
    }
}

fn an_allocation_too_large_is_an_error(vendor: Vendor) {
    let [device, _] = vendor.start().types();
    for memory_type in [MemoryType::Host, device] {
        assert_eq!(Allocation::new(memory_type, 1 << 60).unwrap_err().kind(), ErrorKind::Limit);
        assert!(Allocation::new(memory_type, usize::MAX).is_err());
        assert!(Allocation::new(memory_type, 1).is_ok());
    }
}

pub(crate) fn has_real_hip_and_no_card() -> bool {
    // SAFETY: a library of this name is the HIP runtime, and it stays loaded.
    let library = unsafe { libloading::Library::new(REAL_HIP) }.map(std::mem::forget);
    library.is_ok() && !std::path::Path::new("/dev/kfd").exists()
}

pub(crate) fn real_hip_reports_no_device(_: &Rank) {
    assert!(has_real_hip_and_no_card(), "this needs {REAL_HIP}, and no AMD card");
    assert_eq!(detect(&0), MemoryType::Host);
    let absence = availability(MemoryType::Rocm).unwrap_err();
    assert_eq!(absence.kind(), ErrorKind::Unsupported);
    assert!(absence.to_string().contains("hipInit failed with hipError"), "{absence}");
    assert!(Allocation::new(MemoryType::RocmManaged, 1).is_err());
    let mut host = Allocation::new(MemoryType::Host, 3).unwrap();
    host.write(0, b"abc").unwrap();
    // SAFETY: the allocation outlives the read.
    assert_eq!(read(unsafe { host.region() }), b"abc");
}
