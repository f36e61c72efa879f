//! A binomial tree over any number of ranks, with any root.
//!
//! It comes from halving the ranks again and again, so each subtree is a run of neighbours. Their
//! blocks therefore lie together, and a reduction up the tree keeps the order of the ranks.

use std::ops::Range;

use smallvec::SmallVec;

/// The limits within which a tree [suits blocks](suits_blocks).
const FEWEST_RANKS: usize = 5;
const LARGEST_BLOCK: usize = 1 << 10;

/// One rank's place in the tree.
pub(super) struct Tree {
    pub(super) parent: Option<usize>,
    /// This rank and all below it.
    pub(super) ranks: Range<usize>,
    /// Each child with its own `ranks`, the largest first.
    pub(super) children: SmallVec<[(usize, Range<usize>); 4]>,
}

impl Tree {
    pub(super) fn new(rank: usize, size: usize, root: usize) -> Self {
        let mut tree = Self { parent: None, ranks: 0..size, children: SmallVec::new() };
        let (mut head, mut run) = (root, 0..size);
        while run.len() > 1 {
            let middle = run.start + run.len() / 2;
            let (lower, upper) = (run.start..middle, middle..run.end);
            let (kept, given) = if head < middle { (lower, upper) } else { (upper, lower) };
            if rank == head {
                tree.children.push((given.start, given.clone()));
            } else if rank == given.start {
                (tree.parent, tree.ranks) = (Some(head), given.clone());
            }
            (head, run) = if given.contains(&rank) { (given.start, given) } else { (head, kept) };
        }
        tree
    }

    /// Where the blocks of `ranks` lie in a buffer that holds those of this subtree.
    pub(super) fn place(&self, ranks: Range<usize>, block: usize) -> Range<usize> {
        (ranks.start - self.ranks.start) * block..(ranks.end - self.ranks.start) * block
    }
}

/// Whether blocks of this size should go by the tree: it saves messages, but copies them again.
pub(super) fn suits_blocks(block: usize, size: usize) -> bool {
    size >= FEWEST_RANKS && block <= LARGEST_BLOCK
}
