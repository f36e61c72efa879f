//! A program on the HIP runtime.

use std::any::Any;

use tagwire::memory::Region;
use tagwire::{Fence, MemoryType};
use tagwire_hip_double::Hip;

use super::Allocator::{self, *};
use super::{Program, Stream, Vendor};

impl Program for Hip {
    fn allocators(&self) -> &'static [Allocator] {
        &[Pageable, Pinned, Device, Managed, Pool]
    }

    fn types(&self) -> [MemoryType; 2] {
        Vendor::Rocm.types()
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
