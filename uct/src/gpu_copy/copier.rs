//! Asynchronous copies that touch GPU memory, issued in batches.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use tagwire_ucs::config::GpuBusy;
use tagwire_ucs::gpu::{Device, Mark, Sequel};
use tagwire_ucs::memory::{self, Region};
use tagwire_ucs::{Error, Result};

use super::blocks::Blocks;
use super::contention::Contention;
use super::lane::{Heading, Lane, Unload};

/// A longer batch takes long by itself, so its time says nothing about the card's turns.
const LONGEST_TIMED: usize = 1 << 20;
/// So much keeps the device busy for longer than a launch takes.
const FULL_BATCH_BYTES: usize = 1 << 20;
/// So many copies fill a launch.
const FULL_BATCH: usize = 256;
/// After a longer gap between polls, we do not know when in the gap the batch completed.
const PAUSE: Duration = Duration::from_micros(30);
/// How often a batch that has not completed is checked for a failure.
const CHECK_INTERVAL: Duration = Duration::from_millis(2);

/// Makes copies on streams of its own, two for each context, that wait for no other stream.
///
/// Copies are reported in the order in which they were submitted, but those in flight together run
/// side by side: none may write what another reads or writes. A reported copy is visible to every
/// stream and process. The default value has made no GPU call and no allocation. Dropping a copier
/// abandons the copies not yet launched, and waits until the device has stopped making the others.
#[derive(Default)]
pub struct Copier {
    queued: Vec<Queued>,
    queued_bytes: usize,
    /// The length of `queued` when a launch was last put off.
    queued_before: usize,
    launched: VecDeque<Launched>,
    batches: VecDeque<Batch>,
    lanes: Vec<Lane>,
    contention: Contention,
}

/// The outcome of one copy.
#[derive(Debug)]
pub struct Copied {
    /// The number given to [`Copier::submit`].
    pub ticket: u64,
    /// Whether the bytes arrived. Either way the regions are no longer in use.
    pub result: Result<()>,
    /// The time from launch to completion. Given only for the last copy of a batch of at most 1 MiB
    /// that had none ahead of it, and whose completion was seen without delay.
    pub took: Option<Duration>,
}

struct Queued {
    from: Region,
    to: Region,
    ticket: u64,
    /// The device, if it is known and the host side is a staging area.
    staging: Option<&'static Device>,
}

struct Launched {
    ticket: u64,
    last_step: Result<Option<Unload>>,
}

/// Consecutive copies on one lane, with one mark after them.
#[derive(Default)]
struct OpenBatch {
    lane: Option<usize>,
    copies: usize,
    bytes: usize,
}

struct Batch {
    copies: usize,
    /// None if the device has nothing to do for it.
    running: Result<Option<Running>>,
}

struct Running {
    lane: usize,
    mark: Mark,
    scratch_end: u64,
    /// When it was launched, if its time is of interest.
    began: Option<Instant>,
    /// Its bytes, if it is slow only when it has to wait for a turn on the card.
    turn_bytes: Option<usize>,
    /// When it was first seen to be the oldest.
    first_seen: Option<Instant>,
    last_seen: Instant,
    last_checked: Instant,
}

impl Copier {
    /// One that takes the card to be `busy`, or finds that out.
    pub(super) fn new(busy: GpuBusy) -> Self {
        let mut copier = Self::default();
        copier.contention = Contention::new(busy);
        copier
    }

    #[inline]
    pub(super) fn longest_detour(&self) -> usize {
        self.contention.longest_detour(Instant::now)
    }

    /// Queues a copy between regions of one length and any types, to be issued by [`Self::launch`].
    #[inline]
    pub fn submit(&mut self, from: Region, to: Region, ticket: u64) {
        self.queued.push(Queued { from, to, ticket, staging: None });
        self.queued_bytes = self.queued_bytes.saturating_add(to.len());
    }

    /// The same, between memory that `device` works on and pinned host memory. Knowing that spares
    /// a lone copy a dozen questions to the runtime.
    pub fn submit_staged(
        &mut self,
        device: &'static Device,
        from: Region,
        to: Region,
        ticket: u64,
    ) {
        self.queued.push(Queued { from, to, ticket, staging: Some(device) });
        self.queued_bytes = self.queued_bytes.saturating_add(to.len());
    }

