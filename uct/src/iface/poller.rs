//! The epoll set, and the clock whose alarm is in it.

use std::cmp::Reverse;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use mio::{Events, Interest, Poll, Registry};
use tagwire_ucs::sys::clock::Clock;
use tagwire_ucs::{Error, Result};

use crate::LinkId;
use crate::events::{self, Event, LinkWatcher, Source};

pub(super) struct Poller {
    poll: Poll,
    buffer: Events,
    /// The events that have been collected and not handled, the next one last.
    batch: Vec<(Source, Event)>,
    clock: Box<dyn Clock>,
    /// When the alarm will go off, if it is set.
    deadline: Option<Instant>,
}

impl Poller {
    pub(super) fn new(clock: Box<dyn Clock>) -> Result<Self> {
        let mut poll = Poll::new().map_err(|error| Error::system("make an epoll set", error))?;
        let mut buffer = Events::with_capacity(128);
        // A later failure of this call could not be reported, and a wait would never end.
        let polled = poll.poll(&mut buffer, Some(Duration::ZERO));
        polled.map_err(|error| Error::system("wait on an epoll set", error))?;
        events::watch(poll.registry(), &clock, Source::Alarm, Interest::READABLE)?;
        Ok(Self { poll, buffer, batch: Vec::new(), clock, deadline: None })
    }

    #[inline]
    pub(super) fn clock(&self) -> &dyn Clock {
        &*self.clock
    }

    pub(super) fn registry(&self) -> &Registry {
        self.poll.registry()
    }

    pub(super) fn link_watcher(&self, id: LinkId) -> LinkWatcher<'_> {
        LinkWatcher::new(self.registry(), id)
    }

    /// Gathers all that has happened since the last call, for [`next_event`](Self::next_event).
    pub(super) fn collect(&mut self) {
        while self.poll.poll(&mut self.buffer, Some(Duration::ZERO)).is_ok() {
            self.batch.extend(self.buffer.iter().map(|event| {
                let is_closing = event.is_read_closed() || event.is_error();
                (Source::of(event.token()), Event { is_writable: event.is_writable(), is_closing })
            }));
            if self.buffer.iter().count() < self.buffer.capacity() {
                break;
            }
        }
        self.batch.sort_unstable_by_key(|&(source, _)| Reverse(source));
        if let Some((Source::Alarm, _)) = self.batch.last() {
            self.deadline = None;
        }
    }

    pub(super) fn next_event(&mut self) -> Option<(Source, Event)> {
        self.batch.pop()
    }

    /// Makes the set readable no later than `deadline`.
    pub(super) fn wake_by(&mut self, deadline: Instant) {
        if self.deadline.is_none_or(|set| deadline < set) {
            self.deadline = self.clock.set_alarm(deadline).ok().map(|()| deadline);
        }
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.registry().as_fd()
    }
}
