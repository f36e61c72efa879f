//! Putting descriptors in a worker's epoll set, and saying who hears of their events.
//!
//! Events are edge-triggered: each reports a change once, and its owner must then read until it
//! would block, or remember that it has not.

use std::os::fd::{AsFd, AsRawFd};

pub use mio::Interest;
use mio::unix::SourceFd;
use mio::{Registry, Token};
use tagwire_ucs::{Error, Result};

use crate::LinkId;

/// What the kernel said of a link's descriptor. It may be readable in any case.
#[derive(Clone, Copy, Debug)]
pub struct Event {
    /// It has room for a write.
    pub is_writable: bool,
    /// The peer has hung up, or the descriptor has failed.
    pub is_closing: bool,
}

/// One transport's access to the epoll set. A key is any number below 2^56.
#[derive(Clone, Copy)]
pub struct Watcher<'a> {
    registry: &'a Registry,
    transport: u8,
}

impl<'a> Watcher<'a> {
    /// Has [`accept`](crate::transport::Transport::accept) called when `descriptor` is readable.
    pub fn watch_listener(self, descriptor: &impl AsFd) -> Result<()> {
        watch(self.registry, descriptor, Source::Listener, Interest::READABLE)
    }

    /// Has the transport's [`on_event`](crate::transport::Transport::on_event) called with `key`.
    pub fn watch(self, descriptor: &impl AsFd, key: u64, interest: Interest) -> Result<()> {
        watch(self.registry, descriptor, Source::Transport(self.transport, key), interest)
    }

    /// As [`watch`](Self::watch), for a `descriptor` that serves several links and may be readable. Each
    /// that [has the key](crate::transport::Link::shared_keys) hears of its events too.
    pub fn watch_shared(self, descriptor: &impl AsFd, key: u64) -> Result<()> {
        watch(self.registry, descriptor, Source::Shared(self.transport, key), Interest::READABLE)
    }

    /// The same for a descriptor that is being watched, including any event that is already pending.
    pub fn take_over_shared(self, descriptor: &impl AsFd, key: u64) {
        redirect(
            self.registry,
            descriptor,
            Source::Shared(self.transport, key),
            Interest::READABLE,
        );
    }

    /// Stops watching. Closing is not enough if a forked child holds the descriptor too.
    pub fn forget(self, descriptor: &impl AsFd) {
        forget(self.registry, descriptor);
    }

    pub(crate) fn new(registry: &'a Registry, transport: u8) -> Self {
        Self { registry, transport }
    }
}

/// One link's access to the epoll set.
#[derive(Clone, Copy)]
pub struct LinkWatcher<'a> {
    registry: &'a Registry,
    link: LinkId,
}

impl<'a> LinkWatcher<'a> {
    /// Sends the events of a descriptor that the transport was watching to the link's
    /// [`on_event`](crate::transport::Link::on_event), including any that is already pending.
    pub fn take_over(self, descriptor: &impl AsFd, interest: Interest) {
        redirect(self.registry, descriptor, Source::Link(self.link), interest);
    }

    /// As [`Watcher::forget`].
    pub fn forget(self, descriptor: &impl AsFd) {
        forget(self.registry, descriptor);
    }

    pub(crate) fn new(registry: &'a Registry, link: LinkId) -> Self {
        Self { registry, link }
    }
}

/// Who hears of a descriptor's events. Those of one batch are handled in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    Alarm,
    Listener,
    /// A transport's place in the list, and its key.
    Transport(u8, u64),
    Shared(u8, u64),
    Link(LinkId),
}

impl Source {
    /// How many transports a token has room for.
    pub(crate) const MAX_TRANSPORTS: usize = 32;

    pub(crate) fn of(Token(token): Token) -> Self {
        let (transport, number) = (token as u8 >> 3, token as u64 >> 8);
        match token & 7 {
            0 => Self::Alarm,
            1 => Self::Listener,
            2 => Self::Transport(transport, number),
            3 => Self::Shared(transport, number),
            _ => Self::Link(LinkId::from_index(number as u32)),
        }
    }

    fn token(self) -> Token {
        let (class, transport, number) = match self {
            Self::Alarm => (0, 0, 0),
            Self::Listener => (1, 0, 0),
            Self::Transport(transport, key) => (2, transport, key as usize),
            Self::Shared(transport, key) => (3, transport, key as usize),
            Self::Link(id) => (4, 0, id.index()),
        };
        Token(number << 8 | usize::from(transport) << 3 | class)
    }
}

pub(crate) fn watch(
    registry: &Registry,
    descriptor: &impl AsFd,
    source: Source,
    interest: Interest,
) -> Result<()> {
    let descriptor = &mut SourceFd(&descriptor.as_fd().as_raw_fd());
    let registered = registry.register(descriptor, source.token(), interest);
    registered.map_err(|error| Error::system("watch a descriptor", error))
}

fn redirect(registry: &Registry, descriptor: &impl AsFd, source: Source, interest: Interest) {
    let descriptor = &mut SourceFd(&descriptor.as_fd().as_raw_fd());
    // This fails only if it was not being watched.
    let _ = registry.reregister(descriptor, source.token(), interest);
}

fn forget(registry: &Registry, descriptor: &impl AsFd) {
    // This fails only if it was not being watched.
    let _ = registry.deregister(&mut SourceFd(&descriptor.as_fd().as_raw_fd()));
}
