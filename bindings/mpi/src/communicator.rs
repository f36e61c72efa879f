//! A group of ranks with traffic of its own.

use std::fmt;
use std::sync::Arc;

use tagwire::{Error, MemoryType, Report, Result, Route, SendBuffer, SharedWorker, WorkerId};

use crate::collective::{Ledger, Neighbours, Team};
use crate::error::lost;
use crate::peers::{Endpoint, Peers};
use crate::progress::Session;

/// A group of ranks whose messages no other communicator receives. Clones are the same communicator.
///
/// - **Order** is MPI's: messages from one rank that the same receive accepts arrive as sent.
/// - **Collectives** must be called by every rank, in the same order and with matching arguments.
/// - **Threads** may all use it at once. Collectives that they would call in no fixed order need a
///   [`dup`](Self::dup) for each thread.
/// - **Error messages** name other ranks by their rank in the [`World`](crate::World).
///
/// # Point-to-point example
///
/// ```
/// use tagwire_mpi::{ANY_SOURCE, ANY_TAG};
///
/// # tagwire_mpi::run_ranks(2, |world| {
/// if world.rank() == 0 {
///     world.send(1, 7, &[1.0, 2.0, 3.0])?; // To rank 1, with tag 7.
/// } else if world.rank() == 1 {
///     let mut values = [0.0; 8];
///     let status = world.recv(ANY_SOURCE, ANY_TAG, &mut values)?;
///     assert_eq!((status.source, status.tag, status.count), (0, 7, 3));
/// }
/// # Ok(()) }).unwrap();
/// ```
///
/// # How messages fail
///
/// | Kind | When |
/// |---|---|
/// | [`InvalidInput`](crate::ErrorKind::InvalidInput) | There is no such rank, a [`Part`](crate::Part) or its like is out of bounds, or the message is not a whole number of the receiver's elements |
/// | [`Truncated`](crate::ErrorKind::Truncated) | The message is longer than the receive's buffer |
/// | [`PeerLost`](crate::ErrorKind::PeerLost) | The other rank has died, has finished or cannot be reached. All that it had sent is delivered first |
/// | [`PeerLost`](crate::ErrorKind::PeerLost) | A receive from [`ANY_SOURCE`](crate::ANY_SOURCE) waits, and a rank has died or all others have finished |
/// | [`Cancelled`](crate::ErrorKind::Cancelled) | The operation was [cancelled](crate::Request::cancel), or the sender cancelled the message that a receive had just matched |
///
/// The communicator stays usable. [A few more kinds](tagwire#errors) can come from any call.
///
/// # Collective example
///
/// ```
/// use tagwire_mpi::op::Sum;
///
/// # tagwire_mpi::run_ranks(3, |world| {
/// // On three ranks:
/// let rank = world.rank();
/// let mut settings = if rank == 0 { [4, 5] } else { [0, 0] };
/// world.broadcast(&mut settings, 0)?;
///
/// let mut totals = [0; 2];
/// world.allreduce(&settings, &mut totals, Sum)?;
/// assert_eq!(totals, [12, 15]);
///
/// let mut all = [0; 3];
/// world.allgather(&[10 * rank], &mut all)?;
/// assert_eq!(all, [0, 10, 20]);
///
/// let mut column = [0; 3];
/// world.alltoall(&all, &mut column)?;
/// assert_eq!(column, [10 * rank; 3]);
///
/// // In a `v` form, counts are in elements and the blocks lie end to end.
/// let mut ragged = [0; 3];
/// world.allgatherv(&vec![rank; rank], &mut ragged, &[0, 1, 2])?;
/// assert_eq!(ragged, [1, 2, 2]);
///
/// // A single value needs no buffer.
/// assert_eq!(world.max(rank)?, 2);
/// # Ok(()) }).unwrap();
/// ```
///
/// # How collectives fail
///
/// | Kind | When |
/// |---|---|
/// | [`InvalidInput`](crate::ErrorKind::InvalidInput) | `root` is no rank, or a buffer's length does not suit the counts or the number of ranks. A neighbour collective is called on a communicator that is no grid |
/// | [`InvalidInput`](crate::ErrorKind::InvalidInput) | Ranks disagree on the lengths, the root, or a built-in operation and its element type, or call different collectives |
/// | [`PeerLost`](crate::ErrorKind::PeerLost) | A rank that is needed has died or finished, or its call has failed with any kind but `InvalidInput` |
///
/// A failure at one rank ends the wait of all, and every later collective on this communicator fails
/// too. A rank that only sends, such as the root of a small broadcast, may return before the failure is
/// known. Point-to-point calls and other communicators go on.
#[derive(Clone)]
#[doc(alias = "MPI_Comm")]
pub struct Communicator(Arc<Inner>);

