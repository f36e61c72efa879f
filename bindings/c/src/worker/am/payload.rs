//! A matched message's payload, which is here or still with its sender.

use std::ffi::c_void;

use tagwire::engine::{Buffer, ClaimId, Engine, Outcome, Quick, Started, Token};
use tagwire::memory::{Region, Span};
use tagwire::{Envelope, Match, MemoryType, WorkerId};

use crate::boundary::{Failure, INVALID, NO_MEMORY, Result, WOULD_BLOCK};
use crate::gpu;

const LARGEST_SPARE: usize = 64 << 10;

pub(crate) struct Payload {
    /// Always allocated, so that its address names the payload.
    storage: Vec<u8>,
    /// Where the bytes start, aligned.
    start: usize,
    envelope: Envelope,
    /// Set while the bytes are with the sender.
    claim: Option<ClaimId>,
}

impl Payload {
    pub(super) fn new(
        engine: &mut Engine,
        claim: ClaimId,
        envelope: Envelope,
        alignment: usize,
    ) -> Self {
        let bytes = engine.take_claimed(claim);
        let claim = bytes.is_none().then_some(claim);
        Self::aligned(bytes.unwrap_or_default(), claim, envelope, alignment)
    }

    /// The payload in `storage`, or else behind `claim`. `alignment` is a power of two.
    #[inline(always)]
    pub(super) fn aligned(
        mut storage: Vec<u8>,
        claim: Option<ClaimId>,
        envelope: Envelope,
        alignment: usize,
    ) -> Self {
        #[inline(never)]
        fn align(mut storage: Vec<u8>, alignment: usize) -> (Vec<u8>, usize) {
            storage.reserve_exact(alignment);
            let start = storage.as_ptr().align_offset(alignment);
            storage.splice(..0, std::iter::repeat_n(0, start));
            (storage, start)
        }
        let mut start = 0;
        if storage.capacity() == 0 || storage.as_ptr().addr() & (alignment - 1) != 0 {
            (storage, start) = align(storage, alignment);
        }
        Self { storage, start, envelope, claim }
    }

    /// Its storage, if that is small enough to keep for another.
    #[inline(always)]
    pub(super) fn into_spare(self) -> Vec<u8> {
        if self.storage.capacity() <= LARGEST_SPARE { self.storage } else { Vec::new() }
    }

    /// Ends a claim if its bytes are here. Otherwise the claim stays.
    pub(crate) fn take(engine: &mut Engine, claim: ClaimId) -> Result<Self> {
        let envelope = engine.claimed(claim)?;
        let storage = engine.take_claimed(claim).ok_or(WOULD_BLOCK)?;
        Ok(Self { storage, start: 0, envelope, claim: None })
    }

    /// Takes the oldest message that `pattern` accepts, if its bytes are here.
    pub(crate) fn take_match(engine: &mut Engine, pattern: Match) -> Result<Self> {
        let found = engine.probe(pattern)?.filter(|_| !engine.is_behind_active(pattern));
        let Envelope { length, .. } = found.ok_or(WOULD_BLOCK)?;
        let mut storage = Vec::new();
        storage.try_reserve_exact(length).map_err(|_| WOULD_BLOCK)?;
        // SAFETY: the room was just reserved, and the engine is done with it on return.
        let room = unsafe { Region::new(storage.as_mut_ptr(), length, MemoryType::Host) };
        // There is a match, so this posts no receive, and the token is never used.
        match engine.try_recv(pattern, room, Token::default()) {
            Some(Quick::Done(envelope)) => Ok(Self { storage, start: 0, envelope, claim: None }),
            _ => Err(WOULD_BLOCK),
        }
    }

    pub(super) fn is_here(&self) -> bool {
        self.claim.is_none()
    }

    pub(super) fn sender(&self) -> WorkerId {
        self.envelope.sender
    }

    /// The `data` and `length` that a handler gets.
    pub(super) fn parts(&self) -> (*mut c_void, usize) {
        (self.storage.as_ptr().wrapping_add(self.start).cast_mut().cast(), self.envelope.length)
    }

    /// Starts bringing the bytes here. The payload must be kept until that is over.
    pub(super) fn fetch(
        &mut self,
        engine: &mut Engine,
        token: Token,
        alignment: usize,
    ) -> Result<Started> {
        let length = self.envelope.length;
        self.storage.try_reserve_exact(length.saturating_add(alignment)).map_err(|_| NO_MEMORY)?;
        self.start = self.storage.as_ptr().align_offset(alignment);
        // SAFETY: the room was just reserved, and the caller keeps it.
        let room = unsafe {
            Region::new(self.storage.as_mut_ptr().add(self.start), length, MemoryType::Host)
        };
        Ok(engine.recv_claimed(self.claim.take().ok_or(INVALID)?, room.into(), token))
    }

    /// Starts moving the bytes to the client's buffer.
    pub(crate) fn receive(self, engine: &mut Engine, mut buffer: Buffer, token: Token) -> Started {
        if let Some(claim) = self.claim {
            return engine.recv_claimed(claim, buffer, token);
        }
        let (data, length) = self.parts();
        // SAFETY: without a claim, all the bytes have arrived in `storage`.
        let bytes = Span::new(unsafe { std::slice::from_raw_parts(data.cast(), length) });
        let written = gpu::wait(&mut buffer).and_then(|()| buffer.write(0, bytes));
        let error = written.err().or_else(|| self.envelope.truncation(buffer.len()));
        Started::Done(Outcome { envelope: self.envelope, error })
    }

    /// Drops it. A sender that waits for it to be received fails with `failure`.
    pub(super) fn reject(self, engine: &mut Engine, failure: Failure) {
        if let Some(claim) = self.claim {
            engine.reject(claim, failure.0);
        }
    }

    /// Drops it. Its sender succeeds.
    pub(super) fn discard(self, engine: &mut Engine) {
        if let Some(claim) = self.claim {
            engine.discard(claim);
        }
    }
}
