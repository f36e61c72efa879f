//! Crossing between this crate's objects and native handles.
//!
//! No `make_` function takes over the handle that it is given. OpenCL counts references, so there
//! the object holds one of its own. CUDA does not, so there the lender keeps the handle alive.

use std::sync::Arc;

use crate::order::Node;
use crate::{
    AccessMode, Accessor, Backend, Buffer, Context, Data, Device, Error, Event, Kernel,
    LocalAccessor, Platform, Queue, Result,
};

/// The native type that a `T` is made from on back end `B`.
pub type BackendInput<B, T> = <T as Interop<B>>::Input;

/// The native type that a `T` is given as on back end `B`.
pub type BackendReturn<B, T> = <T as Interop<B>>::Return;

/// A type with native counterparts. For a kernel argument they are what the kernel works with.
pub trait Interop<B: Backend> {
    /// See [`BackendInput`].
    type Input;
    /// See [`BackendReturn`].
    type Return;
}

/// An object that has a native handle on the host.
pub trait GetNative<B: Backend>: Interop<B> {
    /// See [`get_native`].
    fn get_native(&self) -> Result<Self::Return>;
}

/// The native handle of `object`, valid while that lives. It is not retained: do not release it.
///
/// See [`make_queue`] for an example. An event fails as [`InvalidInput`](crate::ErrorKind::InvalidInput)
/// unless it [has a native one](Event::has_native_event).
pub fn get_native<B: Backend, T: GetNative<B>>(object: &T) -> Result<BackendReturn<B, T>> {
    object.get_native()
}

/// Wraps a native device.
///
/// # Safety
/// On OpenCL, `device` must be valid. On CUDA any number is safe.
pub unsafe fn make_device<B: Backend>(device: BackendInput<B, Device<B>>) -> Result<Device<B>> {
    // SAFETY: the caller's promise.
    Ok(Device(Arc::new(unsafe { B::borrow_device(device) }?)))
}

/// Wraps a native context.
///
/// # Safety
/// `context` must be valid. On CUDA it must stay so until the result and everything made in it
/// are dropped, and their commands have ended.
pub unsafe fn make_context<B: Backend>(context: BackendInput<B, Context<B>>) -> Result<Context<B>> {
    // SAFETY: the caller's promise.
    Context::from_handle(unsafe { B::borrow_context(context) }?)
}

/// Wraps a native queue of `context`. It fails as [`InvalidInput`](crate::ErrorKind::InvalidInput) if
/// the queue is of another.
///
/// ```no_run
/// use tagwire_sycl::{Context, Cuda, Device, Queue, get_native, make_queue};
///
/// let context = Context::new(&Device::<Cuda>::first()?)?;
/// let owner = Queue::new(&context)?;
/// let stream = get_native(&owner)?; // A `CUstream`, which could as well be your own.
/// // SAFETY: `owner` keeps the stream alive for longer than `queue`.
/// let queue = unsafe { make_queue::<Cuda>(stream, &context) }?;
/// # Ok::<(), tagwire_sycl::Error>(())
/// ```
///
/// # Safety
/// `queue` must be valid. On CUDA it must stay so until the result is dropped and its commands
/// have ended, and must not be capturing a graph.
pub unsafe fn make_queue<B: Backend>(
    queue: BackendInput<B, Queue<B>>,
    context: &Context<B>,
) -> Result<Queue<B>> {
    // SAFETY: the caller's promise.
    let (queue, device) = unsafe { B::borrow_queue(context.session()?, queue) }?;
    // SAFETY: the device is one of the context's.
    Ok(Queue::from_handle(context, unsafe { make_device(device) }?, queue))
}

/// Wraps a native event of `context`, for commands to depend on.
///
/// On OpenCL this fails if it is of another context. CUDA can order work after any context's event.
///
/// # Safety
/// `event` must be valid. On CUDA it must stay so, and not be recorded again, until the result is
/// dropped and the commands that depend on it have ended.
pub unsafe fn make_event<B: Backend>(
    event: BackendInput<B, Event<B>>,
    context: &Context<B>,
) -> Result<Event<B>> {
    // SAFETY: the caller's promise.
    let event = unsafe { B::borrow_event(context.session()?, event) }?;
    Ok(Event(Node::on_device(context, event)))
}

/// Wraps a native kernel of `context`. On OpenCL this fails if it is of another.
///
/// # Safety
/// `kernel` must be valid. On OpenCL nothing else may set its arguments while the result has a
/// launch pending. On CUDA its module must be of `context`, and stay loaded until the result is
/// dropped and its launches have ended.
pub unsafe fn make_kernel<B: Backend>(
    kernel: BackendInput<B, Kernel<B>>,
    context: &Context<B>,
) -> Result<Kernel<B>> {
    // SAFETY: the caller's promise.
    Kernel::from_handle(context, unsafe { B::borrow_kernel(context.session()?, kernel) }?)
}

macro_rules! native_objects {
    ($($object:ident: $input:ident -> $return:ident = |$this:ident| $handle:expr;)*) => {$(
        impl<B: Backend> Interop<B> for $object<B> {
            type Input = B::$input;
            type Return = B::$return;
        }

        impl<B: Backend> GetNative<B> for $object<B> {
            fn get_native(&self) -> Result<B::$return> {
                let $this = self;
                Ok($handle)
            }
        }
    )*};
}

native_objects! {
    Platform: Platform -> Platform = |platform| platform.0.raw();
    Device: Device -> Device = |device| device.0.handle.raw();
    Context: Context -> ContextReturn = |context| B::context_return(context.raw());
    Queue: Queue -> Queue = |queue| queue.target().queue.raw();
    Event: Event -> Event = |event| event.0.native().ok_or_else(no_native_event)?.raw();
    Kernel: Kernel -> Kernel = |kernel| kernel.raw();
}

impl<T: Data, B: Backend> Interop<B> for Buffer<'_, T, B> {
    /// A buffer is not made from a handle: see [`Buffer::over_svm`].
    type Input = std::convert::Infallible;
    type Return = B::Memory;
}

impl<T: Data, B: Backend> GetNative<B> for Buffer<'_, T, B> {
    fn get_native(&self) -> Result<B::Memory> {
        self.view().native_buffer()
    }
}

impl<T: Data, M: AccessMode, B: Backend> Interop<B> for Accessor<T, M, B> {
    type Input = *mut T;
    type Return = *mut T;
}

impl<T: Data, B: Backend> Interop<B> for LocalAccessor<T> {
    type Input = *mut T;
    type Return = *mut T;
}

fn no_native_event() -> Error {
    Error::invalid("the command has no native event: it runs on the host, or is held there")
}
