//! A worker's transports, in order of preference, and what they have reported.

use std::collections::VecDeque;

use tagwire_ucs::{Error, ErrorKind, Result};

use super::poller::Poller;
use crate::cm::ConnectionManager;
use crate::events::Source;
use crate::listening::is_shortage;
use crate::transport::{Connect, Context, Decline, Link, Report, Timers, Transport};
use crate::{Address, LinkId, LinkInfo, WorkerId};

pub(super) struct Transports {
    list: Vec<Box<dyn Transport>>,
    /// Its place comes after the last of the list.
    cm: ConnectionManager,
    address: Address,
    reports: VecDeque<Report>,
    /// What any of them needs, as of the last call to one.
    timers: Timers,
    /// Whether the last attempt to accept callers failed.
    is_stalled: bool,
}

/// A link that we made: its transport's place in the list, and the link itself if it is open.
type Connected = (u8, LinkInfo, Option<Box<dyn Link>>);

impl Transports {
    /// Has each listen, and add its part to `address`.
    pub(super) fn listen(
        list: Vec<Box<dyn Transport>>,
        cm: ConnectionManager,
        address: Address,
        poller: &Poller,
    ) -> Result<Self> {
        if list.len() >= Source::MAX_TRANSPORTS {
            let most = Source::MAX_TRANSPORTS - 1;
            return Err(Error::invalid(format!("a worker has at most {most} transports")));
        }
        let (reports, timers) = Default::default();
        let mut all = Self { list, cm, address, reports, timers, is_stalled: false };
        for index in all.indices().rev() {
            all.call(poller, index, |transport, cx| transport.listen(cx))?;
        }
        Ok(all)
    }

    pub(super) fn address(&self) -> &Address {
        &self.address
    }

    pub(super) fn stop_listening(&mut self, poller: &Poller) {
        self.with_cm(poller, ConnectionManager::close_listeners);
        for transport in &mut self.list {
            transport.stop_listening();
        }
    }

    /// Starts the link `id` on the first transport that does not decline.
    pub(super) fn connect(
        &mut self,
        poller: &Poller,
        id: LinkId,
        to: &Address,
        links: usize,
    ) -> Result<Connected> {
        let mut declines: Vec<Decline> = Vec::new();
        for index in self.indices() {
            let (mut info, link) =
                match self.call(poller, index, |it, cx| it.connect(cx, id, to, links))? {
                    Connect::Open(info, link) => (info, Some(link)),
                    Connect::Opening(info) => (info, None),
                    Connect::Declined(decline) => {
                        declines.push(decline);
                        continue;
                    }
                };
            explain_detour(&mut info, declines.iter().find_map(|decline| decline.detour));
            return Ok((index, info, link));
        }
        let reasons: Vec<_> = declines.iter().map(|decline| decline.reason).collect();
        Err(declines.into_iter().find_map(|decline| decline.error).unwrap_or_else(|| {
            let message = format!(
                "cannot reach worker {}: {}; see TAGWIRE_TLS, and any warning that it printed",
                to.id(),
                reasons.join(", and ")
            );
            Error::new(ErrorKind::Unreachable, message)
        }))
    }

    /// Takes in the waiting callers of every transport. It warns once for each spell of failures.
    pub(super) fn accept(&mut self, poller: &Poller) {
        let mut accepted = Ok(());
        for index in self.indices() {
            accepted = accepted.and(self.call(poller, index, |transport, cx| transport.accept(cx)));
        }
        if let Err(error) = &accepted
            && !self.is_stalled
        {
            let fate = if is_shortage(error) { "is waiting to connect" } else { "was turned away" };
            tagwire_ucs::warn(format_args!("a peer {fate}: {error}"));
        }
        self.is_stalled = accepted.is_err();
    }

    pub(super) fn on_event(&mut self, poller: &Poller, index: u8, key: u64) {
        match index == self.cm_index() {
            true => self.with_cm(poller, |cm, cx| cm.on_event(cx, key)),
            false => self.call(poller, index, |transport, cx| transport.on_event(cx, key)),
        }
    }

