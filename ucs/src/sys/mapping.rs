//! Shared memory with no name in any file system.

use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::os::fd::OwnedFd;
use std::ptr::NonNull;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::mman::{MRemapFlags, MapFlags, ProtFlags, mmap, mmap_anonymous, mremap, munmap};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::stat::fstat;

pub(super) const ACCESS: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

/// A mapping of memory that can never shrink, so that no access to it raises `SIGBUS`.
#[derive(Debug)]
pub struct Mapping {
    start: NonNull<libc::c_void>,
    length: usize,
    /// The bytes of the memfd that lie beyond the mapping.
    reserve: usize,
}

// SAFETY: it only owns an address range, and hands out raw pointers.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Makes `length` zero bytes, and the descriptor by which another process can map them.
    ///
    /// Behind them are `reserve` more for [`Self::with_reserve`], if `RLIMIT_FSIZE` allows.
    pub fn create(length: usize, reserve: usize) -> io::Result<(Self, OwnedFd)> {
        let most = largest_file();
        let fits = |reserve: &usize| (length + reserve) as u64 <= most;
        let reserve = [reserve, 0].into_iter().find(fits).ok_or(Errno::EFBIG)?;
        let file = sealed_file("tagwire", (length + reserve) as u64)?;
        Ok((Self::map(&file, length, reserve)?, file.into()))
    }

    /// Maps a descriptor that a peer sent, if [`Self::create`] could have made it of these sizes.
    pub fn open(descriptor: OwnedFd, length: usize, reserve: usize) -> io::Result<Self> {
        let file = File::from(descriptor);
        let seals = SealFlag::from_bits_truncate(fcntl(&file, FcntlArg::F_GET_SEALS)?);
        let size = fstat(&file)?.st_size as u64;
        match [reserve, 0].into_iter().find(|reserve| (length + reserve) as u64 == size) {
            Some(reserve) if seals.contains(SealFlag::F_SEAL_SHRINK) => {
                Self::map(&file, length, reserve)
            }
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    /// Makes `length` zero bytes for this process alone, with no descriptor.
    pub fn private(length: usize) -> io::Result<Self> {
        // SAFETY: the kernel picks an unused address.
        let start = unsafe { mmap_anonymous(None, size(length)?, ACCESS, MapFlags::MAP_PRIVATE) }?;
        Ok(Self { start, length, reserve: 0 })
    }

    /// The same, at `address`.
    ///
    /// # Safety
    /// Nothing may be using the memory there.
    pub(crate) unsafe fn private_at(address: NonZeroUsize, length: usize) -> io::Result<Self> {
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_FIXED;
        // SAFETY: the caller's promise.
        let start = unsafe { mmap_anonymous(Some(address), size(length)?, ACCESS, flags) }?;
        Ok(Self { start, length, reserve: 0 })
    }

    /// Whether [`Self::with_reserve`] has anything to map.
    pub fn has_reserve(&self) -> bool {
        self.reserve > 0
    }

    /// Maps the same bytes again, and the reserve behind them. It needs no descriptor.
    pub fn with_reserve(&self) -> io::Result<Self> {
        if !self.has_reserve() {
            return Err(Errno::EFBIG.into());
        }
        let length = self.length + self.reserve;
        // SAFETY: with an old size of zero, the kernel leaves our mapping alone and makes another.
        let start = unsafe { mremap(self.start, 0, length, MRemapFlags::MREMAP_MAYMOVE, None) }?;
        Ok(Self { start, length, reserve: 0 })
    }

    /// The first byte's address, which is page-aligned.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr().cast()
    }

    fn map(file: &File, length: usize, reserve: usize) -> io::Result<Self> {
        // SAFETY: the kernel picks an unused address.
        let start = unsafe { mmap(None, size(length)?, ACCESS, MapFlags::MAP_SHARED, file, 0) }?;
        Ok(Self { start, length, reserve })
    }
}

/// The limit on a file's size. It binds a memfd too, and going past it raises `SIGXFSZ`.
pub(crate) fn largest_file() -> u64 {
    getrlimit(Resource::RLIMIT_FSIZE).map_or(u64::MAX, |(soft, _)| soft)
}

/// A memfd of `length` zero bytes, whose size can never change.
pub(super) fn sealed_file(name: &str, length: u64) -> io::Result<File> {
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    let file = File::from(memfd_create(name, flags)?);
    file.set_len(length)?;
    let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL;
    fcntl(&file, FcntlArg::F_ADD_SEALS(seals))?;
    Ok(file)
}

fn size(length: usize) -> io::Result<NonZeroUsize> {
    Ok(NonZeroUsize::new(length).ok_or(io::ErrorKind::InvalidInput)?)
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and pointers into it were valid only while we lived.
        let _ = unsafe { munmap(self.start, self.length) };
    }
}
