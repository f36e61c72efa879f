//! `--server`: starting the second process of each pair for one client.

mod remote;

use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result, bail};
use socket2::Socket;
use tagwire::Config;
use tagwire::internals::uct::{random, tcp::local_addresses};

pub(crate) use self::remote::Remote;
use crate::case::Memory;
use crate::control::{self, Goodbye, Hello, Lines, VERSION, Welcome};
use crate::cpus;
use crate::launch::Launched;
use crate::options::Options;

/// How long a caller may stay silent before its first line, and how many may at once.
const HELLO_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_CALLERS: usize = 64;
/// A client has a side for each library, and the last two may still be ending.
const MAX_SIDES: usize = 4;

enum Event {
    Called(Socket, Hello),
    ClientLeft(io::Result<Goodbye>),
}

/// Returns once a client's run is over. Callers that are not clients are ignored.
pub(crate) fn serve(options: &Options) -> Result<()> {
    let config = Config::from_env()?;
    // By default that is not the CPU which a client on this same host would take.
    let cpu = cpus::choose(&options.cpus)?[usize::from(options.cpus.len() != 1)];
    let (ticket, memories) = (random()?, Memory::present());
    let (sender, events) = mpsc::channel();
    for listener in listen(&config.net_devices, options.port)? {
        writeln!(io::stdout(), "Waiting for a client on {}", listener.local_addr()?)?;
        let sender = sender.clone();
        thread::spawn(move || accept(&listener, &sender, config.link_timeout));
    }
    let (mut has_client, mut sides) = (false, Vec::<Launched>::new());
    loop {
        sides.retain_mut(|side| !side.has_ended());
        match events.recv()? {
            Event::Called(socket, Hello::Run { version, compares }) => {
                let answer = match () {
                    () if version != VERSION => Err(format!("it is of release {VERSION}")),
                    () if has_client => Err("it already has a client".into()),
                    () if compares && options.against.is_none() => {
                        Err("it was started without --against".into())
                    }
                    () => Ok(Welcome { ticket, memories: memories.clone() }),
                };
                if control::write(&socket, &answer).is_ok() && answer.is_ok() {
                    has_client = true;
                    let (mut lines, sender) = (Lines::new(&socket)?, sender.clone());
                    thread::spawn(move || sender.send(Event::ClientLeft(lines.read())).ok());
                }
            }
            Event::Called(socket, Hello::Side { ticket: shown, is_other_library }) => {
                if shown == ticket && sides.len() < MAX_SIDES {
                    let library = options.against.as_deref().filter(|_| is_other_library);
                    sides.push(Launched::start(socket, library, cpu, &config.net_devices)?);
                }
            }
            Event::ClientLeft(Ok(Goodbye)) => return Ok(()),
            Event::ClientLeft(Err(error)) => bail!("the client did not finish its run: {error}"),
        }
    }
}

/// One listener for each address, all on one port.
fn listen(devices: &[String], mut port: u16) -> Result<Vec<TcpListener>> {
    let mut addresses = local_addresses(devices)?;
    if devices.is_empty() && addresses.iter().all(|(_, ip)| !ip.is_loopback()) {
        addresses.extend(local_addresses(&["lo".into()]).unwrap_or_default());
    }
    let mut listeners = Vec::new();
    for (_, ip) in addresses {
        let address = SocketAddr::new(ip, port);
        match TcpListener::bind(address) {
            // An IPv6 address cannot be bound while it is tentative.
            Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable => {}
            bound => {
                let listener = bound.with_context(|| format!("cannot listen on {address}"))?;
                port = listener.local_addr()?.port();
                listeners.push(listener);
            }
        }
    }
    anyhow::ensure!(!listeners.is_empty(), "no network interface has an address to listen on");
    Ok(listeners)
}

fn accept(listener: &TcpListener, events: &Sender<Event>, link_timeout: Duration) {
    static CALLERS: AtomicUsize = AtomicUsize::new(0);
    for socket in listener.incoming().flatten().map(Socket::from) {
        // Later callers wait in the backlog, so that a crowd cannot use up our descriptors.
        while CALLERS.load(Relaxed) >= MAX_CALLERS {
            thread::sleep(Duration::from_millis(10));
        }
        CALLERS.fetch_add(1, Relaxed);
        let events = events.clone();
        thread::spawn(move || {
            if let Ok(hello) = read_hello(&socket, link_timeout) {
                let _ = events.send(Event::Called(socket, hello));
            }
            CALLERS.fetch_sub(1, Relaxed);
        });
    }
}

fn read_hello(socket: &Socket, link_timeout: Duration) -> io::Result<Hello> {
    control::watch_link(socket, link_timeout)?;
    socket.set_read_timeout(Some(HELLO_TIMEOUT))?;
    let hello = Lines::unbuffered(socket)?.read()?;
    socket.set_read_timeout(None).map(|()| hello)
}
