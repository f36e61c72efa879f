//! Making a report: counting all that the protocols hold, and keeping the oldest.

use std::time::Instant;

use rustc_hash::FxHashSet;
use tagwire_ucs::memory::Span;
use tagwire_uct::WorkerId;

use super::{
    Backlog, Call, Dialect, Direction, Entry, Peer, Report, Section, Sequence, Stage, Subject,
    Timeline, Wait,
};
use crate::completion::Token;
use crate::matcher::Match;

/// A report in the making.
pub(crate) struct Survey<'a> {
    timeline: &'a Timeline,
    dialect: Option<&'a dyn Dialect>,
    now: Instant,
    /// The blocking call that asks, if one does, and its operations.
    call: Option<(&'a Call, FxHashSet<Token>)>,
    lists: [Oldest; 4],
    /// That call's operations, which are then in none of the other lists but the transfers.
    awaited: Oldest,
    backlogs: Section<Backlog>,
}

/// A list of the [`Report`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum List {
    Posted,
    Unmatched,
    Unreceived,
    Transfers,
}

/// An [`Entry`] as its protocol knows it.
#[derive(Clone, Copy)]
pub(crate) struct Finding {
    pub(crate) sequence: Sequence,
    /// Absent unless our user started it.
    pub(crate) token: Option<Token>,
    pub(crate) direction: Direction,
    pub(crate) peer: Option<WorkerId>,
    pub(crate) subject: Subject,
    pub(crate) length: usize,
    pub(crate) stage: Stage,
}

#[derive(Default)]
struct Oldest {
    count: usize,
    /// In the order of their sequence numbers.
    kept: Vec<Finding>,
}

impl<'a> Survey<'a> {
    pub(crate) fn new(
        timeline: &'a Timeline,
        dialect: Option<&'a dyn Dialect>,
        call: Option<&'a Call>,
    ) -> Self {
        Self {
            timeline,
            dialect,
            now: Instant::now(),
            call: call.map(|call| (call, call.operations().iter().copied().collect())),
            lists: Default::default(),
            awaited: Oldest::default(),
            backlogs: Section::default(),
        }
    }

    pub(crate) fn add(&mut self, list: List, finding: Finding) {
        let is_awaited = self.is_awaited(&finding);
        if is_awaited {
            self.awaited.add(finding);
        }
        if list == List::Transfers || !(is_awaited || self.is_early(&finding)) {
            self.lists[list as usize].add(finding);
        }
    }

    /// Adds a queue of `count` findings that come oldest first, and reads no more than it must.
    pub(crate) fn add_queue(
        &mut self,
        list: List,
        count: usize,
        findings: impl Iterator<Item = Finding>,
    ) {
        // A call's own operations may be anywhere.
        let needed = if self.call.is_some() { count } else { count.min(Report::MOST_LISTED) };
        for finding in findings.take(needed) {
            self.add(list, finding);
        }
        self.lists[list as usize].count += count - needed;
    }

    /// Lets the dialect learn from an active message whose handler has yet to run.
    pub(crate) fn overhear(&self, sender: WorkerId, id: u16, header: Span<'_>) {
        if let Some(dialect) = self.dialect {
            dialect.overhear(sender, id, &header.to_vec());
        }
    }

    pub(crate) fn add_backlog(&mut self, backlog: Backlog) {
        self.backlogs.count += 1;
        if self.backlogs.count <= Report::MOST_LISTED {
            self.backlogs.listed.push(Backlog { peer: self.name(backlog.peer), ..backlog });
        }
    }

    pub(crate) fn report(&self, worker: WorkerId) -> Report {
        let [posted, unmatched, unreceived, transfers] =
            self.lists.each_ref().map(|list| self.section(list));
        let (worker, backlogs) = (self.name(Peer::Worker(worker)), self.backlogs.clone());
        Report { worker, posted, unmatched, unreceived, transfers, backlogs }
    }

    /// The same, as the blocking `call` sees it.
    pub(crate) fn wait(&self, worker: WorkerId, call: &Call) -> Wait {
        let mut awaited = self.section(&self.awaited);
        if let Call::Probe(pattern) = *call {
            let probe = Finding::of_receive(Sequence::Posted(u64::MAX), None, pattern, 0);
            awaited = Section { count: 1, listed: vec![self.entry(&probe)] };
        }
        Wait::new(call, awaited, self.report(worker))
    }

    fn is_awaited(&self, finding: &Finding) -> bool {
        let call = self.call.as_ref().zip(finding.token);
        call.is_some_and(|((_, tokens), token)| tokens.contains(&token))
    }

    /// Whether it is a message for a later step of the collective that asks, or for a later one.
    fn is_early(&self, finding: &Finding) -> bool {
        let Some((&Call::Collective { communicator, .. }, _)) = self.call else { return false };
        matches!(self.read(finding.subject), (Subject::Collective(_), its) if its == communicator)
    }

    fn section(&self, list: &Oldest) -> Section<Entry> {
        Section { count: list.count, listed: list.kept.iter().map(|it| self.entry(it)).collect() }
    }

    fn entry(&self, finding: &Finding) -> Entry {
        let Finding { sequence, direction, peer, subject, length, stage, .. } = *finding;
        let (subject, communicator) = self.read(subject);
        let peer = self.name(peer.map_or(Peer::Any, Peer::Worker));
        let age = self.timeline.age(sequence, self.now);
        Entry { direction, peer, subject, communicator, length, age, stage }
    }

    fn read(&self, subject: Subject) -> (Subject, u32) {
        match (self.dialect, subject) {
            (Some(dialect), Subject::Tag(tag)) => dialect.read_tag(tag, !0),
            (Some(dialect), Subject::Masked { tag, mask }) => dialect.read_tag(tag, mask),
            _ => (subject, 0),
        }
    }

    fn name(&self, peer: Peer) -> Peer {
        match (self.dialect, peer) {
            (Some(dialect), Peer::Worker(id)) => dialect.rank_of(id).map_or(peer, Peer::Rank),
            _ => peer,
        }
    }
}

impl Finding {
    /// A receive that has no message yet.
    pub(crate) fn of_receive(
        sequence: Sequence,
        token: Option<Token>,
        pattern: Match,
        length: usize,
    ) -> Self {
        let (tag, mask) = pattern.tag_and_mask();
        Self {
            sequence,
            token,
            direction: Direction::In,
            peer: pattern.sender(),
            subject: Subject::masked(tag, mask),
            length,
            stage: Stage::Unmatched,
        }
    }
}

impl Oldest {
    fn add(&mut self, finding: Finding) {
        self.count += 1;
        let place = self.kept.partition_point(|kept| kept.sequence < finding.sequence);
        if place < Report::MOST_LISTED {
            self.kept.truncate(Report::MOST_LISTED - 1);
            self.kept.insert(place, finding);
        }
    }
}
