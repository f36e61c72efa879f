//! Tables by link, and by an operation's id.

use std::ops::{Index, IndexMut};

use slab::Slab;
use tagwire_uct::LinkId;

/// A value for each link. It is indexed only with links that are known to be there.
pub(crate) struct ByLink<T>(Vec<Option<T>>);

impl<T> ByLink<T> {
    #[inline(always)]
    pub(crate) fn get(&self, link: LinkId) -> Option<&T> {
        self.0.get(link.index())?.as_ref()
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, link: LinkId) -> Option<&mut T> {
        self.0.get_mut(link.index())?.as_mut()
    }

    pub(crate) fn insert(&mut self, link: LinkId, value: T) {
        self.0.resize_with(self.0.len().max(link.index() + 1), || None);
        self.0[link.index()] = Some(value);
    }

    pub(crate) fn remove(&mut self, link: LinkId) {
        self.0[link.index()] = None;
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flatten()
    }
}

impl<T> Default for ByLink<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Index<LinkId> for ByLink<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, link: LinkId) -> &T {
        self.get(link).expect("a link outlives whatever refers to it")
    }
}

impl<T> IndexMut<LinkId> for ByLink<T> {
    #[inline(always)]
    fn index_mut(&mut self, link: LinkId) -> &mut T {
        self.get_mut(link).expect("a link outlives whatever refers to it")
    }
}

/// Some links, each listed once. One that has been removed may stay listed.
#[derive(Default)]
pub(super) struct LinkSet {
    links: Vec<LinkId>,
    is_listed: ByLink<()>,
}

impl LinkSet {
    #[inline]
    pub(super) fn insert(&mut self, link: LinkId) {
        if self.is_listed.get(link).is_none() {
            self.is_listed.insert(link, ());
            self.links.push(link);
        }
    }

    /// Empties it.
    pub(super) fn take(&mut self) -> Vec<LinkId> {
        for &link in &self.links {
            self.is_listed.remove(link);
        }
        std::mem::take(&mut self.links)
    }
}

/// What sort of operation an id names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Send,
    Receive,
    Request,
    /// A direct access.
    Access,
}

impl Kind {
    const SHIFT: u32 = 30;

    #[inline]
    pub(crate) fn of(id: u64) -> Self {
        match id >> Self::SHIFT & 3 {
            0 => Self::Send,
            1 => Self::Receive,
            2 => Self::Request,
            _ => Self::Access,
        }
    }
}

/// One link's operations of one [`Kind`], by id.
///
/// An id holds a serial number above its kind and its slot, so that a late frame or a stale handle
/// never finds a successor. It is never zero.
pub(crate) struct Operations<T> {
    slots: Slab<(u64, T)>,
    kind: Kind,
}

impl<T> Operations<T> {
    pub(crate) fn new(kind: Kind) -> Self {
        Self { slots: Slab::new(), kind }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.slots.len()
    }

    /// The id that the next [`insert`](Self::insert) with `serial` gives.
    #[inline]
    pub(crate) fn next_id(&self, serial: u32) -> u64 {
        u64::from(serial) << 32 | (self.kind as u64) << Kind::SHIFT | self.slots.vacant_key() as u64
    }

    /// Adds what `make` gives for the new id, and returns that id.
    #[inline]
    pub(crate) fn insert(&mut self, serial: u32, make: impl FnOnce(u64) -> T) -> u64 {
        let id = self.next_id(serial);
        self.slots.insert((id, make(id)));
        id
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, id: u64) -> Option<&mut T> {
        self.slots.get_mut(slot(id)).filter(|(own, _)| *own == id).map(|(_, value)| value)
    }

    #[inline]
    pub(crate) fn remove(&mut self, id: u64) -> Option<T> {
        self.get_mut(id)?;
        Some(self.slots.remove(slot(id)).1)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        self.slots.iter().map(|(_, (id, value))| (*id, value))
    }

    pub(crate) fn ids(&self) -> Vec<u64> {
        self.slots.iter().map(|(_, (id, _))| *id).collect()
    }
}

#[inline]
fn slot(id: u64) -> usize {
    (id & ((1 << Kind::SHIFT) - 1)) as usize
}
