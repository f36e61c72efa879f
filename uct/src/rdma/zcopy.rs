//! Large messages, as the rendezvous sees them.
//!
//! The receiver's grants do the work of a CTS, and the sender's link answers them by itself. So only
//! the receiver has events, and it then tells the sender that it has finished.

use std::sync::{Arc, Mutex};

use tagwire_ucs::lock;
use tagwire_ucs::memory::{MemoryType, Region};

use super::connection::Connection;
use crate::Path;
use crate::gpu_copy::GpuCopies;
use crate::zcopy::{Event, Exposure, Key, Locator, Role, ZeroCopy};

/// The low bit of the key of a receive. The bits above it are a target's number or a source's ticket.
const TARGET: usize = 1;

pub(super) struct RdmaZeroCopy {
    connection: Arc<Mutex<Connection>>,
    copy_limit: usize,
}

impl RdmaZeroCopy {
    /// Or why the link has none.
    pub(super) fn of(shared: &Arc<Mutex<Connection>>) -> Result<Box<dyn ZeroCopy>, &'static str> {
        let connection = lock(shared);
        if connection.piece_bytes() == 0 {
            return Err(
                "one host's kernel does not copy registered pages on fork, as Linux does from 5.13",
            );
        }
        let copy_limit = connection.adapter().copy_limit();
        Ok(Box::new(Self { connection: shared.clone(), copy_limit }))
    }
}

impl ZeroCopy for RdmaZeroCopy {
    fn method(&self, memory: MemoryType, length: usize, _: Role) -> Result<Path, &'static str> {
        if !memory.is_host() {
            Err("over RDMA, GPU memory goes through the host")
        } else if length <= self.copy_limit {
            Err("up to TAGWIRE_RDMA_COPY_LIMIT, a copy is taken to cost less than a registration")
        } else {
            Ok(Path::Dma)
        }
    }

    fn expose(
        &mut self,
        _: &mut GpuCopies,
        _: u64,
        _: Path,
        source: Region,
    ) -> Option<(Key, Exposure)> {
        let grant = lock(&self.connection).sources().expose(source);
        let exposure = Exposure { memory: source.memory_type(), locator: Locator::Private, grant };
        Some((Key((grant as usize) << 1), exposure))
    }

    fn is_revoked(&self, _: u64) -> bool {
        false
    }

    fn start_receive(
        &mut self,
        _: &mut GpuCopies,
        id: u64,
        _: Path,
        source: Exposure,
        target: Region,
    ) -> (Key, Option<Locator>) {
        let mut connection = lock(&self.connection);
        let number = connection.targets().add(id, source.grant, target);
        connection.move_pieces();
        (Key((number as usize) << 1 | TARGET), None)
    }

    /// No receiver asks for this.
    fn start_send(&mut self, _: &Key, _: Path, _: usize, _: (MemoryType, Locator)) -> bool {
        false
    }

    /// No sender asks for this.
    fn take_over(&mut self, _: &Key) {}

    fn poll(&mut self, _: &mut GpuCopies, events: &mut Vec<Event>) -> bool {
        let before = events.len();
        lock(&self.connection).targets().take_events(events);
        events.len() > before
    }

    fn is_busy(&self) -> bool {
        lock(&self.connection).targets().has_events()
    }

    fn peer_finished(&mut self, _: &Key) {}

    fn revoke_untouched(&mut self, &Key(key): &Key) -> bool {
        key & TARGET == 0 && lock(&self.connection).sources().revoke_untouched(key as u64 >> 1)
    }

    fn revoke(&mut self, &Key(key): &Key) -> bool {
        let (mut connection, number) = (lock(&self.connection), key as u64 >> 1);
        match key & TARGET {
            0 => connection.sources().revoke(number),
            _ => connection.targets().revoke(number),
        }
    }
}
