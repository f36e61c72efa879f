//! The ranks of one communicator, and the state of its collectives.

use std::sync::{Arc, OnceLock};

use tagwire::{Error, Result};

use super::Ledger;
use super::hosts::Layout;
use crate::notice::Notice;
use crate::peers::Peers;
use crate::progress::Lane;

/// For each axis of a grid, the ranks just below and just above ours. An edge has none.
pub(crate) type Neighbours = Box<[[Option<usize>; 2]]>;

pub(crate) struct Team {
    pub(crate) peers: Arc<Peers>,
    pub(crate) ledger: Arc<Ledger>,
    /// Each rank's rank in the world.
    pub(crate) members: Arc<[usize]>,
    pub(crate) rank: usize,
    pub(super) neighbours: Option<Neighbours>,
    pub(super) lane: Arc<Lane>,
    /// The first collective that can use it finds it out.
    pub(super) layout: OnceLock<Layout>,
}

impl Team {
    /// This rank must be one of the `members`.
    pub(crate) fn new(
        peers: Arc<Peers>,
        ledger: Arc<Ledger>,
        members: Arc<[usize]>,
        neighbours: Option<Neighbours>,
    ) -> Self {
        let rank = members.iter().take_while(|&&member| member != peers.rank).count();
        let (lane, layout) = (Arc::default(), OnceLock::new());
        Self { peers, ledger, members, rank, neighbours, lane, layout }
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.members.len()
    }

    /// The rank in the world of `rank`, which comes from the user.
    #[inline]
    pub(crate) fn member(&self, rank: usize) -> Result<usize> {
        #[cold]
        fn absent(rank: usize, size: usize) -> Error {
            Error::invalid(format!("there is no rank {rank} in a communicator of {size}"))
        }
        self.members.get(rank).copied().ok_or_else(|| absent(rank, self.size()))
    }

    /// Every other rank, by its rank in the world.
    pub(crate) fn others(&self) -> impl Iterator<Item = usize> {
        self.members.iter().copied().filter(|&member| member != self.peers.rank)
    }

    /// Fails the collective `sequence` and all later ones, at every rank.
    ///
    /// Our `error` may be the effect of another rank's failure. If its notice has come, that cause
    /// is returned instead.
    #[cold]
    pub(super) fn fail(&self, sequence: u64, name: &str, error: Error) -> Error {
        let Self { ledger, peers, .. } = self;
        peers.catch_up();
        if let Err(cause) = ledger.check(sequence) {
            return cause;
        }
        let error =
            Error::new(error.kind(), format!("{name} failed at rank {}: {error}", peers.rank));
        ledger.fail(sequence, error.clone());
        let notice = Notice::Failure { context: ledger.context, sequence, error: error.clone() };
        for member in self.others() {
            peers.tell(member, &notice);
        }
        peers.catch_up();
        error
    }
}
