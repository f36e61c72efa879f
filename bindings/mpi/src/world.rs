//! The communicator of all ranks, and the two ways to get one.

use std::ops::Deref;
use std::sync::OnceLock;
use std::thread;

use tagwire::{Context, Error, Result};

use crate::Communicator;
use crate::launcher::{self, Seat, Table};
use crate::peers::Peers;

/// The [`Communicator`] of all the ranks that were started together.
///
/// It belongs to the thread that made it. The rank leaves the job when the world and all the
/// communicators and requests made from it are dropped, so return from `main` rather than call
/// [`exit`](std::process::exit). Leaving does not wait for the other ranks to leave.
#[derive(Debug)]
pub struct World(Communicator);

impl World {
    /// Joins the job that this process was started in, once every rank has called it.
    ///
    /// Without a launcher the world has one rank. Under one, a process can join only once.
    pub fn init() -> Result<Self> {
        let context = Context::new()?;
        Self::join(&context, launcher::find()?)
    }

    fn join(context: &Context, seat: Seat) -> Result<Self> {
        Peers::join(context.worker()?, seat).map(|peers| Self(Communicator::of_all(peers)))
    }
}

impl Deref for World {
    type Target = Communicator;

    #[inline]
    fn deref(&self) -> &Communicator {
        &self.0
    }
}

/// Runs `body` on `size` ranks, each a thread of this process, and returns their results by rank.
///
/// It is meant for tests. A rank that fails or panics counts as dead to the others. The error
/// returned is the earliest, and a panic is passed on.
///
/// ```
/// let ranks = tagwire_mpi::run_ranks(3, |world| {
///     let mut ranks = [0; 3];
///     world.allgather(&[world.rank()], &mut ranks).map(|()| ranks)
/// })?;
/// assert_eq!(ranks, [[0, 1, 2]; 3]);
/// # Ok::<(), tagwire_mpi::Error>(())
/// ```
pub fn run_ranks<R: Send>(
    size: usize,
    body: impl Fn(&World) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    if size == 0 {
        return Err(Error::invalid("a world needs at least one rank"));
    }
    let (context, first_to_fail) = (Context::new()?, OnceLock::new());
    let run = |seat: Seat| {
        let mut blame = Blame { rank: seat.rank, first_to_fail: Some(&first_to_fail), world: None };
        let result = body(blame.world.insert(World::join(&context, seat)?))?;
        blame.first_to_fail = None;
        Ok(result)
    };
    let mut outcomes = thread::scope(|scope| {
        let start = |seat: Seat| {
            let thread = thread::Builder::new().name(format!("rank {}", seat.rank));
            thread.spawn_scoped(scope, || run(seat)).map_err(|it| Error::system("start a rank", it))
        };
        let threads: Vec<_> = Table::seats(size).map(start).collect();
        let join = |thread: thread::ScopedJoinHandle<'_, Result<R>>| thread.join();
        let joined = threads.into_iter().map(|it| it.map_or_else(|error| Ok(Err(error)), join));
        joined.enumerate().collect::<Vec<_>>()
    });
    outcomes.rotate_left(first_to_fail.get().copied().unwrap_or(0));
    let name = |rank, error: Error| Error::new(error.kind(), format!("rank {rank}: {error}"));
    let results: Vec<_> = outcomes
        .into_iter()
        .map(|(rank, outcome)| match outcome {
            Ok(result) => result.map_err(|error| name(rank, error)),
            Err(panic) => std::panic::resume_unwind(panic),
        })
        .collect();
    results.into_iter().collect()
}

/// Records a rank's failure before its world is dropped, which makes other ranks fail in turn.
struct Blame<'a> {
    rank: usize,
    first_to_fail: Option<&'a OnceLock<usize>>,
    world: Option<World>,
}

impl Drop for Blame<'_> {
    fn drop(&mut self) {
        if let Some(first_to_fail) = self.first_to_fail {
            first_to_fail.get_or_init(|| self.rank);
            self.world.iter().for_each(|world| world.peers.has_failed.set(true));
        }
    }
}
