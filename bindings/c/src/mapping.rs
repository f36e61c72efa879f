//! Registered memory, and the keys that name it by the owner's addresses.

use std::ffi::c_uint;

use tagwire::RemoteKey;
use tagwire::engine::Registration;
use tagwire::memory::{self, MemoryType, Region};

use crate::abi::*;
use crate::boundary::{Failure, Handle, INVALID, Result, explain, refusal};
use crate::gpu;

/// Memory that is open to one-sided access.
pub(crate) struct Mapping {
    /// First, so that peers are shut out before the memory goes.
    registration: Registration,
    _allocation: Option<memory::Allocation>,
    pub(crate) address: *mut u8,
    pub(crate) length: usize,
    pub(crate) memory: MemoryType,
    rights: c_uint,
}

impl Handle for ucp_mem {
    type Object = Mapping;
}

/// What reaches one registered region of a peer.
#[derive(Clone, Copy)]
pub(crate) struct Key {
    key: RemoteKey,
    /// Where the region starts in its owner's address space.
    base: u64,
    rights: c_uint,
}

impl Handle for ucp_rkey {
    type Object = Key;
}

impl Mapping {
    /// Registers the client's memory. `rights` are `UCP_MEM_MAP_PROT_*` bits.
    pub(crate) fn new(context: &tagwire::Context, region: Region, rights: c_uint) -> Result<Self> {
        Ok(Self {
            registration: context.register(gpu::settled(region)?)?,
            _allocation: None,
            address: if region.is_empty() { std::ptr::null_mut() } else { region.as_ptr() },
            length: region.len(),
            memory: region.memory_type(),
            rights,
        })
    }

    /// Allocates memory and registers it.
    pub(crate) fn allocate(
        context: &tagwire::Context,
        memory: MemoryType,
        length: usize,
        rights: c_uint,
    ) -> Result<Self> {
        let allocation = memory::Allocation::new(memory, length).map_err(explain)?;
        // SAFETY: the mapping keeps the allocation for longer than the registration.
        let region = unsafe { allocation.region() };
        Ok(Self { _allocation: Some(allocation), memory, ..Self::new(context, region, rights)? })
    }

    /// Whether the `length` bytes at `start` are all inside.
    pub(crate) fn contains(&self, start: usize, length: usize) -> bool {
        let end = start.checked_sub(self.address.addr()).and_then(|it| it.checked_add(length));
        end.is_some_and(|end| end <= self.length)
    }

    pub(crate) fn key(&self) -> Key {
        Key { key: self.registration.key(), base: self.address.addr() as u64, rights: self.rights }
    }
}

impl Key {
    pub(crate) const LENGTH: usize = RemoteKey::LENGTH + 12;

    pub(crate) fn to_bytes(self) -> [u8; Self::LENGTH] {
        let bytes =
            [&self.key.to_bytes()[..], &self.base.to_le_bytes(), &self.rights.to_le_bytes()]
                .concat();
        std::array::from_fn(|index| bytes[index])
    }

    pub(crate) fn from_bytes(bytes: &[u8; Self::LENGTH]) -> Result<Self> {
        let (key, rest) = bytes.split_at(RemoteKey::LENGTH);
        let (base, rights) = rest.first_chunk().zip(rest.last_chunk()).ok_or(INVALID)?;
        let key = RemoteKey::from_bytes(key).map_err(explain)?;
        Ok(Self { key, base: u64::from_le_bytes(*base), rights: c_uint::from_le_bytes(*rights) })
    }

    /// The engine's key and offset for the owner's `address`, if the mapping grants `rights`.
    pub(crate) fn locate(&self, address: u64, rights: c_uint) -> Result<(RemoteKey, u64)> {
        const DENIED: Failure = Failure(UCS_ERR_INVALID_ADDR);
        if self.rights & rights != rights {
            return Err(refusal!(DENIED, "the `prot` of the peer's region forbids this access"));
        }
        Ok((self.key, address.checked_sub(self.base).ok_or(DENIED)?))
    }
}