    /// Issues all that is queued.
    ///
    /// It blocks only for copies of more than 64 KiB with pageable memory, and for copies between
    /// two vendors. Small copies share a launch only after [`Self::warm_up`].
    #[inline]
    pub fn launch(&mut self) {
        if !self.queued.is_empty() {
            self.launch_queued(Sequel::Pause);
        }
    }

    /// As [`Self::launch`], when the next launch is about to follow.
    pub fn launch_before_more(&mut self) {
        self.launch_queued(Sequel::More);
    }

    /// As [`Self::launch`], unless the queue is small and had better gather more copies for one launch.
    /// That is so while they would only wait behind a running batch, and while the queue keeps growing
    /// and the caller `may_get_more` at once.
    #[inline]
    pub fn launch_if_due(&mut self, may_get_more: bool) {
        let count = self.queued.len();
        let has_grown = std::mem::replace(&mut self.queued_before, count) < count;
        let is_gathering = may_get_more && has_grown && count < FULL_BATCH;
        if (self.batches.is_empty() && !is_gathering) || self.queued_bytes >= FULL_BATCH_BYTES {
            self.launch();
        }
    }

    /// Appends the copies that have completed to `done`. It does not block.
    #[inline]
    pub fn poll(&mut self, done: &mut Vec<Copied>) {
        while !self.batches.is_empty() && self.poll_oldest(done) {}
    }

