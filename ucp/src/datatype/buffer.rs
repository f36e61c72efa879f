//! A user's buffer as the engine sees it: regions in order, and what must happen before their use.

use std::sync::Arc;

use smallvec::SmallVec;
use tagwire_ucs::gpu::Fence;
use tagwire_ucs::memory::{self, MemoryType, Region, Runs, Span};
use tagwire_ucs::{Error, Result};

use super::{Cut, MapLock, Pin, Pipe};

/// The memory of one operation: a [`Region`] or a list of them, perhaps behind fences.
#[derive(Clone)]
pub struct Buffer(Layout);

#[derive(Clone)]
enum Layout {
    Plain(Region),
    /// Several runs of host memory.
    Strided(Box<Runs>),
    Composite(Box<Composite>),
    /// It has no regions.
    Pipe(Pipe),
}

#[derive(Clone, Default)]
struct Composite {
    /// Each part that is not empty, after its offset in the whole.
    parts: SmallVec<[(usize, Region); 4]>,
    length: usize,
    is_on_gpu: bool,
    fences: Vec<Arc<Fence>>,
    /// Present if the parts lie in a registered region. They may be touched only inside this.
    lock: Option<Arc<MapLock>>,
    /// Present in place of the lock, if the region stays mapped for as long as this lives.
    pin: Option<Arc<Pin>>,
}

impl From<Region> for Buffer {
    #[inline(always)]
    fn from(region: Region) -> Self {
        Self(Layout::Plain(region))
    }
}

impl From<Pipe> for Buffer {
    fn from(pipe: Pipe) -> Self {
        Self(Layout::Pipe(pipe))
    }
}

impl FromIterator<Buffer> for Buffer {
    /// The buffers end to end: a scatter-gather list.
    fn from_iter<I: IntoIterator<Item = Buffer>>(buffers: I) -> Self {
        let buffers = buffers.into_iter();
        let mut whole = Composite::with_room(buffers.size_hint());
        for buffer in buffers {
            if let Layout::Plain(region) = buffer.0 {
                whole.push(region);
                continue;
            }
            let part = *buffer.into_composite();
            part.parts.into_iter().for_each(|(_, region)| whole.push(region));
            whole.fences.extend(part.fences);
        }
        whole.into_buffer()
    }
}

impl FromIterator<Region> for Buffer {
    fn from_iter<I: IntoIterator<Item = Region>>(regions: I) -> Self {
        let regions = regions.into_iter();
        let mut whole = Composite::with_room(regions.size_hint());
        // These stay in registers, which the fields that `push` changes would not.
        let (mut length, mut is_on_gpu) = (0, false);
        whole.parts.extend(regions.filter(|region| !region.is_empty()).map(|region| {
            is_on_gpu |= !region.memory_type().is_host();
            length += region.len();
            (length - region.len(), region)
        }));
        (whole.length, whole.is_on_gpu) = (length, is_on_gpu);
        whole.into_buffer()
    }
}

impl Buffer {
    /// No bytes.
    pub const EMPTY: Self = Self(Layout::Plain(Region::EMPTY));

    /// The same memory, not to be touched before `fence` is reached.
    pub fn after(self, fence: impl Into<Arc<Fence>>) -> Self {
        let mut composite = self.into_composite();
        composite.fences.push(fence.into());
        composite.into_buffer()
    }

    /// Exactly `length` bytes from `offset`, or `None` if they do not all lie inside.
    pub fn part(self, offset: usize, length: usize) -> Option<Self> {
        if let Layout::Plain(region) = self.0 {
            return region.part(offset, length).map(Self::from);
        }
        offset.checked_add(length).filter(|&end| end <= self.len())?;
        let mut part = Box::<Composite>::default();
        self.regions(offset, length).for_each(|region| part.push(region));
        Some(part.guarded_as(self))
    }

    /// `count` runs of `length` bytes, which start `stride` apart from `start` on. It is `None` if
    /// they overlap or do not all lie inside.
    pub fn strided(self, start: usize, length: usize, stride: usize, count: usize) -> Option<Self> {
        let Some(last) = count.checked_sub(1).filter(|_| length > 0) else {
            return self.part(start, 0);
        };
        let end = last.checked_mul(stride)?.checked_add(start)?.checked_add(length)?;
        if end > self.len() || (last > 0 && stride < length) {
            return None;
        }
        if let Layout::Plain(whole) = self.0 {
            if last == 0 || stride == length {
                return self.part(start, end - start);
            }
            if let Some(runs) = Runs::new(whole.skip(start), length, stride, count) {
                return Some(Self(Layout::Strided(Box::new(runs))));
            }
        }
        let mut runs = Box::<Composite>::default();
        for offset in (0..count).map(|index| start + index * stride) {
            self.regions(offset, length).for_each(|region| runs.push(region));
        }
        Some(runs.guarded_as(self))
    }

