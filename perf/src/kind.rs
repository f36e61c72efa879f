//! The kinds of memory that `-m` names: each memory type, and CUDA's other allocators.

use std::fmt;
use std::str::FromStr;

use tagwire::MemoryType;

/// A memory type, and what allocates it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A [`tagwire::Allocation`].
    Plain(MemoryType),
    /// `cuMemAllocAsync`, as for a `CudaSlice`.
    Pool { is_exportable: bool },
    /// `cuMemCreate`.
    Mapped { is_exportable: bool },
}

impl Kind {
    const OTHERS: [Self; 4] = [
        Self::Pool { is_exportable: false },
        Self::Pool { is_exportable: true },
        Self::Mapped { is_exportable: false },
        Self::Mapped { is_exportable: true },
    ];

    pub(crate) fn memory_type(self) -> MemoryType {
        if let Self::Plain(memory_type) = self { memory_type } else { MemoryType::Cuda }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Plain(memory_type) => memory_type.name(),
            Self::Pool { is_exportable: false } => "cuda-pool",
            Self::Pool { is_exportable: true } => "cuda-exportable-pool",
            Self::Mapped { is_exportable: false } => "cuda-mapped",
            Self::Mapped { is_exportable: true } => "cuda-exportable-mapped",
        }
    }
}

impl FromStr for Kind {
    type Err = tagwire::Error;

    fn from_str(text: &str) -> tagwire::Result<Self> {
        let name = text.trim().to_ascii_lowercase().replace('_', "-");
        if let Some(kind) = Self::OTHERS.into_iter().find(|kind| kind.name() == name) {
            return Ok(kind);
        }
        text.parse().map(Self::Plain).map_err(|error: tagwire::Error| {
            let others = Self::OTHERS.map(Self::name).join(", ");
            tagwire::Error::new(error.kind(), format!("{error}, {others}"))
        })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
