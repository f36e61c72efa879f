//! The loops that are timed. They are the same for every library.

use std::iter::{empty, once};

use tagwire::Result;
use tagwire::buffer::Chunk;

use super::clock::Clock;
use super::fresh;
use crate::case::{Case, Test};
use crate::link::{Link, Pattern, Style};

pub(super) const DATA: u64 = 1;
const SIGNAL: u64 = 2;
/// The low bits of a tag in `tag_match`, which a wildcard leaves open as `MPI_ANY_SOURCE` does.
const SOURCE_BITS: u32 = 24;

/// One side's part in a case. The first side keeps the time.
pub(super) struct Steps<'a, L> {
    pub(super) link: &'a L,
    pub(super) case: Case,
    pub(super) is_first: bool,
    pub(super) outgoing: Vec<Chunk<'a>>,
    pub(super) incoming: Vec<Chunk<'a>>,
    /// A word of host memory, for messages that are not the ones being measured.
    pub(super) signal: Chunk<'a>,
}

impl<L: Link> Steps<'_, L> {
    /// Starts the clock when both sides are ready. For `tag_match`, `iterations` must make whole
    /// queues.
    pub(super) fn run(&mut self, iterations: u64, clock: &mut Clock) -> Result<()> {
        self.meet()?;
        clock.start();
        if self.case.test.is_latency() && !self.case.is_both_ways {
            return match self.case.is_fresh {
                true => self.ping_pong::<true>(iterations, clock),
                false => self.ping_pong::<false>(iterations, clock),
            };
        }
        let mut left = iterations;
        while left > 0 {
            let count = left.min(self.case.window as u64);
            match self.case.test {
                Test::TagMatch if self.is_first => self.match_queue()?,
                Test::TagMatch => self.feed_queue()?,
                _ => self.window(count as usize)?,
            }
            if self.is_first {
                clock.lap(count);
            }
            left -= count;
        }
        Ok(())
    }

    /// Returns on the first side once the second has got here, and on the second a moment earlier.
    pub(super) fn meet(&mut self) -> Result<()> {
        if self.is_first {
            self.signal().and_then(|()| self.await_signal())
        } else {
            self.await_signal().and_then(|()| self.signal())
        }
    }

    /// Whether messages of the case arrive at this side.
    pub(super) fn receives(&self) -> bool {
        let is_mutual = self.case.test.is_latency() || self.case.is_both_ways;
        is_mutual || self.is_first == (self.case.test == Test::TagMatch)
    }

    fn ping_pong<const IS_FRESH: bool>(
        &mut self,
        iterations: u64,
        clock: &mut Clock,
    ) -> Result<()> {
        let (link, pattern, style) = (self.link, self.data(), self.style());
        let (outgoing, incoming) = (&mut self.outgoing[0], &mut self.incoming[0]);
        let mut send = || {
            if IS_FRESH {
                fresh::write(outgoing);
            }
            link.send(DATA, outgoing, style.is_sync)
        };
        for _ in 0..iterations {
            if self.is_first {
                send()?;
                // Here the clock is read while the message is under way, and so delays nothing.
                clock.lap(1);
            }
            if style.probes {
                link.probe(pattern)?;
            }
            link.recv(pattern, incoming)?;
            if IS_FRESH {
                fresh::read(incoming);
            }
            if !self.is_first {
                send()?;
            }
        }
        Ok(())
    }

    /// `count` messages in flight, in one direction or in both.
    fn window(&mut self, count: usize) -> Result<()> {
        let (pattern, style) = (self.data(), self.style());
        let to_receive = if self.receives() { count } else { 0 };
        let to_send = if self.is_first || self.case.is_both_ways { count } else { 0 };
        let receives = self.incoming[..to_receive].iter_mut().map(|buffer| (pattern, buffer));
        self.link.batch(
            receives,
            self.outgoing[..to_send].iter().map(|buffer| (DATA, buffer)),
            style,
        )?;
        match (self.case.test.is_latency(), self.is_first) {
            (true, _) => Ok(()),
            (false, true) => self.await_signal(),
            (false, false) => self.signal(),
        }
    }

    /// Posts a queue of receives, whose messages come in the opposite order, or have come.
    fn match_queue(&mut self) -> Result<()> {
        if self.case.is_unexpected {
            self.meet()?;
        }
        let mask = if self.case.is_wildcard { !0 << SOURCE_BITS } else { !0 };
        let receives = self.incoming.iter_mut().enumerate();
        let receives = receives.map(|(index, buffer)| (Pattern(queue_tag(index), mask), buffer));
        let go = once((SIGNAL, &self.signal)).filter(|_| !self.case.is_unexpected);
        self.link.batch(receives, go, Style::default())
    }

    fn feed_queue(&mut self) -> Result<()> {
        self.await_signal()?;
        let sends = self.outgoing.iter().enumerate().rev();
        let sends = sends.map(|(index, buffer)| (queue_tag(index), buffer));
        let all_sent = once((SIGNAL, &self.signal)).filter(|_| self.case.is_unexpected);
        self.link.batch(empty(), sends.chain(all_sent), Style::default())
    }

    fn signal(&self) -> Result<()> {
        self.link.send(SIGNAL, &self.signal, false)
    }

    fn await_signal(&mut self) -> Result<()> {
        self.link.recv(Pattern(SIGNAL, !0), &mut self.signal)
    }

    fn data(&self) -> Pattern {
        Pattern(DATA, if self.case.is_wildcard { 0 } else { !0 })
    }

    fn style(&self) -> Style {
        Style { is_sync: self.case.test.is_sync(), probes: self.case.is_unexpected }
    }
}

fn queue_tag(index: usize) -> u64 {
    (index as u64 + 1) << SOURCE_BITS
}