    /// The length in bytes.
    #[inline(always)]
    pub fn len(&self) -> usize {
        match &self.0 {
            Layout::Plain(region) => region.len(),
            Layout::Strided(runs) => runs.packed_length(),
            Layout::Composite(composite) => composite.length,
            Layout::Pipe(pipe) => pipe.length(),
        }
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Where the bytes live; for a list, where its first part on a GPU does.
    #[inline]
    pub fn memory_type(&self) -> MemoryType {
        if let Layout::Plain(region) = self.0 {
            return region.memory_type();
        }
        if !self.is_on_gpu() {
            return MemoryType::Host;
        }
        self.gpu_regions().next().map_or(MemoryType::Host, Region::memory_type)
    }

    /// Whether every fence has been reached.
    #[doc(hidden)]
    #[inline(always)]
    pub fn is_ready(&mut self) -> Result<bool> {
        let Layout::Composite(composite) = &mut self.0 else { return Ok(true) };
        while let Some(fence) = composite.fences.last() {
            if !fence.is_reached()? {
                return Ok(false);
            }
            composite.fences.pop();
        }
        Ok(true)
    }

    pub(crate) fn behind_lock(region: Region, lock: Arc<MapLock>) -> Self {
        let mut composite = Self::from(region).into_composite();
        composite.lock = Some(lock);
        composite.into_buffer()
    }

    pub(crate) fn is_behind_lock(&self) -> bool {
        matches!(&self.0, Layout::Composite(composite) if composite.lock.is_some())
    }

    /// Whether only [`read`](Self::read), [`write`](Self::write) or its pipe may get at its bytes.
    pub(crate) fn is_guarded(&self) -> bool {
        self.is_behind_lock() || self.pipe().is_some()
    }

    #[inline]
    pub(crate) fn pipe(&self) -> Option<&Pipe> {
        if let Layout::Pipe(pipe) = &self.0 { Some(pipe) } else { None }
    }

    /// The bytes, if they are host memory behind a lock, and what keeps them mapped. That spares a
    /// copy where a link reads or writes them. Drop the pin within the call, as unmapping waits for it.
    pub(crate) fn pin_briefly(&self) -> Option<(Region, Pin)> {
        let Layout::Composite(composite) = &self.0 else { return None };
        let (lock, &[(_, region)]) = (composite.lock.as_ref()?, &composite.parts[..]) else {
            return None;
        };
        region.memory_type().is_host().then(|| Some((region, lock.clone().pin().ok()?)))?
    }

    pub(crate) fn pinned(region: Region, pin: Pin) -> Self {
        let mut composite = Self::from(region).into_composite();
        composite.pin = Some(Arc::new(pin));
        composite.into_buffer()
    }

    /// The region, if it is just one with no fence: what the fast path takes.
    #[inline(always)]
    pub(crate) fn as_region(&self) -> Option<Region> {
        if let Layout::Plain(region) = self.0 { Some(region) } else { None }
    }

    /// Whether it is all host memory that can be used at once.
    #[inline(always)]
    pub(crate) fn is_immediate(&self) -> bool {
        match &self.0 {
            Layout::Plain(region) => region.memory_type().is_host(),
            Layout::Strided(_) | Layout::Pipe(_) => true,
            Layout::Composite(composite) => composite.fences.is_empty() && !composite.is_on_gpu,
        }
    }

    /// The whole, if it is one piece that may be exposed to a peer.
    #[inline]
    #[doc(hidden)]
    pub fn contiguous(&self) -> Option<Region> {
        match &self.0 {
            Layout::Plain(region) => Some(*region),
            Layout::Composite(composite) if composite.parts.len() <= 1 => self.direct(0),
            _ => None,
        }
    }

    /// The rest of the part that holds `offset`, unless it needs a lock.
    pub(crate) fn direct(&self, offset: usize) -> Option<Region> {
        match &self.0 {
            Layout::Composite(composite) if composite.lock.is_some() => None,
            Layout::Pipe(_) => None,
            _ => Some(self.regions(offset, usize::MAX).next().unwrap_or(Region::EMPTY)),
        }
    }

    pub(crate) fn gpu_regions(&self) -> impl Iterator<Item = Region> {
        self.regions(0, if self.is_on_gpu() { usize::MAX } else { 0 })
            .filter(|region| !region.memory_type().is_host())
    }

    /// Whether it has GPU memory that a copy may go on using after the call that began it.
    #[inline]
    pub(crate) fn needs_copier(&self) -> bool {
        self.is_on_gpu() && !self.is_behind_lock()
    }

    #[inline]
    fn is_on_gpu(&self) -> bool {
        match &self.0 {
            Layout::Plain(region) => !region.memory_type().is_host(),
            Layout::Strided(_) | Layout::Pipe(_) => false,
            Layout::Composite(composite) => composite.is_on_gpu,
        }
    }

    /// Copies as much of `bytes` as fits to `offset`. It is complete on return, in any memory.
    #[inline(always)]
    #[doc(hidden)]
    pub fn write(&self, offset: usize, bytes: Span<'_>) -> Result<()> {
        match &self.0 {
            Layout::Plain(region) => bytes.copy_to(region.skip(offset)),
            _ => self.scatter(offset, bytes),
        }
    }

    /// Appends up to `length` bytes from `offset` to `out`, from any memory.
    pub(crate) fn read(&self, offset: usize, length: usize, out: &mut Vec<u8>) -> Result<()> {
        match &self.0 {
            Layout::Strided(runs) => runs.gather(offset, length, out),
            Layout::Pipe(_) => return Err(Error::invalid("a pipe's message is too short for one")),
            Layout::Composite(list) if list.is_host_list() => list.gather(offset, length, out),
            _ => self.locked(|| {
                self.regions(offset, length).try_for_each(|region| memory::append(region, out))
            })?,
        }
        Ok(())
    }

    #[inline(never)]
    fn scatter(&self, offset: usize, mut bytes: Span<'_>) -> Result<()> {
        match &self.0 {
            Layout::Strided(runs) => runs.scatter(offset, bytes),
            Layout::Pipe(pipe) => pipe.put(bytes, Cut::After),
            Layout::Composite(list) if list.is_host_list() => {
                bytes.scatter(list.regions_from(offset))
            }
            _ => self.locked(|| {
                self.regions(offset, bytes.len()).try_for_each(|region| {
                    let rest = bytes.skip(region.len());
                    std::mem::replace(&mut bytes, rest).copy_to(region)
                })
            })?,
        }
        Ok(())
    }

    fn locked(&self, access: impl FnOnce() -> Result<()>) -> Result<()> {
        match &self.0 {
            Layout::Composite(composite) if let Some(lock) = &composite.lock => {
                lock.while_mapped(access)
            }
            _ => access(),
        }
    }

    /// The pieces that make up `length` bytes from `offset`, or as many as there are. They must not
    /// be touched if the buffer [is behind a lock](Self::is_behind_lock).
    pub(crate) fn regions(&self, offset: usize, mut length: usize) -> impl Iterator<Item = Region> {
        let (plain, runs, parts) = match &self.0 {
            Layout::Plain(region) => (Some((0, *region)), None, &[][..]),
            Layout::Strided(runs) => (None, Some(runs.from(offset)), &[][..]),
            Layout::Composite(composite) => (None, None, composite.parts_from(offset)),
            Layout::Pipe(_) => (None, None, &[][..]),
        };
        let all = plain.into_iter().chain(runs.into_iter().flatten()).chain(parts.iter().copied());
        all.map_while(move |(start, region)| {
            let piece = region.skip(offset.saturating_sub(start)).take(length);
            length -= piece.len();
            (!piece.is_empty()).then_some(piece)
        })
    }

    fn into_composite(self) -> Box<Composite> {
        if let Layout::Composite(composite) = self.0 {
            return composite;
        }
        let mut composite = Box::<Composite>::default();
        self.regions(0, usize::MAX).for_each(|region| composite.push(region));
        composite
    }
}

impl Composite {
    /// With room for the parts of an iterator that gives this size hint.
    #[inline]
    fn with_room((least, most): (usize, Option<usize>)) -> Box<Self> {
        let mut whole = Box::<Self>::default();
        // Without the room it only has to grow.
        let _ = whole.parts.try_reserve_exact(most.unwrap_or(least));
        whole
    }

