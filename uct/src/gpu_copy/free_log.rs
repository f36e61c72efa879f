//! A ring of words in which an exporter tells a peer which of its allocations are gone.
//!
//! The first word counts the ids ever written, and the others hold the latest.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// Appends `ids`. A log has one writer at a time.
pub(super) fn write(log: &[AtomicU64], ids: &[u64]) {
    let Some((count, slots)) = log.split_first() else { return };
    for &id in ids {
        let position = count.load(SeqCst);
        slots[(position % slots.len() as u64) as usize].store(id, SeqCst);
        count.store(position.wrapping_add(1), SeqCst);
    }
}

/// The ids from `position` on, which it advances. Gives nothing if some have been overwritten.
pub(super) fn read(log: &[AtomicU64], position: &mut u64) -> Option<Vec<u64>> {
    let (count, slots) = log.split_first()?;
    let (end, size) = (count.load(SeqCst), slots.len() as u64);
    let start = std::mem::replace(position, end);
    let ids = (start..end).take(slots.len()).map(|at| slots[(at % size) as usize].load(SeqCst));
    let ids = ids.collect();
    // The writer may be filling the slot after its count.
    (count.load(SeqCst).wrapping_sub(start) < size).then_some(ids)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_gets_each_id_once_or_learns_that_it_missed_some() {
        let (log, mut position) = ([0; 5].map(AtomicU64::new), 0);
        for ids in [&[][..], &[7, 8, 9], &[1, 2, 3]] {
            write(&log, ids);
            assert_eq!(read(&log, &mut position).unwrap(), ids);
        }
        write(&log, &[4; 4]);
        assert_eq!([(); 2].map(|()| read(&log, &mut position)), [None, Some(vec![])]);
        log[0].store(u64::MAX, SeqCst);
        assert_eq!(read(&log, &mut position), None);
    }
}
