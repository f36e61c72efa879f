//! What the processes tell each other outside the library under test: one line of JSON at a time.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use socket2::{Socket, TcpKeepalive};

use crate::case::{Case, Figures, Memory, ThreadMode};

/// Both ends must be the same release, or they might not run the same work.
pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The longest line, which has room for any library's address.
const MAX_LINE: u64 = 1 << 20;

/// The first line on each connection to a server.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Hello {
    /// Takes the server for as long as this connection lasts. [`Goodbye`] ends the run well.
    Run { version: String, compares: bool },
    /// Asks for a side at the other end of this connection. A client never names a library's path.
    Side { ticket: Ticket, is_other_library: bool },
}

/// The server's answer to [`Hello::Run`], unless it refuses.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Welcome {
    pub(crate) ticket: Ticket,
    pub(crate) memories: Vec<Memory>,
}

/// Shows that a connection belongs to the run in progress.
pub(crate) type Ticket = [u8; 16];

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Goodbye;

/// A side's first order, which it answers with its address. The second is its peer's address, and
/// every later one is a [`Trial`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub(crate) is_first: bool,
    pub(crate) memory: Memory,
    /// The size of each of the two buffers.
    pub(crate) bytes: usize,
    pub(crate) thread_mode: ThreadMode,
    pub(crate) denies_cma: bool,
    pub(crate) is_card_busy: bool,
    /// Whether every test is of tagged messages.
    pub(crate) is_only_tagged: bool,
}

/// One run of a case, whose bytes follow from `seed`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Trial {
    pub(crate) case: Case,
    pub(crate) seed: u32,
}

/// What a side says.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Reply {
    Ready { library: String, address: Vec<u8> },
    Measured(Figures),
    Failed { cause: String, is_unsupported: bool },
}

/// The reading end of a control connection.
pub(crate) struct Lines(BufReader<Socket>);

impl Lines {
    pub(crate) fn new(socket: &Socket) -> io::Result<Self> {
        Ok(Self(BufReader::new(socket.try_clone()?)))
    }

    /// Takes nothing past a line's end, so that another process can go on from there.
    pub(crate) fn unbuffered(socket: &Socket) -> io::Result<Self> {
        Ok(Self(BufReader::with_capacity(1, socket.try_clone()?)))
    }

    pub(crate) fn read<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = Vec::new();
        if self.0.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)? == 0 {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed"));
        }
        serde_json::from_slice(&line).map_err(|_| {
            io::Error::new(
                io::ErrorKind::InvalidData,
                "what it sent is not tagwire-perf's protocol",
            )
        })
    }
}

pub(crate) fn write(mut socket: &Socket, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    socket.write_all(&line)
}

/// Has a TCP connection fail once the other host has been silent for about `timeout`.
pub(crate) fn watch_link(socket: &Socket, timeout: Duration) -> io::Result<()> {
    let interval = (timeout / 4).max(Duration::from_secs(1));
    socket.set_tcp_nodelay(true)?;
    // Every reader of these connections has a thread of its own, so a live peer never stalls one.
    socket.set_tcp_user_timeout(Some(timeout))?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(interval).with_interval(interval))
}
