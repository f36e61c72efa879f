//! Connections by host and port.

use std::net::{SocketAddr, ToSocketAddrs};
use std::{fmt, io};

use crate::engine::{self, EndpointId, Engine, ListenerId};
use crate::{Endpoint, Error, ErrorKind, Local, Mode, Request, Result, Worker};

/// A port on which a worker takes connections.
///
/// Dropping it rejects the callers that are waiting. Its connections go on.
///
/// ```
/// use tagwire::{Context, Match, Result};
///
/// const SECRET: &str = "use a long, random one";
/// let worker = Context::new()?.worker()?;
/// let listener = worker.listen("127.0.0.1:0", SECRET)?;
/// let address = listener.local_addr();
///
/// let client = std::thread::spawn(move || -> Result<Vec<u8>> {
///     let worker = Context::new()?.worker()?;
///     let server = worker.connect_to(address, SECRET)?;
///     server.send(1, "ping")?;
///     Ok(worker.recv_vec(2)?.0)
/// });
///
/// let peer = listener.accept()?;
/// let (request, _) = worker.recv_vec::<u8>(Match::tag(1).from(&peer))?;
/// peer.send(2, &request)?;
/// assert_eq!(client.join().unwrap()?, b"ping");
/// # Ok::<(), tagwire::Error>(())
/// ```
pub struct Listener<M: Mode = Local> {
    worker: Worker<M>,
    id: ListenerId,
    address: SocketAddr,
}

/// A client that knows the listener's secret, and waits to be accepted. Dropping it rejects the client.
///
/// ```
/// # fn serve(listener: tagwire::Listener) -> tagwire::Result<()> {
/// let request = listener.request()?;
/// if request.peer_addr().ip().is_loopback() {
///     request.accept()?.send(0, "welcome")?;
/// } else {
///     request.reject();
/// }
/// # Ok(()) }
/// ```
#[must_use = "dropping a request rejects it"]
pub struct ConnectionRequest<M: Mode = Local> {
    worker: Worker<M>,
    request: engine::ConnectionRequest,
}

impl<M: Mode> Worker<M> {
    /// Listens for callers that know `secret`. With port 0, the system chooses one.
    ///
    /// The secret is never sent, but whoever sees a handshake can test guesses at it: use a long,
    /// random one.
    ///
    /// See [`Listener`] for an example.
    ///
    /// # Errors
    /// [`InUse`](ErrorKind::InUse) if the port is taken. [`InvalidInput`](ErrorKind::InvalidInput) if the
    /// secret is empty or `on` is not `host:port`. [`Unreachable`](ErrorKind::Unreachable) if the host's
    /// name does not resolve.
    pub fn listen(&self, on: impl ToSocketAddrs, secret: impl AsRef<[u8]>) -> Result<Listener<M>> {
        if secret.as_ref().is_empty() {
            return Err(Error::invalid(
                "the secret is empty; give one, or call `listen_open_to_all`",
            ));
        }
        Listener::new(self, on, secret.as_ref())
    }

    /// As [`listen`](Self::listen), for anyone who can reach the port. Callers give an empty secret.
    pub fn listen_open_to_all(&self, on: impl ToSocketAddrs) -> Result<Listener<M>> {
        Listener::new(self, on, &[])
    }

    /// Connects to a listener, as in `connect_to("host:7000", secret)`, and waits to be accepted.
    ///
    /// Between one user's processes on one host, the connection takes shared memory and GPU IPC.
    /// If a name has several addresses, they are tried in turn.
    ///
    /// See [`Listener`] for an example.
    ///
    /// # Errors
    /// | Kind | When |
    /// |---|---|
    /// | [`Refused`](ErrorKind::Refused) | No Tagwire listener of this wire version is on that port |
    /// | [`AccessDenied`](ErrorKind::AccessDenied) | The listener has another secret |
    /// | [`Rejected`](ErrorKind::Rejected) | The server [rejected](ConnectionRequest::reject) the request |
    /// | [`Unreachable`](ErrorKind::Unreachable) | The name does not resolve, the host does not answer, or the two sides allow no common transport |
    /// | [`InvalidInput`](ErrorKind::InvalidInput) | `to` is not `host:port` |
    pub fn connect_to(
        &self,
        to: impl ToSocketAddrs,
        secret: impl AsRef<[u8]>,
    ) -> Result<Endpoint<M>> {
        let mut addresses = resolve(to)?.into_iter().peekable();
        loop {
            let peer = self.dial(addresses.next(), secret.as_ref())?;
            match peer.flush() {
                Err(error) if is_absent(&error) && addresses.peek().is_some() => {}
                flushed => return flushed.map(|()| peer),
            }
        }
    }

    /// As [`connect_to`](Self::connect_to), for a task. Looking up a host's name still blocks.
    pub async fn connect_to_async(
        &self,
        to: impl ToSocketAddrs,
        secret: impl AsRef<[u8]>,
    ) -> Result<Endpoint<M>> {
        let mut addresses = resolve(to)?.into_iter().peekable();
        loop {
            let peer = self.dial(addresses.next(), secret.as_ref())?;
            match peer.iflush().await.map_err(Error::from) {
                Err(error) if is_absent(&error) && addresses.peek().is_some() => {}
                flushed => return flushed.map(|_| peer),
            }
        }
    }

