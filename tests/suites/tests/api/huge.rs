//! A message longer than 32 bits can count, and than the kernel moves in one call.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::time::Duration;

use memmap2::{Advice, MmapMut};
use nix::sys::memfd::{MFdFlags, memfd_create};
use tagwire_tests::{Case, Link, Rank, assert_same, cases, pattern};

pub(crate) fn cases() -> Vec<Case> {
    let [case] = cases![four_gibibytes_and_a_byte_arrive_intact];
    let case = case.needs("large-memory", has_room).watchdog(Duration::from_secs(300));
    case.alone().over(&Link::ALL)
}

const LENGTH: usize = (4 << 30) + 1;
/// The message repeats itself, but not after any power of two.
const PERIOD: usize = 1021 << 12;

fn has_room() -> bool {
    nix::sys::sysinfo::sysinfo().unwrap().ram_total() >= 7 << 30
}

fn four_gibibytes_and_a_byte_arrive_intact(rank: &Rank) {
    let (worker, peer) = rank.pair();
    let (bytes, mut memory) = (pattern(1, PERIOD), MmapMut::map_anon(LENGTH + PERIOD).unwrap());
    if rank.index() == 0 {
        // The same pages over and over cost the sender no memory.
        let mut file = File::from(memfd_create("period", MFdFlags::MFD_CLOEXEC).unwrap());
        file.write_all(&bytes).unwrap();
        for period in memory.chunks_exact_mut(PERIOD) {
            let (start, flags) = (
                period.as_mut_ptr().cast(),
                libc::MAP_SHARED | libc::MAP_FIXED | libc::MAP_POPULATE,
            );
            // SAFETY: it replaces pages of our own mapping, which are only read from now on.
            let mapped =
                unsafe { libc::mmap(start, PERIOD, libc::PROT_READ, flags, file.as_raw_fd(), 0) };
            assert_eq!(mapped, start);
        }
        return peer.send(1, &memory[..LENGTH]).unwrap();
    }
    // Without huge pages it is only slower.
    let _ = memory.advise(Advice::HugePage);
    assert_eq!(worker.recv(1, &mut memory[..]).unwrap().length, LENGTH);
    for (index, period) in memory[..LENGTH].chunks(PERIOD).enumerate() {
        assert_same(period, &bytes[..period.len()], index);
    }
    assert_eq!(memory[LENGTH], 0);
}
