//! Registered memory, and the keys that name it by the owner's addresses.

use std::ffi::c_uint;

use tagwire::RemoteKey;
use tagwire::engine::{EndpointId, Engine, MappedRegion, Registration, Shortcut};
use tagwire::memory::{self, MemoryType, Region};

use crate::abi::*;
use crate::boundary::{Failure, Handle, INVALID, Result, explain, refusal};
use crate::gpu;

const DENIED: Failure = Failure(UCS_ERR_INVALID_ADDR);

/// Memory that is open to one-sided access.
pub(crate) struct Mapping {
    registration: Registration,
    pub(crate) address: *mut u8,
    pub(crate) length: usize,
    pub(crate) memory: MemoryType,
    rights: c_uint,
}

impl Handle for ucp_mem {
    type Object = Mapping;
}

/// What reaches one registered region of a peer.
pub(crate) struct Key {
    key: RemoteKey,
    /// Where the region starts in its owner's address space.
    base: u64,
    rights: c_uint,
    /// The region in our own address space, if we have mapped it.
    mapped: Option<MappedRegion>,
    /// With the endpoint that it is for. It takes no lock, so a worker that needs one gets none.
    shortcut: Option<(ucp_ep_h, Shortcut)>,
}

impl Handle for ucp_rkey {
    type Object = Key;
}

impl Mapping {
    /// Registers the client's memory. `rights` are `UCP_MEM_MAP_PROT_*` bits.
    pub(crate) fn new(context: &tagwire::Context, region: Region, rights: c_uint) -> Result<Self> {
        Ok(Self::of(context.register(gpu::settled(region)?)?, region, rights))
    }

    /// Registers memory that we have allocated, and frees it when it is unmapped.
    pub(crate) fn owning(
        context: &tagwire::Context,
        allocation: memory::Allocation,
        rights: c_uint,
    ) -> Result<Self> {
        // SAFETY: the registration keeps the allocation for as long as the mapping lives.
        let (region, memory) = (unsafe { allocation.region() }, allocation.memory_type());
        gpu::settled(region)?;
        Ok(Self { memory, ..Self::of(context.register_allocation(allocation)?, region, rights) })
    }

    fn of(registration: Registration, region: Region, rights: c_uint) -> Self {
        Self {
            registration,
            address: if region.is_empty() { std::ptr::null_mut() } else { region.as_ptr() },
            length: region.len(),
            memory: region.memory_type(),
            rights,
        }
    }

    /// Whether the `length` bytes at `start` are all inside.
    pub(crate) fn contains(&self, start: usize, length: usize) -> bool {
        let end = start.checked_sub(self.address.addr()).and_then(|it| it.checked_add(length));
        end.is_some_and(|end| end <= self.length)
    }

    pub(crate) fn key(&self) -> Key {
        Key {
            key: self.registration.key(),
            base: self.address.addr() as u64,
            rights: self.rights,
            mapped: None,
            shortcut: None,
        }
    }
}

impl Key {
    pub(crate) const LENGTH: usize = RemoteKey::LENGTH + 12;

    pub(crate) fn to_bytes(&self) -> [u8; Self::LENGTH] {
        let bytes =
            [&self.key.to_bytes()[..], &self.base.to_le_bytes(), &self.rights.to_le_bytes()]
                .concat();
        std::array::from_fn(|index| bytes[index])
    }

    pub(crate) fn from_bytes(bytes: &[u8; Self::LENGTH]) -> Result<Self> {
        let (key, rest) = bytes.split_at(RemoteKey::LENGTH);
        let (base, rights) = rest.first_chunk().zip(rest.last_chunk()).ok_or(INVALID)?;
        let key = RemoteKey::from_bytes(key).map_err(explain)?;
        Ok(Self {
            key,
            base: u64::from_le_bytes(*base),
            rights: c_uint::from_le_bytes(*rights),
            mapped: None,
            shortcut: None,
        })
    }

    /// Maps the region, if it can be.
    pub(crate) fn mapped_by(self, engine: &mut Engine, peer: EndpointId) -> Self {
        Self { mapped: engine.map(peer, &self.key), ..self }
    }

    /// Adds a shortcut for accesses through `ep`, if the mapped region allows one.
    pub(crate) fn with_shortcut(self, engine: &mut Engine, ep: ucp_ep_h, peer: EndpointId) -> Self {
        Self { shortcut: engine.shortcut(peer, &self.key).map(|shortcut| (ep, shortcut)), ..self }
    }

    #[inline(always)]
    pub(crate) fn shortcut(&self, ep: ucp_ep_h) -> Option<&Shortcut> {
        self.shortcut.as_ref().filter(|(owner, _)| *owner == ep).map(|(_, shortcut)| shortcut)
    }

    /// Where the owner's `address` is in our mapping.
    pub(crate) fn pointer_to(&self, address: u64) -> Result<*mut u8> {
        // SAFETY: the client may use the pointer only while it keeps the key, and so the mapping.
        let region = unsafe { self.mapped.as_ref().ok_or(Failure(UCS_ERR_UNREACHABLE))?.region() };
        let byte = region.part(address.wrapping_sub(self.base) as usize, 1);
        byte.map(Region::as_ptr).ok_or(DENIED)
    }

    /// The offset of the owner's `address`, if the mapping grants `rights`. It may lie outside.
    #[inline(always)]
    pub(crate) fn offset_of(&self, address: u64, rights: c_uint) -> Option<u64> {
        (self.rights & rights == rights).then_some(address.wrapping_sub(self.base))
    }

    /// The engine's key and offset for the owner's `address`, if the mapping grants `rights`.
    #[inline(always)]
    pub(crate) fn locate(&self, address: u64, rights: c_uint) -> Result<(&RemoteKey, u64)> {
        if self.rights & rights != rights {
            return Err(refusal!(DENIED, "the `prot` of the peer's region forbids this access"));
        }
        Ok((&self.key, address.checked_sub(self.base).ok_or(DENIED)?))
    }
}
