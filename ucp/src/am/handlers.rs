//! Which handler gets each active message, and in what order. The caller runs the handlers.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::completion::Arrival;

/// A worker's handlers by id, and the messages that wait for them. One handler runs at a time.
pub(crate) struct Handlers<H> {
    /// An entry is `None` while its handler runs.
    table: FxHashMap<u16, Option<H>>,
    /// Messages in the order of arrival.
    arrivals: VecDeque<Arrival>,
    /// Messages whose id had no handler when their turn came.
    unhandled: FxHashMap<u16, VecDeque<Arrival>>,
    is_dispatching: bool,
}

impl<H> Handlers<H> {
    /// Sets the handler for `id`, and puts the messages that waited for one first in line.
    /// Returns the handler that it replaces, unless that is running.
    pub(crate) fn insert(&mut self, id: u16, handler: H) -> Option<H> {
        for arrival in self.unhandled.remove(&id).unwrap_or_default().into_iter().rev() {
            self.arrivals.push_front(arrival);
        }
        self.table.insert(id, Some(handler)).flatten()
    }

    /// Returns the handler that it removes, unless that is running.
    pub(crate) fn remove(&mut self, id: u16) -> Option<H> {
        self.table.remove(&id).flatten()
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, arrival: Arrival) {
        self.arrivals.push_back(arrival);
    }

    #[inline(always)]
    pub(crate) fn has_arrivals(&self) -> bool {
        !self.arrivals.is_empty()
    }

    /// Whether no handler is running, and no message waits for its turn.
    pub(crate) fn is_idle(&self) -> bool {
        !self.has_arrivals() && !self.is_dispatching
    }

    /// Whether this thread may run a handler now. A second panic would abort the process.
    pub(crate) fn can_dispatch(&self) -> bool {
        self.has_arrivals() && !self.is_dispatching && !std::thread::panicking()
    }

    /// Takes out the next message and its handler. No other follows until [`Self::end_call`].
    #[inline(always)]
    pub(crate) fn begin_call(&mut self) -> Option<(H, Arrival)> {
        while self.can_dispatch() {
            let arrival = self.arrivals.pop_front()?;
            if let Some(handler) = self.table.get_mut(&arrival.id).and_then(Option::take) {
                self.is_dispatching = true;
                return Some((handler, arrival));
            }
            std::hint::cold_path();
            self.unhandled.entry(arrival.id).or_default().push_back(arrival);
        }
        None
    }

    /// Moves `handler` back into the table, unless it was replaced or removed while it ran.
    #[inline(always)]
    pub(crate) fn end_call(&mut self, id: u16, handler: &mut Option<H>) {
        self.is_dispatching = false;
        if let Some(entry @ None) = self.table.get_mut(&id) {
            *entry = handler.take();
        }
    }
}

impl<H> Default for Handlers<H> {
    fn default() -> Self {
        Self {
            table: FxHashMap::default(),
            arrivals: VecDeque::new(),
            unhandled: FxHashMap::default(),
            is_dispatching: false,
        }
    }
}
