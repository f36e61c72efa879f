//! Broadcast: down a tree, or when large a scatter and then a ring, which load all links evenly.

use tagwire::Result;

use super::Ranks;
use super::exchange::Leg;
use super::tree::Tree;
use crate::collective::blocks::Blocks;
use crate::memory::ViewMut;

/// The ring takes a step for each rank, which pays once each moves this much.
const RING_BLOCK: usize = 64 << 10;

impl Ranks<'_> {
    pub(in crate::collective) async fn broadcast(
        self,
        buffer: ViewMut<'_>,
        root: usize,
    ) -> Result<()> {
        let (tree, length) = (Tree::new(self.rank, self.size, root), buffer.len());
        let is_large = self.size > 3 && length / self.size >= RING_BLOCK;
        let blocks = is_large.then(|| Blocks::spread(length, self.size));
        let share = |ranks| buffer.part(blocks.as_ref().map_or(0..length, |it| it.span(ranks)));
        self.exchange(tree.parent.map(|parent| Leg::From(parent, share(tree.ranks)))).await?;
        let to_child = |(child, ranks)| Leg::To(child, share(ranks).view());
        self.exchange(tree.children.into_iter().map(to_child)).await?;
        match &blocks {
            Some(blocks) => self.ring(1, buffer, blocks, Some(root)).await,
            None => Ok(()),
        }
    }
}