    #[inline]
    fn push(&mut self, region: Region) {
        if !region.is_empty() {
            self.parts.push((self.length, region));
            self.length += region.len();
            self.is_on_gpu |= !region.memory_type().is_host();
        }
    }

    /// The parts from the one that holds `offset`.
    #[inline]
    fn parts_from(&self, offset: usize) -> &[(usize, Region)] {
        let is_before = |(start, region): &(usize, Region)| start + region.len() <= offset;
        &self.parts[if offset == 0 { 0 } else { self.parts.partition_point(is_before) }..]
    }

    /// Whether the CPU may copy to and from its parts with no more ado.
    fn is_host_list(&self) -> bool {
        !self.is_on_gpu && self.lock.is_none()
    }

    /// Its memory from `offset` on.
    #[inline]
    fn regions_from(&self, offset: usize) -> impl Iterator<Item = Region> {
        let (first, rest) = self.parts_from(offset).split_first().unzip();
        let first = first.map(|(start, region)| region.skip(offset - start));
        first.into_iter().chain(rest.unwrap_or_default().iter().map(|&(_, region)| region))
    }

    fn gather(&self, offset: usize, length: usize, out: &mut Vec<u8>) {
        let parts = self.regions_from(offset).map(|part| Span::of(part).unwrap_or(Span::EMPTY));
        Span::gather(parts, length.min(self.length.saturating_sub(offset)), out);
    }

    #[inline]
    fn into_buffer(self: Box<Self>) -> Buffer {
        if self.parts.len() <= 1
            && self.fences.is_empty()
            && self.lock.is_none()
            && self.pin.is_none()
        {
            return self.parts.first().map_or(Buffer::EMPTY, |&(_, region)| region.into());
        }
        Buffer(Layout::Composite(self))
    }

    /// The same parts, under the fences, the lock and the pin of `whole`.
    fn guarded_as(mut self: Box<Self>, whole: Buffer) -> Buffer {
        if let Layout::Composite(whole) = whole.0 {
            (self.fences, self.lock, self.pin) = (whole.fences, whole.lock, whole.pin);
        }
        self.into_buffer()
    }
}
