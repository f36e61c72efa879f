//! `--fresh`: what a program does to a message in host memory before it is sent, and after it has come.

use std::hint::black_box;

use tagwire::buffer::Chunk;
use tagwire::memory;

const CACHE_LINE: usize = 64;

/// Stores to every byte. The values stay, so that they can still be checked.
pub(super) fn write(chunk: &mut Chunk<'_>) {
    let zero = black_box(0);
    for byte in on_host(chunk) {
        *byte ^= zero;
    }
}

/// Loads from every cache line.
pub(super) fn read(chunk: &mut Chunk<'_>) {
    black_box(on_host(chunk).iter().step_by(CACHE_LINE).fold(0, |sum, byte| sum ^ byte));
}

fn on_host<'c>(chunk: &'c mut Chunk<'_>) -> &'c mut [u8] {
    if chunk.is_empty() || !memory::detect(chunk.as_ptr().cast()).is_host() {
        return &mut [];
    }
    // SAFETY: it is initialised host memory, which the chunk borrows exclusively.
    unsafe { std::slice::from_raw_parts_mut(chunk.as_ptr(), chunk.len()) }
}
