//! One run of a case: fill, warm up, time, check.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tagwire::config::format_size;
use tagwire::{Allocation, MemoryType};

use super::clock::Clock;
use super::payload::Payload;
use super::steps::Steps;
use super::store::Store;
use crate::case::{Case, Figures, Length, Memory, Test};
use crate::control::Trial;
use crate::link::Link;

/// A side's memory, which serves all its cases.
pub(super) struct Buffers {
    pub(super) outgoing: Store,
    pub(super) incoming: Store,
    signal: Allocation,
}

impl Buffers {
    pub(super) fn new(memory: Memory, bytes: usize) -> Result<Self> {
        // Pages are given lazily, so the kernel would agree now and kill some process later.
        let host_memory = nix::sys::sysinfo::sysinfo()?.ram_total();
        ensure!(
            !memory.types().contains(&MemoryType::Host) || bytes as u64 <= host_memory / 8,
            "buffers of {} are too large for this host's memory; lower -s or the window",
            format_size(bytes)
        );
        Ok(Self {
            outgoing: Store::new(memory.send, bytes)?,
            incoming: Store::new(memory.recv, bytes)?,
            signal: Allocation::zeroed(MemoryType::Host, size_of::<u64>())?,
        })
    }

    pub(super) fn steps<'a, L>(
        &'a mut self,
        link: &'a L,
        case: Case,
        is_first: bool,
    ) -> Result<Steps<'a, L>> {
        let outgoing = self.outgoing.chunks_mut(case.size, case.window)?;
        let incoming = self.incoming.chunks_mut(case.size, case.window)?;
        let signal = self.signal.chunks_mut(size_of::<u64>(), 1)?.pop().context("no chunk")?;
        Ok(Steps { link, case, is_first, outgoing, incoming, signal })
    }
}

pub(super) fn run(
    link: &impl Link,
    buffers: &mut Buffers,
    is_first: bool,
    Trial { case, seed }: Trial,
) -> Result<Figures> {
    let seed_of = |is_first| u64::from(seed) << 1 | u64::from(is_first);
    Payload { seed: seed_of(is_first), length: case.bytes() }.write_to(&mut buffers.outgoing)?;
    let time =
        |buffers: &mut Buffers, iterations| time(buffers.steps(link, case, is_first)?, iterations);
    let figures = repeat(link, buffers, is_first, case, time)?;
    if buffers.steps(link, case, is_first)?.receives() {
        let length = case.size * figures.iterations.min(case.window as u64) as usize;
        Payload { seed: seed_of(!is_first), length }.check(&buffers.incoming, case.size)?;
    }
    Ok(figures)
}

/// Has `time` run the warm-up, and then as many iterations as the case asks for.
pub(super) fn repeat(
    link: &impl Link,
    buffers: &mut Buffers,
    is_first: bool,
    case: Case,
    mut time: impl FnMut(&mut Buffers, u64) -> Result<(Duration, Figures)>,
) -> Result<Figures> {
    time(buffers, case.warm_up)?;
    Ok(match case.length {
        Length::Iterations(iterations) => time(buffers, iterations)?.1,
        Length::About(goal) => {
            let mut iterations = case.window as u64;
            loop {
                let (took, figures) = time(buffers, iterations)?;
                // The first side's proposal comes back to it, so both end up with the same.
                buffers.signal.write(0, &next_count(iterations, took, goal).to_le_bytes())?;
                buffers.steps(link, case, is_first)?.meet()?;
                let mut agreed = [0; 8];
                buffers.signal.read(0, &mut agreed)?;
                iterations = u64::from_le_bytes(agreed);
                if iterations == 0 {
                    break figures;
                }
            }
        }
    })
}

fn time(mut steps: Steps<'_, impl Link>, mut iterations: u64) -> Result<(Duration, Figures)> {
    if steps.case.test == Test::TagMatch {
        let depth = steps.case.window as u64;
        iterations = iterations.div_ceil(depth).saturating_mul(depth);
    }
    let (mut clock, route) = (Clock::new(steps.case.messages_per_iteration())?, steps.link.trace());
    steps.run(iterations, &mut clock)?;
    let (took, figures) = clock.stop(iterations);
    let route = route(iterations).filter(|_| steps.receives());
    // Neither side may stop making progress while the other still needs it.
    steps.meet()?;
    Ok((took, Figures { route, ..figures }))
}

/// How many iterations should take about `goal`, or zero if the last run was long enough.
fn next_count(iterations: u64, took: Duration, goal: Duration) -> u64 {
    match goal.div_duration_f64(took) {
        ..=1.5 => 0,
        // A run this short says little about a long one.
        30.0.. => iterations.saturating_mul(8),
        factor => iterations.saturating_mul(factor.round() as u64),
    }
}
