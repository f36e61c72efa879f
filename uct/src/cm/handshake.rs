//! The messages by which a caller and a listener prove that they share a secret. It has no I/O.
//!
//! The caller sends a [`Hello`], the listener a [`Challenge`], and the caller its [`Proof`]. The
//! listener's verdict follows when its program has decided. A listener that is open to all has
//! the empty secret.

use bytemuck::{Pod, Zeroable, bytes_of};
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::{Address, WIRE_VERSION, WorkerId};

const MAGIC: [u8; 2] = *b"TL";

/// A secret, as both sides sign with it.
#[derive(Clone)]
pub struct Key([u8; 32]);

/// What the caller says of itself.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Terms {
    /// A number of its program's choice. It proves nothing.
    pub client_id: u64,
    /// Its link time-out, or zero if its kernel sends no keep-alive probes.
    pub timeout_seconds: u32,
    /// Whether it takes shared memory, unless zero.
    pub takes_shm: u16,
    /// Whether it takes TCP, unless zero. See also [`Terms::UPGRADED_TCP`].
    pub takes_tcp: u16,
}

impl Terms {
    /// The `takes_tcp` of a caller that asks for an [upgrade](crate::transport::Transport::upgrade).
    pub const UPGRADED_TCP: u16 = 2;
}

/// The caller's first message. It is signed, so that a listener signs nothing for a stranger, who
/// could test guesses at the secret against that.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Hello {
    version: Version,
    reserved: u32,
    terms: Terms,
    nonce: [u8; 16],
    signature: [u8; 16],
}

/// The listener's answer. One that turns the caller away is all zeros after its version.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Challenge {
    version: Version,
    timeout_seconds: u32,
    nonce: [u8; 16],
    proof: Proof,
}

/// What shows that its sender knows the secret, and has seen both nonces.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Proof([u8; 32]);

/// The listener's last message, which is one byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// Frames follow on this connection.
    Tcp,
    /// The memory is waiting at the caller's [door](Transcript::door).
    Shm,
    Rejected,
    NoTransport,
    /// As `Tcp`, from a worker that asks for an upgrade.
    UpgradedTcp,
}

/// Why a caller gives up at the challenge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mismatch {
    /// What answered is no Tagwire listener.
    Protocol,
    /// It has this wire version.
    Version(u16),
    /// It has another secret.
    Secret,
}

/// A hello and a challenge that both sides have seen, and that bear the same key's signatures.
pub struct Transcript {
    key: Key,
    hello: Hello,
    challenge: Challenge,
}

#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
struct Version([u8; 2], u16);

/// What a signature is for. That is signed too, so that none can stand for another.
#[derive(Clone, Copy)]
enum Purpose {
    Hello,
    Listener,
    Caller,
    Door,
}

impl Key {
    /// The key for a secret of any length.
    pub fn new(secret: &[u8]) -> Self {
        Self(Sha256::digest(secret).into())
    }

    fn sign(&self, purpose: Purpose, hello: &Hello, challenge: &Challenge) -> [u8; 32] {
        let mut key = hmac::digest::Key::<Hmac<Sha256>>::default();
        key[..self.0.len()].copy_from_slice(&self.0);
        let signed = <Hmac<Sha256> as KeyInit>::new(&key)
            .chain_update([purpose as u8])
            .chain_update(bytes_of(&Hello { signature: [0; 16], ..*hello }))
            .chain_update(bytes_of(&Challenge { proof: Proof::zeroed(), ..*challenge }));
        signed.finalize().into_bytes().into()
    }
}

impl Hello {
    /// A signed hello. The `nonce` must be random.
    pub fn new(key: &Key, terms: Terms, nonce: [u8; 16]) -> Self {
        let unsigned = Self { version: Version::OURS, terms, nonce, ..Self::zeroed() };
        Self { signature: unsigned.signature_by(key), ..unsigned }
    }

    /// What the caller says of itself.
    pub fn terms(&self) -> Terms {
        self.terms
    }

    fn signature_by(&self, key: &Key) -> [u8; 16] {
        let signature = key.sign(Purpose::Hello, self, &Challenge::zeroed());
        std::array::from_fn(|index| signature[index])
    }
}

impl Challenge {
    /// The answer to a hello that [`Transcript::answer`] does not take.
    pub(super) fn refusal() -> Self {
        Self { version: Version::OURS, ..Self::zeroed() }
    }
}

impl Transcript {
    /// The listener's step, with a random `nonce`. Gives nothing unless the hello bears our signature.
    pub fn answer(key: &Key, hello: Hello, timeout_seconds: u32, nonce: [u8; 16]) -> Option<Self> {
        let is_signed = bool::from(hello.signature.ct_eq(&hello.signature_by(key)));
        if hello.version != Version::OURS || !is_signed {
            return None;
        }
        let mut challenge = Challenge { timeout_seconds, nonce, ..Challenge::refusal() };
        challenge.proof = Proof(key.sign(Purpose::Listener, &hello, &challenge));
        Some(Self { key: key.clone(), hello, challenge })
    }

    /// The caller's step.
    pub fn check(key: &Key, hello: Hello, challenge: Challenge) -> Result<Self, Mismatch> {
        match challenge.version {
            Version::OURS => {}
            Version(MAGIC, version) => return Err(Mismatch::Version(version)),
            _ => return Err(Mismatch::Protocol),
        }
        let is_signed = challenge.proof.0.ct_eq(&key.sign(Purpose::Listener, &hello, &challenge));
        let transcript = Self { key: key.clone(), hello, challenge };
        if is_signed.into() { Ok(transcript) } else { Err(Mismatch::Secret) }
    }

    /// What the listener sends.
    pub fn challenge(&self) -> Challenge {
        self.challenge
    }

    /// What the caller then owes.
    pub fn proof(&self) -> Proof {
        Proof(self.key.sign(Purpose::Caller, &self.hello, &self.challenge))
    }

    /// Whether `proof` is that.
    pub fn is_proved_by(&self, proof: &Proof) -> bool {
        proof.0.ct_eq(&self.proof().0).into()
    }

    pub(super) fn terms(&self) -> Terms {
        self.hello.terms
    }

    pub(super) fn listeners_timeout_seconds(&self) -> u32 {
        self.challenge.timeout_seconds
    }

    /// An address, good for this connection alone, at which the caller waits for shared memory.
    /// Neither side can choose it, so neither can aim the other at a third worker.
    pub(super) fn door(&self) -> Address {
        let bits = self.key.sign(Purpose::Door, &self.hello, &self.challenge);
        let id = WorkerId::from_noise(std::array::from_fn(|index| bits[index]));
        Address::with_secret(id, std::array::from_fn(|index| bits[16 + index]))
    }
}

impl Verdict {
    pub(super) fn decode(byte: u8) -> Option<Self> {
        let all = [Self::Tcp, Self::Shm, Self::Rejected, Self::NoTransport, Self::UpgradedTcp];
        all.get(usize::from(byte)).copied()
    }
}

impl Version {
    const OURS: Self = Self(MAGIC, WIRE_VERSION);
}
