//! Contexts, graph capture and cudarc, which only CUDA has.

use tagwire_tests::driver;
use tagwire_tests::gpu::Cuda;
use tagwire_ucs::ErrorKind;
use tagwire_ucs::cudarc::driver::CudaContext;
use tagwire_ucs::cudarc::driver::sys::*;
use tagwire_ucs::gpu::Fence;
use tagwire_ucs::gpu::cuda::{destination, source};
use tagwire_ucs::memory::{Allocation, MemoryType};
use tagwire_uct::gpu_copy::{Copier, allocate_near};

use crate::common::Allocator::*;
use crate::common::*;

crate::cases![
    created_contexts_can_come_and_go,
    two_contexts_exchange_bytes,
    the_primary_context_can_be_reset,
    a_graph_capture_is_left_intact,
    cudarc_buffers_wait_for_their_streams,
    the_other_vendor_is_reached_through_the_host,
];

fn created_contexts_can_come_and_go(_: Vendor) {
    let mut copier = Copier::default();
    let mut outliving: Vec<Allocation> = Vec::new();
    for _ in 0..3 {
        let context = Cuda::create_context();
        let regions = one_of_each(&Cuda);
        let near = Cuda.allocate(Device, 64);
        for dead in outliving.drain(..) {
            assert!(!dead.is_live() && !dead.is_near(near));
            assert_eq!(dead.to_vec().unwrap_err().kind(), ErrorKind::Gpu);
        }
        copier.warm_up(tagwire_ucs::gpu::Device::near(near).unwrap()).unwrap();
        copy_between_all(&mut copier, &regions);
        outliving.push(allocate_near(near, 64).unwrap());
        outliving.push(Allocation::new(MemoryType::Cuda, 64).unwrap());
        assert_eq!(Cuda.current(), context as usize);
        driver!(cuCtxDestroy_v2(context));
    }
    let (mut flags, mut is_active) = (0, 1);
    driver!(cuDevicePrimaryCtxGetState(0, &mut flags, &mut is_active));
    assert_eq!(is_active, 0, "the primary context was started needlessly");
}

fn two_contexts_exchange_bytes(vendor: Vendor) {
    let in_primary = one_of_each(start_warm(vendor));
    let context = Cuda::create_context();
    let regions = [in_primary, one_of_each(&Cuda)].concat();
    copy_between_all(&mut Copier::default(), &regions);
    assert_eq!(Cuda.current(), context as usize);
    std::thread::spawn(move || copy_between_all(&mut Copier::default(), &regions)).join().unwrap();
}

fn the_primary_context_can_be_reset(vendor: Vendor) {
    let mut copier = Copier::default();
    for _ in 0..2 {
        copy_between_all(&mut copier, &one_of_each(start_warm(vendor)));
        driver!(cuDevicePrimaryCtxReset_v2(0));
    }
    assert_eq!(Allocation::new(MemoryType::Cuda, 3).unwrap().to_vec().unwrap(), [0; 3]);
}

fn a_graph_capture_is_left_intact(vendor: Vendor) {
    let program = vendor.start();
    let (regions, stream) = (one_of_each(program), program.new_stream());
    let filled = program.allocate(Device, 64);
    driver!(cuStreamBeginCapture_v2(
        stream as _,
        CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL
    ));
    program.fill(stream, filled, 1);
    start_warm(vendor);
    copy_between_all(&mut Copier::default(), &regions);
    // SAFETY: the stream is live.
    let refusal = unsafe { Fence::after_cuda_stream(stream as _) }.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::InvalidInput);
    driver!(cuStreamEndCapture(stream as _, &mut std::ptr::null_mut()));
}

fn cudarc_buffers_wait_for_their_streams(_: Vendor) {
    let context = CudaContext::new(0).unwrap();
    let (own, other) = (context.default_stream(), context.new_stream().unwrap());
    let sevens = own.clone_htod(&[7_u32; 100]).unwrap();
    let mut values = own.alloc_zeros::<u32>(100).unwrap();
    let mut more = own.alloc_zeros::<u32>(100).unwrap();
    for (stream, is_read) in [(&own, false), (&other, false), (&other, true)] {
        own.memset_zeros(&mut values).unwrap();
        context.synchronize().unwrap();
        let gate = Cuda.hold(stream.cu_stream() as _);
        if is_read {
            stream.memcpy_dtod(&values, &mut more).unwrap();
        } else {
            stream.memcpy_dtod(&sevens, &mut values).unwrap();
        }
        driver!(cuCtxSetCurrent(std::ptr::null_mut()));
        // SAFETY: the slice outlives the region, and is next used after the fence.
        let (region, fence) = unsafe {
            if is_read {
                destination(&mut values.slice_mut(10..20))
            } else {
                source(&values.slice(10..20))
            }
        }
        .unwrap();
        assert_eq!((region.len(), region.memory_type()), (40, MemoryType::Cuda));
        assert!(!fence.is_reached().unwrap());
        assert!(!Fence::after(stream).unwrap().is_reached().unwrap());
        assert_eq!(Cuda.current(), 0);
        drop(gate);
        fence.wait().unwrap();
        assert_holds(region, bytemuck::cast_slice(&[if is_read { 0_u32 } else { 7 }; 10]), is_read);
    }
}

fn the_other_vendor_is_reached_through_the_host(vendor: Vendor) {
    let (cuda, hip) = (vendor.start(), Vendor::Simulated(7).start());
    let mut copier = Copier::default();
    copy_between_all(&mut copier, &[one_of_each(cuda), one_of_each(hip)].concat());
    let bytes = pattern(1, (9 << 20) + 5);
    let (from, to) = (cuda.allocate_with(Device, &bytes), hip.allocate(Device, bytes.len()));
    copy(&mut copier, from, to);
    assert_holds(to, &bytes, "several stages");
}
