//! Agreeing, over the socket, whether a link moves to RDMA. Both ends take the same steps.
//!
//! | Each end sends | Once it has |
//! |---|---|
//! | `OFFER` | Made its queue pairs |
//! | `READY` | Joined them to the peer's |
//! | A test message, by RDMA | Heard `READY` |
//! | `VERDICT` | Seen both test messages get through, met an obstacle, or heard of the peer's |
//!
//! It is over for an end when it has both verdicts, and the link is RDMA if neither names an obstacle.

use tagwire_ucs::{Error, Result};

use super::connection::Connection;
use super::obstacle::Obstacle;
use super::wire::socket::{OFFER, READY, VERDICT};
use crate::Frame;
use crate::transport::Fault;

type Verdict = Result<(), Obstacle>;

pub(super) struct Handshake {
    /// Absent once we have met an obstacle.
    connection: Option<Connection>,
    /// The kind of the peer's next frame, unless that is its verdict.
    expected: u8,
    ours: Option<Verdict>,
    theirs: Option<Verdict>,
    /// The kind, word and body of each frame that is to be sent.
    replies: Vec<(u8, u64, Vec<u8>)>,
}

impl Handshake {
    pub(super) fn start(connection: Result<Connection, Obstacle>) -> Self {
        let mut handshake = Self::with_verdicts(None, None);
        match connection {
            Ok(connection) => {
                handshake.replies.push((OFFER, 0, bytemuck::bytes_of(connection.offer()).to_vec()));
                handshake.connection = Some(connection);
            }
            Err(obstacle) => handshake.decide(Err(obstacle)),
        }
        handshake
    }

    /// One that is over already, as the peer has not asked for RDMA and would not understand it.
    pub(super) fn unanswered(ours: Verdict) -> Self {
        Self::with_verdicts(Some(ours), Some(Err(Obstacle::NotNamed)))
    }

    pub(super) fn connection(&mut self) -> Option<&mut Connection> {
        self.connection.as_mut()
    }

    /// Acts on a frame from the socket. An error is the peer's fault.
    pub(super) fn on_frame(&mut self, Frame { kind, word, mut body }: Frame<'_>) -> Result<()> {
        let malformed = || Error::protocol("a malformed RDMA handshake");
        if self.theirs.is_some() || ![self.expected, VERDICT].contains(&kind) {
            return Err(malformed());
        }
        let connection = self.connection.as_mut().filter(|_| self.ours.is_none());
        match (kind, connection) {
            (VERDICT, _) => {
                let obstacle = |number| Obstacle::ALL.get(number as usize).ok_or_else(malformed);
                let obstacle = word.checked_sub(1).map(obstacle).transpose()?;
                self.theirs = Some(obstacle.map_or(Ok(()), |&obstacle| Err(obstacle)));
                if obstacle.is_some() {
                    self.decide(Ok(()));
                }
                return Ok(());
            }
            (OFFER, Some(connection)) => {
                match connection.join(body.read().ok_or_else(malformed)?) {
                    Ok(()) if connection.is_shut() => {}
                    Ok(()) => self.replies.push((READY, 0, Vec::new())),
                    Err(obstacle) => self.decide(Err(obstacle)),
                }
            }
            (_, Some(connection)) => connection.probe(),
            (_, None) => {}
        }
        self.expected += 1;
        Ok(())
    }

    /// Looks at the queue pairs. Returns whether anything had happened there.
    pub(super) fn poll(&mut self) -> bool {
        let Some(connection) = &mut self.connection else { return false };
        connection.arm();
        let is_any = connection.poll();
        // No honest peer sends a frame before our verdict, and each would hold a slot that all links need.
        if self.ours.is_none() && (connection.is_shut() || connection.has_arrivals()) {
            if let Some(Fault::Broken(cause)) = connection.take_fault() {
                connection.adapter().warn_of_detour(&cause);
            }
            self.decide(Err(Obstacle::NoRoute));
        } else if connection.is_proven() {
            // A frame by RDMA may overtake the peer's verdict, and shows that it is good.
            if connection.has_arrivals() {
                self.theirs.get_or_insert(Ok(()));
            }
            self.decide(Ok(()));
        }
        is_any
    }

    pub(super) fn take_replies(&mut self) -> Vec<(u8, u64, Vec<u8>)> {
        std::mem::take(&mut self.replies)
    }

    /// Once it is over: the connection, or why the link stays on TCP.
    pub(super) fn take_outcome(&mut self) -> Option<Result<Connection, &'static str>> {
        let (ours, theirs) = self.ours.zip(self.theirs)?;
        let agreed = ours.map_err(Obstacle::here).and(theirs.map_err(Obstacle::there));
        Some(agreed.and_then(|()| self.connection.take().ok_or(Obstacle::Refused.here())))
    }

    fn with_verdicts(ours: Option<Verdict>, theirs: Option<Verdict>) -> Self {
        Self { connection: None, expected: OFFER, ours, theirs, replies: Vec::new() }
    }

    /// Only the first verdict counts.
    fn decide(&mut self, verdict: Verdict) {
        if self.ours.is_none() {
            self.ours = Some(verdict);
            self.connection.take_if(|_| verdict.is_err());
            let word = verdict.map_or_else(|obstacle| obstacle as u64 + 1, |()| 0);
            self.replies.push((VERDICT, word, Vec::new()));
        }
    }
}