    /// Whether every copy that was submitted has been reported.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.queued.is_empty() && self.batches.is_empty()
    }

    /// Launches all that is queued, and blocks until every copy has been appended to `done`.
    pub fn drain(&mut self, done: &mut Vec<Copied>) {
        self.launch();
        while let Some(outcome) = self.wait_for_oldest() {
            self.report_oldest(outcome, None, done);
        }
    }

    /// Prepares for copies by `device`. The first time in a context it loads the copy kernel, which
    /// waits for the kernels running there.
    pub fn warm_up(&mut self, device: &'static Device) -> Result<()> {
        device.load_kernel();
        Heading::ALL.into_iter().try_for_each(|heading| self.lane_for(device, heading).map(drop))
    }

    fn launch_queued(&mut self, sequel: Sequel) {
        let mut queued = std::mem::take(&mut self.queued);
        let (mut blocks, mut open) = (Blocks::default(), OpenBatch::default());
        let is_alone = queued.len() == 1;
        for Queued { from, to, ticket, staging } in queued.drain(..) {
            let last_step = match staging.filter(|_| is_alone && Lane::is_for_runtime(from, to)) {
                Some(device) => self.open_lane(&mut open, device, to).map(|lane| {
                    lane.add_for_runtime(from, to);
                    None
                }),
                None if open.lane.is_some_and(|it| self.lanes[it].add_like_last(from, to)) => {
                    Ok(None)
                }
                None => self.issue(&mut blocks, &mut open, from, to),
            };
            self.launched.push_back(Launched { ticket, last_step });
            open.copies += 1;
            open.bytes = open.bytes.saturating_add(to.len());
        }
        self.close(open, sequel);
        (self.queued, self.queued_bytes, self.queued_before) = (queued, 0, 0);
    }

    fn issue(
        &mut self,
        blocks: &mut Blocks,
        open: &mut OpenBatch,
        from: Region,
        to: Region,
    ) -> Result<Option<Unload>> {
        let is_plain = from.len() == to.len() && !to.is_empty();
        let device = if is_plain { blocks.device_for([from, to])? } else { None };
        let is_ours = |device: &&Device| {
            [from, to]
                .iter()
                .all(|it| it.memory_type().is_host() || device.handles(it.memory_type()))
        };
        let Some(device) = device.filter(is_ours) else {
            return memory::copy(from, to).map(|()| None);
        };
        let is_busy = self.longest_detour() > 0;
        self.open_lane(open, device, to)?.add(blocks, from, to, is_busy)
    }

    /// The lane for a copy to `to`. The open batch is closed if it is on another.
    fn open_lane(
        &mut self,
        open: &mut OpenBatch,
        device: &'static Device,
        to: Region,
    ) -> Result<&mut Lane> {
        let lane = match open.lane {
            Some(lane) if self.lanes[lane].serves(device, Heading::of(to)) => lane,
            _ => {
                self.close(std::mem::take(open), Sequel::Pause);
                *open.lane.insert(self.lane_for(device, Heading::of(to))?)
            }
        };
        Ok(&mut self.lanes[lane])
    }

    fn lane_for(&mut self, device: &'static Device, heading: Heading) -> Result<usize> {
        if let Some(lane) = self.lanes.iter().position(|lane| lane.serves(device, heading)) {
            return Ok(lane);
        }
        // Batches name their lanes by index.
        if self.batches.is_empty() {
            self.lanes.retain(|lane| lane.stream.is_live());
        }
        self.lanes.push(Lane::new(device, heading)?);
        Ok(self.lanes.len() - 1)
    }

    fn close(&mut self, OpenBatch { lane, copies, bytes }: OpenBatch, sequel: Sequel) {
        if copies == 0 {
            return;
        }
        let is_timed = bytes <= LONGEST_TIMED && self.batches.is_empty();
        let running = lane.map(|lane| {
            let (mark, needs_turn) = self.lanes[lane].close(sequel)?;
            let (scratch_end, now) = (self.lanes[lane].scratch.position(), Instant::now());
            let began = is_timed.then_some(now);
            let (turn_bytes, first_seen) = (needs_turn.then_some(bytes), None);
            Ok(Running {
                lane,
                mark,
                scratch_end,
                began,
                turn_bytes,
                first_seen,
                last_seen: now,
                last_checked: now,
            })
        });
        self.batches.push_back(Batch { copies, running: running.transpose() });
    }

    /// Reports the oldest batch if it has completed, and says whether it had.
    fn poll_oldest(&mut self, done: &mut Vec<Copied>) -> bool {
        let Some(Batch { running: Ok(Some(running)), .. }) = self.batches.front_mut() else {
            self.report_oldest(Ok(()), None, done);
            return true;
        };
        let stream = &self.lanes[running.lane].stream;
        // In this order, so that a pause of this thread is not taken for the card's.
        let now = Instant::now();
        let mut passed = stream.has_passed(&running.mark);
        let was_watched = now - std::mem::replace(&mut running.last_seen, now) <= PAUSE;
        if matches!(passed, Ok(false)) && now - running.last_checked >= CHECK_INTERVAL {
            running.last_checked = now;
            passed = stream.check().map(|()| false);
        }
        if matches!(passed, Ok(false)) {
            if let Some(bytes) = running.turn_bytes {
                self.contention.note_wait(bytes, now - *running.first_seen.get_or_insert(now), now);
            }
            return false;
        }
        let took = running.began.filter(|_| was_watched).map(|began| now - began);
        self.report_oldest(passed.map(drop), took, done);
        true
    }

    fn wait_for_oldest(&self) -> Option<Result<()>> {
        let Ok(Some(running)) = &self.batches.front()?.running else { return Some(Ok(())) };
        let stream = &self.lanes[running.lane].stream;
        let passed = stream.has_passed(&running.mark);
        Some(passed.and_then(|passed| if passed { Ok(()) } else { stream.wait() }))
    }

    fn report_oldest(
        &mut self,
        outcome: Result<()>,
        took: Option<Duration>,
        done: &mut Vec<Copied>,
    ) {
        let Some(Batch { copies, running }) = self.batches.pop_front() else { return };
        let failure: Option<&Error> = running.as_ref().err().or(outcome.as_ref().err());
        done.extend(self.launched.drain(..copies).map(|Launched { ticket, last_step }| {
            let result = last_step.and_then(|unload| match (failure, unload) {
                (Some(failure), _) => Err(failure.clone()),
                (None, Some(Unload { from, to })) => memory::copy(from, to),
                (None, None) => Ok(()),
            });
            Copied { ticket, result, took: None }
        }));
        if let Some(last) = done.last_mut().filter(|last| last.result.is_ok()) {
            last.took = took;
        }
        if let Ok(Some(running)) = running {
            self.lanes[running.lane].scratch.return_until(running.scratch_end);
        }
    }
}

impl Drop for Copier {
    fn drop(&mut self) {
        while self.wait_for_oldest().is_some() {
            self.batches.pop_front();
        }
    }
}
