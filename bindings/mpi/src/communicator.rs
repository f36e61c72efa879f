//! A group of ranks with traffic of its own.

use std::fmt;
use std::rc::Rc;

use tagwire::{
    Endpoint, Error, ErrorKind, MemoryType, Report, Result, Route, SendBuffer, Worker, WorkerId,
};

use crate::collective::Ledger;
use crate::error::lost;
use crate::peers::Peers;
use crate::tag;

/// A group of ranks whose messages no other communicator receives. Clones are the same communicator.
///
/// - **Order** is MPI's: messages from one rank that the same receive accepts arrive as sent.
/// - **Collectives** must be called by every rank, in the same order and with matching arguments.
///   A failure at one rank ends the wait of all, and the communicator can run no more of them.
/// - **Errors** name other ranks by their rank in the [`World`](crate::World).
#[derive(Clone)]
pub struct Communicator {
    pub(crate) peers: Rc<Peers>,
    pub(crate) ledger: Rc<Ledger>,
    /// Each rank's rank in the world.
    pub(crate) members: Rc<[usize]>,
    rank: usize,
}

impl Communicator {
    /// This rank's number, from zero.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// A new communicator of the same ranks. It is collective.
    pub fn dup(&self) -> Result<Self> {
        self.split(0, self.rank)
    }

    /// A new communicator of the ranks that give the same `color`. It is collective.
    ///
    /// They are numbered in the order of their keys, and then of their ranks here.
    pub fn split(&self, color: usize, key: usize) -> Result<Self> {
        let ledgers = &self.peers.ledgers;
        let mut choices = vec![[0; 3]; self.size()];
        self.allgather(&[[color, key, ledgers.unused_context() as usize]], &mut choices)?;
        let context = choices.iter().map(|&[.., unused]| unused).max().unwrap_or_default();
        if context >= tag::CONTEXTS as usize {
            let message = format!("a rank has made all of its {} communicators", tag::CONTEXTS);
            return Err(Error::new(ErrorKind::Limit, message));
        }
        let mut ranks: Vec<_> = (0..self.size()).filter(|&it| choices[it][0] == color).collect();
        ranks.sort_by_key(|&rank| choices[rank][1]);
        Ok(Self {
            peers: self.peers.clone(),
            ledger: ledgers.open(context as u32),
            members: ranks.iter().map(|&rank| self.members[rank]).collect(),
            rank: ranks.iter().take_while(|&&rank| rank != self.rank).count(),
        })
    }

    /// The path that `buffer` would take to `target` memory at rank `to`, and why no faster one.
    pub fn route<B>(&self, to: usize, buffer: &B, target: MemoryType) -> Result<Route>
    where
        B: SendBuffer + ?Sized,
    {
        self.endpoint(to)?.route(buffer, target)
    }

    /// How many of this rank's messages have taken each path, on all its communicators.
    pub fn statistics(&self) -> tagwire::Statistics {
        self.worker().statistics()
    }

    /// What this rank is waiting for on all its communicators, by ranks in the world and MPI tags.
    ///
    /// Communicators are numbered from the world's zero, in the order in which they were made.
    pub fn report(&self) -> Report {
        self.worker().report()
    }

    pub(crate) fn of_all(peers: Rc<Peers>) -> Self {
        let (ledger, members) = (peers.ledgers.open(0), (0..peers.size()).collect());
        Self { rank: peers.rank, ledger, members, peers }
    }

    #[inline]
    pub(crate) fn worker(&self) -> &Worker {
        &self.peers.worker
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

    #[inline]
    pub(crate) fn endpoint(&self, rank: usize) -> Result<&Endpoint> {
        self.peers.endpoint(self.member(rank)?)
    }

    /// As [`endpoint`](Self::endpoint), for a send.
    #[inline]
    pub(crate) fn destination(&self, rank: usize) -> Result<&Endpoint> {
        self.peers.destination(self.member(rank)?)
    }

    pub(crate) fn rank_of(&self, sender: WorkerId) -> Result<usize> {
        let rank = self.peers.rank_of(sender).and_then(|member| match self.members.get(member) {
            Some(&same) if same == member => Some(member),
            _ => self.members.iter().position(|&it| it == member),
        });
        rank.ok_or_else(|| Error::protocol("a message on a communicator that it is no member of"))
    }

    /// Every other rank, by its rank in the world.
    pub(crate) fn others(&self) -> impl Iterator<Item = usize> {
        self.members.iter().copied().filter(|&member| member != self.peers.rank)
    }

    /// Fails if a receive from any source should stop waiting. It connects to every rank.
    ///
    /// A lone rank that is not blocked may yet send to itself.
    pub(crate) fn check_sources(&self, is_blocked: bool) -> Result<()> {
        let mut is_any_running = self.size() == 1 && !is_blocked;
        for member in self.others() {
            is_any_running |= self.peers.is_running(member)?;
        }
        if is_any_running || self.peers.is_sending_to_self()? {
            return Ok(());
        }
        self.others().for_each(|member| self.peers.note_loss(member));
        Err(lost("no other rank is left to send a message"))
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Communicator")
            .field("rank", &self.rank)
            .field("size", &self.size())
            .finish()
    }
}
