//! The few types and constants of the PMIx standard's C ABI that we pass.

use std::ffi::CStr;

use bytemuck::{Pod, Zeroable};

pub(super) const BOOL: u16 = 1;
pub(super) const STRING: u16 = 3;
pub(super) const UINT32: u16 = 14;
/// The scope of a value that ranks on every host may read.
pub(super) const GLOBAL: u8 = 3;
/// The rank under which facts about the whole job are kept.
pub(super) const WILDCARD: u32 = u32::MAX - 1;

/// `pmix_proc_t`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Process {
    pub(super) job: [u8; 256],
    pub(super) rank: u32,
}

/// `pmix_value_t`: a type, and a union whose largest member is three words.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub(super) struct Value {
    pub(super) kind: u16,
    pub(super) data: [usize; 3],
}

/// `pmix_info_t`.
#[repr(C)]
pub(super) struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

#[cfg(target_pointer_width = "64")]
const _: () = assert!(size_of::<Process>() == 260 && size_of::<Info>() == 552);

impl Value {
    pub(super) fn new<T: Pod>(kind: u16, member: T) -> Self {
        let mut data = [0; 3];
        bytemuck::bytes_of_mut(&mut data)[..size_of::<T>()]
            .copy_from_slice(bytemuck::bytes_of(&member));
        Self { kind, data }
    }
}

impl Info {
    pub(super) fn flag(name: &CStr) -> Self {
        let mut key = [0; 512];
        key[..name.count_bytes()].copy_from_slice(name.to_bytes());
        Self { key, flags: 0, value: Value::new(BOOL, 1u8) }
    }
}
