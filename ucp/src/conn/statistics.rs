//! Counts of what a worker has carried, by path.

use std::fmt;

use tagwire_uct::Path;
use tagwire_uct::direct::Direction;

/// How many messages a worker has sent and received by each [`Path`], so that no fallback is silent.
///
/// A put counts as sent, and a get as received. If the initiator accesses the window directly, the
/// target counts nothing. Printing names each path that was used:
///
/// ```
/// let worker = tagwire::Context::new()?.worker()?;
/// worker.connect(&worker.address())?.send(1, "hello")?;
/// worker.recv_vec::<u8>(1)?;
///
/// let statistics = worker.statistics();
/// assert_eq!(statistics.sent(tagwire::Path::Eager), 1);
/// assert_eq!(statistics.to_string(), "sent: eager 1; received: eager 1");
/// # Ok::<(), tagwire::Error>(())
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Statistics {
    sent: [u64; Path::ALL.len()],
    received: [u64; Path::ALL.len()],
    last_refusal: Option<&'static str>,
}

impl Statistics {
    /// The messages that left by `path`.
    pub fn sent(&self, path: Path) -> u64 {
        self.sent[path as usize]
    }

    /// The messages that arrived by `path`, whether or not eager ones have been matched yet.
    pub fn received(&self, path: Path) -> u64 {
        self.received[path as usize]
    }

    /// Why the latest rendezvous receive could not use zero-copy. `None` if it did, or there was none.
    pub fn last_refusal(&self) -> Option<&'static str> {
        self.last_refusal
    }

    #[inline(always)]
    pub(crate) fn count_sent(&mut self, path: Path) {
        self.sent[path as usize] += 1;
    }

    #[inline(always)]
    pub(crate) fn count_received(&mut self, path: Path) {
        self.received[path as usize] += 1;
    }

    #[inline(always)]
    pub(crate) fn count_accesses(&mut self, direction: Direction, path: Path, count: u64) {
        let counts = if direction == Direction::Put { &mut self.sent } else { &mut self.received };
        counts[path as usize] += count;
    }

    pub(crate) fn note_refusal(&mut self, refusal: Option<&'static str>) {
        self.last_refusal = refusal;
    }
}

impl fmt::Display for Statistics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sent: {}; received: {}", ByPath(&self.sent), ByPath(&self.received))?;
        if let Some(refusal) = self.last_refusal {
            write!(f, "; last refusal of zero-copy: {refusal}")?;
        }
        Ok(())
    }
}

impl fmt::Debug for Statistics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Statistics")
            .field("sent", &ByPath(&self.sent))
            .field("received", &ByPath(&self.received))
            .field("last_refusal", &self.last_refusal)
            .finish()
    }
}

/// Prints the counts that are not zero, each with its path.
struct ByPath<'a>(&'a [u64; Path::ALL.len()]);

impl ByPath<'_> {
    fn used(&self) -> impl Iterator<Item = (Path, u64)> {
        Path::ALL.into_iter().zip(*self.0).filter(|&(_, count)| count > 0)
    }
}

impl fmt::Display for ByPath<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let used: Vec<_> = self.used().map(|(path, count)| format!("{path} {count}")).collect();
        if used.is_empty() { f.write_str("none") } else { f.write_str(&used.join(", ")) }
    }
}

impl fmt::Debug for ByPath<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.used()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn printing_names_only_the_paths_that_were_used() {
        let mut statistics = Statistics::default();
        assert_eq!(statistics.to_string(), "sent: none; received: none");

        statistics.count_accesses(Direction::Put, Path::GpuIpc, 3);
        statistics.count_sent(Path::Eager);
        statistics.count_received(Path::Stream);
        statistics.note_refusal(Some("denied"));
        assert_eq!(
            statistics.to_string(),
            "sent: eager 1, gpu-ipc 3; received: stream 1; last refusal of zero-copy: denied"
        );
        assert_eq!(
            format!("{statistics:?}"),
            "Statistics { sent: {Eager: 1, GpuIpc: 3}, received: {Stream: 1}, \
             last_refusal: Some(\"denied\") }"
        );
    }
}
