//! What a process's workers have in common.

use std::sync::Arc;

use tagwire_ucs::memory::{self, Region};
use tagwire_ucs::sys::ptracer;

use crate::engine::{Domain, Registration};
use crate::{Config, MemoryType, Result, SharedWorker, Transport, Worker};

/// Settings, and the regions that are open to one-sided access.
///
/// Making one starts no thread, opens no descriptor and initialises no GPU. Clones share it.
///
/// ```
/// use tagwire::{Config, Context};
///
/// let mut config = Config::from_env()?;
/// config.set("TAGWIRE_LINK_TIMEOUT", "10s")?;
/// let worker = Context::with_config(config)?.worker()?;
/// # Ok::<(), tagwire::Error>(())
/// ```
#[derive(Clone)]
pub struct Context(Arc<Domain>);

impl Context {
    /// A context with the default settings, changed by any `TAGWIRE_*` variables.
    ///
    /// # Errors
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput), naming the variable, if a value is malformed
    /// or out of range.
    pub fn new() -> Result<Self> {
        Self::with_config(Config::from_env()?)
    }

    /// A context with exactly these settings. See the [example](Context). It fails as
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if a value is out of range.
    pub fn with_config(config: Config) -> Result<Self> {
        config.validate()?;
        if config.transports.contains(Transport::Cma) {
            ptracer::allow_launcher();
        }
        Ok(Self(Arc::new(Domain::new(config))))
    }

    /// The settings.
    pub fn config(&self) -> &Config {
        self.0.config()
    }

    /// A worker for this thread alone, which takes no lock. See the [example](Worker#example).
    ///
    /// # Errors
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `TAGWIRE_NET_DEVICES` names an interface that
    /// is absent or down, and [`Limit`](crate::ErrorKind::Limit) if descriptors have run out.
    pub fn worker(&self) -> Result<Worker> {
        Worker::new(self)
    }

    /// As [`worker`](Self::worker), but any number of threads may use the [`SharedWorker`] at once.
    pub fn shared_worker(&self) -> Result<SharedWorker> {
        Worker::new(self)
    }

    /// The memory type of the `length` bytes at `pointer`, which may point anywhere inside an
    /// allocation and is not read. A `length` of zero counts as host memory.
    pub fn memory_type<T>(&self, pointer: *const T, length: usize) -> MemoryType {
        if length == 0 { MemoryType::Host } else { memory::detect(pointer.cast()) }
    }

    /// Opens raw memory to one-sided access. [`Window`](crate::Window) is the safe form.
    #[doc(hidden)]
    pub fn register(&self, region: Region) -> Result<Registration> {
        self.0.register(region, None)
    }

    /// The same for the whole of `allocation`, which is freed when it is unmapped.
    #[doc(hidden)]
    pub fn register_allocation(&self, allocation: memory::Allocation) -> Result<Registration> {
        // SAFETY: the registration keeps the allocation until nothing uses the region.
        self.0.register(unsafe { allocation.region() }, Some(allocation))
    }
}

#[doc(hidden)]
impl AsRef<Domain> for Context {
    fn as_ref(&self) -> &Domain {
        &self.0
    }
}

impl std::fmt::Debug for Context {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Context").field(self.config()).finish()
    }
}
