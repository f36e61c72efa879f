//! Ending a link that has failed where no completion will say so, and that nobody may be reading.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Mutex;

use nix::sys::eventfd::EventFd;
use rustc_hash::FxHashMap;
use tagwire_ucs::lock;
use tagwire_ucs::sys::event_fd;

use super::verbs::Failure;
use crate::LinkId;

/// Its descriptor has an event for each alarm.
pub(super) struct Alarms {
    /// The links that are on RDMA, by their stamps, and why each must end, if it must.
    links: Mutex<FxHashMap<u64, (LinkId, Option<String>)>>,
    doorbell: EventFd,
}

impl Alarms {
    pub(super) fn new() -> Result<Self, Failure> {
        let doorbell = event_fd();
        let doorbell = doorbell.map_err(|errno| Failure { call: "eventfd", errno })?;
        Ok(Self { links: Mutex::default(), doorbell })
    }

    pub(super) fn enrol(&self, stamp: u64, link: LinkId) {
        lock(&self.links).insert(stamp, (link, None));
    }

    /// After this no alarm names the link, whose number may be used again.
    pub(super) fn leave(&self, stamp: u64) {
        lock(&self.links).remove(&stamp);
    }

    /// Raises one for the link with `stamp`, or without one, for all.
    pub(super) fn raise(&self, stamp: Option<u64>, cause: &str) {
        for (own, (_, alarm)) in lock(&self.links).iter_mut() {
            if stamp.is_none_or(|stamp| stamp == *own) {
                alarm.get_or_insert_with(|| cause.into());
            }
        }
        // The count would take centuries to fill.
        let _ = self.doorbell.write(1);
    }

    pub(super) fn take(&self) -> Vec<(LinkId, String)> {
        let mut links = lock(&self.links);
        links.values_mut().filter_map(|(link, alarm)| Some((*link, alarm.take()?))).collect()
    }
}

impl AsFd for Alarms {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.doorbell.as_fd()
    }
}
