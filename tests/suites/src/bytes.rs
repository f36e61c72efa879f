//! Making bytes, and checking them in any memory.

use std::fmt::Debug;

use tagwire::memory::{self, Region};

/// Bytes that differ with their place and with `seed`.
pub fn pattern(seed: usize, length: usize) -> Vec<u8> {
    let word = |index: usize| {
        let mixed = (index + 1 + (seed << 32)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        (mixed ^ (mixed >> 29)).to_ne_bytes()
    };
    let mut bytes = (0..length.div_ceil(8)).map(word).collect::<Vec<_>>().into_flattened();
    bytes.truncate(length);
    bytes
}

/// Overwrites all of `region`.
pub fn write(region: Region, bytes: &[u8]) {
    // SAFETY: the slice outlives the copy.
    memory::copy(unsafe { Region::detect(bytes.as_ptr(), bytes.len()) }, region).unwrap();
}

/// The bytes of `region`.
pub fn read(region: Region) -> Vec<u8> {
    let mut bytes = vec![0; region.len()];
    // SAFETY: the vector outlives the copy.
    memory::copy(region, unsafe { Region::detect(bytes.as_mut_ptr(), bytes.len()) }).unwrap();
    bytes
}

/// Checks the bytes of `region`.
#[track_caller]
pub fn assert_holds(region: Region, expected: &[u8], what: impl Debug) {
    assert_same(&read(region), expected, what);
}

/// As `assert_eq!`, but names the first wrong byte instead of printing them all.
#[track_caller]
pub fn assert_same(found: &[u8], expected: &[u8], what: impl Debug) {
    assert_eq!(found.len(), expected.len(), "the length, in {what:?}");
    if found != expected {
        let place = found.iter().zip(expected).position(|(a, b)| a != b).unwrap();
        panic!("byte {place} is {}, not {}, in {what:?}", found[place], expected[place]);
    }
}

/// How much of this process is in memory.
pub fn resident_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}
