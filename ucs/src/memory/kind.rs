//! The memory types and their names.

use std::fmt;
use std::str::FromStr;

use crate::config::parse_name;
use crate::{Error, Result};

/// Where a buffer lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
#[non_exhaustive]
pub enum MemoryType {
    /// Ordinary memory, pinned or not.
    Host,
    /// NVIDIA device memory, from any allocator.
    Cuda,
    /// NVIDIA managed memory.
    CudaManaged,
    /// AMD device memory.
    Rocm,
    /// AMD managed memory.
    RocmManaged,
}

impl MemoryType {
    /// Every type, in the order of their discriminants.
    pub const ALL: [Self; 5] =
        [Self::Host, Self::Cuda, Self::CudaManaged, Self::Rocm, Self::RocmManaged];

    /// The name that [`FromStr`] reads.
    pub fn name(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::Cuda => "cuda",
            Self::CudaManaged => "cuda-managed",
            Self::Rocm => "rocm",
            Self::RocmManaged => "rocm-managed",
        }
    }

    /// Whether this is ordinary memory. Every other type is touched only through its GPU runtime.
    #[inline]
    pub fn is_host(self) -> bool {
        self == Self::Host
    }

    /// Whether the driver moves this memory between host and device on demand.
    pub fn is_managed(self) -> bool {
        matches!(self, Self::CudaManaged | Self::RocmManaged)
    }
}

impl fmt::Display for MemoryType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for MemoryType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse_name(text, "memory type", &Self::ALL, Self::name)
    }
}
