//! The bytes that are sent, and the check that they arrived.

use anyhow::{Result, bail};
use tagwire::bytemuck;

use super::store::Store;

/// Small enough to stay in the cache, and large enough to hide the cost of a call to a GPU.
const PIECE_WORDS: usize = 1 << 17;

/// Bytes that depend on their place and on a seed, so that stale or misplaced ones show.
#[derive(Clone, Copy)]
pub(super) struct Payload {
    pub(super) seed: u64,
    pub(super) length: usize,
}

impl Payload {
    pub(super) fn write_to(self, buffer: &mut Store) -> Result<()> {
        self.for_each_piece(|offset, bytes| buffer.write(offset, bytes))
    }

    /// `size` is that of a message, for saying where a wrong byte is.
    pub(super) fn check(self, buffer: &Store, size: usize) -> Result<()> {
        self.check_with(size, |offset, bytes| buffer.read(offset, bytes))
    }

    pub(super) fn check_with(
        self,
        size: usize,
        read: impl Fn(usize, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let mut found = Vec::new();
        self.for_each_piece(|offset, expected| {
            found.resize(expected.len(), 0);
            read(offset, &mut found)?;
            if found != expected {
                let index = found.iter().zip(expected).take_while(|(a, b)| a == b).count();
                let (message, byte) = ((offset + index) / size, (offset + index) % size);
                let (found, expected) = (found[index], expected[index]);
                bail!("wrong bytes arrived: byte {byte} of buffer {message} is {found:#04x}, not {expected:#04x}");
            }
            Ok(())
        })
    }

    pub(super) fn for_each_piece(
        self,
        mut visit: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut words = vec![0u64; self.length.div_ceil(8).min(PIECE_WORDS)];
        let key = self.seed.wrapping_mul(0xd1b5_4a32_d192_ed03);
        for offset in (0..self.length).step_by(PIECE_WORDS * 8) {
            for (word, place) in words.iter_mut().zip(offset as u64 / 8..) {
                *word = (place.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ key).to_le();
            }
            let bytes: &[u8] = bytemuck::cast_slice(&words);
            visit(offset, &bytes[..bytes.len().min(self.length - offset)])?;
        }
        Ok(())
    }
}
