//! Where the bytes of simulated memory really are: one sparse file for each process, which other
//! processes open through `/proc`.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use memmap2::{MmapOptions, MmapRaw};
use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::{Counter, Failure, Result, require};

const PAGE: u64 = 4096;
const CAPACITY: usize = 16 << 30;
/// Junk in all of a large allocation would cost time and memory.
const JUNK: usize = 64 << 10;

static FILE: LazyLock<File> = LazyLock::new(|| {
    let file = File::from(memfd_create("simulated-gpu", MFdFlags::MFD_CLOEXEC).expect("a memfd"));
    file.set_len(1 << 46).expect("a sparse file costs nothing");
    file
});

/// The words of a `hipIpcMemHandle_t`: process, descriptor, inode and offset. The exporter adds
/// its card and its address.
pub(super) type Name = [u64; 8];

/// Mapped bytes. In the file, the page before them holds their length until they are freed.
pub(super) struct Extent {
    pub(super) bytes: MmapRaw,
    /// Their place in our own file, unless they are another process's.
    offset: Option<u64>,
}

impl Extent {
    pub(super) fn new(length: usize) -> Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(PAGE);
        require(length > 0, Failure::InvalidValue)?;
        let used = Counter::AllocatedBytes.value();
        require(length <= CAPACITY.saturating_sub(used.load(Relaxed)), Failure::OutOfMemory)?;
        let offset = NEXT.fetch_add(span(length), Relaxed);
        let fill = || {
            FILE.write_all_at(&length.to_ne_bytes(), offset - PAGE)?;
            FILE.write_all_at(&[0xA5; JUNK][..length.min(JUNK)], offset)?;
            MmapOptions::new().offset(offset).len(length).map_raw(&*FILE)
        };
        let bytes = fill().map_err(|_| Failure::OutOfMemory)?;
        used.fetch_add(length, Relaxed);
        Ok(Self { bytes, offset: Some(offset) })
    }

    pub(super) fn name(&self) -> Option<Name> {
        let (process, inode) = (std::process::id().into(), FILE.metadata().ok()?.ino());
        Some([process, FILE.as_raw_fd() as u64, inode, self.offset?, 0, 0, 0, 0])
    }

    pub(super) fn open([process, descriptor, inode, offset, ..]: Name) -> Result<Self> {
        require(process != u64::from(std::process::id()), Failure::InvalidContext)?;
        let open = || {
            let path = format!("/proc/{process}/fd/{descriptor}");
            let target = std::fs::read_link(&path).ok()?;
            target.to_str()?.starts_with("/memfd:simulated-gpu").then_some(())?;
            let file = File::options().read(true).write(true).open(path).ok()?;
            let mut length = [0; size_of::<usize>()];
            file.read_exact_at(&mut length, offset.checked_sub(PAGE)?).ok()?;
            let length = usize::from_ne_bytes(length);
            (file.metadata().ok()?.ino() == inode && length > 0).then_some(())?;
            MmapOptions::new().offset(offset).len(length).map_raw(&file).ok()
        };
        Ok(Self { bytes: open().ok_or(Failure::InvalidValue)?, offset: None })
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        let Some(offset) = self.offset else { return };
        let punch = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        let length = self.bytes.len();
        fallocate(&*FILE, punch, (offset - PAGE) as _, span(length) as _).expect("a hole");
        Counter::AllocatedBytes.value().fetch_sub(length, Relaxed);
    }
}

fn span(length: usize) -> u64 {
    PAGE + (length as u64).next_multiple_of(PAGE)
}
