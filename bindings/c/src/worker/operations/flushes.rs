//! Which links a flush covers, and the failures that only a flush can report.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::mem;

use tagwire::engine::{EndpointId, Engine};

use crate::abi::*;
use crate::boundary::first_failure;
use crate::request::EndpointKey;

/// What a flush covers.
#[derive(Clone, Copy)]
pub(crate) enum Scope {
    Endpoint(EndpointKey),
    Worker,
}

/// An entry for each endpoint, from when it is made until its close completes.
#[derive(Default)]
pub(super) struct Flushes(RefCell<BTreeMap<EndpointKey, Entry>>);

struct Entry {
    peer: EndpointId,
    /// The first failure, since the last flush, of an operation whose request nobody holds.
    unreported: ucs_status_t,
    /// Whether a flush of the worker has reported that the peer is lost. Later ones skip it, or
    /// one dead peer would fail them all.
    is_loss_reported: bool,
}

impl Flushes {
    pub(super) fn add(&self, endpoint: EndpointKey, peer: EndpointId) {
        let entry = Entry { peer, unreported: UCS_OK, is_loss_reported: false };
        self.0.borrow_mut().insert(endpoint, entry);
    }

    /// Gives the failure that no flush has reported, if any.
    pub(super) fn remove(&self, endpoint: EndpointKey) -> ucs_status_t {
        self.0.borrow_mut().remove(&endpoint).map_or(UCS_OK, |entry| entry.unreported)
    }

    /// Keeps a failure for the next flush that covers `endpoint`.
    #[cold]
    pub(super) fn record_failure(&self, endpoint: EndpointKey, status: ucs_status_t) {
        if let Some(entry) = self.0.borrow_mut().get_mut(&endpoint)
            && !entry.is_loss_reported
        {
            entry.unreported = first_failure(entry.unreported, status);
        }
    }

    pub(super) fn links(&self, scope: Scope) -> Vec<EndpointId> {
        let entries = self.0.borrow();
        let mut links: Vec<EndpointId> = match scope {
            Scope::Endpoint(key) => entries.get(&key).iter().map(|it| it.peer).collect(),
            Scope::Worker => {
                entries.values().filter(|it| !it.is_loss_reported).map(|it| it.peer).collect()
            }
        };
        // The endpoints to one worker are adjacent in the map.
        links.dedup();
        links
    }

    /// The status of a flush whose links have answered with `status`.
    pub(super) fn end(&self, engine: &Engine, scope: Scope, status: ucs_status_t) -> ucs_status_t {
        let mut entries = self.0.borrow_mut();
        let report = |status, entry: &mut Entry| {
            first_failure(status, mem::replace(&mut entry.unreported, UCS_OK))
        };
        if let Scope::Endpoint(key) = scope {
            return entries.get_mut(&key).map_or(status, |entry| report(status, entry));
        }
        let status = entries.values_mut().fold(status, report);
        if status != UCS_OK {
            for entry in entries.values_mut() {
                entry.is_loss_reported = engine.status(entry.peer).is_err();
            }
        }
        status
    }
}
