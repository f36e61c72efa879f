//! Memory that the processes of one host all map.

use std::sync::atomic::AtomicU64;

use bytemuck::{Pod, Zeroable};
use tagwire_ucs::memory::Region;
use tagwire_ucs::sys::{FileId, FileMap, SharedFile};

use crate::{Context, Error, ErrorKind, Result, Transport};

/// Zeroed host memory that processes of one user on one host map, and use by loads and stores.
///
/// Unlike a [`Window`](crate::Window) it has no owner: it lasts until the last process has dropped
/// it or exited. Nothing orders their accesses but their own atomics. It has no name in any file
/// system, and a forked child finds private zeros in its place.
///
/// ```
/// use std::sync::atomic::Ordering::{Acquire, Release};
/// use tagwire::{Context, SharedMemory};
///
/// let context = Context::new()?;
/// let ours = SharedMemory::new(&context, 4096)?;
/// let key = ours.key(); // Plain data, to be sent to the other processes.
/// let theirs = SharedMemory::open(&context, key)?;
/// ours.words()[3].store(7, Release);
/// drop(ours);
/// assert_eq!(theirs.words()[3].load(Acquire), 7);
/// assert!(SharedMemory::open(&context, key).is_err());
/// # Ok::<(), tagwire::Error>(())
/// ```
#[derive(Debug)]
pub struct SharedMemory {
    map: FileMap,
    key: SharedMemoryKey,
    /// What others open. Only the maker has it.
    file: Option<SharedFile>,
}

/// Names a [`SharedMemory`] on its host. All zeros name none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct SharedMemoryKey {
    file: FileId,
    process: u64,
    length: u64,
}

impl SharedMemory {
    /// Makes `length` bytes, whose pages cost nothing until they are touched. See the [example](Self).
    ///
    /// It fails as [`Unsupported`](ErrorKind::Unsupported) if the settings leave out [`Transport::Mapped`].
    pub fn new(context: &Context, length: usize) -> Result<Self> {
        check_settings(context)?;
        let failed = |error| Error::system(&format!("share {length} bytes of memory"), error);
        let file = SharedFile::create(length as u64).map_err(failed)?;
        let process = std::process::id().into();
        let key = SharedMemoryKey { file: file.id(), process, length: length as u64 };
        Ok(Self { map: file.map(0, length).map_err(failed)?, key, file: Some(file) })
    }

    /// Maps the memory of `key`, which need not be trusted.
    ///
    /// It fails as [`System`](ErrorKind::System) on another host, in another PID namespace, and once the
    /// creator has dropped the memory or [closed](Self::close_to_others) it. It also fails as
    /// [`new`](Self::new) does.
    pub fn open(context: &Context, key: SharedMemoryKey) -> Result<Self> {
        check_settings(context)?;
        let file = SharedFile::open(key.process as _, key.file);
        match file.and_then(|file| file.map(0, key.length as usize)) {
            Ok(map) => Ok(Self { map, key, file: None }),
            Err(error) => Err(Error::system("map another process's memory", error)),
        }
    }

    /// What [`open`](Self::open) takes.
    pub fn key(&self) -> SharedMemoryKey {
        self.key
    }

    /// Closes the creator's file descriptor, after which no further process can open the memory.
    pub fn close_to_others(&mut self) {
        self.file = None;
    }

    /// The memory as words.
    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: it starts on a page, is mapped for as long as we live, and atomics may change at
        // any time.
        unsafe {
            let region = self.map.region();
            std::slice::from_raw_parts(region.as_ptr().cast(), region.len() / size_of::<u64>())
        }
    }

    /// The memory as bytes, for bulk data that some of the [`words`](Self::words) guard.
    ///
    /// # Safety
    /// This value must outlive every use of the region, and no process may write to bytes while
    /// another uses them through it.
    #[inline]
    pub unsafe fn region(&self) -> Region {
        // SAFETY: the caller's promise.
        unsafe { self.map.region() }
    }
}

fn check_settings(context: &Context) -> Result<()> {
    if context.config().transports.contains(Transport::Mapped) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Unsupported, "memory is not shared, as TAGWIRE_TLS lacks `mapped`"))
}
