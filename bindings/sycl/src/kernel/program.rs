//! Handing source to the back end's compiler, and picking kernels out of the result.

use std::fmt;
use std::sync::{Arc, Mutex};

use tagwire_ucs::lock;

use crate::backend::{Argument, Handle, Launch, c_string};
use crate::queue::Target;
use crate::{Backend, Context, Error, NdRange, Result};

/// Kernels built for a context's devices. See the [example](crate#example).
#[derive(Clone)]
pub struct Program<B: Backend> {
    pub(crate) context: Context<B>,
    pub(crate) handle: Handle<B::Program>,
}

impl<B: Backend> Program<B> {
    /// Builds OpenCL C with the driver, or CUDA C++ with NVRTC, passing it `options`.
    ///
    /// CUDA source starts with [`cuda::HEADER`](crate::cuda::HEADER) already included. Source that does
    /// not compile is [`InvalidInput`](crate::ErrorKind::InvalidInput), with the compiler's log.
    pub fn build(context: &Context<B>, source: &str, options: &[&str]) -> Result<Self> {
        let options = options.iter().map(|option| c_string("a build option", option));
        let options = options.collect::<Result<Vec<_>>>()?;
        let handle = B::build(context.session()?, &c_string("the source", source)?, &options)?;
        Ok(Self { context: context.clone(), handle })
    }

    /// The kernel called `name`, which in CUDA must be `extern "C"`. It keeps the program alive.
    ///
    /// It fails as [`InvalidInput`](crate::ErrorKind::InvalidInput) if there is no such kernel.
    pub fn kernel(&self, name: &str) -> Result<Kernel<B>> {
        let symbol = c_string("the kernel's name", name)?;
        match B::kernel(self.context.session()?, &self.handle, &symbol)? {
            Some(kernel) => Kernel::from_handle(&self.context, kernel),
            None => Err(Error::invalid(format!("the program has no kernel named {name:?}"))),
        }
    }
}

impl<B: Backend> fmt::Debug for Program<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Program").field(&self.handle.raw()).finish()
    }
}

/// A native kernel, from [`Program::kernel`] or [`make_kernel`](crate::make_kernel).
#[derive(Clone)]
pub struct Kernel<B: Backend> {
    context: Context<B>,
    /// Locked for a launch, because OpenCL keeps the arguments in the kernel.
    handle: Arc<Mutex<Handle<B::Kernel>>>,
    parameter_count: Option<usize>,
}

impl<B: Backend> Kernel<B> {
    pub(crate) fn from_handle(context: &Context<B>, handle: Handle<B::Kernel>) -> Result<Self> {
        let parameter_count = B::parameter_count(context.session()?, &handle)?;
        Ok(Self { context: context.clone(), handle: Arc::new(Mutex::new(handle)), parameter_count })
    }

    pub(crate) fn raw(&self) -> B::Kernel {
        lock(&self.handle).raw()
    }

    /// Fails unless the kernel can run in `context` with `count` arguments.
    pub(crate) fn check_call(&self, context: &Context<B>, count: usize) -> Result<()> {
        context.check_owns("kernel", &self.context)?;
        match self.parameter_count {
            Some(expected) if expected != count => Err(Error::invalid(format!(
                "the kernel takes {expected} arguments, and was given {count}"
            ))),
            _ => Ok(()),
        }
    }

    /// # Safety
    /// As [`Handler::parallel_for`](crate::Handler::parallel_for). Also, `arguments` must outlive
    /// the event.
    pub(crate) unsafe fn launch(
        &self,
        target: &Target<B>,
        after: &[Handle<B::Event>],
        range: NdRange,
        arguments: &[Argument<B>],
    ) -> Result<Handle<B::Event>> {
        let (session, queue) = (target.context.session()?, &target.queue);
        if range.is_empty() {
            return B::mark(session, queue, after);
        }
        let kernel = &*lock(&self.handle);
        // SAFETY: the caller's promise, and the lock.
        unsafe { B::launch(session, Launch { queue, after, kernel, range, arguments }) }
    }
}

impl<B: Backend> fmt::Debug for Kernel<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.raw()).finish()
    }
}
