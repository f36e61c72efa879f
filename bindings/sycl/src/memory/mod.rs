//! Buffers, shared virtual memory, and access to both.

mod accessor;
mod allocation;
mod buffer;
mod host_accessor;
mod span;
mod staging;
mod sub_buffers;
mod svm;
mod view;

pub use accessor::{AccessMode, Accessor, ConstantAccessor, Read, ReadWrite, Write, WriteMode};
pub(crate) use accessor::{Effects, Needs};
pub use buffer::Buffer;
pub use host_accessor::HostAccessor;
pub use span::Span;
pub(crate) use staging::staging;
pub use svm::Svm;
pub(crate) use view::View;

/// What kernels can work on: any type that is copied by copying its bytes.
///
/// That includes `bool` and padded structs. Messages and `reinterpret` need [`bytemuck::Pod`].
pub trait Data: Copy + Send + Sync + 'static {}

impl<T: Copy + Send + Sync + 'static> Data for T {}
