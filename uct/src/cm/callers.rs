//! One listener, and its callers until the program takes their requests.
//!
//! Those that have proved nothing are bounded in number and in time, and the oldest gives way to a
//! newcomer. Callers that have sent a signed hello are counted apart, so that silent ones cannot push
//! them out, and have a moment to answer, so that a burst of real ones does not push out its own.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use mio::net::TcpListener;
use tagwire_ucs::{Error, Result};

use super::handshake::{Challenge, Hello, Key, Proof, Transcript};
use super::{ListenerId, Request, Sockets};
use crate::events::{Interest, Watcher};
use crate::listening::{self, is_shortage, next_caller};
use crate::random;
use crate::tcp::{self, Exchange};

/// How many callers may owe a hello, and how many a proof.
const MAX_STRANGERS: usize = 128;
/// How long one that owes its proof keeps its place, while newcomers wait in the kernel's backlog.
const GRACE: Duration = Duration::from_millis(250);
/// How many requests may wait for the program. Later callers wait in the kernel's backlog.
const MAX_REQUESTS: usize = 128;
/// How many callers are taken from the kernel at a time, so that a flood cannot keep us here.
const BATCH: usize = 1024;
/// An event key has the listener's number above this many bits, and a caller's, or zero, in them.
const CALLER_BITS: u32 = 32;

/// Each table is by the callers' numbers, and so has the oldest first.
pub(super) struct Callers {
    id: ListenerId,
    socket: TcpListener,
    key: Key,
    timeout: Duration,
    silent: BTreeMap<u64, Caller>,
    greeted: BTreeMap<u64, (Caller, Transcript)>,
    proved: BTreeMap<u64, (Caller, Transcript)>,
    latest: u64,
    /// Whether the kernel may hold callers that no event will announce.
    is_behind: bool,
    has_warned: bool,
}

struct Caller {
    exchange: Exchange,
    sockets: Sockets,
    arrived: Instant,
}

impl Callers {
    /// Starts listening. Also gives the address, with the port that the kernel chose.
    pub(super) fn listen(
        (id, address): (ListenerId, SocketAddr),
        key: Key,
        timeout: Duration,
        watcher: Watcher<'_>,
    ) -> Result<(Self, SocketAddr)> {
        let listening = tcp::listen_on(address);
        let (socket, address) =
            listening.map_err(|error| Error::system(&format!("listen on {address}"), error))?;
        watcher.watch(&socket, id.0 << CALLER_BITS, Interest::READABLE)?;
        let (silent, greeted, proved) = Default::default();
        let callers = Self {
            id,
            socket,
            key,
            timeout,
            silent,
            greeted,
            proved,
            latest: 0,
            is_behind: false,
            has_warned: false,
        };
        Ok((callers, address))
    }

    /// The listener that an event's `key` is for.
    pub(super) fn owner_of(key: u64) -> ListenerId {
        ListenerId(key >> CALLER_BITS)
    }

    /// Acts on an event. Returns whether there is a new request.
    pub(super) fn on_event(&mut self, key: u64, watcher: Watcher<'_>) -> bool {
        let before = self.proved.len();
        match key & ((1 << CALLER_BITS) - 1) {
            0 => self.accept(watcher),
            number => self.advance(number, watcher),
        }
        self.proved.len() > before
    }

    /// Takes in the callers that had to wait. Returns whether there is a new request.
    pub(super) fn catch_up(&mut self, watcher: Watcher<'_>) -> bool {
        self.is_behind && self.on_event(0, watcher)
    }

    pub(super) fn is_behind(&self) -> bool {
        self.is_behind
    }

    pub(super) fn has_strangers(&self) -> bool {
        !self.silent.is_empty() || !self.greeted.is_empty()
    }

    pub(super) fn has_request(&self) -> bool {
        !self.proved.is_empty()
    }

    pub(super) fn take_request(&mut self, watcher: Watcher<'_>) -> Option<Request> {
        let (_, (Caller { exchange, sockets, .. }, transcript)) = self.proved.pop_first()?;
        watcher.forget(&exchange.stream);
        Some(Request::new(exchange, transcript, sockets))
    }

    /// Drops the callers that have taken a link time-out to prove themselves. A real one calls again.
    pub(super) fn drop_overdue(&mut self, watcher: Watcher<'_>) {
        let is_overdue = |caller: &Caller| caller.arrived.elapsed() >= self.timeout;
        let silent = self.silent.extract_if(.., |_, it| is_overdue(it)).map(|(_, it)| it);
        let greeted = self.greeted.extract_if(.., |_, (it, _)| is_overdue(it)).map(|(_, it)| it.0);
        for caller in silent.chain(greeted) {
            caller.hang_up(watcher);
        }
    }

    /// Stops listening, and rejects the requests that are waiting.
    pub(super) fn close(mut self, watcher: Watcher<'_>) {
        while self.take_request(watcher).is_some() {}
        for caller in self.silent.into_values().chain(self.greeted.into_values().map(|it| it.0)) {
            caller.hang_up(watcher);
        }
        watcher.forget(&self.socket);
        listening::close(self.socket);
    }

