//! Which links hear of each descriptor that serves several.

use rustc_hash::FxHashMap;

use crate::LinkId;

/// The open links, by their transport's place in the list and each of their
/// [shared keys](crate::transport::Link::shared_keys).
#[derive(Default)]
pub(super) struct Sharers(FxHashMap<(u8, u64), Vec<LinkId>>);

impl Sharers {
    pub(super) fn of(&self, transport: u8, key: u64) -> Vec<LinkId> {
        self.0.get(&(transport, key)).cloned().unwrap_or_default()
    }

    pub(super) fn insert(&mut self, id: LinkId, transport: u8, keys: Vec<u64>) {
        for key in keys {
            self.0.entry((transport, key)).or_default().push(id);
        }
    }

    pub(super) fn remove(&mut self, id: LinkId, transport: u8, keys: Vec<u64>) {
        for key in keys {
            let links = self.0.entry((transport, key)).or_default();
            links.retain(|&other| other != id);
            if links.is_empty() {
                self.0.remove(&(transport, key));
            }
        }
    }
}
