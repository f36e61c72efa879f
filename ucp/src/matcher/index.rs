//! A hash table from a pattern to the slots of a [`Queue`] filed under it, oldest first.

use super::Match;
use super::queue::{KEPT_CAPACITY, NONE, Queue};

const FEWEST_BUCKETS: usize = 64;

/// Covers a queue's entries up to some sequence number, and catches up only when asked.
pub(super) struct Index {
    /// The oldest slot of the first pattern in each bucket.
    buckets: Vec<u32>,
    /// One for each slot of the queue.
    nodes: Vec<Node>,
    patterns: usize,
    covered: u64,
}

#[derive(Clone, Copy)]
struct Node {
    pattern: Match,
    /// In the oldest node of a pattern: the oldest of the bucket's next pattern.
    next_pattern: u32,
    /// The nodes of one pattern form a circle.
    newer: u32,
    older: u32,
}

impl Index {
    pub(super) fn new() -> Self {
        Self { buckets: vec![NONE; FEWEST_BUCKETS], nodes: Vec::new(), patterns: 0, covered: 0 }
    }

    /// Files the entries that have come since the last call, each under the pattern it gives.
    #[inline(always)]
    pub(super) fn catch_up<K: Copy, V: Copy>(
        &mut self,
        queue: &Queue<K, V>,
        mut pattern_of: impl FnMut(K) -> Match,
    ) {
        if self.covered != queue.latest() {
            for (slot, entry) in queue.newer_than(self.covered) {
                self.insert(slot, pattern_of(entry.key));
            }
            self.covered = queue.latest();
        }
    }

    #[inline(always)]
    pub(super) fn covers(&self, sequence: u64) -> bool {
        sequence <= self.covered
    }

    /// The oldest slot filed under `pattern`.
    #[inline(always)]
    pub(super) fn oldest(&self, pattern: &Match) -> Option<u32> {
        Some(self.find(self.bucket(pattern), pattern).1).filter(|&slot| slot != NONE)
    }

    /// Removes a slot that is covered, and returns what it was filed under.
    #[inline(always)]
    pub(super) fn remove(&mut self, slot: u32) -> Match {
        let node = self.nodes[slot as usize];
        let bucket = self.bucket(&node.pattern);
        let (before, oldest) = self.find(bucket, &node.pattern);
        let successor = if node.newer == slot {
            self.patterns -= 1;
            node.next_pattern
        } else {
            self.nodes[node.older as usize].newer = node.newer;
            self.nodes[node.newer as usize].older = node.older;
            if oldest != slot {
                return node.pattern;
            }
            self.nodes[node.newer as usize].next_pattern = node.next_pattern;
            node.newer
        };
        match self.nodes.get_mut(before as usize) {
            Some(before) => before.next_pattern = successor,
            None => self.buckets[bucket] = successor,
        }
        if self.patterns == 0 && self.nodes.len() > KEPT_CAPACITY {
            *self = Self { covered: self.covered, ..Self::new() };
        }
        node.pattern
    }

    #[inline(always)]
    fn insert(&mut self, slot: u32, pattern: Match) {
        if self.patterns * 4 > self.buckets.len() {
            self.grow();
        }
        let bucket = self.bucket(&pattern);
        let mut node = Node { pattern, next_pattern: NONE, newer: slot, older: slot };
        match self.find(bucket, &pattern).1 {
            NONE => {
                self.patterns += 1;
                node.next_pattern = std::mem::replace(&mut self.buckets[bucket], slot);
            }
            oldest => {
                (node.newer, node.older) =
                    (oldest, std::mem::replace(&mut self.nodes[oldest as usize].older, slot));
                self.nodes[node.older as usize].newer = slot;
            }
        }
        match self.nodes.get_mut(slot as usize) {
            Some(place) => *place = node,
            None => self.nodes.resize(slot as usize + 1, node),
        }
    }

    /// The oldest slots of the pattern before `pattern` in its bucket, and of `pattern` itself.
    #[inline(always)]
    fn find(&self, bucket: usize, pattern: &Match) -> (u32, u32) {
        let (mut before, mut slot) = (NONE, self.buckets[bucket]);
        while let Some(node) = self.nodes.get(slot as usize).filter(|node| node.pattern != *pattern)
        {
            (before, slot) = (slot, node.next_pattern);
        }
        (before, slot)
    }

    #[inline(always)]
    fn bucket(&self, pattern: &Match) -> usize {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let sender = pattern.sender.map_or(0, |sender| sender.to_bits());
        // Both halves of the product, because users keep their counters in any of a tag's bits.
        let product =
            u128::from(pattern.tag ^ sender ^ pattern.mask.wrapping_mul(ODD)) * u128::from(ODD);
        let folded = (product as u64 ^ (product >> 64) as u64).wrapping_mul(ODD);
        (folded >> 32) as usize & (self.buckets.len() - 1)
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![NONE; self.buckets.len() * 2];
        for mut slot in std::mem::replace(&mut self.buckets, larger) {
            while let Some(&Node { pattern, next_pattern, .. }) = self.nodes.get(slot as usize) {
                let bucket = self.bucket(&pattern);
                self.nodes[slot as usize].next_pattern =
                    std::mem::replace(&mut self.buckets[bucket], slot);
                slot = next_pattern;
            }
        }
    }
}
