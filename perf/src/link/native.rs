//! Tagwire, through its safe Rust API.

#![forbid(unsafe_code)]

use tagwire::buffer::Chunk;
use tagwire::{Endpoint, Match, MemoryType, Mode, Path, Result};

use super::{Link, Pattern, Style};
use crate::case::Route;

pub(crate) struct Native<M: Mode>(pub(crate) Endpoint<M>);

impl<M: Mode> Native<M> {
    /// Naming the sender makes its loss fail the receive.
    fn matching(&self, Pattern(tag, mask): Pattern) -> Match {
        Match::masked(tag, mask).from(&self.0)
    }
}

impl<M: Mode> Link for Native<M> {
    #[inline]
    fn send(&self, tag: u64, buffer: &Chunk<'_>, is_sync: bool) -> Result<()> {
        if is_sync { self.0.send_sync(tag, buffer) } else { self.0.send(tag, buffer) }
    }

    #[inline]
    fn recv(&self, pattern: Pattern, buffer: &mut Chunk<'_>) -> Result<()> {
        self.0.worker().recv(self.matching(pattern), buffer).map(drop)
    }

    fn probe(&self, pattern: Pattern) -> Result<()> {
        self.0.worker().probe(self.matching(pattern)).map(drop)
    }

    fn batch<'a, 'b: 'a>(
        &self,
        receives: impl Iterator<Item = (Pattern, &'a mut Chunk<'b>)>,
        sends: impl Iterator<Item = (u64, &'a Chunk<'b>)>,
        style: Style,
    ) -> Result<()> {
        self.0.worker().try_scope(|scope| {
            for (pattern, buffer) in receives {
                if style.probes {
                    self.probe(pattern)?;
                }
                scope.irecv(self.matching(pattern), buffer);
            }
            for (tag, buffer) in sends {
                if style.is_sync {
                    scope.isend_sync(&self.0, tag, buffer);
                } else {
                    scope.isend(&self.0, tag, buffer);
                }
            }
            Ok(())
        })
    }

    fn trace(&self) -> impl FnOnce(u64) -> Option<Route> {
        let before = self.0.worker().statistics();
        move |messages| {
            let after = self.0.worker().statistics();
            let count = |path| after.received(path) - before.received(path);
            // The benchmark's own control messages are eager too, so the count of eager messages
            // proves nothing.
            let others =
                Path::ALL.into_iter().filter(|&path| path != Path::Eager && count(path) > 0);
            let mut paths: Vec<Path> = others.collect();
            let refusal = after.last_refusal().filter(|_| !paths.is_empty()).map(String::from);
            if paths.iter().map(|&path| count(path)).sum::<u64>() < messages {
                paths.insert(0, Path::Eager);
            }
            let names: Vec<&str> = paths.into_iter().map(Path::name).collect();
            let transport = self.0.route("", MemoryType::Host).ok()?.transport;
            Some(Route { path: format!("{transport}/{}", names.join("+")), refusal })
        }
    }
}
