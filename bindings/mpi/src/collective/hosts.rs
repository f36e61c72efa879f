//! Finding out which of a communicator's ranks share a host, and giving each host a board.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;
use tagwire::{Result, SharedMemory, Transport};

use super::blocks::Blocks;
use super::board::{self, Board};
use super::call::Call;
use super::leaders::Hosts;
use super::messages::Ranks;
use crate::memory::{View, ViewMut};
use crate::tag;

/// All of a communicator's ranks have the same variant.
pub(super) enum Layout {
    /// No two ranks share a host, or some that do cannot share memory.
    Apart,
    OneHost(Board),
    Several(Hosts),
}

/// The same in processes that have one kernel and one network namespace, as those must that link by
/// shared memory.
pub(crate) fn host_id() -> u64 {
    static ID: LazyLock<u64> = LazyLock::new(|| {
        let host_name =
            || nix::sys::utsname::uname().map(|it| it.nodename().as_encoded_bytes().into());
        let kernel = fs::read("/proc/sys/kernel/random/boot_id").ok().or_else(|| host_name().ok());
        let network = fs::metadata("/proc/self/ns/net").map_or(0, |file| file.ino());
        let bytes: Vec<usize> = kernel.into_iter().flatten().map(usize::from).collect();
        tag::hash(network, &bytes)
    });
    *ID
}

/// Works out the layout of the call's team, by messages of that call.
pub(super) async fn discover<'c>(call: &Call<'c>) -> Result<&'c Layout> {
    let layout = agree(call).await?;
    Ok(call.team.layout.get_or_init(|| layout))
}

async fn agree(call: &Call<'_>) -> Result<Layout> {
    let (team, context) = (call.team, &call.team.peers.context);
    let mut numbers = FxHashMap::default();
    let number = |id| {
        let next = numbers.len();
        *numbers.entry(id).or_insert(next)
    };
    let host_of: Vec<usize> = exchange(call, host_id()).await?.into_iter().map(number).collect();
    if numbers.len() == team.size() {
        return Ok(Layout::Apart);
    }
    let local: Vec<_> = (0..team.size()).filter(|&it| host_of[it] == host_of[team.rank]).collect();
    let is_possible =
        context.config().transports.contains(Transport::Shm) && local.len() <= board::MOST_RANKS;
    let is_maker = is_possible && local.len() > 1 && local[0] == team.rank;
    let made =
        is_maker.then(|| SharedMemory::new(context, Board::bytes(local.len())).ok()).flatten();
    let keys = exchange(call, made.as_ref().map_or(Zeroable::zeroed(), SharedMemory::key)).await?;
    let opened = || SharedMemory::open(context, keys[local[0]]).ok();
    let memory = made.or_else(|| (is_possible && local.len() > 1).then(opened)?);
    let has_failed = u8::from(memory.is_none() && local.len() > 1);
    if exchange(call, has_failed).await?.contains(&1) {
        return Ok(Layout::Apart);
    }
    let members = local.iter().map(|&rank| team.members[rank]).collect();
    let board = memory.and_then(|mut memory| {
        memory.close_to_others();
        Board::new(memory, members, team.peers.rank)
    });
    Ok(match board {
        Some(board) if numbers.len() == 1 => Layout::OneHost(board),
        board => Layout::Several(Hosts::new(team, host_of, board)),
    })
}

/// Every rank's `value`.
async fn exchange<T: Pod>(call: &Call<'_>, value: T) -> Result<Vec<T>> {
    let (ours, mut all) = ([value], vec![value; call.team.size()]);
    let blocks = Blocks::Equal(size_of::<T>());
    Ranks::all(call).allgather(View::of(&ours), ViewMut::of(&mut all), &blocks).await?;
    Ok(all)
}
