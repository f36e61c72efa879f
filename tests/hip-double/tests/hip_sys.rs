//! Tagwire's HIP declarations against hip-sys, which is generated from ROCm 5's headers.
//!
//! On Debian, with `libamdhip64-dev`:
//! `HIP_PATH=/usr cargo test -p tagwire-hip-double --features hip-sys`

use std::mem::offset_of;

use hip_sys::hiprt::*;

use self::types::*;

#[allow(dead_code, reason = "hip-sys does not know ROCm 6")]
#[path = "../../../ucs/src/gpu/hip/types.rs"]
mod types;

#[test]
fn structures_agree_with_hip_sys() {
    type Theirs = hipPointerAttribute_t;
    type Ours = PointerAttributes;
    assert_eq!(std::alloc::Layout::new::<Ours>(), std::alloc::Layout::new::<Theirs>());
    assert_eq!(offset_of!(Ours, kind), offset_of!(Theirs, memoryType));
    assert_eq!(offset_of!(Ours, device), offset_of!(Theirs, device));
    assert_eq!(offset_of!(Ours, device_pointer), offset_of!(Theirs, devicePointer));
    assert_eq!(offset_of!(Ours, host_pointer), offset_of!(Theirs, hostPointer));
    assert_eq!(offset_of!(Ours, is_managed), offset_of!(Theirs, isManaged));
    assert_eq!(offset_of!(Ours, allocation_flags), offset_of!(Theirs, allocationFlags));
    assert_eq!(
        std::alloc::Layout::new::<IpcMemHandle>(),
        std::alloc::Layout::new::<hipIpcMemHandle_t>()
    );
}

#[test]
fn constants_agree_with_hip_sys() {
    assert_eq!(KINDS_OF_ROCM_5.host, hipMemoryType::hipMemoryTypeHost as u32);
    assert_eq!(KINDS_OF_ROCM_5.device, hipMemoryType::hipMemoryTypeDevice as u32);
    assert_eq!(KINDS_OF_ROCM_5.managed, hipMemoryType::hipMemoryTypeManaged as u32);
    assert_eq!(ATTRIBUTE_BUFFER_ID, hipPointer_attribute::HIP_POINTER_ATTRIBUTE_BUFFER_ID as u32);
    assert_eq!(
        ATTRIBUTE_RANGE_START,
        hipPointer_attribute::HIP_POINTER_ATTRIBUTE_RANGE_START_ADDR as u32
    );
    assert_eq!(ATTACH_GLOBAL, hipMemAttachGlobal);
    assert_eq!(REGISTER_PORTABLE, hipHostRegisterPortable);
    assert_eq!(REGISTER_MAPPED, hipHostRegisterMapped);
    assert_eq!(EARLY_IPC_LAZY_PEER_ACCESS, hipIpcMemLazyEnablePeerAccess);
    assert_eq!(INVALID_VALUE, hipError_t::hipErrorInvalidValue as u32);
    assert_eq!(STREAM_NON_BLOCKING, hipStreamNonBlocking);
    assert_eq!(EVENT_DISABLE_TIMING, hipEventDisableTiming);
    assert_eq!(MEMCPY_DEFAULT, hipMemcpyKind::hipMemcpyDefault as u32);
    assert_eq!(RELAXED_CAPTURE, hipStreamCaptureMode::hipStreamCaptureModeRelaxed as u32);
}
