//! Shared memory that another process of our user opens by itself, with no help from its maker.
//!
//! It is a sealed memfd, which the other process finds in the maker's `/proc/PID/fd`. Yama does not
//! restrict that. The memfd's name holds a random number, so no other file is mistaken for it.

use std::fs::{File, OpenOptions};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::num::NonZeroUsize;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Instant;

use bytemuck::{Pod, Zeroable};
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, FcntlArg, SealFlag, fallocate, fcntl};
use nix::sys::mman::{MapFlags, MmapAdvise, madvise, mmap, munmap};

use super::fork::{InChild, SharedMaps, watch_forks};
use super::mapping::{ACCESS, largest_file, sealed_file};
use crate::memory::{MemoryType, Region};

/// A file in memory that can never shrink. Its pages cost nothing until they are touched.
#[derive(Debug)]
pub struct SharedFile {
    file: File,
    id: FileId,
    length: u64,
}

/// Names a [`SharedFile`] among those of its maker: a random number above its descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct FileId(u64);

/// Part of a [`SharedFile`], mapped. A forked child has private memory in its place.
#[derive(Debug)]
pub struct FileMap(Region);

impl FileId {
    /// Names no file.
    pub const NONE: Self = Self(0);
    const DESCRIPTOR: u64 = (1 << 24) - 1;

    fn name(self) -> String {
        format!("tagwire-{:x}", self.0 & !Self::DESCRIPTOR)
    }

    /// Fails unless the link `path` in `/proc` leads to this file.
    fn check(self, path: &str) -> io::Result<()> {
        let expected = format!("/memfd:{} (deleted)", self.name());
        let is_same = std::fs::read_link(path)? == Path::new(&expected);
        if is_same { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
    }
}

impl SharedFile {
    /// Makes `length` zero bytes.
    pub fn create(length: u64) -> io::Result<Self> {
        if length > largest_file() {
            return Err(Errno::EFBIG.into());
        }
        // A forked child inherits the hasher's keys.
        let random = RandomState::new().hash_one((std::process::id(), Instant::now()));
        let random = (random | 1 << 63) & !FileId::DESCRIPTOR;
        let file = sealed_file(&FileId(random).name(), length)?;
        match file.as_raw_fd() as u64 {
            descriptor @ ..=FileId::DESCRIPTOR => {
                Ok(Self { file, id: FileId(random | descriptor), length })
            }
            _ => Err(Errno::EMFILE.into()),
        }
    }

