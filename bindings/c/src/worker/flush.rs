//! Flushes, and the failures that only a flush can report.

use std::collections::BTreeMap;
use std::mem;

use tagwire::engine::{Flush, Handle, PeerId, Started};

use super::complete::summarise;
use super::{EndpointId, Entered, Epilogue};
use crate::abi::*;
use crate::boundary::{Result, check, first_failure};
use crate::options::Options;

/// What a flush covers.
#[derive(Clone, Copy)]
pub(crate) enum Scope {
    Endpoint(EndpointId),
    Worker,
}

/// An account for each endpoint, from when it is made until its close completes.
#[derive(Default)]
pub(super) struct Ledger(BTreeMap<EndpointId, Account>);

struct Account {
    peer: PeerId,
    /// The first failure, since the last flush, of an operation whose request nobody holds.
    unreported: ucs_status_t,
    /// Whether a flush of the worker has reported that the peer is lost. Later ones pass it by,
    /// or one dead peer would fail them all.
    is_written_off: bool,
}

impl Ledger {
    pub(super) fn open(&mut self, endpoint: EndpointId, peer: PeerId) {
        self.0.insert(endpoint, Account { peer, unreported: UCS_OK, is_written_off: false });
    }

    /// Gives the failure that no flush has reported, if any.
    pub(super) fn close(&mut self, endpoint: EndpointId) -> ucs_status_t {
        self.0.remove(&endpoint).map_or(UCS_OK, |account| account.unreported)
    }

    /// Keeps a failure for the next flush that covers `endpoint`.
    #[cold]
    pub(super) fn record(&mut self, endpoint: EndpointId, status: ucs_status_t) {
        if let Some(account) = self.0.get_mut(&endpoint).filter(|it| !it.is_written_off) {
            account.unreported = first_failure(account.unreported, status);
        }
    }

    fn links(&self, scope: Scope) -> Vec<PeerId> {
        let mut links: Vec<PeerId> = match scope {
            Scope::Endpoint(id) => self.0.get(&id).iter().map(|it| it.peer).collect(),
            Scope::Worker => {
                self.0.values().filter(|it| !it.is_written_off).map(|it| it.peer).collect()
            }
        };
        // The endpoints to one worker are neighbours in the map.
        links.dedup();
        links
    }
}

impl Entered<'_> {
    /// Flushes every link in `scope` under one request.
    pub(crate) fn flush(&self, scope: Scope, options: &Options) -> Result<ucs_status_ptr_t> {
        self.engine.borrow().check()?;
        let request = self.next_request(options)?;
        let (mut remaining, mut status) = (0, UCS_OK);
        for peer in self.ledger.borrow().links(scope) {
            match self.engine.borrow_mut().flush(peer, Flush::Departed, request.token()) {
                Started::Pending(_) => remaining += 1,
                Started::Done(outcome) => status = first_failure(status, summarise(outcome).0),
            }
        }
        if remaining == 0 {
            check(self.end_flush(scope, status))?;
            return self.skip(options);
        }
        let epilogue = Epilogue::Flush { scope, remaining, status };
        Ok(self.follow(request, *options, Started::Pending(Handle::default()), Some(epilogue)))
    }

    /// Has each peer see our later operations after our earlier ones.
    pub(crate) fn fence(&self) {
        for peer in self.ledger.borrow().links(Scope::Worker) {
            self.engine.borrow_mut().fence(peer);
        }
    }

    /// The status of a flush whose links have answered with `status`.
    pub(super) fn end_flush(&self, scope: Scope, status: ucs_status_t) -> ucs_status_t {
        let accounts = &mut self.ledger.borrow_mut().0;
        let report = |status, account: &mut Account| {
            first_failure(status, mem::replace(&mut account.unreported, UCS_OK))
        };
        if let Scope::Endpoint(id) = scope {
            return accounts.get_mut(&id).map_or(status, |account| report(status, account));
        }
        let status = accounts.values_mut().fold(status, report);
        if status != UCS_OK {
            for account in accounts.values_mut() {
                account.is_written_off = self.engine.borrow().status(account.peer).is_err();
            }
        }
        status
    }
}
