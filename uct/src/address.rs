//! Who a worker is and how to reach it, as bytes and as text.

use std::fmt;
use std::net::{Ipv6Addr, SocketAddr};
use std::num::NonZeroU64;
use std::str::FromStr;

use tagwire_ucs::memory::Span;
use tagwire_ucs::{Error, Result};

/// The version of the address format and of everything that workers send each other.
pub const WIRE_VERSION: u16 = 2;

const MAGIC: [u8; 2] = *b"TW";
const TEXT_PREFIX: &str = "tagwire:";
const FIXED_LENGTH: usize = Address::PREFIX_LENGTH + 8 + 16;
const SOCKET_LENGTH: usize = 16 + 2;

/// What a peer must know to be let in.
pub(crate) type Secret = [u8; 16];

/// Whether a worker takes shared-memory links.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shm {
    Off,
    On,
    /// Its settings allow them, but its system does not.
    Refused,
}

impl Shm {
    const ALL: [Self; 3] = [Self::Off, Self::On, Self::Refused];
}

/// The identity of a worker: random, and the same in every process.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkerId(NonZeroU64);

impl WorkerId {
    pub(crate) const FIRST: Self = Self(NonZeroU64::MIN);
    pub(crate) const LAST: Self = Self(NonZeroU64::MAX);

    /// The identity with these bits, unless they are zero.
    pub const fn from_bits(bits: u64) -> Option<Self> {
        match NonZeroU64::new(bits) {
            Some(bits) => Some(Self(bits)),
            None => None,
        }
    }

    /// The identity as a number, which is never zero.
    #[inline]
    pub fn to_bits(self) -> u64 {
        self.0.get()
    }

    pub(crate) fn random() -> Result<Self> {
        random().map(Self::from_noise)
    }

    pub(crate) fn from_noise(bytes: [u8; 8]) -> Self {
        Self(NonZeroU64::MIN | u64::from_le_bytes(bytes))
    }
}

impl fmt::Display for WorkerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl fmt::Debug for WorkerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "WorkerId({self})")
    }
}

/// All that is needed to connect to a worker, from its own host or any other.
///
/// Pass it by any means, as [bytes](Self::to_bytes) or as text. It holds the worker's secret:
/// whoever has it can send to that worker.
#[derive(Clone, PartialEq, Eq)]
pub struct Address {
    id: WorkerId,
    pub(crate) secret: Secret,
    pub(crate) shm: Shm,
    pub(crate) sockets: Vec<SocketAddr>,
}

impl Address {
    /// The most TCP sockets that one address lists.
    pub const MAX_SOCKETS: usize = 32;
    /// How many leading bytes [`Address::encoded_length`] needs.
    pub const PREFIX_LENGTH: usize = 6;

    /// The worker that this address reaches.
    pub fn id(&self) -> WorkerId {
        self.id
    }

    /// The TCP sockets on which the worker listens.
    pub fn sockets(&self) -> &[SocketAddr] {
        &self.sockets
    }

    /// The same worker, reached only over TCP at `sockets`: through a tunnel, for example.
    pub fn via(&self, sockets: &[SocketAddr]) -> Result<Self> {
        if sockets.len() > Self::MAX_SOCKETS {
            return Err(Error::invalid(format!(
                "an address lists at most {} sockets",
                Self::MAX_SOCKETS
            )));
        }
        Ok(Self { shm: Shm::Off, sockets: sockets.to_vec(), ..*self })
    }

    /// The address as bytes, which carry their own length.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.extend(WIRE_VERSION.to_le_bytes());
        bytes.extend([self.shm as u8, self.sockets.len() as u8]);
        bytes.extend(self.id.to_bits().to_le_bytes());
        bytes.extend(self.secret);
        for socket in &self.sockets {
            bytes.extend(match socket {
                SocketAddr::V4(socket) => socket.ip().to_ipv6_mapped().octets(),
                SocketAddr::V6(socket) => socket.ip().octets(),
            });
            bytes.extend(socket.port().to_le_bytes());
        }
        bytes
    }

    /// Reads what [`Address::to_bytes`] wrote. Padding after it is ignored.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let cut_short =
            || Error::invalid(format!("the address is cut short at {} bytes", bytes.len()));
        let prefix = bytes.first_chunk().ok_or_else(cut_short)?;
        let whole = bytes.get(..Self::encoded_length(prefix)?).ok_or_else(cut_short)?;
        let mut rest = Span::new(&whole[Self::PREFIX_LENGTH..]);
        let (id, secret) = rest.read().zip(rest.read()).ok_or_else(cut_short)?;
        let id = WorkerId::from_bits(u64::from_le_bytes(id)).ok_or_else(not_an_address)?;
        let sockets = std::iter::from_fn(|| {
            let ip = Ipv6Addr::from(rest.read::<[u8; 16]>()?).to_canonical();
            Some(SocketAddr::new(ip, u16::from_le_bytes(rest.read()?)))
        });
        Ok(Self { id, secret, shm: Shm::ALL[usize::from(prefix[4])], sockets: sockets.collect() })
    }

    /// The length of the address that starts with `prefix`.
    pub fn encoded_length(prefix: &[u8; Self::PREFIX_LENGTH]) -> Result<usize> {
        let version = u16::from_le_bytes([prefix[2], prefix[3]]);
        if prefix[..2] == MAGIC && version != WIRE_VERSION {
            return Err(Error::invalid(format!(
                "the address has wire version {version} and this library has {WIRE_VERSION}; \
                 use one Tagwire release in every process"
            )));
        }
        let sockets = usize::from(prefix[5]);
        if prefix[..2] != MAGIC
            || usize::from(prefix[4]) >= Shm::ALL.len()
            || sockets > Self::MAX_SOCKETS
        {
            return Err(not_an_address());
        }
        Ok(FIXED_LENGTH + sockets * SOCKET_LENGTH)
    }

    /// The worker `id` with a fresh secret, listening nowhere.
    pub(crate) fn new(id: WorkerId) -> Result<Self> {
        Ok(Self::with_secret(id, random()?))
    }

    pub(crate) fn with_secret(id: WorkerId, secret: Secret) -> Self {
        Self { id, secret, shm: Shm::Off, sockets: Vec::new() }
    }
}

/// Bytes that nobody can guess.
pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| Error::system("get random bytes", error))?;
    Ok(bytes)
}

fn not_an_address() -> Error {
    Error::invalid("this is not a Tagwire address")
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{TEXT_PREFIX}{}", hex::encode(self.to_bytes()))
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (prefix, digits) =
            text.trim().split_at_checked(TEXT_PREFIX.len()).ok_or_else(not_an_address)?;
        let longest = 2 * (FIXED_LENGTH + Self::MAX_SOCKETS * SOCKET_LENGTH);
        if !prefix.eq_ignore_ascii_case(TEXT_PREFIX) || digits.len() > longest {
            return Err(not_an_address());
        }
        let bytes = hex::decode(digits)
            .map_err(|error| Error::invalid(format!("the address is damaged: {error}")))?;
        Self::from_bytes(&bytes)
    }
}

impl fmt::Debug for Address {
    /// Leaves out the secret, since this form ends up in logs.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Address");
        fields
            .field("id", &self.id)
            .field("shm", &self.shm)
            .field("tcp", &self.sockets)
            .finish_non_exhaustive()
    }
}

impl From<&Address> for WorkerId {
    fn from(address: &Address) -> Self {
        address.id
    }
}
