//! A program on the simulated HIP runtime, and the cases that only it can show.

use std::any::Any;

use tagwire_hip_double::Hip;
use tagwire_ucs::ErrorKind;
use tagwire_ucs::gpu::Fence;
use tagwire_ucs::memory::{Allocation, MemoryType, Region, availability, detect};
use tagwire_uct::gpu::{Copier, allocate_near, export};

use crate::program::Allocator::*;
use crate::program::*;

crate::cases![
    the_double_faults_when_the_cpu_touches_it,
    a_second_card_is_used_without_becoming_current,
    our_queries_leave_no_last_error,
    a_hidden_card_is_absent,
];

fn the_double_faults_when_the_cpu_touches_it(vendor: Vendor) {
    for allocator in [Device, Managed, Pool] {
        let start = vendor.start().allocate(allocator, 64).as_ptr();
        // SAFETY: the child is there to fault, and leaves no core.
        let status = in_forked_child(|| unsafe {
            libc::prctl(libc::PR_SET_DUMPABLE, 0);
            start.read_volatile();
        });
        assert_eq!(libc::WTERMSIG(status), libc::SIGSEGV);
    }
}

fn a_second_card_is_used_without_becoming_current(_: Vendor) {
    let hip = tagwire_hip_double::load();
    let on_first = one_of_each(hip);
    hip.set_device(1);
    let on_second = one_of_each(hip);
    let (far, own) = (hip.allocate(Device, 64), Allocation::new(MemoryType::Rocm, 64).unwrap());
    hip.set_device(0);
    let near = hip.allocate(Device, 64);

    copy_between_all(&mut Copier::default(), &[on_first, on_second].concat());
    assert!(own.is_near(far) && !own.is_near(near));
    assert!(allocate_near(far, 64).unwrap().is_near(far));
    assert!(!export(far).unwrap().shares_card_with(near));
    assert_eq!(hip.device(), 0);
}

fn our_queries_leave_no_last_error(_: Vendor) {
    let hip = tagwire_hip_double::load();
    assert_eq!(detect(&0), MemoryType::Host);
    assert!(export(hip.allocate(Pool, 64)).is_err());
    assert_eq!(hip.take_last_error(), 0);
}

fn a_hidden_card_is_absent(_: Vendor) {
    // SAFETY: this process has one thread.
    unsafe { std::env::set_var("HIP_VISIBLE_DEVICES", "-1") };
    tagwire_hip_double::load();
    assert_eq!(detect(&0), MemoryType::Host);
    assert_eq!(availability(MemoryType::Rocm).unwrap_err().kind(), ErrorKind::Unsupported);
}

impl Program for Hip {
    fn allocators(&self) -> &'static [Allocator] {
        &[Pageable, Pinned, Device, Managed, Pool]
    }

    fn types(&self) -> [MemoryType; 2] {
        [MemoryType::Rocm, MemoryType::RocmManaged]
    }

    fn allocate_raw(&self, allocator: Allocator, bytes: usize) -> *mut u8 {
        match allocator {
            Pinned => self.host_malloc(bytes),
            Device => self.malloc(bytes),
            Managed => self.malloc_managed(bytes),
            Pool => self.malloc_async(bytes),
            Pageable | Chunks => unreachable!(),
        }
    }

    fn free(&self, device_memory: Region) {
        self.free(device_memory.as_ptr());
    }

    fn current(&self) -> usize {
        self.device() as _
    }

    fn new_stream(&self) -> Stream {
        self.new_stream() as _
    }

    fn hold(&self, stream: Stream) -> Box<dyn Any> {
        Box::new(self.hold(stream as _))
    }

    fn fill(&self, stream: Stream, region: Region, value: u8) {
        self.fill(stream as _, region.as_ptr(), value, region.len());
    }

    fn fence_of_stream(&self, stream: Stream) -> Fence {
        // SAFETY: streams are never destroyed.
        unsafe { Fence::after_hip_stream(stream as _) }.unwrap()
    }

    fn fence_of_event(&self, stream: Stream) -> Fence {
        // SAFETY: the event is never destroyed or recorded again.
        unsafe { Fence::after_hip_event(self.record_event(stream as _)) }.unwrap()
    }
}
