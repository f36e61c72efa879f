//! What a case varies over: the link between its ranks, and its memory.

use tagwire::{MemoryType, Transport};

use crate::gpu::Vendor;

/// How the ranks reach each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// The ranks are threads of one process.
    SameProcess,
    /// Shared memory, with direct copies between the processes.
    ShmCma,
    /// Shared memory, without `cma` or `mapped`.
    ShmOnly,
    /// TCP on the loopback interface.
    Tcp,
}

impl Link {
    /// Every link.
    pub const ALL: [Self; 4] = [Self::SameProcess, Self::ShmCma, Self::ShmOnly, Self::Tcp];
    /// The links whose ranks are processes.
    pub const APART: [Self; 3] = [Self::ShmCma, Self::ShmOnly, Self::Tcp];

    /// What carries the frames between two ranks.
    pub fn transport(self) -> Transport {
        if self == Self::Tcp { Transport::Tcp } else { Transport::Shm }
    }

    pub(crate) fn name(self) -> &'static str {
        ["self", "shm_cma", "shm_only", "tcp"][self as usize]
    }

    /// The value of `TAGWIRE_TLS`.
    pub(crate) fn transports(self) -> &'static str {
        ["^tcp", "^tcp", "^tcp,cma,mapped", "self,tcp"][self as usize]
    }
}

/// A memory type, and the runtime that provides it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// Ordinary memory.
    Host,
    /// A vendor's device memory.
    Device(Vendor),
    /// A vendor's managed memory.
    Managed(Vendor),
}

impl Memory {
    /// The five types, and the two that the HIP test double simulates.
    pub const ALL: [Self; 7] = [
        Self::Host,
        Self::Device(Vendor::Cuda),
        Self::Managed(Vendor::Cuda),
        Self::Device(Vendor::Rocm),
        Self::Managed(Vendor::Rocm),
        Self::Device(Vendor::SIMULATED),
        Self::Managed(Vendor::SIMULATED),
    ];
    /// The device memory of each runtime.
    pub const DEVICES: [Self; 3] =
        [Self::Device(Vendor::Cuda), Self::Device(Vendor::Rocm), Self::Device(Vendor::SIMULATED)];

    /// The runtime, unless this is host memory.
    pub fn vendor(self) -> Option<Vendor> {
        match self {
            Self::Host => None,
            Self::Device(vendor) | Self::Managed(vendor) => Some(vendor),
        }
    }

    /// What Tagwire calls it.
    pub fn memory_type(self) -> MemoryType {
        match self {
            Self::Host => MemoryType::Host,
            Self::Device(vendor) => vendor.types()[0],
            Self::Managed(vendor) => vendor.types()[1],
        }
    }

    pub(crate) fn name(self) -> String {
        let name = self.memory_type().name().replace('-', "_");
        if let Some(Vendor::Simulated(_)) = self.vendor() { name + "_simulated" } else { name }
    }
}
