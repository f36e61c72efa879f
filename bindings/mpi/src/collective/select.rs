//! Choosing a collective's algorithm. The choice depends only on what all ranks know.

use tagwire::Result;

use super::blocks::Blocks;
use super::board::{self, Board, OnBoard};
use super::call::Call;
use super::hosts::{self, Layout};
use super::leaders::Hosts;
use super::messages::Ranks;
use super::plan::Plan;
use super::signature::Kind::{self, *};
use super::staging::{self, Need};
use crate::memory::{View, ViewMut};
use crate::op::{Max, Reducer};

/// Up to this many bytes times the square of the ranks, GPU memory is reduced on the host. A GPU that
/// several processes share takes about 150 us to switch between them, which a reduction there does
/// about once for each pair of ranks.
const STAGED_REDUCTION: usize = 224 << 10;
const LARGEST_STAGED_REDUCTION: usize = 8 << 20;
/// Up to here, GPU memory that is only moved goes through a board too.
const STAGED_MOVE: usize = 256 << 10;
// `shortcut` takes no vote, so `run` must take none at its sizes either, even on two ranks.
const _: () = assert!(STAGED_MOVE <= STAGED_REDUCTION * 2 * 2);
/// A board has one rank do the work of these collectives, so larger ones go by messages.
const LARGEST_ROOTED_BLOCK: usize = 16 << 10;
const LARGEST_SCAN: usize = 16 << 10;
/// A board copies a block twice, so a larger one that only one rank reads goes by a message's one copy.
const LARGEST_READ_ONCE: usize = 32 << 10;

#[derive(Clone, Copy)]
enum Way<'a> {
    Messages,
    Board(&'a Board),
    Leaders(&'a Hosts),
}

/// The board and the buffers, if [`run`] would only pass them to [`on_board`]. Most small calls are
/// of that kind, and each level of `async fn` that they skip saves about 100 instructions.
#[inline(always)]
pub(super) fn shortcut<'a>(
    call: &'a Call<'a>,
    plan: &'a Plan<'_>,
) -> Option<(OnBoard<'a>, View<'a>, ViewMut<'a>)> {
    let Some(Layout::OneHost(board)) = call.team.layout.get() else { return None };
    (plan.bytes() <= STAGED_MOVE && suits_board(plan, call.team.size())).then_some(())?;
    let (input, output) = staging::directly(plan, Need::Host)?;
    Some((board.during(call), input, output))
}

pub(super) async fn run(call: &Call<'_>, plan: &Plan<'_>) -> Result<()> {
    let (kind, size) = (plan.kind, call.team.size());
    let layout = match call.team.layout.get() {
        Some(layout) => layout,
        None if size == 1 || !may_share(kind) => &Layout::Apart,
        None => Box::pin(hosts::discover(call)).await?,
    };
    let mut way = match layout {
        Layout::OneHost(board) if suits_board(plan, size) => Way::Board(board),
        Layout::Several(hosts) if hosts.suit(plan) => Way::Leaders(hosts),
        _ => Way::Messages,
    };
    let is_small = plan.bytes() <= largest_staged(plan, way, size);
    if !is_small && Box::pin(way.finds_gpu(call, plan)).await? {
        way = Way::Messages;
    }
    let need = match way {
        Way::Messages if !(is_small && plan.op.is_some() && size > 1) => Need::OnePiece,
        _ => Need::Host,
    };
    match staging::directly(plan, need) {
        Some((input, output)) => way.run(call, plan, input, output).await,
        None => Box::pin(way.run_staged(call, plan, need)).await,
    }
}

/// The others have counts that not every rank knows, or partners of their own.
fn may_share(kind: Kind) -> bool {
    !matches!(
        kind,
        Gatherv
            | Scatterv
            | Alltoallv
            | NeighbourAllgather
            | NeighbourAlltoall
            | NeighbourAlltoallv
    )
}

#[inline]
fn suits_board(plan: &Plan<'_>, size: usize) -> bool {
    match plan.kind {
        Barrier => true,
        Broadcast => size > 2 || plan.bytes() <= LARGEST_READ_ONCE,
        Allgather | Allgatherv => size > 2 || plan.incoming.longest() <= LARGEST_READ_ONCE,
        Alltoall => plan.outgoing.longest() <= LARGEST_READ_ONCE,
        Reduce | Allreduce | ReduceScatter | ReduceScatterv => {
            board::can_reduce(plan.reducer(), size)
        }
        Gather | Scatter => plan.bytes() <= LARGEST_ROOTED_BLOCK,
        Scan | Exscan => plan.bytes() <= LARGEST_SCAN,
        _ => false,
    }
}

