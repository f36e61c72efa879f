//! A test double of a transport: a network in memory, on a simulated clock.
//!
//! As on an RDMA adapter, nothing completes at once: not a handshake, a send or a zero-copy transfer.
//! One seed fixes every delay, stall and failing copy, so a test that drives its workers from one
//! thread can be replayed exactly. It uses only the public contract of `tagwire-uct`.

#![forbid(unsafe_code)]

mod link;
mod pipe;
mod time;
mod transport;
mod zcopy;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tagwire_ucs::Result;
use tagwire_ucs::config::Config;
use tagwire_ucs::lock;
use tagwire_uct::{Interface, WorkerId};

use self::time::{SimulatedClock, Time};
use self::transport::{DoubleTransport, Switch};

/// Workers that can reach each other, and their common clock.
///
/// Time passes when a worker sleeps, a little whenever one looks at the clock in its polling loop, and
/// on [`advance`](Self::advance).
#[derive(Clone)]
pub struct Network {
    time: Time,
    switch: Arc<Mutex<Switch>>,
}

impl Network {
    /// A network with no workers, at time zero.
    pub fn new(seed: u64) -> Self {
        Self { time: Time::new(seed), switch: Arc::default() }
    }

    /// A new worker's interface, whose identity comes from the seed.
    pub fn interface(&self, config: &Config) -> Result<Interface> {
        let bits = self.time.choose(|random| random.u64(1..));
        let id = WorkerId::from_bits(bits).expect("it is not zero");
        let transport = DoubleTransport::new(self.time.clone(), self.switch.clone())?;
        let clock = SimulatedClock::new(self.time.clone())?;
        Interface::with_transports(config, id, vec![Box::new(transport)], Box::new(clock))
    }

    /// The simulated time since it was made.
    pub fn elapsed(&self) -> Duration {
        self.time.now()
    }

    /// Lets `delay` pass.
    pub fn advance(&self, delay: Duration) {
        self.time.advance_to(self.time.now() + delay);
    }

    /// Cuts every link, and every later one. Frames on their way are lost.
    pub fn cut(&self) {
        lock(&self.switch).cut();
    }
}
