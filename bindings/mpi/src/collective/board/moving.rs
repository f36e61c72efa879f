//! The collectives that only move bytes, on a board.

use tagwire::Result;

use super::slots::ROOM;
use super::{LINE, OnBoard, pieces};
use crate::collective::blocks::Blocks;
use crate::memory::{View, ViewMut};

/// A broadcast's readers copy one piece while its root writes the next, so it has several pieces,
/// within these limits.
const BROADCAST_PIECES: usize = 8;
const BROADCAST_PIECE: [usize; 2] = [8 << 10, 32 << 10];

impl OnBoard<'_> {
    #[inline(always)]
    pub(in crate::collective) async fn barrier(self) -> Result<()> {
        self.draft(0).await?.post().wait_for_all().await
    }

    pub(in crate::collective) async fn broadcast(
        self,
        buffer: ViewMut<'_>,
        root: usize,
    ) -> Result<()> {
        let [least, most] = BROADCAST_PIECE;
        let each = (buffer.len() / BROADCAST_PIECES).clamp(least, most).next_multiple_of(LINE);
        for piece in pieces(buffer.len(), each) {
            let (draft, piece) = (self.draft(piece.len()).await?, buffer.part(piece));
            if self.rank() == root {
                draft.ours().copy_from(piece.view())?;
                draft.post();
            } else {
                let round = draft.post();
                round.wait_for(root..root + 1).await?;
                piece.copy_from(round.of(root))?;
            }
        }
        Ok(())
    }

    /// Puts every rank's `input` into its block of `output`, at `root` or else at every rank.
    pub(in crate::collective) async fn gather(
        self,
        input: View<'_>,
        output: ViewMut<'_>,
        blocks: &Blocks,
        root: Option<usize>,
    ) -> Result<()> {
        for piece in pieces(blocks.longest(), ROOM) {
            let (draft, ours) = (self.draft(piece.len()).await?, input.part(piece.clone()));
            if root != Some(self.rank()) {
                draft.ours().part(0..ours.len()).copy_from(ours)?;
            }
            let round = draft.post();
            if root.is_none_or(|root| root == self.rank()) {
                let place = |rank| output.part(blocks.one(rank)).part(piece.clone());
                place(self.rank()).copy_from(ours)?;
                round.wait_for_all().await?;
                for (rank, place) in self.others().map(|rank| (rank, place(rank))) {
                    place.copy_from(round.part(0..place.len()).of(rank))?;
                }
            }
        }
        Ok(())
    }

    /// Gives each rank its `block` bytes of the `input` of `root`, or else of every rank's.
    pub(in crate::collective) async fn deal(
        self,
        input: View<'_>,
        output: ViewMut<'_>,
        block: usize,
        root: Option<usize>,
    ) -> Result<()> {
        let us = self.rank();
        for piece in pieces(block, ROOM / self.size() / LINE * LINE) {
            let in_block = |rank: usize| rank * block + piece.start..rank * block + piece.end;
            // A post has a part for each other rank, from the one above its writer on.
            let in_post = |index: usize| index * piece.len()..(index + 1) * piece.len();
            let place = |from| output.part(in_block(if root.is_some() { 0 } else { from }));
            let draft = self.draft((self.size() - 1) * piece.len()).await?;
            let is_dealer = root.is_none_or(|root| root == us);
            if is_dealer {
                for (index, to) in self.others().enumerate() {
                    draft.ours().part(in_post(index)).copy_from(input.part(in_block(to)))?;
                }
            }
            let round = draft.post();
            if is_dealer {
                place(us).copy_from(input.part(in_block(us)))?;
            }
            round.wait_for(root.map_or(0..self.size(), |root| root..root + 1)).await?;
            for (index, from) in self.others().enumerate() {
                if root.is_none_or(|root| root == from) {
                    place(from).copy_from(round.of(from).part(in_post(self.size() - 2 - index)))?;
                }
            }
        }
        Ok(())
    }
}
