//! A board's memory, and the rules by which ranks take turns at it.
//!
//! Each rank has an area that only it writes to, but for the first line:
//!
//! | Part | Holds |
//! |---|---|
//! | Sleepers | A bit for each rank that sleeps until this one next posts |
//! | 8 signatures | The call of each head, which is read only to explain a difference |
//! | 8 heads | A stamp, a hash of all calls so far, and a small post: one cache miss for its reader |
//! | 4 bodies | Larger posts |
//!
//! Step `s` uses head `s % 8` and body `s % 4`. Every rank stamps every step, and by stamping one it
//! says that it has done with the earlier ones. So a rank may write to a part once all have stamped
//! the step after that part's last use. A rank that only posts can thus run a few steps ahead.

use std::future::poll_fn;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};
use std::task::{Poll, ready};

use tagwire::memory::Region;
use tagwire::{Error, Result, SharedMemory};

use super::waiting::LongBoardWait;
use crate::collective::call::Call;
use crate::collective::inquiry::different_call;
use crate::collective::signature::Words;
use crate::memory::{View, ViewMut};
use crate::notice::Notice;
use crate::progress::Stall;
use crate::tag;

/// The most that a rank posts in one step.
pub(super) const ROOM: usize = 128 << 10;
/// As many as the sleepers' line has bits.
pub(in crate::collective) const MOST_RANKS: usize = 8 * HEAD;

const HEADS: u64 = 8;
const BODIES: u64 = 4;
/// Two lines, which processors fetch as a pair.
const HEAD: usize = 128;
const WORD: usize = size_of::<u64>();
const SMALL_POST: usize = HEAD - 2 * WORD;

const SIGNATURES_AT: usize = HEAD;
const HEADS_AT: usize = SIGNATURES_AT + HEADS as usize * size_of::<Words>();
const BODIES_AT: usize = HEADS_AT + HEADS as usize * HEAD;
const AREA: usize = BODIES_AT + BODIES as usize * ROOM;
// The ranks' heads then fall into different sets of a cache.
const _: () = assert!(AREA % (2 * HEAD) == HEAD);

type Area = [AtomicU64; AREA / WORD];

/// One communicator's shared memory on one host. Ranks here are numbered on the board.
///
/// Only the collective that has the communicator's turn uses the counters.
pub(in crate::collective) struct Board {
    memory: SharedMemory,
    /// Each rank's rank in the world.
    members: Vec<usize>,
    rank: usize,
    /// The last step that we have begun, from one.
    step: AtomicU64,
    /// A step that every rank is known to have stamped.
    stamped_by_all: AtomicU64,
    /// A difference that no reader saw at the time shows in this at every later step.
    history: AtomicU64,
}

/// A board, during one collective.
#[derive(Clone, Copy)]
pub(in crate::collective) struct OnBoard<'a> {
    board: &'a Board,
    pub(super) call: &'a Call<'a>,
}

/// A step in which we have yet to post.
pub(super) struct Draft<'a>(Round<'a>);

/// A step in which we have posted. It may be read until we post again.
#[derive(Clone, Copy)]
pub(super) struct Round<'a> {
    on: OnBoard<'a>,
    step: u64,
    history: u64,
    /// Where each rank's post lies in its area.
    offset: usize,
    length: usize,
}

impl Board {
    pub(in crate::collective) fn bytes(ranks: usize) -> usize {
        ranks * AREA
    }

    /// Gives nothing unless `memory` has the right length, and `us` is one of the `members`.
    pub(in crate::collective) fn new(
        memory: SharedMemory,
        members: Vec<usize>,
        us: usize,
    ) -> Option<Self> {
        let rank = members.iter().position(|&member| member == us)?;
        let [step, stamped_by_all, history] = Default::default();
        (size_of_val(memory.words()) == Self::bytes(members.len())).then_some(Self {
            memory,
            members,
            rank,
            step,
            stamped_by_all,
            history,
        })
    }

    #[inline]
    pub(in crate::collective) fn during<'a>(&'a self, call: &'a Call<'a>) -> OnBoard<'a> {
        OnBoard { board: self, call }
    }

    #[inline(always)]
    fn areas(&self) -> &[Area] {
        self.memory.words().as_chunks().0
    }

    #[inline]
    fn signature(&self, rank: usize, step: u64) -> &[AtomicU64] {
        let offset = SIGNATURES_AT + (step % HEADS) as usize * size_of::<Words>();
        &self.areas()[rank][offset / WORD..][..size_of::<Words>() / WORD]
    }

    #[inline]
    fn sleepers(&self, rank: usize) -> &[AtomicU64] {
        &self.areas()[rank][..self.members.len().div_ceil(u64::BITS as usize)]
    }
}

