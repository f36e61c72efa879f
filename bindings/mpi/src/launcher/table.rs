//! Ranks that are threads of one process, and the world of one.

use std::sync::{Arc, OnceLock};

use tagwire::{Address, Result};

use super::{Launcher, Seat};
use crate::error::lost;

/// One rank's hold on the addresses of all. A rank that left without giving one has `None`.
pub(crate) struct Table {
    rank: usize,
    addresses: Arc<[OnceLock<Option<Address>>]>,
}

impl Table {
    pub(crate) fn seats(size: usize) -> impl Iterator<Item = Seat> {
        let addresses: Arc<[_]> = (0..size).map(|_| OnceLock::new()).collect();
        (0..size).map(move |rank| Self { rank, addresses: addresses.clone() }.into_seat())
    }

    fn into_seat(self) -> Seat {
        Seat { rank: self.rank, size: self.addresses.len(), launcher: Box::new(self) }
    }
}

impl Seat {
    pub(crate) fn alone() -> Self {
        Table { rank: 0, addresses: Arc::new([OnceLock::new()]) }.into_seat()
    }
}

impl Launcher for Table {
    fn publish(&mut self, address: &Address) -> Result<()> {
        self.addresses[self.rank].get_or_init(|| Some(address.clone()));
        (0..self.addresses.len()).try_for_each(|rank| self.address_of(rank).map(drop))
    }

    fn address_of(&mut self, rank: usize) -> Result<Address> {
        self.addresses[rank]
            .wait()
            .clone()
            .ok_or_else(|| lost(format!("rank {rank} did not start")))
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        self.addresses[self.rank].get_or_init(|| None);
    }
}
