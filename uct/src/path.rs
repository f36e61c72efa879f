//! The ways in which a message's bytes travel.

use std::fmt;

/// How a message's bytes travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Path {
    /// With the header, before any receive has matched.
    Eager,
    /// One copy between two buffers of one process.
    LocalCopy,
    /// One copy between the host memory of two processes, by both at once.
    Cma,
    /// One copy between the GPU memory of two processes.
    GpuIpc,
    /// Through a buffer on the GPU that both processes map.
    DeviceRelay,
    /// Through pinned host memory that both processes map.
    HostRelay,
    /// In fragments over the link itself. This always works.
    Stream,
    /// One `memcpy` to or from host memory that Tagwire allocated, which the other process maps.
    Mapped,
    /// By the two hosts' RDMA adapters, from one host buffer straight to the other.
    Dma,
}

impl Path {
    /// Every path, in the order of their discriminants.
    pub const ALL: [Self; 9] = [
        Self::Eager,
        Self::LocalCopy,
        Self::Cma,
        Self::GpuIpc,
        Self::DeviceRelay,
        Self::HostRelay,
        Self::Stream,
        Self::Mapped,
        Self::Dma,
    ];

    /// A short name for tables.
    pub fn name(self) -> &'static str {
        [
            "eager",
            "local-copy",
            "cma",
            "gpu-ipc",
            "device-relay",
            "host-relay",
            "stream",
            "mapped",
            "dma",
        ][self as usize]
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
