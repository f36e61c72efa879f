//! How a binding with names of its own has reports use them.

use tagwire_uct::WorkerId;

use super::Subject;

/// What `tagwire-mpi` knows of a worker's peers and tags, and of its launcher.
///
/// All but [`tell_watcher`](Self::tell_watcher) may run on the library's thread while that holds
/// the worker, so they must not block or enter it.
pub trait Dialect: Send + Sync {
    /// The rank of `worker`, if it is known.
    fn rank_of(&self, worker: WorkerId) -> Option<usize>;

    /// What a tag under a mask stands for, and its communicator.
    fn read_tag(&self, tag: u64, mask: u64) -> (Subject, u32);

    /// Shows an active message whose handler has yet to run, as it may give its sender's rank.
    fn overhear(&self, sender: WorkerId, handler: u16, header: &[u8]);

    /// Whether anyone watches the job for deadlocks.
    fn is_watched(&self) -> bool;

    /// Says that the calling thread is blocked as `wait` describes, with no time-out and nothing
    /// in flight. It has had no news for as long as `lull` stays the same.
    fn tell_watcher(&self, lull: u64, wait: &str);
}