/// The stamp and the history that a rank's `area` has for `step`.
#[inline(always)]
fn head(area: &Area, step: u64) -> [&AtomicU64; 2] {
    let first = (HEADS_AT + (step % HEADS) as usize * HEAD) / WORD;
    [&area[first], &area[first + 1]]
}

impl<'a> OnBoard<'a> {
    #[inline]
    pub(in crate::collective) fn size(self) -> usize {
        self.board.members.len()
    }

    #[inline]
    pub(super) fn rank(self) -> usize {
        self.board.rank
    }

    pub(super) fn member(self, rank: usize) -> usize {
        self.board.members[rank]
    }

    /// The other ranks, from the one above ours, so that not all read the same slot at once.
    #[inline]
    pub(super) fn others(self) -> impl Iterator<Item = usize> {
        (self.rank() + 1..self.size()).chain(0..self.rank())
    }

    /// Begins the next step, whose posts have `length` bytes. All ranks must give the same.
    ///
    /// # Panics
    /// If that is more than [`ROOM`].
    #[inline(always)]
    pub(super) fn draft(self, length: usize) -> impl Future<Output = Result<Draft<'a>>> {
        assert!(length <= ROOM);
        let (board, mut long_wait) = (self.board, None);
        poll_fn(
            #[inline(always)]
            move |_| {
                let step = board.step.load(Relaxed) + 1;
                let (depth, offset) = match length {
                    ..=SMALL_POST => (HEADS, HEADS_AT + (step % HEADS) as usize * HEAD + 2 * WORD),
                    _ => (BODIES, BODIES_AT + (step % BODIES) as usize * ROOM),
                };
                if board.stamped_by_all.load(Relaxed) + depth <= step {
                    // More than is needed, so that the next few steps need not look.
                    let earlier = step - depth / 2;
                    ready!(self.poll_stamps(0..self.size(), earlier, &mut long_wait))?;
                    board.stamped_by_all.store(earlier, Relaxed);
                }
                let history = self.begin(step);
                Poll::Ready(Ok(Draft(Round { on: self, step, history, offset, length })))
            },
        )
    }

    /// Whether `rank` has stamped `step`. The caller needs a fence before it relies on that.
    #[inline]
    pub(super) fn has_stamped(self, rank: usize, step: u64) -> bool {
        head(&self.board.areas()[rank], step)[0].load(Relaxed) >= step
    }

    /// Has `rank` send us a notice when it next posts. Look at its stamp afterwards.
    pub(super) fn sleep_on(self, rank: usize) {
        let (word, bit) = (self.rank() / u64::BITS as usize, 1 << (self.rank() as u32 % u64::BITS));
        let sleepers = &self.board.sleepers(rank)[word];
        if sleepers.load(Relaxed) & bit == 0 {
            sleepers.fetch_or(bit, Relaxed);
        }
        // Pairs with the fence in `post`: either we see its stamp, or it sees our bit.
        fence(SeqCst);
    }

    /// Records our call for `step`. Gives the hash of all calls so far.
    #[inline(always)]
    fn begin(self, step: u64) -> u64 {
        let board = self.board;
        let history = tag::hash(board.history.load(Relaxed), &[self.call.hash as usize]);
        board.step.store(step, Relaxed);
        board.history.store(history, Relaxed);
        let signature: Words = bytemuck::cast(self.call.signature);
        for (place, word) in board.signature(board.rank, step).iter().zip(signature) {
            place.store(word, Relaxed);
        }
        history
    }

    /// Is ready once `ranks` have stamped `step`.
    ///
    /// The waits here are plain polls, as each level of `async fn` costs about 100 instructions.
    #[inline(always)]
    fn poll_stamps(
        self,
        ranks: Range<usize>,
        step: u64,
        long_wait: &mut Option<Box<LongBoardWait>>,
    ) -> Poll<Result<()>> {
        // No branch lies between the loads, so their cache misses overlap.
        let stamps = self.board.areas()[ranks.clone()].iter().map(|area| head(area, step)[0]);
        let have_stamped = || stamps.clone().fold(true, |all, it| all & (it.load(Relaxed) >= step));
        let lane = &*self.call.team.lane;
        if !lane.poll_shared_memory(have_stamped) {
            if lane.phase().is_long() {
                long_wait.get_or_insert_default().check(self, ranks, step)?;
            }
            return lane.stall(Stall::SharedMemory);
        }
        // Pairs with the stamps: we see the posts before them, and write after the reads before them.
        fence(Acquire);
        lane.note_move();
        Poll::Ready(Ok(()))
    }

    #[cold]
    fn wake_sleepers(self) {
        for (index, word) in self.board.sleepers(self.rank()).iter().enumerate() {
            let (bits, first) = (word.swap(0, Relaxed), index * u64::BITS as usize);
            let members = self.board.members[first..].iter().zip(0..u64::BITS);
            for (&member, _) in members.filter(|(_, bit)| bits >> bit & 1 == 1) {
                self.call.team.peers.tell(member, &Notice::Wake);
            }
        }
    }
}

