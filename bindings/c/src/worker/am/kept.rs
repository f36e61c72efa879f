//! The payloads that the client may still name, by the address that it was given.

use std::ffi::c_void;

use rustc_hash::FxHashMap;

use super::payload::Payload;

/// Most are let go as their handlers return, so the latest is kept outside the table.
#[derive(Default)]
pub(super) struct Kept {
    latest: Option<Payload>,
    others: FxHashMap<*mut c_void, Payload>,
}

impl Kept {
    #[inline(always)]
    pub(super) fn insert(&mut self, payload: Payload) {
        if self.latest.is_some() {
            self.file_latest();
        }
        self.latest = Some(payload);
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, data: *mut c_void) -> Option<Payload> {
        self.latest.take_if(|latest| latest.parts().0 == data).or_else(|| self.others.remove(&data))
    }

    #[inline(never)]
    fn file_latest(&mut self) {
        self.others.extend(self.latest.take().map(|payload| (payload.parts().0, payload)));
    }
}
