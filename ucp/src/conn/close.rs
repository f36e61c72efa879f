//! Agreeing to close a link that neither side needs.
//!
//! A side sends `CloseRequest` when it has no use for the link, and `CloseAck` when it has also
//! heard the other's request. Until its `CloseAck` it may use the link again, after a `Reopen` that
//! takes its request back. An acknowledgement may cross that, so it names the request that it answers.

use crate::wire::Control;

/// How far each side has come.
#[derive(Default)]
pub(super) struct Closing {
    /// The side that made the link asks first.
    is_ours_to_start: bool,
    ours: Request,
    theirs: Request,
}

/// One side's latest request to close.
#[derive(Default)]
struct Request {
    number: u64,
    step: Step,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Step {
    /// It has not been made, or has been taken back.
    #[default]
    Absent,
    Made,
    Acknowledged,
}

impl Closing {
    pub(super) fn new(is_ours_to_start: bool) -> Self {
        Self { is_ours_to_start, ..Self::default() }
    }

    /// Whether we owe a frame, once we have no use for the link.
    #[inline(always)]
    pub(super) fn is_our_move(&self) -> bool {
        self.theirs.step == Step::Made || (self.is_ours_to_start && self.ours.step == Step::Absent)
    }

    /// Takes our move, and gives the frame that says so.
    pub(super) fn advance(&mut self) -> Control {
        if self.ours.step == Step::Absent {
            self.ours.make();
            return Control::CloseRequest;
        }
        self.theirs.step = Step::Acknowledged;
        Control::CloseAck(self.theirs.number)
    }

    /// Takes our request back, if we may. Returns whether the peer has to be told.
    pub(super) fn reopen(&mut self) -> bool {
        self.may_use() && std::mem::take(&mut self.ours.step) != Step::Absent
    }

    pub(super) fn on_request(&mut self) {
        self.theirs.make();
    }

    pub(super) fn on_ack(&mut self, number: u64) {
        if self.ours.step == Step::Made && self.ours.number == number {
            self.ours.step = Step::Acknowledged;
        }
    }

    pub(super) fn on_reopen(&mut self) {
        self.theirs.step = Step::Absent;
    }

    /// Whether both have asked, so that the link's end is no failure.
    pub(super) fn is_mutual(&self) -> bool {
        self.ours.step != Step::Absent && self.theirs.step != Step::Absent
    }

    /// Whether we may still start something on the link.
    pub(super) fn may_use(&self) -> bool {
        self.theirs.step != Step::Acknowledged
    }

    pub(super) fn is_agreed(&self) -> bool {
        self.ours.step == Step::Acknowledged && self.theirs.step == Step::Acknowledged
    }
}

impl Request {
    fn make(&mut self) {
        *self = Self { number: self.number + 1, step: Step::Made };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_acknowledgement_that_crosses_a_reopening_does_not_count() {
        let (mut caller, mut callee) = (Closing::new(true), Closing::new(false));
        caller.advance();
        callee.on_request();
        callee.advance();
        let Control::CloseAck(stale) = callee.advance() else { panic!("it has heard a request") };

        assert!(caller.reopen());
        caller.advance();
        caller.on_request();
        caller.on_ack(stale);
        caller.advance();
        assert!(!caller.is_agreed(), "the callee may be replying by now");

        callee.on_reopen();
        assert!(callee.may_use());
        callee.on_request();
        let Control::CloseAck(fresh) = callee.advance() else { panic!("it has asked already") };
        caller.on_ack(fresh);
        assert!(caller.is_agreed());
    }
}
