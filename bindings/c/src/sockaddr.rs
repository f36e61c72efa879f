//! Socket addresses, from C and back.

use std::net::SocketAddr;

use libc::sockaddr_storage;
use nix::sys::socket::{SockaddrLike, SockaddrStorage};

use crate::abi::ucs_sock_addr_t;
use crate::boundary::{INVALID, Result, refusal};

/// # Safety
/// The C contract.
pub(crate) unsafe fn import(given: ucs_sock_addr_t) -> Result<SocketAddr> {
    // SAFETY: the caller's promise. It checks for null, and for the length.
    let storage = unsafe { SockaddrStorage::from_raw(given.addr, Some(given.addrlen)) };
    let address = storage.and_then(|storage| {
        let v4 = storage.as_sockaddr_in().map(|&v4| SocketAddr::from(v4));
        v4.or(storage.as_sockaddr_in6().map(|&v6| v6.into()))
    });
    address.ok_or_else(|| refusal!(INVALID, "`sockaddr` must be an IPv4 or IPv6 address"))
}

pub(crate) fn export(address: SocketAddr) -> sockaddr_storage {
    let source = SockaddrStorage::from(address);
    // SAFETY: zeros are a valid storage, and it has room for any address.
    unsafe {
        let mut storage: sockaddr_storage = std::mem::zeroed();
        (&raw mut storage).cast::<u8>().copy_from(source.as_ptr().cast(), source.len() as usize);
        storage
    }
}
