//! The names of the transports, and sets of them.

use std::fmt;
use std::str::FromStr;

use super::values::{list, parse_name};
use crate::{Error, Result};

/// Declares [`Transport`], so that each name is written once.
macro_rules! transports {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// A way to move bytes that a setting can turn off.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Transport {
            $($(#[$doc])* $variant,)*
        }

        impl Transport {
            /// Every transport.
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$variant),*];

            /// The name in `TAGWIRE_TLS`.
            pub fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }
        }
    };
}

transports! {
    /// From a worker to itself, and plain copies between the workers of one process.
    Loopback = "self",
    /// Rings in memory shared between the processes of one host.
    Shm = "shm",
    /// Direct copies between the host memory of two processes that share a ring.
    Cma = "cma",
    /// TCP over IPv4 or IPv6.
    Tcp = "tcp",
    /// Direct copies between the GPU memory of two processes that share a ring.
    GpuIpc = "gpu-ipc",
    /// Loads and stores in host memory that Tagwire allocated for a process that shares a ring.
    Mapped = "mapped",
    /// InfiniBand or RoCE, for links that TCP has opened. It is off unless it is named.
    Rdma = "rdma",
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A set of transports, parsed from text such as `all`, `shm,cma`, `^tcp` or `all,rdma`.
///
/// A set that has `rdma` has `tcp` too, over which its links open.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Transports(u8);

impl Transports {
    /// What `all` means: every transport but `rdma`.
    pub const ALL: Self = Self(((1 << Transport::ALL.len()) - 1) & !(1 << Transport::Rdma as u8));

    /// Whether `transport` is in the set.
    pub fn contains(self, transport: Transport) -> bool {
        self.0 & (1 << transport as u8) != 0
    }

    /// The transports in the set.
    pub fn iter(self) -> impl Iterator<Item = Transport> {
        Transport::ALL.into_iter().filter(move |&transport| self.contains(transport))
    }

    /// Whether one of them takes over links that TCP has opened.
    pub fn upgrades_tcp(self) -> bool {
        self.contains(Transport::Rdma)
    }
}

impl FromIterator<Transport> for Transports {
    fn from_iter<I: IntoIterator<Item = Transport>>(transports: I) -> Self {
        let set = Self(transports.into_iter().fold(0, |set, it| set | (1 << it as u8)));
        Self(set.0 | u8::from(set.upgrades_tcp()) << Transport::Tcp as u8)
    }
}

impl FromStr for Transports {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Some(excluded) = text.trim().strip_prefix('^') {
            let excluded = named(excluded)?;
            return Ok(Self::ALL.iter().filter(|it| !excluded.contains(it)).collect());
        }
        named(text).map(Self::from_iter)
    }
}

fn named(text: &str) -> Result<Vec<Transport>> {
    let mut transports = Vec::new();
    for name in list(text) {
        if name.eq_ignore_ascii_case("all") {
            transports.extend(Transports::ALL.iter());
        } else {
            transports.push(parse_name(name, "transport", &Transport::ALL, Transport::name)?);
        }
    }
    Ok(transports)
}

impl fmt::Display for Transports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.iter().map(Transport::name).collect::<Vec<_>>().join(","))
    }
}

impl fmt::Debug for Transports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