    /// Opens the file `id` of the process `pid`. Neither number need be trusted.
    pub fn open(pid: libc::pid_t, id: FileId) -> io::Result<Self> {
        let path = format!("/proc/{pid}/fd/{}", id.0 & FileId::DESCRIPTOR);
        // Before, as opening a device can have effects; and after, as the number may be reused.
        id.check(&path)?;
        let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
        let file = OpenOptions::new().read(true).write(true).custom_flags(flags).open(path)?;
        id.check(&format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        let seals = SealFlag::from_bits_truncate(fcntl(&file, FcntlArg::F_GET_SEALS)?);
        if !seals.contains(SealFlag::F_SEAL_SHRINK) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(Self { length: file.metadata()?.len(), file, id })
    }

    /// What [`open`](Self::open) takes.
    pub fn id(&self) -> FileId {
        self.id
    }

    /// Maps `length` bytes from the page at `offset`. A forked child finds zeros there.
    pub fn map(&self, offset: u64, length: usize) -> io::Result<FileMap> {
        // SAFETY: the kernel picks an unused address.
        unsafe { self.map_as(None, offset, length, InChild::Zeros) }
    }

    /// Takes the lock numbered `index`, and returns whether it was free.
    ///
    /// It is held until this value and its mappings are all gone, at the latest when the process ends.
    pub fn try_lock(&self, index: usize) -> io::Result<bool> {
        match fcntl(&self.file, FcntlArg::F_OFD_SETLK(&one_byte(index))) {
            Err(Errno::EAGAIN) => Ok(false),
            taken => Ok(taken.map(|_| true)?),
        }
    }

    /// Whether someone who opened this file holds that lock. If we cannot tell, someone does.
    pub fn is_locked(&self, index: usize) -> bool {
        let mut lock = one_byte(index);
        fcntl(&self.file, FcntlArg::F_OFD_GETLK(&mut lock)).is_err()
            || lock.l_type != libc::F_UNLCK as libc::c_short
    }

    /// As [`map`](Self::map), at `address` if there is one. A forked child can still read the bytes.
    ///
    /// # Safety
    /// The file must outlive the mapping, and nothing may be using the memory at `address`.
    pub(crate) unsafe fn map_own(
        &self,
        address: Option<NonZeroUsize>,
        offset: u64,
        length: usize,
    ) -> io::Result<FileMap> {
        let view = InChild::View(self.file.as_raw_fd(), offset);
        // SAFETY: the caller's promise.
        unsafe { self.map_as(address, offset, length, view) }
    }

    /// Gives pages back to the system. They read as zeros from then on.
    pub(crate) fn discard(&self, offset: u64, length: usize) -> io::Result<()> {
        let hole = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        loop {
            match fallocate(&self.file, hole, offset as libc::off_t, length as libc::off_t) {
                Err(Errno::EINTR) => {}
                punched => return Ok(punched?),
            }
        }
    }

    pub(crate) fn length(&self) -> u64 {
        self.length
    }

    unsafe fn map_as(
        &self,
        address: Option<NonZeroUsize>,
        offset: u64,
        length: usize,
        in_child: InChild,
    ) -> io::Result<FileMap> {
        let is_inside = offset.checked_add(length as u64).is_some_and(|end| end <= self.length);
        let size = NonZeroUsize::new(length).filter(|_| is_inside).ok_or(Errno::EINVAL)?;
        let fixed = if address.is_some() { MapFlags::MAP_FIXED } else { MapFlags::empty() };
        watch_forks();
        let mut maps = SharedMaps::lock();
        // SAFETY: the caller's promise. The bytes stay until the result is dropped.
        unsafe {
            let flags = MapFlags::MAP_SHARED | fixed;
            let start = mmap(address, size, ACCESS, flags, &self.file, offset as libc::off_t)?;
            maps.add(start.addr().get(), length, in_child);
            Ok(FileMap(Region::new(start.as_ptr().cast(), length, MemoryType::Host)))
        }
    }
}

impl FileMap {
    /// The bytes, which other processes may write at any time.
    ///
    /// # Safety
    /// The mapping must outlive every use of the region.
    #[inline]
    pub unsafe fn region(&self) -> Region {
        self.0
    }

    /// The word at `offset`.
    ///
    /// # Panics
    /// If it is not aligned, or not inside.
    #[inline]
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: it is aligned, and lives as long as we do.
        unsafe { AtomicU64::from_ptr(self.aligned(offset)) }
    }

    /// The same for a word of 4 bytes.
    #[inline]
    pub fn half_word(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: as above.
        unsafe { AtomicU32::from_ptr(self.aligned(offset)) }
    }

    /// Gives back to the system every page that `part` of this mapping touches, for all who map it.
    pub fn discard(&self, part: Region) {
        let offset = part.as_ptr().addr().wrapping_sub(self.0.as_ptr().addr());
        let before = offset % page_size();
        if let Some(pages) = self.0.part(offset - before, before + part.len())
            && let Some(start) = NonNull::new(pages.as_ptr())
        {
            // SAFETY: the pages stay mapped, and others could have zeroed them too. A failure costs
            // only their memory.
            let _ = unsafe { madvise(start.cast(), pages.len(), MmapAdvise::MADV_REMOVE) };
        }
    }

    #[inline]
    fn aligned<T>(&self, offset: usize) -> *mut T {
        let word = self.0.part(offset, size_of::<T>());
        word.filter(|_| offset.is_multiple_of(size_of::<T>())).expect("a word").as_ptr().cast()
    }
}

impl Drop for FileMap {
    fn drop(&mut self) {
        let mut maps = SharedMaps::lock();
        maps.remove(self.0.as_ptr().addr());
        if let Some(start) = NonNull::new(self.0.as_ptr()) {
            // SAFETY: the range is ours, and pointers into it were valid only while we lived.
            let _ = unsafe { munmap(start.cast(), self.0.len()) };
        }
    }
}

/// The bytes in a page of memory.
pub fn page_size() -> usize {
    // SAFETY: the call takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

fn one_byte(index: usize) -> libc::flock {
    libc::flock {
        l_type: libc::F_WRLCK as libc::c_short,
        l_whence: libc::SEEK_SET as libc::c_short,
        l_start: index as libc::off_t,
        l_len: 1,
        l_pid: 0,
    }
}
