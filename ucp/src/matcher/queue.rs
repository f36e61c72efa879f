//! Entries in the order they came, any of which can be removed at once.

use std::ops::Index;

/// No slot.
pub(super) const NONE: u32 = u32::MAX;
/// An emptied queue with room for more than this gives its memory back.
pub(super) const KEPT_CAPACITY: usize = 1 << 16;
/// Up to this depth a scan beats an index.
const SHORT: usize = 16;

pub(super) struct Queue<K, V> {
    entries: Vec<Entry<K, V>>,
    oldest: u32,
    newest: u32,
    free: u32,
    length: usize,
    /// The sequence number of the latest entry. They start at 1 and are never reused.
    latest: u64,
}

pub(super) struct Entry<K, V> {
    pub(super) key: K,
    /// Zero in a free slot.
    pub(super) sequence: u64,
    older: u32,
    /// Also links the free slots.
    newer: u32,
    pub(super) value: V,
}

/// What a [scan](Queue::scan) came to.
pub(super) enum Scan {
    Found(u32),
    Absent,
    /// Only an index can tell quickly.
    TooLong,
}

impl<K: Copy, V: Copy> Queue<K, V> {
    pub(super) fn new() -> Self {
        Self { entries: Vec::new(), oldest: NONE, newest: NONE, free: NONE, length: 0, latest: 0 }
    }

    #[inline]
    pub(super) fn latest(&self) -> u64 {
        self.latest
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.length
    }

    #[inline]
    pub(super) fn get(&self, slot: u32) -> Option<&Entry<K, V>> {
        self.entries.get(slot as usize)
    }

    pub(super) fn value_mut(&mut self, slot: u32) -> &mut V {
        &mut self.entries[slot as usize].value
    }

    #[inline(always)]
    pub(super) fn push(&mut self, key: K, value: V) -> (u32, &mut V) {
        self.latest += 1;
        self.length += 1;
        let entry = Entry { key, sequence: self.latest, older: self.newest, newer: NONE, value };
        let mut slot = self.free;
        match self.entries.get_mut(slot as usize) {
            Some(free) => self.free = std::mem::replace(free, entry).newer,
            None => {
                slot = self.entries.len() as u32;
                self.entries.push(entry);
            }
        }
        match self.entries.get_mut(self.newest as usize) {
            Some(newest) => newest.newer = slot,
            None => self.oldest = slot,
        }
        self.newest = slot;
        (slot, &mut self.entries[slot as usize].value)
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, slot: u32) -> V {
        let entry = &mut self.entries[slot as usize];
        entry.sequence = 0;
        let value = entry.value;
        let (older, newer) = (entry.older, std::mem::replace(&mut entry.newer, self.free));
        self.free = slot;
        self.length -= 1;
        match self.entries.get_mut(older as usize) {
            Some(entry) => entry.newer = newer,
            None => self.oldest = newer,
        }
        match self.entries.get_mut(newer as usize) {
            Some(entry) => entry.older = older,
            None => self.newest = older,
        }
        if self.length == 0 {
            self.start_over();
        }
        value
    }

    /// Looks for the oldest entry whose key `is_wanted`: at the head, and on if the queue is short.
    #[inline(always)]
    pub(super) fn scan(&self, is_wanted: impl Fn(&K) -> bool) -> Scan {
        for (slot, entry) in self.iter() {
            if is_wanted(&entry.key) {
                return Scan::Found(slot);
            }
            if self.length > SHORT {
                return Scan::TooLong;
            }
        }
        Scan::Absent
    }

    /// All entries, oldest first.
    #[inline]
    pub(super) fn iter(&self) -> impl Iterator<Item = (u32, &Entry<K, V>)> {
        self.iter_from(self.oldest)
    }

    /// The entries that came after the one numbered `sequence`, oldest first.
    #[inline]
    pub(super) fn newer_than(&self, sequence: u64) -> impl Iterator<Item = (u32, &Entry<K, V>)> {
        let mut first = self.oldest;
        if self.get(first).is_some_and(|oldest| oldest.sequence <= sequence) {
            let mut slot;
            (first, slot) = (NONE, self.newest);
            while let Some(entry) = self.get(slot).filter(|entry| entry.sequence > sequence) {
                (first, slot) = (slot, entry.older);
            }
        }
        self.iter_from(first)
    }

    #[inline]
    fn iter_from(&self, mut slot: u32) -> impl Iterator<Item = (u32, &Entry<K, V>)> {
        std::iter::from_fn(move || {
            let entry = self.get(slot)?;
            Some((std::mem::replace(&mut slot, entry.newer), entry))
        })
    }

    /// The next entries will lie in order in memory, however the last ones left.
    #[inline(always)]
    fn start_over(&mut self) {
        self.free = NONE;
        self.entries.clear();
        if self.entries.capacity() > KEPT_CAPACITY {
            self.give_back();
        }
    }

    #[cold]
    fn give_back(&mut self) {
        self.entries = Vec::new();
    }
}

impl<K, V> Index<u32> for Queue<K, V> {
    type Output = Entry<K, V>;

    #[inline(always)]
    fn index(&self, slot: u32) -> &Entry<K, V> {
        &self.entries[slot as usize]
    }
}
