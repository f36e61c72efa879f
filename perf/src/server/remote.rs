//! A server, as its client sees it.

use std::io;
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use socket2::Socket;

use crate::case::Memory;
use crate::control::{self, Goodbye, Hello, Lines, VERSION, Welcome};
use crate::options::Options;

/// A server that is ours until this is dropped.
pub(crate) struct Remote {
    pub(crate) address: SocketAddr,
    run: Socket,
    welcome: Welcome,
    link_timeout: Duration,
}

impl Remote {
    pub(crate) fn reach(host: &str, options: &Options, link_timeout: Duration) -> Result<Self> {
        let hello = Hello::Run { version: VERSION.into(), compares: options.against.is_some() };
        let greet = || -> io::Result<_> {
            let mut called = Err(io::Error::other("the name has no address"));
            for address in (host.trim_matches(['[', ']']), options.port).to_socket_addrs()? {
                called = called.or_else(|_| Ok((address, call(address, &hello, link_timeout)?)));
            }
            let (address, run) = called?;
            run.set_read_timeout(Some(link_timeout))?;
            let answer: Result<Welcome, String> = Lines::new(&run)?.read()?;
            Ok((address, run, answer))
        };
        let (address, run, answer) = greet().with_context(|| {
            format!("no `tagwire-perf --server` answers on {host}, port {}", options.port)
        })?;
        let welcome = answer.map_err(|reason| anyhow!("the server refused the run: {reason}"))?;
        Ok(Self { address, run, welcome, link_timeout })
    }

    pub(crate) fn has(&self, memory: &Memory) -> bool {
        self.welcome.memories.contains(memory)
    }

    /// A control connection to a fresh side on the server's host.
    pub(crate) fn side(&self, is_other_library: bool) -> Result<Socket> {
        let hello = Hello::Side { ticket: self.welcome.ticket, is_other_library };
        call(self.address, &hello, self.link_timeout).context("the server was lost")
    }

    /// Tells the server that all went well. The results stand even if it no longer hears.
    pub(crate) fn finish(self) {
        let _ = control::write(&self.run, &Goodbye);
    }
}

fn call(address: SocketAddr, hello: &Hello, link_timeout: Duration) -> io::Result<Socket> {
    let socket = TcpStream::connect_timeout(&address, link_timeout)?.into();
    control::watch_link(&socket, link_timeout)?;
    control::write(&socket, hello).map(|()| socket)
}
