//! Collectives across hosts. Each host's ranks use its board, and only its first rank, the leader,
//! sends messages.

use tagwire::Result;

use super::Team;
use super::blocks::Blocks;
use super::board::{self, Board};
use super::call::Call;
use super::messages::Ranks;
use super::plan::Plan;
use super::signature::Kind;
use crate::memory::{View, ViewMut};
use crate::op::Reducer;

/// Where a communicator's ranks are. Hosts are numbered in the order of their leaders.
pub(super) struct Hosts {
    /// By rank.
    host_of: Vec<usize>,
    /// Absent if this rank is alone on its host.
    board: Option<Board>,
    /// The leaders' ranks, and their ranks in the world.
    firsts: Vec<usize>,
    leaders: Vec<usize>,
    /// Whether each host has a run of neighbouring ranks.
    is_in_order: bool,
}

impl Hosts {
    pub(super) fn new(team: &Team, host_of: Vec<usize>, board: Option<Board>) -> Self {
        let mut firsts = Vec::new();
        for (rank, &host) in host_of.iter().enumerate() {
            if host == firsts.len() {
                firsts.push(rank);
            }
        }
        let leaders = firsts.iter().map(|&rank| team.members[rank]).collect();
        Self { is_in_order: host_of.is_sorted(), host_of, board, firsts, leaders }
    }

    /// Whether [`run`](Self::run) takes `plan`.
    pub(super) fn suit(&self, plan: &Plan<'_>) -> bool {
        match plan.kind {
            Kind::Barrier | Kind::Broadcast => true,
            Kind::Allgather | Kind::Allgatherv => self.is_in_order,
            Kind::Allreduce => {
                // Every host must decide alike, so each reckons with the most ranks that one can have.
                let most = (self.host_of.len() + 1 - self.leaders.len()).min(board::MOST_RANKS);
                self.is_in_order && board::can_reduce(plan.reducer(), most)
            }
            _ => false,
        }
    }

    pub(super) async fn run(
        &self,
        call: &Call<'_>,
        plan: &Plan<'_>,
        input: View<'_>,
        output: ViewMut<'_>,
    ) -> Result<()> {
        match plan.kind {
            Kind::Barrier => self.barrier(call).await,
            Kind::Broadcast => self.broadcast(call, output, plan.root).await,
            Kind::Allreduce => self.allreduce(call, plan.reducer(), input, output).await,
            _ => self.allgather(call, input, output, &plan.incoming).await,
        }
    }

    pub(super) async fn allreduce(
        &self,
        call: &Call<'_>,
        reducer: &Reducer<'_>,
        mut input: View<'_>,
        output: ViewMut<'_>,
    ) -> Result<()> {
        if let Some(board) = &self.board {
            board.during(call).reduce(reducer, input, output, Some(0), 1).await?;
            input = output.view();
        }
        if let Some(leaders) = self.leaders(call) {
            leaders.allreduce(reducer, input, output, call.team.size()).await?;
        }
        self.spread(call, output, 0).await
    }

    async fn barrier(&self, call: &Call<'_>) -> Result<()> {
        if let Some(board) = &self.board {
            board.during(call).barrier().await?;
        }
        if let Some(leaders) = self.leaders(call) {
            leaders.barrier().await?;
        }
        self.spread(call, ViewMut::of::<u8>(&mut []), 0).await
    }

    async fn broadcast(&self, call: &Call<'_>, buffer: ViewMut<'_>, root: usize) -> Result<()> {
        let source = self.host_of[root];
        let is_source = self.host_of[call.team.rank] == source;
        if is_source {
            let place = self.host_of[..root].iter().filter(|&&host| host == source).count();
            self.spread(call, buffer, place).await?;
        }
        if let Some(leaders) = self.leaders(call) {
            leaders.broadcast(buffer, source).await?;
        }
        if is_source { Ok(()) } else { self.spread(call, buffer, 0).await }
    }

    async fn allgather(
        &self,
        call: &Call<'_>,
        mut input: View<'_>,
        output: ViewMut<'_>,
        blocks: &Blocks,
    ) -> Result<()> {
        let end_of = |host: usize| self.firsts.get(host + 1).copied().unwrap_or(call.team.size());
        let ranks_of = |host: usize| self.firsts[host]..end_of(host);
        if let Some(board) = &self.board {
            let local = ranks_of(self.host_of[call.team.rank]);
            let ours = output.part(blocks.span(local.clone()));
            let blocks = Blocks::varying(local.map(|rank| blocks.one(rank).len()));
            board.during(call).gather(input, ours, &blocks, Some(0)).await?;
            input = ours.view();
        }
        if let Some(leaders) = self.leaders(call) {
            let lengths = (0..leaders.size).map(|host| blocks.span(ranks_of(host)).len());
            leaders.allgather(input, output, &Blocks::varying(lengths)).await?;
        }
        self.spread(call, output, 0).await
    }

    /// Broadcasts on this host, from its rank number `place`.
    async fn spread(&self, call: &Call<'_>, buffer: ViewMut<'_>, place: usize) -> Result<()> {
        match &self.board {
            Some(board) => board.during(call).broadcast(buffer, place).await,
            None => Ok(()),
        }
    }

    /// The leaders, if this rank is one.
    fn leaders<'a>(&'a self, call: &'a Call<'a>) -> Option<Ranks<'a>> {
        let host = self.host_of[call.team.rank];
        (self.firsts[host] == call.team.rank).then(|| Ranks::among(call, &self.leaders, host))
    }
}
