//! All of a worker's connections, and which of them need attention.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tagwire_ucs::config::Transport;
use tagwire_ucs::memory::Span;
use tagwire_ucs::{Error, ErrorKind, Result};
use tagwire_uct::cm::Sockets;
use tagwire_uct::{Caps, Frame, Interface, LinkId, Path, Sent, WorkerId};

use super::credit::Pool;
use super::send_queue::Queued;
use super::tables::LinkSet;
use super::{Booking, ByLink, Connection, Gate, Lane, Statistics};
use crate::completion::{EndpointId, Events};
use crate::datatype::Buffer;
use crate::report::Sequence;
use crate::wire::{self, Addressee, Body, Label};

/// The connections, by link.
///
/// Indexing one mutably marks it *dirty*, and progress attends to each dirty connection until it has
/// nothing left to do. So nobody has to remember to ask for that. Only the calls of the fast path,
/// which queue nothing, change a connection without marking it.
pub(crate) struct Connections {
    table: ByLink<Entry>,
    dirty: Vec<LinkId>,
    /// The links that a flush of the worker may have to wait for, and those that a fence may hold.
    unflushed: LinkSet,
    unfenced: LinkSet,
    /// The links to each worker, oldest first. Two that connect to each other at once have two.
    peers: FxHashMap<WorkerId, Vec<LinkId>>,
    /// The workers of the links that have ended since [`next_lost`](Self::next_lost) was last asked.
    ended: Vec<WorkerId>,
    count: usize,
    /// How many have failed and are still referred to.
    failed: usize,
    pool: Pool,
    statistics: Statistics,
    /// How many operations have been numbered. Their ids have its low half.
    serial: u64,
    /// Where the head of a frame is put together.
    scratch: Vec<u8>,
    local: WorkerId,
}

struct Entry {
    connection: Connection,
    is_dirty: bool,
    /// Present once a [shortcut](crate::rma::shortcut) has been made.
    gate: Option<Arc<Gate>>,
}

impl Entry {
    /// Returns whether it was clean.
    #[inline]
    fn mark_dirty(&mut self) -> bool {
        if let Some(gate) = &self.gate {
            gate.close();
        }
        !std::mem::replace(&mut self.is_dirty, true)
    }
}

/// How far a connection is toward its end.
pub(crate) enum Winding {
    /// It is in use, or waits for the peer.
    Open,
    /// It has taken a step.
    Moved,
    /// Both sides have closed it, and it should be ended with this cause.
    Closed(Error),
    /// It has ended, and nothing is in flight on it.
    Spent,
}

/// The table.
impl Connections {
    /// `budget` bounds the memory that unmatched messages take.
    pub(crate) fn new(local: WorkerId, budget: usize) -> Self {
        Self {
            table: ByLink::default(),
            dirty: Vec::new(),
            unflushed: LinkSet::default(),
            unfenced: LinkSet::default(),
            peers: FxHashMap::default(),
            ended: Vec::new(),
            count: 0,
            failed: 0,
            pool: Pool::new(budget),
            statistics: Statistics::default(),
            serial: 0,
            scratch: Vec::new(),
            local,
        }
    }

    /// This worker.
    #[inline(always)]
    pub(crate) fn local(&self) -> WorkerId {
        self.local
    }

