//! Zero-copy by a simulated device. Either side may be the one that starts it, some copies fail half
//! way, and each touches its buffers at the last moment that the contract allows.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tagwire_ucs::lock;
use tagwire_ucs::memory::{self, MemoryType, Region};
use tagwire_uct::Path;
use tagwire_uct::gpu_copy::GpuCopies;
use tagwire_uct::zcopy::{Event, Exposure, Key, Locator, Role, ZeroCopy};

use crate::time::Time;

/// The path that it goes by. Its locators hold no address, as both buffers are found by their grant.
const PATH: Path = Path::Cma;
const LOCATOR: Locator = Locator::Address(0);
/// So few that senders run out.
const MOST_EXPOSED: usize = 16;

/// Every grant that either end of one connection has made. Its number is its place, counting from 1.
#[derive(Default)]
pub(crate) struct Grants(Vec<Grant>);

struct Grant {
    source: Region,
    target: Option<Region>,
    copy: Option<DeviceCopy>,
    is_touched: bool,
    is_revoked: bool,
    /// By role: whether that side's copy worked, from its end until that side is told.
    outcomes: [Option<bool>; 2],
}

struct DeviceCopy {
    started_by: Role,
    ends_at: Duration,
    fails: bool,
}

impl Grants {
    /// The grant `number`, with its copy ended if that is due.
    fn get(&mut self, number: u64, now: Duration) -> Option<&mut Grant> {
        let grant = self.0.get_mut((number as usize).checked_sub(1)?)?;
        if let Some(copy) = grant.copy.take_if(|copy| copy.ends_at <= now) {
            let target = grant.target.expect("a copy has a target");
            let length = target.len().min(grant.source.len()) / if copy.fails { 2 } else { 1 };
            memory::copy(grant.source.take(length), target.take(length)).expect("host memory");
            grant.outcomes[copy.started_by as usize] = Some(!copy.fails);
            // Nothing is copied after the whole has been, or after the receiver has given up.
            grant.is_revoked |= !copy.fails || copy.started_by == Role::Receiver;
        }
        Some(grant)
    }
}

pub(crate) struct DoubleZeroCopy {
    time: Time,
    grants: Arc<Mutex<Grants>>,
    transfers: BTreeMap<usize, Transfer>,
    next_key: usize,
}

#[derive(Clone, Copy)]
struct Transfer {
    id: u64,
    role: Role,
    grant: u64,
    /// Whether we have started a copy, and not reported its end.
    is_copying: bool,
}

impl DoubleZeroCopy {
    pub(crate) fn new(time: Time, grants: Arc<Mutex<Grants>>) -> Self {
        Self { time, grants, transfers: BTreeMap::new(), next_key: 0 }
    }

    fn add(&mut self, id: u64, role: Role, grant: u64) -> Key {
        self.next_key += 1;
        self.transfers.insert(self.next_key, Transfer { id, role, grant, is_copying: false });
        Key(self.next_key)
    }

    /// Gives nothing if the peer made the number up.
    fn with_grant<T>(&self, number: u64, act: impl FnOnce(&mut Grant) -> T) -> Option<T> {
        lock(&self.grants).get(number, self.time.now()).map(act)
    }

    fn start_copy(&mut self, Key(key): &Key) {
        let Transfer { role, grant, .. } = self.transfers[key];
        let ends_at = self.time.now() + self.time.delay();
        let fails = self.time.choose(|random| random.u8(..8) == 0);
        let is_started = self.with_grant(grant, |grant| {
            let may_start = !grant.is_revoked && grant.copy.is_none() && grant.target.is_some();
            if may_start {
                grant.copy = Some(DeviceCopy { started_by: role, ends_at, fails });
                grant.is_touched = true;
            }
            may_start
        });
        self.transfers.get_mut(key).unwrap().is_copying |= is_started == Some(true);
    }
}

impl ZeroCopy for DoubleZeroCopy {
    fn method(&self, memory: MemoryType, _: usize, _: Role) -> Result<Path, &'static str> {
        if memory.is_host() { Ok(PATH) } else { Err("the test double copies only host memory") }
    }

    fn expose(
        &mut self,
        _: &mut GpuCopies,
        id: u64,
        _: Path,
        source: Region,
    ) -> Option<(Key, Exposure)> {
        if self.transfers.values().filter(|it| it.role == Role::Sender).count() >= MOST_EXPOSED {
            return None;
        }
        let grant = {
            let Grants(all) = &mut *lock(&self.grants);
            let (target, copy, outcomes) = (None, None, [None; 2]);
            all.push(Grant {
                source,
                target,
                copy,
                is_touched: false,
                is_revoked: false,
                outcomes,
            });
            all.len() as u64
        };
        let exposure = Exposure { memory: source.memory_type(), locator: LOCATOR, grant };
        Some((self.add(id, Role::Sender, grant), exposure))
    }

    fn is_revoked(&self, grant: u64) -> bool {
        self.with_grant(grant, |grant| grant.is_revoked).unwrap_or(true)
    }

    fn start_receive(
        &mut self,
        _: &mut GpuCopies,
        id: u64,
        _: Path,
        source: Exposure,
        target: Region,
    ) -> (Key, Option<Locator>) {
        let key = self.add(id, Role::Receiver, source.grant);
        self.with_grant(source.grant, |grant| grant.target = Some(target));
        if self.time.choose(|random| random.bool()) {
            return (key, Some(LOCATOR));
        }
        self.start_copy(&key);
        (key, None)
    }

    fn start_send(&mut self, key: &Key, path: Path, _: usize, _: (MemoryType, Locator)) -> bool {
        if path == PATH {
            self.start_copy(key);
        }
        path == PATH
    }

    fn take_over(&mut self, key: &Key) {
        self.start_copy(key);
    }

    fn poll(&mut self, _: &mut GpuCopies, events: &mut Vec<Event>) -> bool {
        let (before, mut grants) = (events.len(), lock(&self.grants));
        for transfer in self.transfers.values_mut().filter(|transfer| transfer.is_copying) {
            let grant = grants.get(transfer.grant, self.time.now()).expect("it is being copied");
            if let Some(is_copied) = grant.outcomes[transfer.role as usize].take() {
                transfer.is_copying = false;
                events.push(if is_copied { Event::Finished } else { Event::Failed }(transfer.id));
            }
        }
        events.len() > before
    }

    fn is_busy(&self) -> bool {
        self.transfers.values().any(|transfer| transfer.is_copying)
    }

    fn peer_finished(&mut self, _: &Key) {}

    fn revoke_untouched(&mut self, Key(key): &Key) -> bool {
        let revoke = |grant: &mut Grant| {
            !grant.is_touched && !std::mem::replace(&mut grant.is_revoked, true)
        };
        self.with_grant(self.transfers[key].grant, revoke) == Some(true)
    }

    fn revoke(&mut self, Key(key): &Key) -> bool {
        let is_copying = self.with_grant(self.transfers[key].grant, |grant| {
            grant.is_revoked = true;
            grant.copy.is_some()
        });
        is_copying != Some(true) && self.transfers.remove(key).is_some()
    }
}

impl Drop for DoubleZeroCopy {
    /// The buffers may go next, so the device must let go of them.
    fn drop(&mut self) {
        for transfer in self.transfers.values() {
            self.with_grant(transfer.grant, |grant| {
                grant.is_revoked = true;
                if let Some(copy) = grant.copy.take() {
                    grant.outcomes[copy.started_by as usize] = Some(false);
                }
            });
        }
    }
}
