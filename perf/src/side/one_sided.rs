//! One run of a put, get or fetch-add case. The first side makes the accesses, and the second waits.

use anyhow::{Result, ensure};
use tagwire::{Allocation, Block};

use super::clock::Clock;
use super::payload::Payload;
use super::trial::{self, Buffers};
use crate::case::{Figures, Test};
use crate::control::Trial;
use crate::link::{Library, Pattern, Windows};

/// The tag of the two sides' keys, and room for any library's.
const KEY: u64 = 3;
const KEY_BYTES: usize = 4096;

pub(super) fn run(
    link: &impl Library,
    buffers: &mut Buffers,
    is_first: bool,
    Trial { case, seed }: Trial,
) -> Result<Figures> {
    let payload = |length| Payload { seed: seed.into(), length };
    let memory = buffers.incoming.allocation()?.memory_type();
    let windows = link.windows(memory, case.bytes().max(8), |key| exchange(link, &key))?;
    payload(case.bytes()).write_to(&mut buffers.outgoing)?;
    windows.write_ours(0, &[0; 8])?;
    if case.test == Test::UcpGet {
        payload(case.bytes())
            .for_each_piece(|offset, bytes| Ok(windows.write_ours(offset, bytes)?))?;
    } else if case.test == Test::UcpPutLat {
        windows.write_ours(case.size - 1, &[0])?;
    }
    let block = |start| Block { local: start, remote: start as u64, length: case.size };
    let blocks: Vec<Block> = (0..case.window).map(|index| block(index * case.size)).collect();
    let mut turns = 0u64;
    let figures = trial::repeat(link, buffers, is_first, case, |buffers, iterations| {
        let (mut clock, route) = (Clock::new(case.messages_per_iteration())?, link.trace());
        buffers.steps(link, case, is_first)?.meet()?;
        let (source, target) = (buffers.outgoing.allocation()?, buffers.incoming.allocation()?);
        clock.start();
        let mut left = if is_first || case.test == Test::UcpPutLat { iterations } else { 0 };
        while left > 0 {
            let blocks = &blocks[..left.min(case.window as u64) as usize];
            match case.test {
                Test::UcpPutLat => ping_pong(link, &windows, (blocks, source), is_first, turns)?,
                Test::UcpPutBw => windows.put(blocks, source).and_then(|()| windows.flush())?,
                Test::UcpGet => windows.get(blocks, target)?,
                _ => ensure!(windows.fetch_add()? == turns, "a fetch-add gave a wrong value"),
            }
            clock.lap(blocks.len() as u64);
            (left, turns) = (left - blocks.len() as u64, turns + 1);
        }
        let (took, figures) = clock.stop(iterations);
        let route = route(iterations).filter(|_| is_first && case.test != Test::UcpFadd);
        windows.flush()?;
        buffers.steps(link, case, is_first)?.meet()?;
        Ok((took, Figures { route, ..figures }))
    })?;
    let length = case.size * figures.iterations.min(case.window as u64) as usize;
    let check_ours = |length| {
        payload(length).check_with(case.size, |offset, bytes| Ok(windows.read_ours(offset, bytes)?))
    };
    match (case.test, is_first) {
        (Test::UcpPutLat, _) => check_ours(length - 1)?,
        (Test::UcpPutBw, false) => check_ours(length)?,
        (Test::UcpGet, true) => payload(length).check(&buffers.incoming, case.size)?,
        _ => {}
    }
    Ok(figures)
}

/// Each side watches the last byte of its own window for the other's put.
fn ping_pong(
    link: &impl Library,
    windows: &impl Windows,
    (blocks, source): (&[Block], &mut Allocation),
    is_first: bool,
    turn: u64,
) -> Result<()> {
    let (last, mark) = (blocks[0].length - 1, [(turn % 255) as u8 + 1]);
    source.write(last, &mark)?;
    if is_first {
        windows.put(blocks, source)?;
    }
    let mut seen = [0];
    while seen != mark {
        link.progress();
        windows.read_ours(last, &mut seen)?;
    }
    if !is_first {
        windows.put(blocks, source)?;
    }
    Ok(())
}

fn exchange(link: &impl Library, key: &[u8]) -> tagwire::Result<Vec<u8>> {
    let mut both = Allocation::private(2 * KEY_BYTES)?;
    both.write(KEY_BYTES, key)?;
    let mut chunks = both.chunks_mut(KEY_BYTES, 2)?;
    let (theirs, ours) = chunks.split_at_mut(1);
    let receives = theirs.iter_mut().map(|buffer| (Pattern(KEY, !0), buffer));
    link.batch(receives, ours.iter().map(|buffer| (KEY, buffer)), Default::default())?;
    both.to_vec()
}