    #[inline(always)]
    pub(crate) fn get(&self, link: LinkId) -> Option<&Connection> {
        self.table.get(link).map(|entry| &entry.connection)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Connection> {
        self.table.values().map(|entry| &entry.connection)
    }

    /// The links that work.
    pub(crate) fn live_links(&self) -> Vec<LinkId> {
        self.iter().filter(|conn| conn.is_live()).map(Connection::link).collect()
    }

    /// Every link to `remote`, oldest first, including those that have ended.
    pub(crate) fn links_to(&self, remote: WorkerId) -> &[LinkId] {
        self.peers.get(&remote).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn statistics(&self) -> Statistics {
        let mut statistics = self.statistics;
        for gate in self.table.values().filter_map(|entry| entry.gate.as_ref()) {
            gate.add_to(&mut statistics);
        }
        statistics
    }

    /// The same without the accesses that have passed gates, so without a visit to every link.
    #[inline]
    pub(crate) fn counts(&self) -> &Statistics {
        &self.statistics
    }

    #[inline]
    pub(crate) fn statistics_mut(&mut self) -> &mut Statistics {
        &mut self.statistics
    }

    /// Records why a receive on `link` takes `path`, and no single copy.
    pub(crate) fn note_refusal(&mut self, link: LinkId, path: Path, refusal: Option<&'static str>) {
        // A burst is refused for one reason, which is logged once.
        if let Some(refusal) = refusal.filter(|_| refusal != self.statistics.last_refusal()) {
            let remote = self[link].remote();
            tagwire_ucs::debug(format_args!(
                "a message from worker {remote} takes {path}: {refusal}"
            ));
        }
        self.statistics.note_refusal(refusal);
    }

    /// A number for a new operation's id.
    #[inline]
    pub(crate) fn next_serial(&mut self) -> u32 {
        self.serial += if self.serial as u32 == u32::MAX { 2 } else { 1 };
        self.serial as u32
    }

    /// The whole serial number of the latest operation.
    pub(crate) fn latest_serial(&self) -> u64 {
        self.serial
    }

    /// Where the operation `id` comes among those of all links.
    pub(crate) fn sequence_of(&self, id: u64) -> Sequence {
        let later = (self.serial as u32).wrapping_sub((id >> 32) as u32);
        Sequence::Operation(self.serial - u64::from(later))
    }

    /// Adds a new link. It `is_ours` if we made it.
    pub(crate) fn open(
        &mut self,
        (link, remote): (LinkId, WorkerId),
        transport: Transport,
        caps: Caps,
        is_ours: bool,
    ) {
        // The link before it may have stayed open only for a reply.
        if let Some(&older) = self.links_to(remote).last() {
            self.mark_dirty(older);
        }
        let direction = if is_ours { "to" } else { "from" };
        tagwire_ucs::debug(format_args!(
            "worker {}: opened a {transport} link {direction} worker {remote}",
            self.local
        ));
        let connection = Connection::new((link, remote), transport, caps, is_ours);
        // An earlier link with this number may still be listed, and none may be listed twice.
        self.table
            .insert(link, Entry { connection, is_dirty: self.dirty.contains(&link), gate: None });
        self.peers.entry(remote).or_default().push(link);
        self.count += 1;
    }

    /// Ends a live connection. See [`Connection::fail`].
    pub(crate) fn fail(&mut self, link: LinkId, cause: Error, is_news: bool, has_lost: bool) {
        self.mark_dirty(link);
        let connection = &mut self.table[link].connection;
        tagwire_ucs::debug(format_args!(
            "worker {}: closed its {} link to worker {}: {cause}",
            self.local,
            connection.transport(),
            connection.remote()
        ));
        connection.fail(cause, is_news, has_lost, &mut self.pool);
        self.ended.push(connection.remote());
        self.unflushed.insert(link);
        self.failed += 1;
    }

    /// Makes `link` the connection of one client with a listener. It `is_ours` if we are the client.
    pub(crate) fn pair(&mut self, link: LinkId, sockets: Sockets, is_ours: bool) {
        self[link].pair(sockets, is_ours);
        if !is_ours {
            let credit = self.table[link].connection.account().welcome(&self.pool);
            self[link].send_control(credit);
        }
    }

    /// Forgets a connection that is [spent](Winding::Spent), unless our user can still name it.
    /// `headers` of its waiting messages are without their bytes.
    pub(crate) fn remove_if_unused(&mut self, link: LinkId, headers: usize) -> bool {
        let connection = &mut self.table[link].connection;
        if connection.is_referred_to() {
            if connection.references() == 0 {
                connection.account().linger(&mut self.pool, headers);
            }
            return false;
        }
        connection.account().forget(&mut self.pool);
        let remote = connection.remote();
        let links = self.peers.entry(remote).or_default();
        links.retain(|&other| other != link);
        if links.is_empty() {
            self.peers.remove(&remote);
        }
        if let Some(gate) = &self.table[link].gate {
            gate.add_to(&mut self.statistics);
        }
        self.table.remove(link);
        (self.count, self.failed) = (self.count - 1, self.failed - 1);
        true
    }

    /// The links that need attention. One that has been removed may be listed until it is cleaned.
    #[inline(always)]
    pub(crate) fn dirty(&self) -> &[LinkId] {
        &self.dirty
    }

    #[inline]
    pub(crate) fn is_dirty(&self, link: LinkId) -> bool {
        self.table[link].is_dirty
    }

    /// Notes that the link at `index` of that list needs no more. The last takes its place.
    #[inline]
    pub(crate) fn mark_clean(&mut self, index: usize) {
        if let Some(entry) = self.table.get_mut(self.dirty.swap_remove(index)) {
            entry.is_dirty = false;
        }
    }

    #[inline]
    pub(crate) fn mark_dirty(&mut self, link: LinkId) {
        if self.table[link].mark_dirty() {
            self.dirty.push(link);
        }
    }
}

/// Sending.
impl Connections {
    /// Books an operation of `length` bytes that our user starts toward the peer.
    #[inline(always)]
    pub(crate) fn book_outgoing(&mut self, endpoint: EndpointId, length: usize) -> Booking {
        self.unflushed.insert(endpoint.link);
        self.unfenced.insert(endpoint.link);
        self[endpoint.link].book_outgoing(endpoint.number, length)
    }

    /// The gate of `link`, which is closed at first.
    pub(crate) fn gate(&mut self, link: LinkId) -> Arc<Gate> {
        self.table[link].gate.get_or_insert_default().clone()
    }

    /// Opens that for `budget`, unless the link is dirty.
    pub(crate) fn open_gate(&self, link: LinkId, budget: isize) {
        if let Entry { gate: Some(gate), is_dirty: false, .. } = &self.table[link] {
            gate.open(budget);
        }
    }

    /// Has the worker's next flush look at `link`, and keeps direct accesses from overtaking what it has.
    #[inline]
    pub(crate) fn note_unflushed(&mut self, link: LinkId) {
        self.mark_dirty(link);
        self.unflushed.insert(link);
    }

    /// The links that the worker's flush has to cover. It forgets those that are `is_flushed`.
    pub(crate) fn unflushed(&mut self, is_flushed: impl Fn(&Connection) -> bool) -> Vec<LinkId> {
        let mut links = self.unflushed.take();
        links.retain(|&link| self.get(link).is_some_and(|conn| !is_flushed(conn)));
        for &link in &links {
            self.unflushed.insert(link);
        }
        links
    }

    /// Fences every link that has had an operation since the last call.
    pub(crate) fn fence_all(&mut self) {
        for link in self.unfenced.take() {
            if self.get(link).is_some_and(Connection::needs_fence) {
                self[link].fence();
            }
        }
    }

    /// Tries the shortest way for an eager message: one cell of a ring. Gives `None` if order or
    /// credit holds the message back, and otherwise whether it has left. If it has not, use
    /// [`send_paid`](Self::send_paid).
    #[inline(always)]
    pub(crate) fn send_tiny(
        &mut self,
        io: &mut Interface,
        link: LinkId,
        frame: Frame<'_>,
    ) -> Option<bool> {
        let connection = &mut self.table.get_mut(link)?.connection;
        let cost = super::cost(frame.body.len());
        if !connection.may_send_eager(frame.body.len(), cost) {
            return None;
        }
        let is_sent = io.send_tiny(link, frame);
        if is_sent {
            connection.spend_credit(cost);
            self.statistics.count_sent(Path::Eager);
        }
        Some(is_sent)
    }

    /// Gives the link an eager message's frame, and pays its `cost` unless the link is full.
    #[inline(always)]
    pub(crate) fn send_paid(
        &mut self,
        io: &mut Interface,
        link: LinkId,
        head: &[u8],
        frame: Frame<'_>,
        cost: usize,
    ) -> Sent {
        let sent = match send_as_tiny(io, link, head, frame) {
            true => Sent::Done,
            false => io.send(link, head, frame),
        };
        if sent != Sent::Full {
            let connection = &mut self.table[link].connection;
            connection.spend_credit(cost);
            if connection.caps().defers_sends {
                if sent == Sent::Done {
                    connection.note_completed(io.mark(link));
                }
                self.unflushed.insert(link);
            }
            self.statistics.count_sent(Path::Eager);
        }
        sent
    }

    /// Sends a whole message as one frame. It asks for a receipt unless `id` is zero.
    pub(crate) fn send_eager(
        &mut self,
        io: &mut Interface,
        link: LinkId,
        (label, id): (&Label, u64),
        buffer: &Buffer,
    ) -> Result<Sent> {
        let mut head = std::mem::take(&mut self.scratch);
        head.clear();
        let (kind, word) = match label {
            Label::Tag(tag) if id == 0 => (wire::EAGER, *tag),
            Label::Tag(tag) => {
                head.extend(id.to_ne_bytes());
                (wire::SYNCHRONOUS, *tag)
            }
            &Label::Active { id: handler, flags, origin, ref header }
                if id == 0
                    && let Some(word) =
                        (Addressee { id: handler, flags, origin }).to_word(header.len()) =>
            {
                head.extend_from_slice(header);
                (wire::ACTIVE, word)
            }
            Label::Stream(position) if id == 0 => (wire::STREAM, position.to_word()),
            _ => {
                Body::encode_inline(label, buffer.len(), &mut head);
                (wire::MESSAGE, id)
            }
        };
        let body = buffer.contiguous().and_then(Span::of);
        if body.is_none() {
            buffer.read(0, buffer.len(), &mut head)?;
        }
        let frame = Frame { kind, word, body: body.unwrap_or(Span::EMPTY) };
        let sent = self.send_paid(io, link, &head, frame, Self::cost_of(label, buffer.len()));
        self.scratch = head;
        Ok(sent)
    }

    /// Sends the first frame of the operation `id`, which `encode` writes. False if the link is full.
    #[inline]
    pub(crate) fn send_header(
        &mut self,
        io: &mut Interface,
        link: LinkId,
        (kind, id): (u8, u64),
        encode: impl FnOnce(&mut Vec<u8>),
    ) -> bool {
        self.scratch.clear();
        encode(&mut self.scratch);
        io.send(link, &self.scratch, Frame { kind, word: id, body: Span::EMPTY }) != Sent::Full
    }

    /// The credit that a message takes if its `length` bytes are sent unasked.
    #[inline]
    pub(crate) fn cost_of(label: &Label, length: usize) -> usize {
        if label.may_wait() { super::cost(length + label.header_length()) } else { 0 }
    }

    /// Starts a round of sending: forgets what `link` was waiting for, and sends its control frames.
    #[inline]
    pub(crate) fn begin_pump(&mut self, io: &mut Interface, link: LinkId) -> bool {
        self[link].begin_pump();
        self.write_control(io, link)
    }

    /// The operation whose turn it is in `lane`, unless a fence or another link holds it back.
    #[inline]
    pub(crate) fn first_queued(
        &mut self,
        io: &mut Interface,
        link: LinkId,
        lane: Lane,
    ) -> Option<u64> {
        loop {
            match self.table[link].connection.first_queued(lane)? {
                Queued::Operation(id) => return Some(id),
                Queued::Notice(kind, word) if self.send_header(io, link, (kind, word), |_| {}) => {
                    self[link].dequeue(lane)
                }
                Queued::Reroute if !self.could_overtake(link) => self[link].dequeue(lane),
                _ => return None,
            }
        }
    }

    /// Ends a round of sending, and reports what is over. Returns whether anything moved.
    #[inline]
    pub(crate) fn end_pump(
        &mut self,
        io: &mut Interface,
        link: LinkId,
        events: &mut Events,
    ) -> bool {
        let connection = &mut self.table[link].connection;
        // A flush may queue a ping.
        connection.write_control(io, &mut self.scratch)
            | connection.report(io, self.local, events)
            | connection.write_control(io, &mut self.scratch)
    }

    /// A whole round of sending for a link that [is steady](Connection::is_steady).
    #[inline(always)]
    pub(crate) fn settle(&mut self, io: &mut Interface, link: LinkId, events: &mut Events) -> bool {
        self.table[link].connection.settle(io, &mut self.scratch, events)
    }

    #[inline]
    fn write_control(&mut self, io: &mut Interface, link: LinkId) -> bool {
        self.table[link].connection.write_control(io, &mut self.scratch)
    }
}

/// Receiving, and the budget for unmatched messages.
impl Connections {
    /// Books the arrival of an eager tagged message. Gives its sender, and whether to
    /// [`refill`](Self::refill) once it has been matched or held.
    #[inline(always)]
    pub(crate) fn admit_eager(&mut self, link: LinkId, cost: usize) -> Result<(WorkerId, bool)> {
        let connection = &mut self.table[link].connection;
        let is_low = connection.admit(cost)?;
        self.statistics.count_received(Path::Eager);
        Ok((connection.remote(), is_low))
    }

    /// The same for any other message, which also gives a sender without credit another chance.
    pub(crate) fn admit(&mut self, link: LinkId, cost: usize) -> Result<bool> {
        let connection = &mut self.table[link].connection;
        Ok(connection.admit(cost)? || connection.account().is_refused())
    }

    /// Grants the peer more credit, or tells it that there is none.
    #[inline(never)]
    pub(crate) fn refill(&mut self, link: LinkId) {
        let account = self.table[link].connection.account();
        if let Some(control) = account.refill(&mut self.pool, self.count) {
            self[link].send_control(control);
        }
    }

    /// Books a message that waits for its receive, and holds `cost` of the budget meanwhile.
    #[inline(always)]
    pub(crate) fn hold(&mut self, link: LinkId, cost: usize) {
        self.table[link].connection.hold(cost);
    }

    /// Books that message's departure. Returns whether the link may now have something to send.
    #[inline(always)]
    pub(crate) fn release(&mut self, link: LinkId, cost: usize) -> bool {
        let has_work = self.table[link].connection.release(cost, &mut self.pool);
        if has_work {
            self.after_release(link);
        }
        has_work
    }

    /// Whether bytes that were sent without credit could be stored.
    pub(crate) fn has_room(&mut self, link: LinkId, cost: usize) -> bool {
        self.table[link].connection.account().has_room(cost, &self.pool)
    }

    /// Takes `cost` of the budget for bytes that are stored apart from their message.
    pub(crate) fn reserve(&mut self, link: LinkId, cost: usize) {
        self.table[link].connection.account().reserve(cost, &mut self.pool);
    }

    /// Gives that back.
    pub(crate) fn unreserve(&mut self, link: LinkId, cost: usize) {
        if self.table[link].connection.account().release(cost, &mut self.pool) {
            self.refill(link);
        }
    }

    /// Keeps the link open for a reply to one of its messages.
    #[inline]
    pub(crate) fn begin_claim(&mut self, link: LinkId) {
        self.table[link].connection.begin_claim();
    }

    #[inline]
    pub(crate) fn end_claim(&mut self, link: LinkId) {
        if self.table[link].connection.end_claim() {
            self.mark_dirty(link);
        }
    }

    #[inline(never)]
    fn after_release(&mut self, link: LinkId) {
        self.mark_dirty(link);
        if self.table[link].connection.account().is_refused() {
            self.refill(link);
        }
    }
}

/// Choosing a link on which nothing is overtaken, closing links, and losing peers.
///
/// Our messages move to another link only if it is newer, as the peer reads the old ones first, or
/// once the peer has said that it has read the last on the old one.
impl Connections {
    /// The link on which messages to `remote` can go without overtaking earlier ones.
    pub(crate) fn usable_link(&self, remote: WorkerId) -> Option<LinkId> {
        let live = || self.to(remote).filter(|it| it.is_live());
        let is_free = |it: &&Connection| it.closing().may_use() && !self.could_overtake(it.link());
        live().find(|it| it.is_route()).or_else(|| live().find(is_free)).map(Connection::link)
    }

    /// An endpoint for replying to a message that came by `link`.
    pub(crate) fn reply_by(&mut self, link: LinkId) -> Result<EndpointId> {
        if self[link].is_paired() && self[link].references() == 0 {
            return Err(hung_up());
        }
        if let Some(usable) = self.usable_link(self[link].remote()) {
            return Ok(self[usable].add_endpoint(EndpointId::COMMON));
        }
        // The peer may be ending such a link at this moment.
        if !self[link].closing().may_use() {
            return Err(closed());
        }
        // With no address, we cannot make a new link, which the peer would read last.
        if self[link].is_live() && self.could_overtake(link) {
            self[link].reroute();
        }
        Ok(self[link].add_endpoint(EndpointId::COMMON))
    }

    /// An endpoint for replying to `remote`, by any link that is still open.
    pub(crate) fn reply_to(&mut self, remote: WorkerId) -> Result<EndpointId> {
        let open = self.to(remote).filter(|it| it.closing().may_use());
        match open.max_by_key(|it| it.is_live()) {
            Some(connection) => self.reply_by(connection.link()),
            None => Err(Error::new(
                ErrorKind::Unreachable,
                format!(
                    "worker {remote} has no link to us: it has dropped its endpoint or exited; \
                     claim its message to keep the link, or connect to its address"
                ),
            )),
        }
    }

    /// Takes a link that nobody here needs one step toward its end. `is_owed` says whether the peer
    /// still waits for an answer to a message that we hold.
    pub(crate) fn wind_down(
        &mut self,
        io: &mut Interface,
        link: LinkId,
        is_owed: impl FnOnce() -> bool,
    ) -> Winding {
        let connection = &self[link];
        if connection.has_output() {
            return Winding::Open;
        }
        if !connection.is_live() {
            return if connection.has_operations() { Winding::Open } else { Winding::Spent };
        }
        if connection.is_paired() {
            // The peer has no say. It only has to have all that we sent.
            let is_over = connection.references() == 0
                && !connection.has_operations()
                && self[link].is_delivered_until(io, io.mark(link));
            self.write_control(io, link);
            return if is_over { Winding::Closed(hung_up()) } else { Winding::Open };
        }
        let (is_our_move, is_agreed) =
            (connection.closing().is_our_move(), connection.closing().is_agreed());
        let is_newest = || self.links_to(connection.remote()).last() == Some(&link);
        if !(is_our_move || is_agreed) || !connection.is_unused(is_newest) {
            return Winding::Open;
        }
        if is_agreed && (connection.may_be_unread() || connection.has_operations() || is_owed()) {
            return Winding::Open;
        }
        // Ask once, however often our user takes the link up again while the peer is busy.
        if connection.is_route() && connection.may_be_unread() {
            return Winding::Open;
        }
        // Until our bytes are with the peer, a new link could overtake them.
        let winding = match self[link].is_delivered_until(io, io.mark(link)) {
            false => Winding::Open,
            true if is_agreed => Winding::Closed(closed()),
            true => {
                self[link].advance_close(io);
                Winding::Moved
            }
        };
        self.write_control(io, link);
        winding
    }

    /// How many references our user holds to endpoints that lead to `remote`.
    pub(crate) fn references_to(&self, remote: WorkerId) -> usize {
        self.to(remote).map(Connection::references).sum()
    }

    /// How many of those are to the endpoint `number`.
    pub(crate) fn references_of(&self, remote: WorkerId, number: u32) -> usize {
        self.to(remote).map(|conn| conn.references_of(number)).sum()
    }

    /// Fails if every link to `remote` has ended, for whatever reason.
    #[inline]
    pub(crate) fn check_any(&self, remote: WorkerId) -> Result<()> {
        if !self.has_failures() || self.to(remote).any(Connection::is_live) {
            return Ok(());
        }
        self.to(remote).last().map_or(Ok(()), Connection::check)
    }

    /// Whether any connection has failed, so that a receive that names its sender must be checked.
    #[inline(always)]
    pub(crate) fn has_failures(&self) -> bool {
        self.failed > 0
    }

    /// Why `remote` is lost, if no link to it works and one ended without being closed.
    #[cold]
    pub(crate) fn loss_of(&self, remote: WorkerId) -> Option<Error> {
        if self.to(remote).any(Connection::is_live) {
            return None;
        }
        self.to(remote).find(|it| !it.closing().is_mutual())?.check().err()
    }

    /// A worker that has been lost since the last call, and why.
    #[inline]
    pub(crate) fn next_lost(&mut self) -> Option<(WorkerId, Error)> {
        while let Some(remote) = self.ended.pop() {
            if let Some(cause) = self.loss_of(remote) {
                return Some((remote, cause));
            }
        }
        None
    }

    /// Whether a message sent on `link` now could be read before one that went by another link.
    fn could_overtake(&self, link: LinkId) -> bool {
        self.to(self[link].remote()).any(|other| other.link() != link && other.may_be_unread())
    }

    fn to(&self, remote: WorkerId) -> impl Iterator<Item = &Connection> {
        self.links_to(remote).iter().map(|&link| &self[link])
    }
}

impl Index<LinkId> for Connections {
    type Output = Connection;

    #[inline(always)]
    fn index(&self, link: LinkId) -> &Connection {
        &self.table[link].connection
    }
}

impl IndexMut<LinkId> for Connections {
    #[inline]
    fn index_mut(&mut self, link: LinkId) -> &mut Connection {
        let entry = &mut self.table[link];
        if entry.mark_dirty() {
            self.dirty.push(link);
        }
        &mut entry.connection
    }
}

/// Sends a frame that has a `head` by the shortest way, if both fit one cell of a ring with room.
#[inline(always)]
fn send_as_tiny(io: &mut Interface, link: LinkId, head: &[u8], frame: Frame<'_>) -> bool {
    let (mut cell, length) = ([0; 16], head.len() + frame.body.len());
    if head.is_empty() || length > cell.len() {
        return false;
    }
    Span::new(head).copy_to_slice(&mut cell);
    frame.body.copy_to_slice(&mut cell[head.len()..]);
    io.send_tiny(link, Frame { body: Span::new(&cell[..length]), ..frame })
}

fn closed() -> Error {
    Error::new(ErrorKind::PeerLost, "both sides have closed the link")
}

fn hung_up() -> Error {
    Error::new(ErrorKind::PeerLost, "this side has closed the connection")
}
