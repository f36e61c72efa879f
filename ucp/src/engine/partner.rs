//! What the engine knows of each worker, over all links to it. Two that connect to each other at
//! once have a link for each direction.

use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;
use slab::Slab;
use tagwire_uct::{LinkId, WorkerId};

use super::issuer::Issuer;
use crate::path::Exchange;

pub(super) struct Partner {
    pub(super) issuer: Issuer,
    pub(super) exchange: Exchange,
    /// The bytes of our user's unfinished operations to it.
    pub(super) outgoing_bytes: usize,
    /// Our unfinished receives of its messages.
    pub(super) incoming: usize,
    /// The link that was last made to it.
    pub(super) newest: Option<LinkId>,
}

/// Names a [`Partner`] for as long as there is a link to it.
#[derive(Clone, Copy)]
pub(super) struct PartnerId(usize);

#[derive(Default)]
pub(super) struct Partners {
    all: Slab<Partner>,
    ids: FxHashMap<WorkerId, PartnerId>,
}

impl Partners {
    /// The record of `remote`, which is made if there is none.
    pub(super) fn meet(&mut self, local: WorkerId, remote: WorkerId) -> PartnerId {
        *self.ids.entry(remote).or_insert_with(|| {
            let (issuer, exchange) = (Issuer::new(local < remote), Exchange::default());
            PartnerId(self.all.insert(Partner {
                issuer,
                exchange,
                outgoing_bytes: 0,
                incoming: 0,
                newest: None,
            }))
        })
    }

    pub(super) fn forget(&mut self, remote: WorkerId) {
        if let Some(PartnerId(key)) = self.ids.remove(&remote) {
            self.all.remove(key);
        }
    }
}

impl Index<PartnerId> for Partners {
    type Output = Partner;

    #[inline]
    fn index(&self, PartnerId(key): PartnerId) -> &Partner {
        &self.all[key]
    }
}

impl IndexMut<PartnerId> for Partners {
    #[inline]
    fn index_mut(&mut self, PartnerId(key): PartnerId) -> &mut Partner {
        &mut self.all[key]
    }
}
