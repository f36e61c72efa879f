//! What a user's own code does with native handles, by way of cudarc and cl3 alone.

mod cuda;
mod opencl;

use tagwire_sycl::{Backend, Context, Device, Kernel, Result};

/// Every call panics on failure. The `unsafe` ones need valid handles of the given context.
pub(crate) trait Native: Backend {
    /// Macros that let one kernel's source build on both back ends.
    const DIALECT: &str;

    /// Fails if kernels cannot be built for lack of a library.
    fn check_compiler(device: &Device<Self>) -> Result<()>;

    /// The one context in what `get_native` gave.
    fn only(contexts: Self::ContextReturn) -> Self::Context;

    /// A kernel that is built by the caller, and lent.
    fn lent_kernel(context: &Context<Self>, source: &str, name: &str) -> Result<Kernel<Self>>;

    unsafe fn device_name(device: Self::Device) -> String;

    unsafe fn create_context(device: Self::Device) -> Self::Context;
    unsafe fn context_device(context: Self::Context) -> Self::Device;
    unsafe fn destroy_context(context: Self::Context);

    unsafe fn create_queue(context: Self::Context) -> Self::Queue;
    unsafe fn queue_context(queue: Self::Queue) -> Self::Context;
    unsafe fn destroy_queue(queue: Self::Queue);

    /// A new event that follows the work on `queue`.
    unsafe fn record(queue: Self::Queue) -> Self::Event;
    unsafe fn wait(event: Self::Event);
    unsafe fn destroy_event(event: Self::Event);

    unsafe fn memory_size(context: Self::Context, memory: Self::Memory) -> usize;
    /// Enqueues a fill of `count` words, and does not wait.
    unsafe fn fill(queue: Self::Queue, memory: Self::Memory, value: u32, count: usize);
    /// Enqueues `churn` over `count` words, and does not wait.
    unsafe fn churn(
        queue: Self::Queue,
        kernel: Self::Kernel,
        on: Self::Memory,
        count: usize,
        rounds: u32,
    );

    /// Allocates SVM that holds `values`.
    unsafe fn create_svm(queue: Self::Queue, values: &[u32]) -> *mut u32;
    /// Gives the first `count` words of SVM, and frees it.
    unsafe fn take_svm(queue: Self::Queue, start: *mut u32, count: usize) -> Vec<u32>;
}