    /// Offers each transport a link that has just opened.
    pub(super) fn upgrade(
        &mut self,
        poller: &Poller,
        remote: WorkerId,
        link: Box<dyn Link>,
    ) -> Box<dyn Link> {
        self.indices().fold(link, |link, index| {
            self.call(poller, index, |transport, cx| transport.upgrade(cx, remote, link))
        })
    }

    /// Gives up the opening link `id`, and whatever has been reported of it.
    pub(super) fn cancel(&mut self, poller: &Poller, index: u8, id: LinkId) {
        match index == self.cm_index() {
            true => self.with_cm(poller, |cm, cx| cm.cancel(cx, id)),
            false => self.call(poller, index, |transport, cx| transport.cancel(cx, id)),
        }
        self.reports.retain_mut(|report| match report {
            Report::Opened(other, link) | Report::Connected(other, _, link) if *other == id => {
                link.watch(poller.link_watcher(id));
                link.close(poller.link_watcher(id));
                false
            }
            Report::Failed(other, _) => *other != id,
            _ => true,
        });
    }

    #[inline]
    pub(super) fn timers(&self) -> Timers {
        Timers { retry: self.timers.retry || self.is_stalled, ..self.timers }
    }

    pub(super) fn retry(&mut self, poller: &Poller) {
        if self.timers.retry {
            self.with_cm(poller, ConnectionManager::retry);
            for index in self.indices() {
                self.call(poller, index, |transport, cx| transport.retry(cx));
            }
        }
        if self.is_stalled {
            self.accept(poller);
        }
    }

    pub(super) fn check_handshakes(&mut self, poller: &Poller) {
        self.with_cm(poller, ConnectionManager::check_handshakes);
        for index in self.indices() {
            self.call(poller, index, |transport, cx| transport.check_handshakes(cx));
        }
    }

    pub(super) fn has_reports(&self) -> bool {
        !self.reports.is_empty()
    }

    pub(super) fn next_report(&mut self) -> Option<Report> {
        let mut report = self.reports.pop_front()?;
        if let Report::Accepted(index, info, _) = &mut report {
            let preferred = &self.list[..usize::from(*index)];
            explain_detour(info, preferred.iter().find_map(|transport| transport.detour()));
        }
        Some(report)
    }

    pub(super) fn cm(&self) -> &ConnectionManager {
        &self.cm
    }

    pub(super) fn cm_index(&self) -> u8 {
        self.list.len() as u8
    }

    /// As [`call`](Self::call), for the connection manager.
    pub(super) fn with_cm<T>(
        &mut self,
        poller: &Poller,
        call: impl FnOnce(&mut ConnectionManager, &mut Context<'_>) -> T,
    ) -> T {
        let place = (poller.registry(), self.cm_index());
        let result =
            call(&mut self.cm, &mut Context::new(&mut self.address, place, &mut self.reports));
        self.update_timers();
        result
    }

    fn indices(&self) -> std::ops::Range<u8> {
        0..self.list.len() as u8
    }

    /// Every call that can change a transport's timers goes through here.
    fn call<T>(
        &mut self,
        poller: &Poller,
        index: u8,
        call: impl FnOnce(&mut dyn Transport, &mut Context<'_>) -> T,
    ) -> T {
        let mut cx = Context::new(&mut self.address, (poller.registry(), index), &mut self.reports);
        let result = call(&mut *self.list[usize::from(index)], &mut cx);
        self.update_timers();
        result
    }

    fn update_timers(&mut self) {
        let all = self.list.iter().map(|transport| transport.timers());
        self.timers = all.fold(self.cm.timers(), |any, its| Timers {
            retry: any.retry || its.retry,
            check_handshakes: any.check_handshakes || its.check_handshakes,
        });
    }
}

/// If a link has no zero-copy because a better transport was refused, that is the reason to give.
fn explain_detour(info: &mut LinkInfo, detour: Option<&'static str>) {
    if let (Err(reason), Some(detour)) = (&mut info.zero_copy, detour) {
        *reason = detour;
    }
}