/// The most bytes for which a copy through the host is faster than leaving them on a GPU.
#[inline]
fn largest_staged(plan: &Plan<'_>, way: Way<'_>, size: usize) -> usize {
    match way {
        Way::Board(_) if plan.op.is_none() => STAGED_MOVE,
        _ => LARGEST_STAGED_REDUCTION.min(STAGED_REDUCTION.saturating_mul(size * size)),
    }
}

impl Way<'_> {
    /// Whether this way would have any rank copy GPU memory to the host. The ranks vote.
    async fn finds_gpu(self, call: &Call<'_>, plan: &Plan<'_>) -> Result<bool> {
        let (mut votes, most) = ([u8::from(plan.is_on_gpu())], Reducer::new::<u8>(Max));
        let vote = ViewMut::of(&mut votes);
        match self {
            Self::Messages => return Ok(false),
            Self::Board(board) => board.during(call).allreduce(&most, vote.view(), vote).await?,
            Self::Leaders(hosts) => hosts.allreduce(call, &most, vote.view(), vote).await?,
        }
        Ok(votes[0] != 0)
    }

    async fn run_staged(self, call: &Call<'_>, plan: &Plan<'_>, need: Need) -> Result<()> {
        let staged = staging::Staged::load(call, plan, need).await?;
        let (input, output) = staged.views();
        self.run(call, plan, input, output).await?;
        staged.store(call).await
    }

    async fn run(
        self,
        call: &Call<'_>,
        plan: &Plan<'_>,
        input: View<'_>,
        output: ViewMut<'_>,
    ) -> Result<()> {
        match self {
            Self::Board(board) => on_board(board.during(call), plan, input, output).await,
            Self::Messages => Box::pin(by_messages(Ranks::all(call), plan, input, output)).await,
            Self::Leaders(hosts) => Box::pin(hosts.run(call, plan, input, output)).await,
        }
    }
}

#[inline(always)]
pub(super) async fn on_board(
    board: OnBoard<'_>,
    plan: &Plan<'_>,
    input: View<'_>,
    output: ViewMut<'_>,
) -> Result<()> {
    let root = plan.root;
    match plan.kind {
        Broadcast => board.broadcast(output, root).await,
        Allreduce => board.allreduce(plan.reducer(), input, output).await,
        Reduce => board.reduce(plan.reducer(), input, output, Some(root), board.size()).await,
        Scan | Exscan => board.scan(plan.reducer(), input, output, plan.kind == Scan).await,
        ReduceScatter | ReduceScatterv => {
            board.reduce_scatter(plan.reducer(), input, &plan.outgoing, output).await
        }
        Gather => board.gather(input, output, &Blocks::Equal(input.len()), Some(root)).await,
        Allgather | Allgatherv => board.gather(input, output, &plan.incoming, None).await,
        Scatter => board.deal(input, output, output.len(), Some(root)).await,
        Alltoall => board.deal(input, output, plan.outgoing.longest(), None).await,
        Barrier => board.barrier().await,
        _ => unreachable!("`suits_board` takes no other"),
    }
}

async fn by_messages(
    ranks: Ranks<'_>,
    plan: &Plan<'_>,
    input: View<'_>,
    output: ViewMut<'_>,
) -> Result<()> {
    let &Plan { root, ref outgoing, ref incoming, .. } = plan;
    match plan.kind {
        Barrier => ranks.barrier().await,
        Broadcast => ranks.broadcast(output, root).await,
        Reduce => ranks.reduce(plan.reducer(), input, output, root).await,
        Allreduce => ranks.allreduce(plan.reducer(), input, output, ranks.size).await,
        Scan => ranks.scan(plan.reducer(), input, output).await,
        Exscan => ranks.exscan(plan.reducer(), input, output).await,
        ReduceScatter | ReduceScatterv => {
            ranks.reduce_scatter(plan.reducer(), input, outgoing, output).await
        }
        Gather => ranks.gather(input, output, root).await,
        Gatherv => ranks.gatherv(input, output, incoming, root).await,
        Scatter => ranks.scatter(input, output, root).await,
        Scatterv => ranks.scatterv(input, outgoing, output, root).await,
        Allgather | Allgatherv => ranks.allgather(input, output, incoming).await,
        Alltoall => ranks.alltoall(input, output, outgoing.longest()).await,
        Alltoallv => ranks.alltoallv((input, outgoing), (output, incoming)).await,
        NeighbourAllgather => ranks.among_neighbours(|_| input, output, incoming).await,
        NeighbourAlltoall | NeighbourAlltoallv => {
            ranks.among_neighbours(|to| input.part(outgoing.one(to)), output, incoming).await
        }
    }
}
