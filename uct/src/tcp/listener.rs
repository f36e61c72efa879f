//! Choosing the addresses on which a worker listens.

use std::io;
use std::net::{IpAddr, SocketAddr};

use mio::net::TcpListener;
use nix::net::if_::InterfaceFlags;
use socket2::{Domain, Socket, Type};
use tagwire_ucs::sys::socket;
use tagwire_ucs::{Error, ErrorKind, Result};

use crate::Address;

/// The interfaces and addresses that `devices` selects.
///
/// With no names that is every interface that is up, and loopback only if there is no other.
pub fn local_addresses(devices: &[String]) -> Result<Vec<(String, IpAddr)>> {
    let interfaces = nix::ifaddrs::getifaddrs()
        .map_err(|error| Error::system("list network interfaces", error))?;
    let mut found: Vec<(String, IpAddr)> = interfaces
        .filter(|interface| interface.flags.contains(InterfaceFlags::IFF_UP))
        .filter_map(|interface| {
            let address = interface.address?;
            let v4 = address.as_sockaddr_in().map(|v4| IpAddr::from(v4.ip()));
            // A link-local address means nothing without a scope, which does not travel.
            let v6 = address
                .as_sockaddr_in6()
                .map(|v6| v6.ip())
                .filter(|ip| !ip.is_unicast_link_local());
            Some((interface.interface_name, v4.or(v6.map(IpAddr::from))?))
        })
        .collect();
    let is = |name: &str, device: &String| device.eq_ignore_ascii_case(name);
    if let Some(unknown) =
        devices.iter().find(|device| !found.iter().any(|(name, _)| is(name, device)))
    {
        let mut valid: Vec<&str> = found.iter().map(|(name, _)| name.as_str()).collect();
        valid.sort_unstable();
        valid.dedup();
        return Err(Error::invalid(format!(
            "TAGWIRE_NET_DEVICES: `{unknown}` is not an interface that is up and has an address; use one of all, {}",
            valid.join(", ")
        )));
    }
    if !devices.is_empty() {
        found.retain(|(name, _)| devices.iter().any(|device| is(name, device)));
    } else if found.iter().any(|(_, ip)| !ip.is_loopback()) {
        found.retain(|(_, ip)| !ip.is_loopback());
    }
    found.truncate(Address::MAX_SOCKETS);
    Ok(found)
}

/// Fails if not one of the addresses can be listened on.
pub(super) fn listen(devices: &[String]) -> Result<Vec<(TcpListener, SocketAddr)>> {
    let (mut listeners, mut failure) = (Vec::new(), None);
    for (_, ip) in local_addresses(devices)? {
        match listen_on(SocketAddr::new(ip, 0))
            .map_err(|error| Error::system("listen on TCP", error))
        {
            Ok(listener) => listeners.push(listener),
            Err(error) if error.kind() == ErrorKind::Limit => return Err(error),
            // An IPv6 address cannot be bound while it is tentative. The others serve.
            Err(error) => failure = Some(error),
        }
    }
    failure.filter(|_| listeners.is_empty()).map_or(Ok(listeners), Err)
}

/// Also gives the address, with the port that the kernel chose if `address` has none.
pub(crate) fn listen_on(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    if address.port() != 0 {
        // A server that restarts must not wait for its old connections to time out.
        socket.set_reuse_address(true)?;
    }
    socket.bind(&address.into())?;
    // Every rank of a job may call before we first make progress.
    socket.listen(i32::MAX)?;
    let listener = TcpListener::from_std(socket.into());
    // The kernel would take in callers that we could never reach.
    match listener.accept() {
        Err(error) if socket::is_refusal(&error) => Err(error),
        _ => listener.local_addr().map(|address| (listener, address)),
    }
}
