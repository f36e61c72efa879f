//! The key to a registered region.

use tagwire_ucs::memory::Span;
use tagwire_ucs::sys::FileId;
use tagwire_ucs::{Error, ErrorKind, Result};
use tagwire_uct::WIRE_VERSION;
use tagwire_uct::direct::RegionId;

use crate::wire::Access;

/// What a peer needs to access one [`Window`](crate::Window), and no other memory: UCX's `rkey`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RemoteKey {
    id: RegionId,
    length: u64,
}

impl RemoteKey {
    /// The length of [`RemoteKey::to_bytes`].
    pub const LENGTH: usize = 32;
    const PREFIX: [u8; 4] = [b'T', b'K', WIRE_VERSION as u8, (WIRE_VERSION >> 8) as u8];

    /// The region's length in bytes.
    pub fn region_length(&self) -> u64 {
        self.length
    }

    /// The key as bytes, to be passed by any means.
    pub fn to_bytes(&self) -> [u8; Self::LENGTH] {
        let mut bytes = [0; Self::LENGTH];
        bytes[..4].copy_from_slice(&Self::PREFIX);
        bytes[4..12].copy_from_slice(&self.id.secret.to_le_bytes());
        bytes[12..20].copy_from_slice(&self.length.to_le_bytes());
        // Only peers on this host use these two, so their byte order is ours.
        bytes[20..28].copy_from_slice(bytemuck::bytes_of(&self.id.directory));
        bytes[28..].copy_from_slice(&self.id.slot.to_ne_bytes());
        bytes
    }

    /// Reads what [`RemoteKey::to_bytes`] wrote. It fails as [`InvalidInput`](ErrorKind::InvalidInput)
    /// if the bytes are not a key of this wire version.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let mut bytes = Span::new(bytes);
        let mut read = || {
            bytes.read().filter(|prefix: &[u8; 4]| *prefix == Self::PREFIX)?;
            let [secret, length] = bytes.read::<[[u8; 8]; 2]>()?.map(u64::from_le_bytes);
            let id = RegionId { secret, directory: bytes.read()?, slot: bytes.read()? };
            Some(Self { id, length })
        };
        read().ok_or_else(|| {
            Error::invalid(format!(
                "this is not a remote key of Tagwire's wire version {WIRE_VERSION}"
            ))
        })
    }

    /// A key for a new region, which is in no directory yet.
    pub(super) fn random(length: usize) -> Result<Self> {
        let secret = u64::from_le_bytes(tagwire_uct::random()?).max(RegionId::LEAST_SECRET);
        Ok(Self {
            id: RegionId { directory: FileId::NONE, slot: 0, secret },
            length: length as u64,
        })
    }

    pub(super) fn listed_as(self, id: RegionId) -> Self {
        Self { id, ..self }
    }

    #[inline(always)]
    pub(super) fn id(&self) -> &RegionId {
        &self.id
    }

    /// Whether `length` bytes at `offset` lie inside the region.
    #[inline]
    pub(crate) fn covers(&self, offset: u64, length: usize) -> bool {
        offset.checked_add(length as u64).is_some_and(|end| end <= self.length)
    }

    #[inline]
    pub(crate) fn access(&self, offset: u64, length: usize) -> Result<Access> {
        if !self.covers(offset, length) {
            let message = format!(
                "{length} bytes at offset {offset} lie outside a region of {} bytes",
                self.length
            );
            return Err(Error::new(ErrorKind::AccessDenied, message));
        }
        Ok(Access { key: self.id.secret, offset, length })
    }
}

impl std::fmt::Debug for RemoteKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RemoteKey").field("region_length", &self.length).finish_non_exhaustive()
    }
}
