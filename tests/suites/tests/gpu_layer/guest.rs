//! Living beside the program's own threads, streams and forks.

use tagwire_ucs::ErrorKind;
use tagwire_ucs::memory::{self, Allocation, MemoryType, detect};
use tagwire_uct::gpu_copy::{Copier, Pinned as PinnedPages, allocate_near, export};

use crate::common::Allocator::*;
use crate::common::*;

crate::cases![
    a_thread_with_no_context_is_left_with_none,
    fences_are_reached_only_after_the_work_before_them,
    later_transfers_do_not_wait_for_the_programs_kernels,
    a_child_of_a_host_only_program_can_start_the_runtime,
    a_forked_child_leaves_the_runtime_alone,
];

fn a_thread_with_no_context_is_left_with_none(vendor: Vendor) {
    let program = vendor.start();
    let regions = one_of_each(program);
    let elsewhere = move || {
        let before = program.current();
        copy_between_all(&mut Copier::default(), &regions);
        for &near in regions.iter().filter(|it| !it.memory_type().is_host()) {
            assert!(allocate_near(near, 64).unwrap().is_near(near));
        }
        for memory_type in program.types() {
            assert_eq!(Allocation::new(memory_type, 3).unwrap().to_vec().unwrap(), [0; 3]);
        }
        assert_eq!(program.current(), before);
    };
    std::thread::spawn(elsewhere).join().unwrap();
}

fn fences_are_reached_only_after_the_work_before_them(vendor: Vendor) {
    let program = vendor.start();
    let region = program.allocate(Device, 4096);
    for (value, stream) in (1..).zip([program.new_stream(), 0, 0]) {
        assert!(program.fence_of_stream(stream).is_reached().unwrap());
        let gate = program.hold(stream);
        program.fill(stream, region, value);
        let fences = [program.fence_of_stream(stream), program.fence_of_event(stream)];
        let are_reached = || fences.each_ref().map(|fence| fence.is_reached().unwrap());
        assert_eq!(are_reached(), [false; 2]);
        assert_eq!(std::thread::scope(|it| it.spawn(are_reached).join().unwrap()), [false; 2]);
        drop(gate);
        if value == 2 {
            fences.iter().for_each(|fence| fence.wait().unwrap());
        }
        while are_reached() != [true; 2] {}
        assert_holds(region, &[value; 4096], value);
    }
}

/// The program's kernel runs until the end, so any wait for it is a hang.
fn later_transfers_do_not_wait_for_the_programs_kernels(vendor: Vendor) {
    let program = start_warm(vendor);
    let regions = one_of_each(program);
    let [from, to] = [(); 2].map(|()| program.allocate(Device, 4 << 20));
    let pages = Allocation::new(MemoryType::Host, 1 << 20).unwrap();
    copy(&mut Copier::default(), from.take(1), to.take(1));

    for stream in [program.new_stream(), 0] {
        let gate = program.hold(stream);
        let mut copiers = [Copier::default(), Copier::default()];
        for copier in &mut copiers {
            copy_between_all(copier, &regions);
            copy(copier, from, to);
            (0..100).for_each(|it| copier.submit(from.skip(it).take(1), to.skip(it).take(1), 0));
            finish(copier).into_iter().for_each(|copied| copied.result.unwrap());
        }
        let relay = allocate_near(from, 1 << 20).unwrap();
        // SAFETY: both outlive their regions.
        let pinned = unsafe {
            export(relay.region()).unwrap();
            PinnedPages::new(pages.region(), from).unwrap()
        };
        drop(copiers);
        assert!(!program.fence_of_stream(stream).is_reached().unwrap());
        drop((gate, relay, pinned));
    }
}

fn a_child_of_a_host_only_program_can_start_the_runtime(vendor: Vendor) {
    tagwire_ucs::gpu::hip::expect_runtime();
    let mut host = Allocation::new(MemoryType::Host, 64).unwrap();
    host.write(0, b"host").unwrap();
    // SAFETY: the allocation outlives the copy.
    let region = unsafe { host.region() };
    assert_eq!(detect(region.as_ptr()), MemoryType::Host);
    copy(&mut Copier::default(), region.take(4), region.skip(60));
    let child = || copy_between_all(&mut Copier::default(), &one_of_each(vendor.start()));
    assert_eq!(in_forked_child(child), 0);
}

fn a_forked_child_leaves_the_runtime_alone(vendor: Vendor) {
    let program = vendor.start();
    let bytes = pattern(1, 4096);
    let (from, to) = (program.allocate_with(Device, &bytes), program.allocate(Device, 4096));
    let (own, stream) = (allocate_near(from, 64).unwrap(), program.new_stream());
    let mut copier = Copier::default();
    copier.warm_up(tagwire_ucs::gpu::Device::near(from).unwrap()).unwrap();
    let gate = program.hold(stream);
    let fence = program.fence_of_stream(stream);
    copier.submit(from, to, 0);
    copier.launch();

    let mut inherited = Some((copier, own, fence));
    let status = in_forked_child(|| {
        let (_copier, own, fence) = inherited.take().unwrap();
        assert_eq!(detect(&0), MemoryType::Host);
        let failures = [own.to_vec().err(), fence.is_reached().err(), memory::copy(from, to).err()];
        assert_eq!(failures.map(|it| it.map(|it| it.kind())), [Some(ErrorKind::Forked); 3]);
    });
    assert_eq!(status, 0);

    drop(gate);
    let (mut copier, own, _) = inherited.unwrap();
    finish(&mut copier).remove(0).result.unwrap();
    assert_holds(to, &bytes, "the parent's copy");
    assert_eq!(own.to_vec().unwrap(), [0; 64]);
}
