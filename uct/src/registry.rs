//! The list of transports, and the one kind of link that is called without dynamic dispatch.

use std::any::Any;
use std::ops::{Deref, DerefMut};

use tagwire_ucs::config::Config;

use crate::transport::{Link, Transport};
use crate::{WorkerId, rdma, shm, tcp};

/// The transports of the worker `local`, most preferred first.
pub(crate) fn transports(config: &Config, local: WorkerId) -> Vec<Box<dyn Transport>> {
    let all: [Option<Box<dyn Transport>>; _] = [
        Some(Box::new(shm::ShmTransport::new(config, local))),
        rdma::RdmaTransport::if_named(config),
        Some(Box::new(tcp::TcpTransport::new(config))),
        // A new transport is one more line here.
    ];
    all.into_iter().flatten().collect()
}

/// The link whose send and poll are inlined into their callers. They take nanoseconds, so a call
/// would show. Every other link makes a system call or a bulk copy, beside which it does not.
pub(crate) type InlineLink = shm::ShmLink;

/// A link of any transport. It dereferences to its [`Link`].
#[expect(clippy::large_enum_variant, reason = "a box would add a load to every small message")]
pub(crate) enum AnyLink {
    Shm(InlineLink),
    Other(Box<dyn Link>),
}

impl AnyLink {
    pub(crate) fn new(link: Box<dyn Link>) -> Self {
        if !(&*link as &dyn Any).is::<InlineLink>() {
            return Self::Other(link);
        }
        Self::Shm(*(link as Box<dyn Any>).downcast().expect("its type was just checked"))
    }

    #[inline(always)]
    pub(crate) fn inline(&self) -> Option<&InlineLink> {
        if let Self::Shm(link) = self { Some(link) } else { None }
    }

    #[inline(always)]
    pub(crate) fn inline_mut(&mut self) -> Option<&mut InlineLink> {
        if let Self::Shm(link) = self { Some(link) } else { None }
    }

    /// [`Link::mark`], which is asked after many a small send, with no call for the inline link.
    #[inline]
    pub(crate) fn mark(&self) -> u64 {
        match self {
            Self::Shm(link) => link.mark(),
            Self::Other(link) => link.mark(),
        }
    }
}

impl Deref for AnyLink {
    type Target = dyn Link;

    fn deref(&self) -> &dyn Link {
        match self {
            Self::Shm(link) => link,
            Self::Other(link) => &**link,
        }
    }
}

impl DerefMut for AnyLink {
    fn deref_mut(&mut self) -> &mut dyn Link {
        match self {
            Self::Shm(link) => link,
            Self::Other(link) => &mut **link,
        }
    }
}
