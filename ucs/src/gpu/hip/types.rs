//! The HIP structures and constants that we use. All are the same in ROCm 5, 6 and 7, except where
//! noted. An opt-in test in `tests/hip-double` checks them against hip-sys.

use std::ffi::{c_int, c_uint};

/// `hipPointerAttribute_t`.
#[derive(Clone, Copy, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct PointerAttributes {
    pub(super) kind: u32,
    pub(super) device: c_int,
    pub(super) device_pointer: usize,
    pub(super) host_pointer: usize,
    pub(super) is_managed: c_int,
    pub(super) allocation_flags: c_uint,
}

/// `hipIpcMemHandle_t`, which is passed by value.
#[repr(C)]
pub(super) struct IpcMemHandle(pub(super) [u8; 64]);

/// The values of `hipMemoryType`, which ROCm 6 changed to CUDA's.
pub(super) struct MemoryKinds {
    pub(super) host: u32,
    pub(super) device: u32,
    pub(super) managed: u32,
}
pub(super) const KINDS_OF_ROCM_5: MemoryKinds = MemoryKinds { host: 0, device: 1, managed: 4 };
pub(super) const KINDS_FROM_ROCM_6: MemoryKinds = MemoryKinds { host: 1, device: 2, managed: 3 };
/// The first `hipRuntimeGetVersion` of ROCm 6.
pub(super) const ROCM_6: c_int = 60_000_000;

pub(super) const ATTRIBUTE_BUFFER_ID: u32 = 7;
pub(super) const ATTRIBUTE_RANGE_START: u32 = 11;
pub(super) const ATTACH_GLOBAL: c_uint = 1;
pub(super) const REGISTER_PORTABLE: c_uint = 1;
pub(super) const REGISTER_MAPPED: c_uint = 2;
pub(super) const IPC_LAZY_PEER_ACCESS: c_uint = 1;
/// Its value until part-way through ROCm 5. A release accepts only its own.
pub(super) const EARLY_IPC_LAZY_PEER_ACCESS: c_uint = 0;
pub(super) const INVALID_VALUE: u32 = 1;
pub(super) const STREAM_NON_BLOCKING: c_uint = 1;
/// The runtime clamps it to the card's highest.
pub(super) const HIGHEST_PRIORITY: c_int = -1000;
pub(super) const EVENT_DISABLE_TIMING: c_uint = 2;
pub(super) const MEMCPY_DEFAULT: u32 = 4;
pub(super) const RELAXED_CAPTURE: u32 = 2;

/// From `hsa.h`, which describes the runtime under HIP.
pub(super) const HSA_VERSION_MAJOR: u32 = 0;
pub(super) const HSA_NOT_INITIALIZED: u32 = 0x100B;
