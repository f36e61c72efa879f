//! Host bytes that can be read but not referenced, because someone else may be writing them.

use std::marker::PhantomData;
use std::ptr;

use bytemuck::Pod;

use super::{MemoryType, Region};

/// Borrowed host bytes: a slice, part of a user's buffer, or memory shared with a peer.
///
/// Every read copies, so a value that has been checked cannot change afterwards.
#[derive(Clone, Copy, Debug)]
pub struct Span<'a> {
    start: *const u8,
    length: usize,
    borrow: PhantomData<&'a [u8]>,
}

impl<'a> Span<'a> {
    /// No bytes.
    pub const EMPTY: Self = Self::new(&[]);

    /// The bytes of a slice.
    #[inline]
    pub const fn new(bytes: &'a [u8]) -> Self {
        Self { start: bytes.as_ptr(), length: bytes.len(), borrow: PhantomData }
    }

    /// The bytes of `region`, or `None` if the CPU must not touch them.
    #[inline]
    pub fn of(region: Region) -> Option<Self> {
        let span = Self { start: region.as_ptr(), length: region.len(), borrow: PhantomData };
        region.memory_type().is_host().then_some(span)
    }

    /// The first byte's address.
    #[inline]
    pub fn as_ptr(self) -> *const u8 {
        self.start
    }

    /// The length in bytes.
    #[inline]
    pub fn len(self) -> usize {
        self.length
    }

    /// Whether there are no bytes.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.length == 0
    }

    /// The first `length` bytes, or all if there are fewer.
    #[inline]
    pub fn take(self, length: usize) -> Self {
        Self { length: length.min(self.length), ..self }
    }

    /// What follows the first `length` bytes, which may be nothing.
    #[inline]
    pub fn skip(self, length: usize) -> Self {
        let length = length.min(self.length);
        Self { start: self.start.wrapping_add(length), length: self.length - length, ..self }
    }

    /// Reads a `T` off the front, if there are enough bytes.
    #[inline]
    pub fn read<T: Pod>(&mut self) -> Option<T> {
        // SAFETY: the bytes are there, and any bytes make a `Pod`.
        let value = (self.length >= size_of::<T>())
            .then(|| unsafe { self.start.cast::<T>().read_unaligned() });
        *self = self.skip(size_of::<T>());
        value
    }

    /// Copies as many bytes as fit into `target`, which may be any memory.
    #[inline]
    pub fn copy_to(self, target: Region) -> crate::Result<()> {
        let length = self.length.min(target.len());
        if !target.memory_type().is_host() {
            // SAFETY: the copy has ended when `copy` returns, within our borrow.
            let source = unsafe { Region::new(self.start, length, MemoryType::Host) };
            return super::copy(source, target.take(length));
        }
        self.copy_to_host(target);
        Ok(())
    }

    /// Copies as many bytes as fit into `target`.
    ///
    /// # Panics
    /// If `target` is not host memory.
    #[inline(always)]
    pub fn copy_to_host(self, target: Region) {
        assert!(target.memory_type().is_host());
        // SAFETY: both are host memory, and valid for the shorter length.
        unsafe { move_bytes(self.start, target.as_ptr(), self.length.min(target.len())) }
    }

    /// Copies as many bytes as fit into `target`.
    #[inline(always)]
    pub fn copy_to_slice(self, target: &mut [u8]) {
        // SAFETY: both are valid for the shorter length.
        unsafe { move_bytes(self.start, target.as_mut_ptr(), self.length.min(target.len())) }
    }

    /// Copies the bytes to the end of `target`.
    #[inline]
    pub fn append_to(self, target: &mut Vec<u8>) {
        target.reserve(self.length);
        // SAFETY: the space was just reserved, and is initialised before it is counted.
        unsafe {
            move_bytes(self.start, target.as_mut_ptr().add(target.len()), self.length);
            target.set_len(target.len() + self.length);
        }
    }

    /// Copies the bytes to `parts` in turn, as far as both go.
    ///
    /// # Panics
    /// If a part is not host memory.
    #[inline]
    pub fn scatter(mut self, parts: impl IntoIterator<Item = Region>) {
        let _ = parts.into_iter().try_for_each(|part| {
            assert!(part.memory_type().is_host());
            let length = self.length.min(part.len());
            // SAFETY: both are host memory, and valid for the shorter length.
            unsafe { move_part(self.start, part.as_ptr(), length) };
            self = self.skip(length);
            (!self.is_empty()).then_some(())
        });
    }

    /// Copies up to `length` bytes of `parts` to the end of `target`.
    #[inline]
    pub fn gather(parts: impl IntoIterator<Item = Self>, length: usize, target: &mut Vec<u8>) {
        target.reserve(length);
        let (start, mut filled) = (target.spare_capacity_mut().as_mut_ptr().cast::<u8>(), 0);
        let _ = parts.into_iter().try_for_each(|part| {
            let part = part.take(length - filled);
            // SAFETY: it fits what is left of the space that was just reserved.
            unsafe { move_part(part.start, start.add(filled), part.length) };
            filled += part.length;
            (filled < length).then_some(())
        });
        // SAFETY: that much has been written.
        unsafe { target.set_len(target.len() + filled) }
    }

    /// Copies the bytes into a new vector.
    #[inline]
    pub fn to_vec(self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.length);
        self.append_to(&mut bytes);
        bytes
    }
}

