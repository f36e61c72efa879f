//! The key to a registered region.

use tagwire_ucs::memory::Span;
use tagwire_ucs::{Error, ErrorKind, Result};
use tagwire_uct::WIRE_VERSION;

use crate::wire::Access;

/// What a peer needs to reach one registered region, and nothing else.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RemoteKey {
    secret: u64,
    length: u64,
}

impl RemoteKey {
    /// The length of [`RemoteKey::to_bytes`].
    pub const LENGTH: usize = 20;
    const PREFIX: [u8; 4] = [b'T', b'K', WIRE_VERSION as u8, (WIRE_VERSION >> 8) as u8];

    /// The region's length in bytes.
    pub fn region_length(&self) -> u64 {
        self.length
    }

    /// The key as bytes, to be passed by any means.
    pub fn to_bytes(&self) -> [u8; Self::LENGTH] {
        let mut bytes = [0; Self::LENGTH];
        bytes[..4].copy_from_slice(&Self::PREFIX);
        bytes[4..12].copy_from_slice(&self.secret.to_le_bytes());
        bytes[12..].copy_from_slice(&self.length.to_le_bytes());
        bytes
    }

    /// Reads what [`RemoteKey::to_bytes`] wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let mut bytes = Span::new(bytes);
        match (bytes.read::<[u8; 4]>(), bytes.read(), bytes.read()) {
            (Some(Self::PREFIX), Some(secret), Some(length)) => {
                Ok(Self { secret: u64::from_le_bytes(secret), length: u64::from_le_bytes(length) })
            }
            _ => Err(Error::invalid(format!(
                "this is not a remote key of Tagwire's wire version {WIRE_VERSION}"
            ))),
        }
    }

    pub(super) fn random(length: usize) -> Result<Self> {
        Ok(Self { secret: u64::from_le_bytes(tagwire_uct::random()?), length: length as u64 })
    }

    pub(super) fn secret(&self) -> u64 {
        self.secret
    }

    pub(crate) fn access(&self, offset: u64, length: usize) -> Result<Access> {
        if offset.checked_add(length as u64).is_none_or(|end| end > self.length) {
            let message = format!(
                "{length} bytes at offset {offset} lie outside a region of {} bytes",
                self.length
            );
            return Err(Error::new(ErrorKind::AccessDenied, message));
        }
        Ok(Access { key: self.secret, offset, length })
    }
}

impl std::fmt::Debug for RemoteKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RemoteKey").field("region_length", &self.length).finish_non_exhaustive()
    }
}
