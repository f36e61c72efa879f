//! What a receive asks for.

use tagwire_uct::WorkerId;

/// Which messages a receive or a probe accepts: a tag under a mask, and optionally one sender.
///
/// A bare `u64` converts to an exact match on that tag.
///
/// ```
/// use tagwire::Match;
/// # let worker = tagwire::Context::new()?.worker()?;
/// # let peer = worker.connect(&worker.address())?;
/// # peer.send(0x12_34, "hello")?;
///
/// // Any tag whose second byte is 0x12, from one sender.
/// let (_, envelope) = worker.recv_vec::<u8>(Match::masked(0x12_00, 0xff_00).from(&peer))?;
/// assert_eq!(envelope.tag, 0x12_34);
/// # Ok::<(), tagwire::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Match {
    /// Bits outside the mask are zero, so that equal patterns compare equal.
    pub(super) tag: u64,
    pub(super) mask: u64,
    pub(super) sender: Option<WorkerId>,
}

impl Match {
    /// Every message.
    pub const ANY: Self = Self::masked(0, 0);

    /// Messages with exactly this tag.
    #[inline]
    pub const fn tag(tag: u64) -> Self {
        Self::masked(tag, !0)
    }

    /// Messages whose tag agrees with `tag` in the bits that are set in `mask`.
    #[inline]
    pub const fn masked(tag: u64, mask: u64) -> Self {
        Self { tag: tag & mask, mask, sender: None }
    }

    /// The same, from one sender only: an [`Endpoint`](crate::Endpoint), an address or an identity.
    ///
    /// While there is an endpoint to that sender, its death fails the receive.
    #[inline]
    pub fn from(self, sender: impl Into<WorkerId>) -> Self {
        Self { sender: Some(sender.into()), ..self }
    }

    /// The one sender that is accepted, if only one is.
    #[inline]
    pub fn sender(self) -> Option<WorkerId> {
        self.sender
    }

    pub(crate) fn tag_and_mask(self) -> (u64, u64) {
        (self.tag, self.mask)
    }

    /// Whether some message would be accepted by both, so that the order of the two receives matters.
    pub fn overlaps(self, other: Self) -> bool {
        let senders_agree =
            self.sender.zip(other.sender).is_none_or(|(ours, theirs)| ours == theirs);
        (self.tag ^ other.tag) & self.mask & other.mask == 0 && senders_agree
    }

    #[inline]
    pub(super) fn accepts(&self, stamp: Stamp) -> bool {
        stamp.tag & self.mask == self.tag && self.sender.is_none_or(|sender| sender == stamp.sender)
    }

    #[inline]
    pub(super) fn shape(&self) -> Shape {
        Shape { mask: self.mask, names_sender: self.sender.is_some() }
    }
}

impl From<u64> for Match {
    #[inline]
    fn from(tag: u64) -> Self {
        Self::tag(tag)
    }
}

/// What a message is matched by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// Its tag.
    pub tag: u64,
    /// Who sent it.
    pub sender: WorkerId,
}

/// Which parts of a stamp a pattern looks at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    mask: u64,
    names_sender: bool,
}

impl Shape {
    /// The only pattern of this shape that accepts `stamp`.
    #[inline]
    pub(super) fn pattern_for(self, stamp: Stamp) -> Match {
        Match {
            tag: stamp.tag & self.mask,
            mask: self.mask,
            sender: self.names_sender.then_some(stamp.sender),
        }
    }
}