    fn dial(&self, to: Option<SocketAddr>, secret: &[u8]) -> Result<Endpoint<M>> {
        let to = to.ok_or_else(no_address)?;
        self.add_connection(|engine| engine.dial(to, secret, 0))
    }

    fn add_connection(
        &self,
        make: impl FnOnce(&mut Engine) -> Result<EndpointId>,
    ) -> Result<Endpoint<M>> {
        let (peer, id) = self.enter(|state| {
            let peer = make(state.engine())?;
            let (id, _) = state.engine().describe(peer).expect("it has just been made");
            Result::<_>::Ok((peer, id))
        })?;
        Ok(Endpoint::new(self.clone(), peer, id))
    }
}

impl<M: Mode> Listener<M> {
    /// The address that it listens on, with its port.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Waits for the next caller, and [accepts](ConnectionRequest::accept) it. See the [example](Listener).
    ///
    /// Callers with a wrong secret are turned away unseen, and cause no error here.
    pub fn accept(&self) -> Result<Endpoint<M>> {
        self.request()?.accept()
    }

    /// As [`accept`](Self::accept), for a task. Dropping the future loses nothing.
    pub async fn accept_async(&self) -> Result<Endpoint<M>> {
        self.request_async().await?.accept()
    }

    /// Waits for the next caller, and leaves the decision to you. See [`ConnectionRequest`] for an example.
    pub fn request(&self) -> Result<ConnectionRequest<M>> {
        loop {
            if let Some(request) = self.take()? {
                return Ok(request);
            }
            self.next_caller().wait()?;
        }
    }

    /// As [`request`](Self::request), for a task. Dropping the future loses nothing.
    pub async fn request_async(&self) -> Result<ConnectionRequest<M>> {
        loop {
            if let Some(request) = self.take()? {
                return Ok(request);
            }
            self.next_caller().await?;
        }
    }

    /// As [`request`](Self::request), but does not wait.
    pub fn try_request(&self) -> Result<Option<ConnectionRequest<M>>> {
        self.worker.progress();
        self.take()
    }

    fn new(worker: &Worker<M>, on: impl ToSocketAddrs, secret: &[u8]) -> Result<Self> {
        let mut failure = no_address();
        for address in resolve(on)? {
            match worker.enter(|state| state.engine().listen(address, secret)) {
                Ok((id, address)) => return Ok(Self { worker: worker.clone(), id, address }),
                // Callers would reach that other server first.
                Err(error) if error.kind() == ErrorKind::InUse => return Err(error),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    fn take(&self) -> Result<Option<ConnectionRequest<M>>> {
        let request = self.worker.enter(|state| state.engine().take_request(self.id))?;
        Ok(request.map(|request| ConnectionRequest { worker: self.worker.clone(), request }))
    }

    fn next_caller(&self) -> Request<(), M> {
        Request::waiting(&self.worker, |engine, token| engine.await_request(self.id, token))
    }
}

impl<M: Mode> ConnectionRequest<M> {
    /// Where the call came from.
    pub fn peer_addr(&self) -> SocketAddr {
        self.request.client_address()
    }

    /// Accepts the caller, which gets this one connection and does not learn the worker's address.
    ///
    /// It fails as [`Unreachable`](ErrorKind::Unreachable) if the two sides allow no common transport.
    pub fn accept(self) -> Result<Endpoint<M>> {
        self.worker.add_connection(|engine| engine.accept(self.request))
    }

    /// As [`accept`](Self::accept), but the connection is another worker's.
    pub fn accept_on<N: Mode>(self, worker: &Worker<N>) -> Result<Endpoint<N>> {
        worker.add_connection(|engine| engine.accept(self.request))
    }

    /// Turns the caller away. Its call fails as [`Rejected`](ErrorKind::Rejected).
    pub fn reject(self) {}
}

impl<M: Mode> Drop for Listener<M> {
    fn drop(&mut self) {
        self.worker.enter(|state| state.engine().close_listener(self.id));
    }
}

impl<M: Mode> fmt::Debug for Listener<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Listener").field(&self.address).finish()
    }
}

impl<M: Mode> fmt::Debug for ConnectionRequest<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ConnectionRequest").field(&self.peer_addr()).finish()
    }
}

fn resolve(name: impl ToSocketAddrs) -> Result<Vec<SocketAddr>> {
    name.to_socket_addrs().map(Iterator::collect).map_err(|error| match error.kind() {
        io::ErrorKind::InvalidInput => Error::invalid(format!("{error}; write it as `host:port`")),
        _ => Error::new(ErrorKind::Unreachable, format!("cannot find the host: {error}")),
    })
}

/// Whether a call found no listener, so that the host's next address is worth trying.
fn is_absent(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Refused | ErrorKind::Unreachable)
}

fn no_address() -> Error {
    Error::invalid("no socket address was given")
}