struct Inner {
    /// First, so that the driver has stopped before the rank leaves.
    session: Arc<Session>,
    team: Arc<Team>,
}

impl Communicator {
    /// This rank's number, from zero.
    #[inline]
    #[doc(alias = "MPI_Comm_rank")]
    pub fn rank(&self) -> usize {
        self.team().rank
    }

    /// The number of ranks.
    #[inline]
    #[doc(alias = "MPI_Comm_size")]
    pub fn size(&self) -> usize {
        self.team().size()
    }

    /// The path that `buffer` would take to `target` memory at rank `to`, and why it takes no faster one.
    /// See [`Endpoint::route`](tagwire::Endpoint::route). It fails [as a send does](Self#how-messages-fail).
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

    /// What this rank is waiting for on all its communicators. Print it to debug a hang.
    ///
    /// It names ranks by their rank in the world, and communicators by number: the world is 0, and the
    /// others follow in the order in which they were made.
    pub fn report(&self) -> Report {
        self.worker().report()
    }

    pub(crate) fn of_all(peers: Arc<Peers>) -> Self {
        let ledger = peers.ledgers.open(0).expect("the world is a rank's first communicator");
        let (session, members) = (Session::new(peers.clone()), (0..peers.size()).collect());
        let team = Team::new(peers, ledger, members, None);
        Self(Arc::new(Inner { session: session.into(), team: team.into() }))
    }

    /// Another communicator of this rank's, whose `members` are ranks in the world.
    pub(crate) fn sibling(
        &self,
        ledger: Arc<Ledger>,
        members: Arc<[usize]>,
        neighbours: Option<Neighbours>,
    ) -> Self {
        let team = Team::new(self.team().peers.clone(), ledger, members, neighbours);
        Self(Arc::new(Inner { session: self.0.session.clone(), team: team.into() }))
    }

    #[inline]
    pub(crate) fn team(&self) -> &Arc<Team> {
        &self.0.team
    }

    #[inline]
    pub(crate) fn scheduler(&self) -> &Session {
        &self.0.session
    }

    #[inline]
    pub(crate) fn peers(&self) -> &Peers {
        &self.team().peers
    }

    #[inline]
    pub(crate) fn worker(&self) -> &SharedWorker {
        &self.peers().worker
    }

    #[inline]
    pub(crate) fn endpoint(&self, rank: usize) -> Result<&Endpoint> {
        self.peers().endpoint(self.team().member(rank)?)
    }

    /// As [`endpoint`](Self::endpoint), for a send.
    #[inline]
    pub(crate) fn destination(&self, rank: usize) -> Result<&Endpoint> {
        self.peers().destination(self.team().member(rank)?)
    }

    /// Names `rank`, which exists, in an error of an operation with it.
    #[cold]
    pub(crate) fn explain(&self, rank: usize, error: Error) -> Error {
        self.peers().explain(self.team().members[rank], error)
    }

    pub(crate) fn rank_of(&self, sender: WorkerId) -> Result<usize> {
        let members = &self.team().members;
        let rank = self.peers().rank_of(sender).and_then(|member| match members.get(member) {
            Some(&same) if same == member => Some(member),
            _ => members.iter().position(|&it| it == member),
        });
        rank.ok_or_else(|| Error::protocol("a message on a communicator that it is no member of"))
    }

    /// Fails if a receive from any source should stop waiting. It connects to every rank.
    ///
    /// A lone rank that is not blocked may yet send to itself.
    pub(crate) fn check_sources(&self, is_blocked: bool) -> Result<()> {
        let mut is_any_running = self.size() == 1 && !is_blocked;
        for member in self.team().others() {
            is_any_running |= self.peers().is_running(member)?;
        }
        if is_any_running || self.peers().is_sending_to_self()? {
            return Ok(());
        }
        for member in self.team().others() {
            self.peers().note_loss(member);
        }
        Err(lost("no other rank is left to send a message"))
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Communicator")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .finish()
    }
}
