//! The failures that only a flush can report.

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use tagwire::engine::EndpointId;

use crate::abi::*;
use crate::boundary::first_failure;

/// What a flush covers.
#[derive(Clone, Copy)]
pub(crate) enum Scope {
    Endpoint(EndpointId),
    Worker,
}

/// Each endpoint's first failure, since its last flush, of an operation whose request nobody holds.
#[derive(Default)]
pub(super) struct Flushes(RefCell<FxHashMap<EndpointId, ucs_status_t>>);

impl Flushes {
    /// Keeps a failure for the next flush that covers `endpoint`.
    #[cold]
    pub(super) fn record_failure(&self, endpoint: EndpointId, status: ucs_status_t) {
        // Only a forced close cancels one, and that is no failure.
        if status != UCS_ERR_CANCELED {
            self.0.borrow_mut().entry(endpoint).or_insert(status);
        }
    }

    pub(super) fn has_failures(&self) -> bool {
        !self.0.borrow().is_empty()
    }

    /// The status of a flush that the engine has ended with `status`.
    pub(super) fn end(&self, scope: Scope, status: ucs_status_t) -> ucs_status_t {
        let mut failures = self.0.borrow_mut();
        let unreported = match scope {
            Scope::Endpoint(endpoint) => failures.remove(&endpoint),
            Scope::Worker => failures.drain().next().map(|(_, status)| status),
        };
        first_failure(status, unreported.unwrap_or(UCS_OK))
    }
}
