//! What must hold of a listener's handshake, whatever is done to its messages.

use tagwire::bytemuck::{Pod, bytes_of_mut};
use tagwire::internals::uct::cm::handshake::{Challenge, Hello, Key, Proof, Terms, Transcript};

/// How many bytes of its input [`handshake`] uses.
pub const BYTES: usize = size_of::<Hello>() + size_of::<Challenge>() + size_of::<Proof>();

/// The input flips the bits of a hello, a challenge and a proof. Each passes only if it is unchanged,
/// and only under its own secret.
pub fn handshake(mut flips: &[u8]) {
    let (key, other) = (Key::new(b"secret"), Key::new(b""));
    let terms = Terms { client_id: 1, timeout_seconds: 30, takes_shm: 1, takes_tcp: 1 };
    let hello = Hello::new(&key, terms, [1; 16]);
    let listener = Transcript::answer(&key, hello, 30, [2; 16]).unwrap();

    let (heard, is_intact) = flip(hello, &mut flips);
    assert_eq!(Transcript::answer(&key, heard, 30, [2; 16]).is_some(), is_intact);
    assert!(Transcript::answer(&other, heard, 30, [2; 16]).is_none());

    let (heard, is_intact) = flip(listener.challenge(), &mut flips);
    assert_eq!(Transcript::check(&key, hello, heard).is_ok(), is_intact);
    assert!(Transcript::check(&other, hello, heard).is_err());

    let (heard, is_intact) = flip(listener.proof(), &mut flips);
    assert_eq!(listener.is_proved_by(&heard), is_intact);
    let replayed = Transcript::answer(&key, hello, 30, [3; 16]).unwrap();
    assert!(!replayed.is_proved_by(&heard));
}

/// Also gives whether the message is as it was.
fn flip<T: Pod>(mut message: T, flips: &mut &[u8]) -> (T, bool) {
    let ours = flips.split_off(..size_of::<T>().min(flips.len())).unwrap_or_default();
    for (byte, flip) in bytes_of_mut(&mut message).iter_mut().zip(ours) {
        *byte ^= flip;
    }
    (message, ours.iter().all(|&flip| flip == 0))
}
