//! The scope in which memory, kernels and events can be shared.

use std::sync::Arc;
use std::{fmt, slice};

use tagwire_ucs::sys::fork::Origin;

use crate::backend::{Handle, Session, foreign};
use crate::{Backend, Device, Error, Result};

/// The owner of memory, kernels and queues. Contexts are equal if their native handles are.
///
/// See the [example](crate#example).
#[derive(Clone)]
pub struct Context<B: Backend>(Arc<Inner<B>>);

impl<B: Backend> Context<B> {
    /// A context for one device. On CUDA it is the primary context, which the runtime API uses too.
    pub fn new(device: &Device<B>) -> Result<Self> {
        Self::with_devices(slice::from_ref(device))
    }

    /// A context for several devices of one OpenCL platform. A CUDA context has only one.
    ///
    /// It fails as [`InvalidInput`](crate::ErrorKind::InvalidInput) if `devices` is empty, spans
    /// platforms, or has several CUDA devices.
    pub fn with_devices(devices: &[Device<B>]) -> Result<Self> {
        let Some(first) = devices.first() else {
            return Err(Error::invalid("a context needs at least one device"));
        };
        if devices.iter().any(|device| device.0.platform.raw() != first.0.platform.raw()) {
            return Err(Error::invalid("the devices of a context must be of one platform"));
        }
        let handles: Vec<_> = devices.iter().map(|device| device.0.handle.clone()).collect();
        Self::from_handle(B::create_context(&handles)?)
    }

    /// The context's devices: at least one.
    pub fn devices(&self) -> &[Device<B>] {
        &self.0.devices
    }

    pub(crate) fn from_handle(context: Handle<B::Context>) -> Result<Self> {
        let devices = B::context_devices(&context)?.into_iter();
        // SAFETY: a context's devices live as long as it does.
        let devices = devices.map(|device| unsafe { crate::make_device(device) });
        let devices = devices.collect::<Result<Vec<Device<B>>>>()?;
        let first = devices.first().ok_or_else(|| Error::invalid("the context has no device"))?;
        let copies = B::create_queue(&context, &first.0.handle)?;
        let session = Session { context, copies };
        Ok(Self(Arc::new(Inner { session, devices, origin: Origin::here() })))
    }

    /// The way to the driver, which is closed to a forked child.
    pub(crate) fn session(&self) -> Result<&Session<B>> {
        self.0.origin.check().map(|()| &self.0.session)
    }

    pub(crate) fn raw(&self) -> B::Context {
        self.0.session.context.raw()
    }

    /// Fails unless `what`, which was made in `home`, can be used here.
    pub(crate) fn check_owns(&self, what: &str, home: &Self) -> Result<()> {
        if self == home { Ok(()) } else { Err(foreign(what)) }
    }
}

impl<B: Backend> PartialEq for Context<B> {
    fn eq(&self, other: &Self) -> bool {
        self.raw() == other.raw()
    }
}

impl<B: Backend> Eq for Context<B> {}

impl<B: Backend> fmt::Debug for Context<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Context").field(&self.raw()).finish()
    }
}

struct Inner<B: Backend> {
    session: Session<B>,
    devices: Vec<Device<B>>,
    origin: Origin,
}
