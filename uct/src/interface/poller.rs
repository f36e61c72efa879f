//! The epoll set and its timer.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Registry, Token};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use tagwire_ucs::sys::has_event;
use tagwire_ucs::{Error, Result};

use crate::LinkId;

/// What a descriptor in the set belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    Timer,
    /// A listener, or a caller on this host that has not been admitted.
    Door,
    Guest(u32),
    Link(LinkId),
    Process(i32),
}

impl Source {
    pub(super) fn token(self) -> Token {
        let (class, number) = match self {
            Self::Timer => (0, 0),
            Self::Door => (1, 0),
            Self::Guest(key) => (2, key),
            Self::Link(id) => (3, id.0),
            Self::Process(pid) => (4, pid as u32),
        };
        Token((number as usize) << 3 | class)
    }

    fn of(token: Token) -> Self {
        let number = (token.0 >> 3) as u32;
        match token.0 & 7 {
            0 => Self::Timer,
            1 => Self::Door,
            2 => Self::Guest(number),
            3 => Self::Link(LinkId(number)),
            _ => Self::Process(number as i32),
        }
    }
}

/// Something that happened to a [`Source`].
#[derive(Clone, Copy)]
pub(super) struct Event {
    pub(super) source: Source,
    pub(super) is_writable: bool,
    pub(super) is_closing: bool,
}

pub(super) struct Poller {
    poll: Poll,
    events: Events,
    timer: TimerFd,
    /// When the timer will fire, if it is set.
    deadline: Option<Instant>,
}

impl Poller {
    pub(super) fn new() -> Result<Self> {
        let poll = Poll::new().map_err(|error| Error::system("make an epoll set", error))?;
        let timer = TimerFd::new(
            ClockId::CLOCK_MONOTONIC,
            TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK,
        );
        let timer = timer.map_err(|error| Error::system("make a timer", error))?;
        // Later failures of these calls could not be reported, and a wait would never end.
        timer.unset().map_err(|error| Error::system("set a timer", error))?;
        has_event(&mut []).map_err(|error| Error::system("wait with ppoll", error))?;
        let mut poller = Self { poll, events: Events::with_capacity(128), timer, deadline: None };
        let polled = poller.poll.poll(&mut poller.events, Some(Duration::ZERO));
        polled.map_err(|error| Error::system("wait on an epoll set", error))?;
        poller.watch(&poller.timer, Source::Timer)?;
        Ok(poller)
    }

    pub(super) fn registry(&self) -> &Registry {
        self.poll.registry()
    }

    pub(super) fn watch(&self, descriptor: &impl AsFd, source: Source) -> Result<()> {
        let descriptor = &mut SourceFd(&descriptor.as_fd().as_raw_fd());
        let registered = self.registry().register(descriptor, source.token(), Interest::READABLE);
        registered.map_err(|error| Error::system("watch a descriptor", error))
    }

    /// Gives a watched descriptor a new owner, who hears of anything that is already pending.
    pub(super) fn rewatch(&self, descriptor: &impl AsFd, source: Source, interest: Interest) {
        // This fails only if it was not being watched.
        let _ = self.registry().reregister(
            &mut SourceFd(&descriptor.as_fd().as_raw_fd()),
            source.token(),
            interest,
        );
    }

    pub(super) fn forget(&self, descriptor: &impl AsFd) {
        // This fails only if it was not being watched.
        let _ = self.registry().deregister(&mut SourceFd(&descriptor.as_fd().as_raw_fd()));
    }

    /// Adds to `found` all that has happened since the last call.
    pub(super) fn collect(&mut self, found: &mut Vec<Event>) {
        while self.poll.poll(&mut self.events, Some(Duration::ZERO)).is_ok() {
            found.extend(self.events.iter().map(|event| Event {
                source: Source::of(event.token()),
                is_writable: event.is_writable(),
                is_closing: event.is_read_closed() || event.is_error(),
            }));
            if self.events.iter().count() < self.events.capacity() {
                break;
            }
        }
        if found.iter().any(|event| event.source == Source::Timer) {
            self.deadline = None;
        }
    }

    /// Makes the set readable no later than `deadline`.
    pub(super) fn wake_by(&mut self, deadline: Instant) {
        if self.deadline.is_none_or(|set| deadline < set) {
            // Zero would stop the timer.
            let delay =
                deadline.saturating_duration_since(Instant::now()).max(Duration::from_nanos(1));
            let set = self.timer.set(Expiration::OneShot(delay.into()), TimerSetTimeFlags::empty());
            self.deadline = set.ok().map(|()| deadline);
        }
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.registry().as_fd()
    }
}
