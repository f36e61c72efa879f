//! What a vendor's back end provides: its runtime's calls, with no policy.

use crate::memory::{MemoryType, Region};
use crate::{Error, ErrorKind, Result};

/// What a runtime knows of one allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    /// The address of its first byte.
    pub start: usize,
    /// Its length in bytes.
    pub length: usize,
    /// A number that no other allocation of this runtime has had in this process.
    pub id: u64,
    /// [`MemoryType::Host`] if it is pinned host memory.
    pub memory_type: MemoryType,
    pub(super) ordinal: i32,
    /// Memory from a pool or a virtual range belongs to its card, and to no context.
    pub(super) context: Option<Handle>,
}

impl Block {
    /// Whether all of `region` lies inside.
    #[inline]
    pub fn contains(&self, region: Region) -> bool {
        let offset = (region.as_ptr() as usize).wrapping_sub(self.start);
        offset < self.length && region.len() <= self.length - offset
    }
}

/// One copy of a kernel launch, between addresses as the device sees them.
#[derive(Clone, Copy, Debug)]
pub struct Move {
    /// The first byte to read.
    pub from: usize,
    /// The first byte to write.
    pub to: usize,
    /// The number of bytes, at most [`Move::LONGEST`].
    pub length: usize,
}

impl Move {
    /// The most bytes in one move.
    pub const LONGEST: usize = 1 << 30;
    /// Every address is below this, so that a move packs into 16 bytes.
    pub const ADDRESS_LIMIT: usize = 1 << 48;
}

/// A card's identity, the same in every process whatever devices each is shown.
pub type Card = [u8; 16];

/// A runtime's name for an allocation, with which another process can map it.
pub type IpcHandle = [u8; 64];

/// A context, stream, event or function of a runtime.
pub(super) type Handle = usize;

/// A context. Its handle may come back after it is destroyed, but not with the same serial number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Context {
    pub(super) handle: Handle,
    pub(super) serial: u64,
}

/// What we need to know of a context's card.
#[derive(Clone, Copy)]
pub(super) struct Description {
    pub(super) ordinal: i32,
    pub(super) card: Card,
    /// Whether the CPU may touch managed memory while a kernel runs. Not so on WSL2 or Jetson.
    pub(super) has_concurrent_access: bool,
}

/// The thread's state before [`Runtime::enter`].
#[derive(Clone, Copy)]
pub(super) struct Outside {
    /// The context to return to, if it was changed.
    pub(super) context: Option<Handle>,
    pub(super) capture_mode: u32,
}

/// The entry points of a loaded copy kernel.
pub(super) type Kernel = [Handle; 2];

/// One vendor's runtime.
///
/// # Safety of the `unsafe` methods
/// Every handle must be live, and every address must be valid for what is done to it until that is
/// complete. Methods from [`Runtime::describe`] on act on the context that the thread has entered.
pub(super) trait Runtime: Sync {
    /// The type of the memory at `pointer`. It does not initialise a runtime that can avoid it.
    fn detect(&self, pointer: *const u8) -> MemoryType;
    /// The allocation that holds `pointer`, if it is this runtime's.
    fn locate(&self, pointer: *const u8) -> Option<Block>;
    /// Initialises the runtime and names its devices.
    fn start(&self) -> Result<Vec<String>>;
    /// The context for memory on the card `ordinal` that has none: the card's primary context,
    /// unless that is not running and the thread's current one is on the card. With no `ordinal`,
    /// the current context, or else the first card's primary one.
    fn choose_context(&self, ordinal: Option<i32>) -> Result<Handle>;
    /// A card's primary context, started if need be. We keep it until the process ends.
    fn primary_context(&self, ordinal: i32) -> Result<Handle> {
        self.choose_context(Some(ordinal))
    }
    unsafe fn identify(&self, context: Handle) -> Result<Context>;
    unsafe fn context_of(&self, stream: Handle) -> Result<Handle>;

    /// Makes `context` current, and keeps this thread's calls from spoiling a graph capture.
    unsafe fn enter(&self, context: Option<Handle>) -> Result<Outside>;
    unsafe fn leave(&self, outside: Outside);

