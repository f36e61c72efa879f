//! A world whose ranks are threads of this process.

use std::sync::OnceLock;
use std::thread;

use tagwire::{Context, Error, Result};

use crate::World;
use crate::launcher::{Seat, Table};

/// Runs `body` on `size` ranks, each a thread of this process, and returns their results by rank.
///
/// It is meant for tests. A rank that fails or panics counts as dead to the others. The error
/// returned is the earliest, and a panic is passed on. A `size` of zero is
/// [`InvalidInput`](crate::ErrorKind::InvalidInput).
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
    // The first failure comes to the front. Without one, the order is that of the ranks.
    outcomes.rotate_left(first_to_fail.get().copied().unwrap_or(0));
    let mut results = Vec::new();
    for (rank, outcome) in outcomes {
        // Any rank's panic counts for more than an earlier error.
        let result = outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        results.push(result.map_err(|it| Error::new(it.kind(), format!("rank {rank}: {it}"))));
    }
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
            if let Some(world) = &self.world {
                world.peers().note_failure();
            }
        }
    }
}
