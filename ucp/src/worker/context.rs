//! What a process's workers have in common.

use std::sync::Arc;

use tagwire_ucs::memory::{self, Region};
use tagwire_ucs::sys::ptracer;

use crate::engine::{Domain, Registration};
use crate::{Config, MemoryType, Result, SharedWorker, Transport, Worker};

/// Settings, and the regions that are open to one-sided access.
///
/// Making one starts no thread, opens no descriptor and initialises no GPU. Clones share it.
#[derive(Clone)]
pub struct Context(Arc<Domain>);

impl Context {
    /// A context with the default settings, changed by any `TAGWIRE_*` variables.
    pub fn new() -> Result<Self> {
        Self::with_config(Config::from_env()?)
    }

    /// A context with exactly these settings.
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

    /// A worker for this thread alone, which takes no lock.
    pub fn worker(&self) -> Result<Worker> {
        Worker::new(self)
    }

    /// A worker that any number of threads may use at once.
    pub fn shared_worker(&self) -> Result<SharedWorker> {
        Worker::new(self)
    }

    /// Where the `length` bytes at `pointer` live. It may point anywhere inside an allocation, and
    /// is not read. No bytes at all count as host memory.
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
