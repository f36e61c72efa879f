//! A hash table from a pattern to the slots of a [`Queue`] filed under it, oldest first.

use super::queue::{KEPT_CAPACITY, NONE, Queue};
use super::{Match, Miss};

/// The number of buckets is a prime, and far from any power of two.
const FEWEST_BUCKETS: usize = 97;

/// Covers a queue's entries up to some sequence number, and catches up only when asked.
pub(super) struct Index {
    /// The oldest slot of the first pattern in each bucket.
    buckets: Vec<u32>,
    reciprocal: u64,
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
        Self {
            buckets: vec![NONE; FEWEST_BUCKETS],
            reciprocal: reciprocal(FEWEST_BUCKETS),
            nodes: Vec::new(),
            patterns: 0,
            covered: 0,
        }
    }

    /// Files the entries that have come since the last call, each under the pattern that its key and
    /// sequence number give.
    #[inline(never)]
    pub(super) fn catch_up<K: Copy, V: Copy>(
        &mut self,
        queue: &Queue<K, V>,
        mut pattern_of: impl FnMut(K, u64) -> Match,
    ) {
        for (slot, entry) in queue.newer_than(self.covered) {
            self.insert(slot, pattern_of(entry.key, entry.sequence));
        }
        self.covered = queue.latest();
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

    /// Removes the oldest slot filed under `pattern`, if there is one and it is `wanted`.
    #[inline(always)]
    pub(super) fn take_oldest(
        &mut self,
        pattern: &Match,
        wanted: impl FnOnce(u32) -> bool,
    ) -> Result<u32, Miss> {
        let bucket = self.bucket(pattern);
        let (before, slot) = self.find(bucket, pattern);
        if slot == NONE {
            return Err(Miss::Absent);
        }
        if !wanted(slot) {
            return Err(Miss::Unwanted);
        }
        self.unlink_oldest(bucket, before, slot);
        Ok(slot)
    }

    /// Removes a slot that is covered, and returns what it was filed under.
    pub(super) fn remove(&mut self, slot: u32) -> Match {
        let Node { pattern, newer, older, .. } = self.nodes[slot as usize];
        if self.take_oldest(&pattern, |oldest| oldest == slot).is_err() {
            self.nodes[older as usize].newer = newer;
            self.nodes[newer as usize].older = older;
        }
        pattern
    }

    #[inline(always)]
    fn unlink_oldest(&mut self, bucket: usize, before: u32, slot: u32) {
        let Node { next_pattern, newer, older, .. } = self.nodes[slot as usize];
        let successor = if newer == slot {
            self.patterns -= 1;
            next_pattern
        } else {
            self.nodes[older as usize].newer = newer;
            let heir = &mut self.nodes[newer as usize];
            (heir.older, heir.next_pattern) = (older, next_pattern);
            newer
        };
        match self.nodes.get_mut(before as usize) {
            Some(before) => before.next_pattern = successor,
            None => self.buckets[bucket] = successor,
        }
        if self.patterns == 0 && self.nodes.len() > KEPT_CAPACITY {
            self.give_back();
        }
    }

    #[cold]
    fn give_back(&mut self) {
        *self = Self { covered: self.covered, ..Self::new() };
    }

    #[inline(always)]
    fn insert(&mut self, slot: u32, pattern: Match) {
        if self.patterns * 2 > self.buckets.len() {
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

    /// The key modulo the number of buckets, near enough. Tags that count, in whichever bits, then
    /// never collide, and those that count in the lowest bits of their mask lie side by side.
    #[inline(always)]
    fn bucket(&self, pattern: &Match) -> usize {
        let sender = pattern.sender.map_or(0, |sender| sender.to_bits());
        let key = pattern
            .tag
            .wrapping_shr(pattern.mask.trailing_zeros())
            .wrapping_add(sender)
            .wrapping_add(pattern.mask);
        ((u128::from(key.wrapping_mul(self.reciprocal)) * self.buckets.len() as u128) >> 64)
            as usize
    }

    #[cold]
    fn grow(&mut self) {
        let is_prime =
            |number: &usize| (2..=number.isqrt()).all(|divisor| !number.is_multiple_of(divisor));
        let count = (self.buckets.len() * 2..).find(is_prime).unwrap_or(FEWEST_BUCKETS);
        self.reciprocal = reciprocal(count);
        let larger = vec![NONE; count];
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

/// About 2^64 / `count`, and odd, so that multiplying by it loses no bit of a key.
fn reciprocal(count: usize) -> u64 {
    (u64::MAX / count as u64 + 1) | 1
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The longest chain, for `count` tags made of two counters.
    fn longest_chain(count: u64, low_shift: u32, high_shift: u32) -> usize {
        let (mut index, mut queue) = (Index::new(), Queue::new());
        for number in 0..count {
            queue.push(Match::tag((number % 128) << low_shift | (number / 128) << high_shift), ());
        }
        index.catch_up(&queue, |pattern, _| pattern);
        let chain = |&first: &u32| {
            std::iter::successors(index.nodes.get(first as usize), |node| {
                index.nodes.get(node.next_pattern as usize)
            })
            .count()
        };
        index.buckets.iter().map(chain).max().unwrap()
    }

    #[test]
    fn counters_in_any_bits_spread_out() {
        for low in (0..48).step_by(4) {
            for high in (low + 7..=57).step_by(5) {
                let longest = longest_chain(1 << 14, low, high);
                assert!(longest <= 8, "a chain of {longest} for counters at bits {low} and {high}");
            }
        }
    }
}