    /// Called once for each context, before any other use.
    unsafe fn describe(&self) -> Result<Description>;
    unsafe fn allocate(&self, length: usize, managed: bool) -> Result<usize>;
    unsafe fn free(&self, start: usize) -> Result<()>;
    unsafe fn pin(&self, start: usize, length: usize) -> Result<()>;
    unsafe fn unpin(&self, start: usize) -> Result<()>;
    /// Where the device sees pinned host memory.
    unsafe fn device_address(&self, pinned: usize) -> Result<usize>;
    unsafe fn export(&self, start: usize) -> Result<IpcHandle>;
    unsafe fn map(&self, handle: &IpcHandle) -> Result<usize>;
    unsafe fn unmap(&self, start: usize) -> Result<()>;

    /// Makes a stream that does not wait for the default stream. It has the highest priority, or its
    /// kernels would wait for the last block of any that fills the card.
    unsafe fn new_stream(&self) -> Result<Handle>;
    unsafe fn is_capturing(&self, stream: Handle) -> Result<bool>;
    unsafe fn is_stream_done(&self, stream: Handle) -> Result<bool>;
    unsafe fn wait_for_stream(&self, stream: Handle) -> Result<()>;
    unsafe fn zero(&self, stream: Handle, start: usize, length: usize) -> Result<()>;
    unsafe fn copy(&self, stream: Handle, from: usize, to: usize, length: usize) -> Result<()>;
    /// Copies from pinned host memory to device memory, if it can without a turn on the card.
    unsafe fn upload(&self, stream: Handle, from: usize, to: usize, length: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copy(stream, from, to, length) }
    }
    /// Copies between two cards, with or without peer access. Each address comes with its context.
    unsafe fn copy_across(
        &self,
        stream: Handle,
        from: (usize, Handle),
        to: (usize, Handle),
        length: usize,
    ) -> Result<()>;

    unsafe fn new_event(&self) -> Result<Handle>;
    unsafe fn record(&self, event: Handle, stream: Handle) -> Result<()>;
    unsafe fn is_event_done(&self, event: Handle) -> Result<bool>;
    unsafe fn wait_for_event(&self, event: Handle) -> Result<()>;

    /// Allocates device memory that every context on the card can reach, for use after `stream`.
    /// Only a runtime that has several contexts on a card needs this and the next.
    unsafe fn allocate_pooled(&self, _stream: Handle, _length: usize) -> Result<usize> {
        Err(Error::new(ErrorKind::Unsupported, "the GPU runtime has no memory pool"))
    }
    unsafe fn wait_for_context(&self) -> Result<()> {
        Ok(())
    }
    /// Has the stream store `value` once its earlier writes are visible everywhere. Returns
    /// whether it will; if not, events serve instead.
    unsafe fn write_flag(&self, _stream: Handle, _flag: usize, _value: u32) -> bool {
        false
    }
    /// Loads the copy kernel. Without one, each copy is a call of its own.
    unsafe fn load_kernel(&self) -> Option<Kernel> {
        None
    }
    unsafe fn launch(&self, _kernel: Kernel, stream: Handle, moves: &[Move]) -> Result<()> {
        // SAFETY: the caller's promise.
        moves.iter().try_for_each(|it| unsafe { self.copy(stream, it.from, it.to, it.length) })
    }
}

/// Keeps the thread in a context until it is dropped.
pub(super) struct Entered {
    runtime: &'static dyn Runtime,
    outside: Outside,
    same_thread: std::marker::PhantomData<*const ()>,
}

impl Entered {
    /// # Safety
    /// `context` must be live.
    pub(super) unsafe fn new(
        runtime: &'static dyn Runtime,
        context: Option<Handle>,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let outside = unsafe { runtime.enter(context) }?;
        Ok(Self { runtime, outside, same_thread: std::marker::PhantomData })
    }
}

impl std::ops::Deref for Entered {
    type Target = dyn Runtime;

    fn deref(&self) -> &Self::Target {
        self.runtime
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: this undoes the `enter` that this thread made in `new`.
        unsafe { self.runtime.leave(self.outside) }
    }
}
