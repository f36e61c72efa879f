//! Agreeing to close a link that neither side needs.
//!
//! A side sends `CloseRequest` when it has no use for the link, and `CloseAck` when it has also
//! heard the other's request. Until its `CloseAck` it may still reply on the link.

use crate::wire::Control;

/// How far each side has come.
#[derive(Default)]
pub(super) struct Closing {
    /// The side that made the link asks first.
    is_ours_to_start: bool,
    ours: Step,
    theirs: Step,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    #[default]
    Open,
    Requested,
    Acknowledged,
}

impl Closing {
    pub(super) fn new(is_ours_to_start: bool) -> Self {
        Self { is_ours_to_start, ..Self::default() }
    }

    /// Whether we owe a frame, once we have no use for the link.
    #[inline(always)]
    pub(super) fn is_our_move(&self) -> bool {
        match self.ours {
            Step::Open => self.is_ours_to_start || self.theirs > Step::Open,
            Step::Requested => self.theirs > Step::Open,
            Step::Acknowledged => false,
        }
    }

    /// Takes our move, and gives the frame that says so.
    pub(super) fn advance(&mut self) -> Control {
        if self.ours == Step::Open {
            self.ours = Step::Requested;
            return Control::CloseRequest;
        }
        self.ours = Step::Acknowledged;
        Control::CloseAck
    }

    pub(super) fn on_request(&mut self) {
        self.theirs = self.theirs.max(Step::Requested);
    }

    pub(super) fn on_ack(&mut self) {
        self.theirs = Step::Acknowledged;
    }

    /// Whether neither side has asked to close.
    pub(super) fn is_untouched(&self) -> bool {
        self.ours == Step::Open && self.theirs == Step::Open
    }

    /// Whether both have asked, so that the link's end is no failure.
    pub(super) fn is_mutual(&self) -> bool {
        self.ours > Step::Open && self.theirs > Step::Open
    }

    /// Whether we may still start something on the link.
    pub(super) fn may_reply(&self) -> bool {
        self.ours < Step::Acknowledged
    }

    pub(super) fn is_agreed(&self) -> bool {
        self.ours == Step::Acknowledged && self.theirs == Step::Acknowledged
    }
}
