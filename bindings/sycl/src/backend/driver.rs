//! The calls that each back end implements, one trait for each of its files.
//!
//! Ranges, alignments and the contexts of this crate's own objects are checked above these calls.
//! A `borrow_` call checks what only the driver knows, and never takes over the caller's handle.

use std::ffi::{CStr, CString};
use std::mem::MaybeUninit;
use std::ops::Range;

use super::{Handle, NativeTypes};
use crate::{NdRange, Result};

pub(crate) trait Devices: NativeTypes {
    fn platforms() -> Result<Vec<Handle<Self::Platform>>>;

    fn platform_name(platform: &Handle<Self::Platform>) -> Result<String>;

    fn devices(platform: &Handle<Self::Platform>) -> Result<Vec<Self::Device>>;

    /// # Safety
    /// As [`make_device`](crate::make_device).
    unsafe fn borrow_device(device: Self::Device) -> Result<DeviceInfo<Self>>;

    /// `devices` is not empty.
    fn create_context(devices: &[Handle<Self::Device>]) -> Result<Handle<Self::Context>>;

    /// # Safety
    /// As [`make_context`](crate::make_context).
    unsafe fn borrow_context(context: Self::Context) -> Result<Handle<Self::Context>>;

    fn context_devices(context: &Handle<Self::Context>) -> Result<Vec<Self::Device>>;

    fn context_return(context: Self::Context) -> Self::ContextReturn;

    /// Runs `work` with the thread ready for driver calls in `context`, then restores the thread.
    fn within<R>(context: &Handle<Self::Context>, work: impl FnOnce() -> Result<R>) -> Result<R>;
}

pub(crate) trait Queues: NativeTypes {
    fn create_queue(
        context: &Handle<Self::Context>,
        device: &Handle<Self::Device>,
    ) -> Result<Handle<Self::Queue>>;

    /// Also gives the queue's device.
    ///
    /// # Safety
    /// As [`make_queue`](crate::make_queue).
    unsafe fn borrow_queue(
        session: &Session<Self>,
        queue: Self::Queue,
    ) -> Result<(Handle<Self::Queue>, Self::Device)>;

    /// # Safety
    /// As [`make_event`](crate::make_event).
    unsafe fn borrow_event(
        session: &Session<Self>,
        event: Self::Event,
    ) -> Result<Handle<Self::Event>>;

    /// An event that follows `after` or, if that is empty, everything now on `queue`.
    fn mark(
        session: &Session<Self>,
        queue: &Handle<Self::Queue>,
        after: &[Handle<Self::Event>],
    ) -> Result<Handle<Self::Event>>;

    /// Does not block. After `true`, what the command wrote is visible as after [`Self::wait`].
    fn has_happened(session: &Session<Self>, event: &Handle<Self::Event>) -> Result<bool>;

    fn wait(session: &Session<Self>, event: &Handle<Self::Event>) -> Result<()>;
}

/// Every call blocks until it is done, and no size is zero.
///
/// The `unsafe` calls share a contract: sizes and ranges lie inside the memory, host pointers are
/// valid for them, and no command that conflicts with the call is running.
pub(crate) trait Memories: NativeTypes {
    /// Whether sub-buffers are objects of the driver, which `memory::sub_buffers` must look after.
    const KEEPS_SUB_BUFFERS: bool;

    /// The address that Tagwire can transfer from and to directly, if there is one.
    fn transfer_address(place: &Place<Self>) -> Option<*mut u8>;

    fn allocate(session: &Session<Self>, size: usize) -> Result<Handle<Self::Memory>>;

    fn allocate_svm(session: &Session<Self>, size: usize) -> Result<Handle<*mut u8>>;

    /// Also needs the contract of [`Svm::from_native`](crate::Svm::from_native).
    unsafe fn borrow_svm(
        session: &Session<Self>,
        start: *mut u8,
        size: usize,
    ) -> Result<Handle<*mut u8>>;

    unsafe fn buffer_over(
        session: &Session<Self>,
        svm: &Handle<*mut u8>,
        size: usize,
    ) -> Result<Handle<Self::Memory>>;

    unsafe fn sub_buffer(
        whole: &Handle<Self::Memory>,
        range: Range<usize>,
    ) -> Result<Handle<Self::Memory>>;

    unsafe fn zero(session: &Session<Self>, place: &Place<Self>, size: usize) -> Result<()>;

    unsafe fn download(
        session: &Session<Self>,
        from: &Place<Self>,
        to: *mut u8,
        size: usize,
    ) -> Result<()>;

    unsafe fn upload(
        session: &Session<Self>,
        from: *const u8,
        to: &Place<Self>,
        size: usize,
    ) -> Result<()>;

    /// Opens SVM, or a buffer over it, to the host.
    unsafe fn map(
        session: &Session<Self>,
        place: &Place<Self>,
        size: usize,
        writable: bool,
    ) -> Result<*mut u8>;

    unsafe fn unmap(session: &Session<Self>, place: &Place<Self>, mapped: *mut u8) -> Result<()>;
}

pub(crate) trait Programs: NativeTypes {
    fn build(
        session: &Session<Self>,
        source: &CStr,
        options: &[CString],
    ) -> Result<Handle<Self::Program>>;

    /// `None` if the program has no such kernel.
    fn kernel(
        session: &Session<Self>,
        program: &Handle<Self::Program>,
        name: &CStr,
    ) -> Result<Option<Handle<Self::Kernel>>>;

    /// # Safety
    /// As [`make_kernel`](crate::make_kernel).
    unsafe fn borrow_kernel(
        session: &Session<Self>,
        kernel: Self::Kernel,
    ) -> Result<Handle<Self::Kernel>>;

    /// `None` if the driver cannot tell.
    fn parameter_count(
        session: &Session<Self>,
        kernel: &Handle<Self::Kernel>,
    ) -> Result<Option<usize>>;

    /// # Safety
    /// As [`Handler::parallel_for`](crate::Handler::parallel_for). Also, no other thread is
    /// launching the kernel, and the arguments' memory outlives the event.
    unsafe fn launch(
        session: &Session<Self>,
        launch: Launch<'_, Self>,
    ) -> Result<Handle<Self::Event>>;
}

/// A native context, and a queue for copies that must not wait behind users' kernels.
pub(crate) struct Session<B: NativeTypes> {
    pub(crate) context: Handle<B::Context>,
    pub(crate) copies: Handle<B::Queue>,
}

pub(crate) struct DeviceInfo<B: NativeTypes> {
    pub(crate) handle: Handle<B::Device>,
    pub(crate) platform: Handle<B::Platform>,
    pub(crate) name: String,
    pub(crate) sub_buffer_alignment: usize,
    pub(crate) has_svm: bool,
}

/// How a driver names the start of some memory.
#[derive(Clone)]
pub(crate) enum Place<B: NativeTypes> {
    Buffer(Handle<B::Memory>),
    Svm(Handle<*mut u8>),
}

pub(crate) enum Argument<B: NativeTypes> {
    Memory(Place<B>),
    Local {
        size: usize,
        alignment: usize,
    },
    Value(Box<[MaybeUninit<u8>]>),
    /// A texture or a surface, passed by its number.
    Object(Handle<u64>),
}

/// One run of a kernel over a range that is not empty.
pub(crate) struct Launch<'a, B: NativeTypes> {
    pub(crate) queue: &'a Handle<B::Queue>,
    pub(crate) after: &'a [Handle<B::Event>],
    pub(crate) kernel: &'a Handle<B::Kernel>,
    pub(crate) range: NdRange,
    pub(crate) arguments: &'a [Argument<B>],
}
