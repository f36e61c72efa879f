//! Gather: small equal blocks up a tree, and any others straight to the root.

use tagwire::Result;

use super::Ranks;
use super::exchange::Leg;
use super::tree::{self, Tree};
use crate::collective::blocks::Blocks;
use crate::memory::{View, ViewMut};

impl Ranks<'_> {
    pub(in crate::collective) async fn gather(
        self,
        input: View<'_>,
        output: ViewMut<'_>,
        root: usize,
    ) -> Result<()> {
        let block = input.len();
        if !tree::suits_blocks(block, self.size) {
            return self.gatherv(input, output, &Blocks::Equal(block), root).await;
        }
        let tree = Tree::new(self.rank, self.size, root);
        let scratch = self.call.scratch().on_host(tree.ranks.len() * block)?;
        let held = if self.rank == root { output } else { scratch.bytes() };
        let part = |ranks| held.part(tree.place(ranks, block));
        part(self.rank..self.rank + 1).copy_from(input)?;
        let children = tree.children.iter().cloned();
        self.exchange(children.map(|(child, ranks)| Leg::From(child, part(ranks)))).await?;
        self.exchange(tree.parent.map(|parent| Leg::To(parent, held.view()))).await
    }

    pub(in crate::collective) async fn gatherv(
        self,
        input: View<'_>,
        output: ViewMut<'_>,
        blocks: &Blocks,
        root: usize,
    ) -> Result<()> {
        if self.rank != root {
            return self.exchange([Leg::To(root, input)]).await;
        }
        let block = |rank| output.part(blocks.one(rank));
        let mut flights = self.start(self.others().map(|rank| Leg::From(rank, block(rank))))?;
        block(root).copy_from(input)?;
        flights.finish().await
    }
}
