//! What can be sent from and received into.
//!
//! | Buffer | Memory |
//! |---|---|
//! | Slices, arrays, `Vec`s and boxed slices of [`Pod`] values; `Arc<[T]>`, `str` and `String` to send | Host |
//! | With the feature `bytes`: `BytesMut`, and `Bytes` to send | Host |
//! | With the feature `ndarray`: its arrays and views, in row-major order whatever their layout | Host |
//! | [`Allocation`], and its [`Chunk`]s | Any type |
//! | cudarc's `CudaSlice`, `CudaView` and `CudaViewMut` | CUDA, after the work queued on their stream |
//! | [`Tracked`] | The same, after only the work that was given the slice |
//! | cudarc's `PinnedHostSlice` | Host, after the copies queued for it |
//! | [`RawBuffer`] | Any type, detected from the pointer |
//! | [`Part`], [`List`], [`Strided`] and [`After`] of any of these | Theirs |
//!
//! For a type of your own, implement [`SendBuffer`] and [`RecvBuffer`]. They return a [`Buffer`]:
//! that of a field, or one made from a [`Region`](crate::memory::Region).

mod allocation;
mod chunk;
mod cuda;
mod forwarding;
mod host;
#[cfg(feature = "ndarray")]
mod ndarray;
mod raw;
mod views;

pub use tagwire_ucs::gpu::cuda::shareable::use_exportable_pool;

pub use self::allocation::Allocation;
pub use self::chunk::Chunk;
pub use self::cuda::Tracked;
pub use self::raw::RawBuffer;
pub use self::views::{After, List, Part, Strided};
#[doc(inline)]
pub use crate::engine::Buffer;
use crate::{Pod, Result};

/// Memory that can be sent.
///
/// # Safety
/// What `source` describes must be initialised, and stay valid and unchanged while `self` is borrowed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a buffer that can be sent",
    label = "not a slice, array or `Vec` of plain data, nor GPU memory",
    note = "for one value, pass `&[value]`",
    note = "for a struct of your own, derive `Pod` and `Zeroable`, with `#[repr(C)]` and `#[bytemuck(crate = \"tagwire::bytemuck\")]` (or `tagwire_mpi::bytemuck`)"
)]
pub unsafe trait SendBuffer {
    /// What it holds.
    type Element: Pod;

    /// Describes the memory to the engine.
    ///
    /// # Safety
    /// The result may only be read, and only while `self` stays borrowed or, for an
    /// [`OwnedBuffer`], alive and untouched.
    unsafe fn source(&self) -> Result<Buffer>;

    /// The same for a [`List`], whose parts may share some of that work.
    #[doc(hidden)]
    unsafe fn source_of_all(list: &[Self]) -> Result<Buffer>
    where
        Self: Sized,
    {
        // SAFETY: the caller's promise.
        list.iter().map(|buffer| unsafe { buffer.source() }).collect()
    }
}

/// Memory that can be received into.
///
/// # Safety
/// What `destination` describes must be valid with any bytes in it, and reachable in no other way
/// while `self` is borrowed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a buffer that can be received into",
    label = "not a mutable slice, array or `Vec` of plain data, nor GPU memory",
    note = "for one value, pass `std::slice::from_mut(&mut value)`",
    note = "for a struct of your own, derive `Pod` and `Zeroable`, with `#[repr(C)]` and `#[bytemuck(crate = \"tagwire::bytemuck\")]` (or `tagwire_mpi::bytemuck`)"
)]
pub unsafe trait RecvBuffer {
    /// What it holds.
    type Element: Pod;

    /// Describes the memory to the engine.
    ///
    /// # Safety
    /// The result may be used only while `self` stays borrowed or, for an [`OwnedBuffer`], alive
    /// and untouched.
    unsafe fn destination(&mut self) -> Result<Buffer>;

    /// The same for a [`List`], whose parts may share some of that work.
    #[doc(hidden)]
    unsafe fn destination_of_all(list: &mut [Self]) -> Result<Buffer>
    where
        Self: Sized,
    {
        // SAFETY: the caller's promise.
        list.iter_mut().map(|buffer| unsafe { buffer.destination() }).collect()
    }
}

/// A buffer that a [`Request`](crate::Request) can own.
///
/// # Safety
/// Its memory must stay where it is when the value moves, and stay valid if the value is leaked.
#[diagnostic::on_unimplemented(
    message = "a request cannot own `{Self}`",
    label = "its bytes may move or be freed while they are in flight",
    note = "pass a `Vec`, a `Box<[T]>` or an `Allocation` by value, or borrow it inside a `scope`"
)]
pub unsafe trait OwnedBuffer: Send + 'static {}

/// Runs `operation`, which must be over when it returns or unwinds, on a buffer to be read.
#[inline(always)]
pub(crate) fn reading<B: SendBuffer + ?Sized, R>(
    buffer: &B,
    operation: impl FnOnce(Buffer) -> Result<R>,
) -> Result<R> {
    // SAFETY: the borrow outlasts the operation.
    operation(unsafe { buffer.source() }?)
}

/// Runs `operation`, which must be over when it returns or unwinds, on a buffer to be filled.
#[inline(always)]
pub(crate) fn filling<B: RecvBuffer + ?Sized, R>(
    buffer: &mut B,
    operation: impl FnOnce(Buffer) -> Result<R>,
) -> Result<R> {
    // SAFETY: the borrow outlasts the operation.
    operation(unsafe { buffer.destination() }?)
}

/// An owned buffer with its description. Only a request, which keeps the first untouched for as
/// long as the second is in use, may take them apart.
pub(crate) struct Lease<B>(pub(crate) B, pub(crate) Result<Buffer>);

impl<B: OwnedBuffer> Lease<B> {
    #[inline(always)]
    pub(crate) fn to_read(buffer: B) -> Self
    where
        B: SendBuffer,
    {
        // SAFETY: see the type.
        let described = unsafe { buffer.source() };
        Self(buffer, described)
    }

    #[inline(always)]
    pub(crate) fn to_fill(mut buffer: B) -> Self
    where
        B: RecvBuffer,
    {
        // SAFETY: see the type.
        let described = unsafe { buffer.destination() };
        Self(buffer, described)
    }
}
