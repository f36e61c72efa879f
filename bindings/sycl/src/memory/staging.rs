//! Host copies of device memory.

use crate::{Error, ErrorKind, Result};

/// Room for a host copy of device memory, which may well be larger than the host's.
pub(crate) fn staging<T>(length: usize) -> Result<Vec<T>> {
    let mut room = Vec::new();
    room.try_reserve_exact(length).map_err(|error| {
        Error::new(ErrorKind::Limit, format!("cannot make a host copy of a buffer: {error}"))
    })?;
    Ok(room)
}