impl<'a> Draft<'a> {
    /// Our post, to be filled.
    #[inline]
    pub(super) fn ours(&self) -> ViewMut<'_> {
        // SAFETY: no rank reads these bytes from the stamps that `draft` saw until our own.
        unsafe { ViewMut::new(self.0.of(self.0.on.rank()).region()) }
    }

    #[inline(always)]
    pub(super) fn post(self) -> Round<'a> {
        let Round { on: on @ OnBoard { board, .. }, step, history, .. } = self.0;
        let [our_stamp, our_history] = head(&board.areas()[board.rank], step);
        our_history.store(history, Relaxed);
        our_stamp.store(step, Release);
        fence(SeqCst);
        if board.sleepers(board.rank).iter().any(|word| word.load(Relaxed) != 0) {
            on.wake_sleepers();
        }
        self.0
    }
}

impl<'a> Round<'a> {
    /// Waits for the posts of `ranks`, and checks that they belong to a call like ours.
    #[inline(always)]
    pub(super) fn wait_for(self, ranks: Range<usize>) -> impl Future<Output = Result<()>> {
        let (board, mut long_wait) = (self.on.board, None);
        let differs = move |area| head(area, self.step)[1].load(Relaxed) != self.history;
        poll_fn(
            #[inline(always)]
            move |_| {
                ready!(self.on.poll_stamps(ranks.clone(), self.step, &mut long_wait))?;
                if ranks.len() == self.on.size() {
                    board.stamped_by_all.store(self.step, Relaxed);
                }
                let odd_one = board.areas()[ranks.clone()].iter().position(differs);
                Poll::Ready(odd_one.map_or(Ok(()), |it| Err(self.difference(ranks.start + it))))
            },
        )
    }

    #[inline(always)]
    pub(super) fn wait_for_all(self) -> impl Future<Output = Result<()>> {
        self.wait_for(0..self.on.size())
    }

    /// The same step, with only as much of each post as lies in `range`.
    #[inline(always)]
    pub(super) fn part(self, range: Range<usize>) -> Self {
        let start = range.start.min(self.length);
        Self { offset: self.offset + start, length: range.len().min(self.length - start), ..self }
    }

    /// The post of `rank`: our own, or one that we have waited for.
    #[inline(always)]
    pub(super) fn of(self, rank: usize) -> View<'a> {
        self.post_in(&self.on.board.areas()[rank])
    }

    /// The same for every rank, in order.
    #[inline(always)]
    pub(super) fn posts(self) -> impl Iterator<Item = View<'a>> {
        self.on.board.areas().iter().map(move |area| self.post_in(area))
    }

    #[inline(always)]
    fn post_in(self, area: &'a Area) -> View<'a> {
        // SAFETY: `draft` placed the post inside an area. Its rank leaves it alone until we stamp a
        // later step, by when each algorithm has done with the view.
        unsafe {
            let start = NonNull::from(area).cast::<u8>().add(self.offset);
            View::new(Region::on_host(start, self.length))
        }
    }

    #[cold]
    fn difference(self, rank: usize) -> Error {
        let (words, partner) = (self.on.board.signature(rank, self.step), self.on.member(rank));
        let theirs: Words = std::array::from_fn(|index| words[index].load(Relaxed));
        let difference = self.on.call.difference(bytemuck::cast(theirs), partner);
        difference.unwrap_or_else(|| different_call(partner))
    }
}