    fn accept(&mut self, watcher: Watcher<'_>) {
        self.is_behind = true;
        for _ in 0..BATCH {
            if self.proved.len() >= MAX_REQUESTS || !self.make_room(watcher) {
                return;
            }
            match next_caller(&self.socket, TcpListener::accept) {
                Ok(Some(stream)) => self.admit(Exchange::new(stream), watcher),
                Ok(None) => {
                    (self.is_behind, self.has_warned) = (false, false);
                    return;
                }
                Err(error) if is_shortage(&error) && self.has_strangers() => {
                    if !self.shed_silent(watcher) && !self.shed_greeted(watcher) {
                        return;
                    }
                }
                Err(error) => {
                    if !std::mem::replace(&mut self.has_warned, true) {
                        tagwire_ucs::warn(format_args!("a client is waiting to connect: {error}"));
                    }
                    return;
                }
            }
        }
    }

    fn admit(&mut self, exchange: Exchange, watcher: Watcher<'_>) {
        self.latest = self.latest % ((1 << CALLER_BITS) - 1) + 1;
        let (stream, key) = (&exchange.stream, self.id.0 << CALLER_BITS | self.latest);
        let (Ok(local), Ok(remote)) = (stream.local_addr(), stream.peer_addr()) else { return };
        if watcher.watch(stream, key, Interest::READABLE).is_err() {
            return;
        }
        let caller =
            Caller { exchange, sockets: Sockets { local, remote }, arrived: Instant::now() };
        self.silent.insert(self.latest, caller);
        self.advance(self.latest, watcher);
        if self.silent.len() > MAX_STRANGERS {
            self.shed_silent(watcher);
        }
    }

    /// Takes a caller as far as it can go, or drops it.
    fn advance(&mut self, number: u64, watcher: Watcher<'_>) {
        if let Some(mut caller) = self.silent.remove(&number) {
            match caller.greet(&self.key, self.timeout) {
                Ok(None) => _ = self.silent.insert(number, caller),
                Ok(Some(transcript)) => _ = self.greeted.insert(number, (caller, transcript)),
                Err(_) => caller.hang_up(watcher),
            }
        } else if let Some((mut caller, transcript)) = self.greeted.remove(&number) {
            match caller.exchange.receive::<Proof>() {
                Ok(None) => _ = self.greeted.insert(number, (caller, transcript)),
                Ok(Some(proof)) if transcript.is_proved_by(&proof) => {
                    self.proved.insert(number, (caller, transcript));
                }
                _ => caller.hang_up(watcher),
            }
        }
        // One that waits for its verdict has nothing to say, so this finds it gone.
        if let Some((caller, _)) = self.proved.get_mut(&number)
            && !matches!(caller.exchange.receive::<u8>(), Ok(None))
            && let Some((caller, _)) = self.proved.remove(&number)
        {
            caller.hang_up(watcher);
        }
    }

    /// Returns whether one more caller may owe its proof.
    fn make_room(&mut self, watcher: Watcher<'_>) -> bool {
        while self.greeted.len() >= MAX_STRANGERS {
            if !self.shed_greeted(watcher) {
                return false;
            }
        }
        true
    }

    /// Drops the oldest silent caller, unless its hello has now come. Returns whether there was one.
    fn shed_silent(&mut self, watcher: Watcher<'_>) -> bool {
        let Some(&oldest) = self.silent.keys().next() else { return false };
        self.advance(oldest, watcher);
        if let Some(caller) = self.silent.remove(&oldest) {
            caller.hang_up(watcher);
        }
        true
    }

    /// The same for the oldest that owes its proof, once it has had its [`GRACE`].
    fn shed_greeted(&mut self, watcher: Watcher<'_>) -> bool {
        let first = self.greeted.first_key_value();
        let Some((&oldest, _)) = first.filter(|(_, (it, _))| it.arrived.elapsed() >= GRACE) else {
            return false;
        };
        self.advance(oldest, watcher);
        if let Some((caller, _)) = self.greeted.remove(&oldest) {
            caller.hang_up(watcher);
        }
        true
    }
}

impl Caller {
    /// Answers its hello, if that has come.
    fn greet(&mut self, key: &Key, timeout: Duration) -> io::Result<Option<Transcript>> {
        let Some(hello) = self.exchange.receive::<Hello>()? else { return Ok(None) };
        let seconds = self.exchange.agree(timeout, hello.terms().timeout_seconds);
        let transcript = Transcript::answer(key, hello, seconds, random()?);
        self.exchange
            .send(&transcript.as_ref().map_or(Challenge::refusal(), Transcript::challenge))?;
        transcript.map(Some).ok_or(ErrorKind::PermissionDenied.into())
    }

    fn hang_up(self, watcher: Watcher<'_>) {
        watcher.forget(&self.exchange.stream);
        listening::close(self.exchange.stream);
    }
}