/// `memmove`, without the call for up to 16 bytes.
///
/// # Safety
/// `from` must be readable, and `to` writable, for `length` bytes.
#[inline(always)]
unsafe fn move_bytes(from: *const u8, to: *mut u8, length: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match length {
            8..=16 => ends::<u64>(from, to, length),
            17.. => ptr::copy(from, to, length),
            4..8 => ends::<u32>(from, to, length),
            2..4 => ends::<u16>(from, to, length),
            1 => to.write(from.read()),
            0 => {}
        }
    }
}

/// The same for up to 64 bytes, which is worth its size only in a loop.
///
/// # Safety
/// As [`move_bytes`].
#[inline(always)]
unsafe fn move_part(from: *const u8, to: *mut u8, length: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match length {
            33..=64 => ends::<[u128; 2]>(from, to, length),
            17..=32 => ends::<u128>(from, to, length),
            _ => move_bytes(from, to, length),
        }
    }
}

/// Moves the first and the last `T`, which may overlap.
///
/// # Safety
/// As [`move_bytes`], and `length` is at least the size of a `T`.
#[inline(always)]
unsafe fn ends<T: Copy>(from: *const u8, to: *mut u8, length: usize) {
    let last = length - size_of::<T>();
    // SAFETY: both lie within `length` bytes.
    unsafe {
        let values = [0, last].map(|offset| from.add(offset).cast::<T>().read_unaligned());
        to.cast::<T>().write_unaligned(values[0]);
        to.add(last).cast::<T>().write_unaligned(values[1]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_of_every_short_length_are_gathered_and_scattered_exactly() {
        let source: Vec<u8> = (1..=250).collect();
        for (part, wanted) in (1..=70).flat_map(|part| [0, 100, 250, 300].map(|it| (part, it))) {
            let expected = &source[..wanted.min(source.len())];
            let mut packed = vec![0];
            Span::gather(source.chunks(part).map(Span::new), wanted, &mut packed);
            assert_eq!(&packed[1..], expected, "{part} {wanted}");

            let mut target = vec![0; source.len()];
            // SAFETY: each part is borrowed for the whole call.
            let region =
                |it: &mut [u8]| unsafe { Region::new(it.as_mut_ptr(), it.len(), MemoryType::Host) };
            Span::new(expected).scatter(target.chunks_mut(part).map(region));
            let (written, rest) = target.split_at(expected.len());
            assert!(written == expected && rest.iter().all(|&it| it == 0), "{part} {wanted}");
        }
    }
}
