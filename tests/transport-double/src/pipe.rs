//! One direction of a connection. Each frame is stamped with when it leaves and when it arrives.

use std::collections::VecDeque;
use std::time::Duration;

use crate::time::{Doorbell, Time};

/// It is full once this many bytes are unread, counting 64 for each frame's header.
const CAPACITY: usize = 128 << 10;

/// Its marks count frames.
pub(crate) struct Pipe {
    time: Time,
    writer: Doorbell,
    reader: Doorbell,
    unread: VecDeque<Stamped>,
    read: u64,
    bytes: usize,
    wants_room: bool,
    /// When the last frame leaves, and when it arrives. Later ones cannot do either sooner.
    latest: (Duration, Duration),
    /// From when nothing leaves or arrives.
    broken_at: Option<Duration>,
    /// When the reader learns that nothing more will come.
    ends_at: Option<Duration>,
}

pub(crate) struct Packet {
    pub(crate) kind: u8,
    pub(crate) word: u64,
    pub(crate) body: Vec<u8>,
}

struct Stamped {
    packet: Packet,
    leaves_at: Duration,
    arrives_at: Duration,
}

impl Pipe {
    /// Nothing leaves before `opens_at`.
    pub(crate) fn new(time: Time, [writer, reader]: [Doorbell; 2], opens_at: Duration) -> Self {
        Self {
            time,
            writer,
            reader,
            unread: VecDeque::new(),
            read: 0,
            bytes: 0,
            wants_room: false,
            latest: (opens_at, opens_at),
            broken_at: None,
            ends_at: None,
        }
    }

    /// If there is no room, the writer is woken when there is.
    pub(crate) fn has_room(&mut self) -> bool {
        self.wants_room = self.bytes >= CAPACITY;
        !self.wants_room
    }

    /// Returns the mark after it.
    pub(crate) fn push(&mut self, packet: Packet) -> u64 {
        let leaves_at = self.latest.0.max(self.time.now() + self.time.delay());
        let arrives_at = self.latest.1.max(leaves_at + self.time.delay());
        self.latest = (leaves_at, arrives_at);
        self.time.ring_at(leaves_at, &self.writer);
        self.time.ring_at(arrives_at, &self.reader);
        self.bytes += packet.cost();
        self.unread.push_back(Stamped { packet, leaves_at, arrives_at });
        self.sent()
    }

    /// The next frame, if it has arrived.
    pub(crate) fn pop(&mut self) -> Option<Packet> {
        let horizon = self.horizon();
        let packet = self.unread.pop_front_if(|it| it.arrives_at <= horizon)?.packet;
        self.read += 1;
        self.bytes -= packet.cost();
        if self.bytes < CAPACITY && std::mem::take(&mut self.wants_room) {
            self.time.ring_at(self.time.now(), &self.writer);
        }
        Some(packet)
    }

    pub(crate) fn sent(&self) -> u64 {
        self.read + self.unread.len() as u64
    }

    pub(crate) fn left(&self) -> u64 {
        let horizon = self.horizon();
        self.read + self.unread.partition_point(|it| it.leaves_at <= horizon) as u64
    }

    pub(crate) fn arrived(&self) -> u64 {
        let horizon = self.horizon();
        self.read + self.unread.partition_point(|it| it.arrives_at <= horizon) as u64
    }

    /// Whether the reader has had every frame that it ever will, and knows it.
    pub(crate) fn is_at_end(&self) -> bool {
        self.ends_at.is_some_and(|end| end <= self.time.now()) && self.arrived() == self.read
    }

    /// The writer has gone. What has left still arrives, and then the end does.
    pub(crate) fn finish(&mut self) {
        if self.ends_at.is_none() {
            self.unread.truncate((self.left() - self.read) as usize);
            let ends_at = self.latest.1.max(self.time.now() + self.time.delay());
            self.ends_at = Some(ends_at);
            self.time.ring_at(ends_at, &self.reader);
        }
    }

    /// Nothing more leaves or arrives.
    pub(crate) fn break_off(&mut self) {
        self.broken_at.get_or_insert(self.time.now());
    }

    fn horizon(&self) -> Duration {
        self.broken_at.unwrap_or_else(|| self.time.now())
    }
}

impl Packet {
    fn cost(&self) -> usize {
        64 + self.body.len()
    }
}
