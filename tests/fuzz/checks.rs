//! What must hold of each parser, whatever its input. The fuzzers and the property tests share it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use tagwire::internals::decodes;
use tagwire::internals::uct::shm::RingMemory;
use tagwire::internals::uct::shm::ring::{CELL, Memory, Reader, Word, body_offset};
use tagwire::internals::uct::tcp::framing::{Deframer, HEADER, MAX_BODY};
use tagwire::internals::uct::{Address, Frame, Segment, Side};
use tagwire::{ErrorKind, Result};

/// The size of the ring that [`ring`] reads.
pub const RING_BYTES: usize = 64 << 10;

/// As bytes and as text, an address is refused or reads back the same.
pub fn address(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    for parsed in allocating_at_most(4096, || [Address::from_bytes(bytes), text.parse()]) {
        match parsed {
            Ok(address) => {
                assert_eq!(Address::from_bytes(&address.to_bytes()).unwrap(), address);
                assert_eq!(address.to_string().parse::<Address>().unwrap(), address);
            }
            Err(error) => assert_eq!(error.kind(), ErrorKind::InvalidInput),
        }
    }
    if let Ok(address) = Address::from_bytes(bytes) {
        assert!(bytes.starts_with(&address.to_bytes()));
    }
}

/// A TCP stream gives the same frames however it is split. The first byte chooses the split.
pub fn frames(bytes: &[u8]) {
    let Some((&step, stream)) = bytes.split_first() else { return };
    let whole = allocating_at_most(2 * (HEADER + MAX_BODY), || {
        Deframer::default().feed(stream, |frame| {
            decodes(frame);
            Ok(())
        })
    });
    let (at_once, in_steps) = (deframe(stream, usize::MAX), deframe(stream, usize::from(step) + 1));
    assert_eq!(at_once, in_steps);
    assert_eq!(whole.err().map(|error| error.kind()), at_once.1);
    assert!(matches!(at_once.1, None | Some(ErrorKind::Protocol)));
}

/// A ring's reader stays inside it, and comes back. Each ten bytes are a cell and its header word.
pub fn ring(bytes: &[u8]) {
    thread_local!(static SEGMENT: Segment = Segment::create(RING_BYTES).unwrap().0);
    let (memory, mut reader) = SEGMENT.with(|segment| {
        (RingMemory::new(segment, Side::Ours), Reader::new(RingMemory::new(segment, Side::Ours)))
    });
    let first = memory.read(0, 1).1.as_ptr().addr();
    let inside = first..=first - body_offset(0, 1) + RING_BYTES;
    let stores = bytes.as_chunks::<10>().0.iter().map(|[low, high, header @ ..]| {
        (memory.header(u16::from_le_bytes([*low, *high]).into()), u64::from_le_bytes(*header))
    });
    let order = std::sync::atomic::Ordering::Relaxed;
    let read: Result<()> = allocating_at_most(4096, || {
        stores.clone().try_for_each(|(word, header)| {
            word.set(header, order);
            let mut count = 0;
            reader
                .read(u64::MAX, |Frame { kind, body, .. }| {
                    let start = body.as_ptr().addr();
                    assert!(
                        body.is_empty()
                            || inside.contains(&start) && inside.contains(&(start + body.len()))
                    );
                    count += 1;
                    assert!(kind != 0 && count <= RING_BYTES / CELL);
                    Ok(())
                })
                .map(drop)
        })
    });
    stores.for_each(|(word, _)| word.set(0, order));
    assert!(read.err().is_none_or(|error| error.kind() == ErrorKind::Protocol));
}

/// Runs `action`, and fails if it asks for more than `limit` bytes in one allocation.
pub fn allocating_at_most<R>(limit: usize, action: impl FnOnce() -> R) -> R {
    LARGEST.set(0);
    let result = action();
    assert!(LARGEST.get() <= limit, "an allocation of {} bytes", LARGEST.get());
    result
}

type Frames = Vec<(u8, u64, Vec<u8>)>;

/// The frames of `stream`, with the pieces of bulk frames joined, and the error that ended it.
fn deframe(stream: &[u8], step: usize) -> (Frames, Option<ErrorKind>) {
    let (mut deframer, mut frames) = (Deframer::default(), Frames::new());
    let fed = stream.chunks(step).try_for_each(|piece| {
        deframer.feed(piece, |Frame { kind, word, body }| {
            match frames.last_mut() {
                Some((Frame::BULK, last, bytes)) if kind == Frame::BULK && *last == word => {
                    body.append_to(bytes)
                }
                _ => frames.push((kind, word, body.to_vec())),
            }
            Ok(())
        })
    });
    (frames, fed.err().map(|error| error.kind()))
}

thread_local!(static LARGEST: Cell<usize> = const { Cell::new(0) });

/// The system's allocator, noting each thread's largest request.
struct Watched;

#[global_allocator]
static ALLOCATOR: Watched = Watched;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        // SAFETY: the caller's promise.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(size));
        // SAFETY: the caller's promise.
        unsafe { System.realloc(pointer, layout, size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}
