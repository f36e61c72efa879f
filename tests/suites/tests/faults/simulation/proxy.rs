//! A test double for a bad network: a loopback proxy that splits, delays, stalls and dies.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read};
use std::net::{Ipv4Addr, Shutdown, SocketAddr};
use std::time::Duration;

use fastrand::Rng;
use socket2::{Domain, Socket, Type};
use tagwire::Address;
use tagwire_ucs::sys::socket::send;

use crate::common::magnitude;

/// So little that the senders' sockets fill.
const HELD_BYTES: usize = 32 << 10;

pub(super) struct Proxy {
    /// Each listener, and where its callers are put through to.
    listeners: Vec<(Socket, SocketAddr)>,
    pipes: Vec<Pipe>,
    /// How many more bytes it passes on before it dies.
    life: usize,
}

/// One direction of one connection.
struct Pipe {
    from: Socket,
    to: Socket,
    held: VecDeque<u8>,
    is_at_end: bool,
    /// For how many more steps it does nothing.
    stall: usize,
}

impl Proxy {
    pub(super) fn new(life: usize) -> Self {
        Self { listeners: Vec::new(), pipes: Vec::new(), life }
    }

    /// The address by which `target` is reached through this proxy.
    pub(super) fn front(&mut self, target: &Address) -> Address {
        let listener = narrow_socket();
        listener.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
        listener.listen(16).and(listener.set_nonblocking(true)).unwrap();
        let front = listener.local_addr().unwrap().as_socket().unwrap();
        self.listeners.push((listener, *target.sockets().iter().find(|it| it.is_ipv4()).unwrap()));
        target.via(&[front]).unwrap()
    }

    pub(super) fn is_dead(&self) -> bool {
        self.life == 0
    }

    pub(super) fn step(&mut self, random: &mut Rng) {
        for (listener, target) in &self.listeners {
            let Ok((caller, _)) = listener.accept() else { continue };
            let callee = narrow_socket();
            callee.connect(&(*target).into()).unwrap();
            self.pipes.extend([Pipe::new(&caller, &callee), Pipe::new(&callee, &caller)]);
        }
        for pipe in &mut self.pipes {
            self.life -= pipe.step(random, self.life);
        }
        if self.is_dead() {
            for pipe in self.pipes.drain(..) {
                // Either a reset or an orderly end.
                pipe.to.set_linger(random.bool().then_some(Duration::ZERO)).unwrap();
            }
        }
    }
}

impl Pipe {
    fn new(from: &Socket, to: &Socket) -> Self {
        from.set_nonblocking(true).unwrap();
        let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
        Self { from, to, held: VecDeque::new(), is_at_end: false, stall: 0 }
    }

    /// Returns how many bytes it passed on, which is at most `most`.
    fn step(&mut self, random: &mut Rng, most: usize) -> usize {
        if self.stall > 0 {
            self.stall -= 1;
            return 0;
        }
        if random.u8(..) < 8 {
            self.stall = magnitude(random, 8);
        }
        if self.held.len() < HELD_BYTES && !self.is_at_end {
            let mut bytes = [0; HELD_BYTES];
            match self.from.read(&mut bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Ok(0) | Err(_) => self.is_at_end = true,
                Ok(length) => self.held.extend(&bytes[..length]),
            }
            // A delayed acknowledgement would only make the test slow.
            self.from.set_tcp_quickack(true).unwrap();
        }
        if self.is_at_end && self.held.is_empty() {
            let _ = self.to.shutdown(Shutdown::Write);
        }
        let ready = self.held.as_slices().0;
        let length = ready.len().min(most).min(1 + magnitude(random, 18));
        let passed = if length == 0 { 0 } else { send(&self.to, &ready[..length]).unwrap_or(0) };
        self.held.drain(..passed);
        passed
    }
}

/// Loopback's usual segments are so long that a socket would take megabytes before it filled.
fn narrow_socket() -> Socket {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_tcp_mss(1400).and(socket.set_tcp_nodelay(true)).unwrap();
    socket.set_recv_buffer_size(HELD_BYTES).unwrap();
    socket
}
