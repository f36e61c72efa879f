//! Scatter: small equal blocks down a tree, and any others straight from the root.

use tagwire::Result;

use super::Ranks;
use super::exchange::Leg;
use super::tree::{self, Tree};
use crate::collective::blocks::Blocks;
use crate::memory::{View, ViewMut};

impl Ranks<'_> {
    pub(in crate::collective) async fn scatter(
        self,
        input: View<'_>,
        output: ViewMut<'_>,
        root: usize,
    ) -> Result<()> {
        let block = output.len();
        if !tree::suits_blocks(block, self.size) {
            return self.scatterv(input, &Blocks::Equal(block), output, root).await;
        }
        let tree = Tree::new(self.rank, self.size, root);
        let scratch = self.call.scratch().on_host(tree.ranks.len() * block)?;
        self.exchange(tree.parent.map(|parent| Leg::From(parent, scratch.bytes()))).await?;
        let held = if self.rank == root { input } else { scratch.bytes().view() };
        let part = |ranks| held.part(tree.place(ranks, block));
        let children = tree.children.iter().cloned();
        let mut flights = self.start(children.map(|(child, ranks)| Leg::To(child, part(ranks))))?;
        output.copy_from(part(self.rank..self.rank + 1))?;
        flights.finish().await
    }

    pub(in crate::collective) async fn scatterv(
        self,
        input: View<'_>,
        blocks: &Blocks,
        output: ViewMut<'_>,
        root: usize,
    ) -> Result<()> {
        if self.rank != root {
            return self.exchange([Leg::From(root, output)]).await;
        }
        let block = |rank| input.part(blocks.one(rank));
        let mut flights = self.start(self.others().map(|rank| Leg::To(rank, block(rank))))?;
        output.copy_from(block(root))?;
        flights.finish().await
    }
}
