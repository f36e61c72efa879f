//! A process with one worker. It makes progress only while it carries out an order that needs it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};
use std::{fmt, fs, io};

use anyhow::{Context as _, Result, ensure};
use nix::sys::{prctl, signal::Signal};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tagwire::{Context, Endpoint, Listener, Match, Request, Worker};

const GREETING: u64 = 1;
const PING: u64 = 2;
const SECRET: &str = "scale";
/// How many clients each process has connected at a time.
const CROWD: usize = 50;
/// Long enough to learn of the last close before descriptors are counted.
const SETTLING: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    Pin(usize),
    /// Connect to each address and start a greeting, with no progress.
    Connect(Vec<String>),
    /// Finish those greetings, and check the one that each of those peers has sent.
    Exchange,
    /// With the first peer. The answer is the seconds that a round trip took.
    PingPong {
        count: u32,
        starts: bool,
    },
    /// Connect, send, hear the answer and close, this many times.
    Call(String, u32),
    Answer(u32),
    /// The answer is the listener's address.
    Listen,
    /// Accept and answer this many clients, and wait until they have all left.
    Serve(u32),
    /// Be that many of them.
    Visit(String, u32),
    Usage,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Usage {
    pub(crate) resident_kib: u64,
    pub(crate) descriptors: u64,
}

struct Member {
    worker: Worker,
    listener: Option<Listener>,
    peers: Vec<Endpoint>,
    /// One for each of the latest peers.
    greetings: Vec<Request<Vec<u64>>>,
}

pub(crate) fn serve() -> Result<()> {
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    let worker = Context::new()?.worker()?;
    println!("{}", json!(worker.address().to_string()));
    let mut member = Member { worker, listener: None, peers: Vec::new(), greetings: Vec::new() };
    for line in io::stdin().lines() {
        println!("{}", member.obey(serde_json::from_str(&line?)?)?);
    }
    Ok(())
}

impl Member {
    fn obey(&mut self, order: Order) -> Result<Value> {
        match order {
            Order::Pin(cpu) => crate::cpus::pin(cpu)?,
            Order::Connect(addresses) => addresses.iter().try_for_each(|to| self.greet(to))?,
            Order::Exchange => self.exchange()?,
            Order::PingPong { count, starts } => return Ok(json!(self.ping_pong(count, starts)?)),
            Order::Call(address, count) => {
                (0..count).try_for_each(|cycle| self.call(&address, cycle))?
            }
            Order::Answer(count) => (0..count).try_for_each(|_| self.answer())?,
            Order::Listen => {
                let listener = self.listener.insert(self.worker.listen("127.0.0.1:0", SECRET)?);
                return Ok(json!(listener.local_addr().to_string()));
            }
            Order::Serve(count) => self.serve_clients(count)?,
            Order::Visit(server, count) => visit(&server, count)?,
            Order::Usage => return Ok(json!(self.usage()?)),
        }
        Ok(Value::Null)
    }

    fn greet(&mut self, address: &str) -> Result<()> {
        let peer = self.worker.connect(&address.parse()?)?;
        let names = vec![self.worker.id().to_bits(), peer.id().to_bits()];
        self.greetings.push(peer.isend(GREETING, names));
        self.peers.push(peer);
        Ok(())
    }

    fn exchange(&mut self) -> Result<()> {
        for (peer, greeting) in self.peers.iter().rev().zip(self.greetings.drain(..).rev()) {
            let mut names = [0; 2];
            self.worker.recv(Match::tag(GREETING).from(peer), &mut names)?;
            ensure!(
                names == [peer.id().to_bits(), self.worker.id().to_bits()],
                "wrong bytes arrived"
            );
            greeting.wait()?;
        }
        Ok(self.worker.flush()?)
    }

    fn ping_pong(&self, count: u32, starts: bool) -> Result<f64> {
        let (peer, mut ball) = (&self.peers[0], [0u64]);
        let mut play = |count| {
            (0..count).try_for_each(|_| {
                if starts {
                    peer.send(PING, &ball)?;
                }
                self.worker.recv(Match::tag(PING).from(peer), &mut ball)?;
                if starts { Ok(()) } else { peer.send(PING, &ball) }
            })
        };
        play(count / 10)?;
        let start = Instant::now();
        play(count)?;
        Ok(start.elapsed().as_secs_f64() / f64::from(count))
    }

    fn call(&self, address: &str, cycle: u32) -> Result<()> {
        let (peer, mut answer) = (self.worker.connect(&address.parse()?)?, [0u32]);
        peer.send(PING, &[cycle])?;
        self.worker.recv(Match::tag(PING).from(&peer), &mut answer)?;
        ensure!(answer == [cycle], "wrong bytes arrived");
        Ok(peer.close()?)
    }

    fn answer(&self) -> Result<()> {
        let message = self.worker.claim(PING)?;
        let caller = message.reply_endpoint()?;
        caller.send(PING, &message.recv_vec::<u32>()?)?;
        Ok(caller.close()?)
    }

    fn serve_clients(&self, count: u32) -> Result<()> {
        let (listener, mut present) = (self.listener.as_ref().context("no listener")?, Vec::new());
        for _ in 0..count {
            let (client, mut question) = (listener.accept()?, [0u32]);
            self.worker.recv(Match::tag(PING).from(&client), &mut question)?;
            client.send(PING, &question)?;
            present.push(client);
            present.retain(|client| client.status().is_ok());
        }
        self.worker.wait_until(None, || present.iter().all(|client| client.status().is_err()));
        Ok(())
    }

    fn usage(&self) -> Result<Usage> {
        self.worker.wait_until(Some(SETTLING), || false);
        let totals = fs::read_to_string("/proc/self/smaps_rollup")?;
        let resident = totals.split_whitespace().skip_while(|&word| word != "Rss:").nth(1);
        let resident_kib = resident.context("the kernel gives no resident size")?.parse()?;
        // One of them is the listing's own.
        Ok(Usage { resident_kib, descriptors: fs::read_dir("/proc/self/fd")?.count() as u64 - 1 })
    }
}

fn visit(server: &str, count: u32) -> Result<()> {
    let (context, mut present) = (Context::new()?, VecDeque::new());
    for number in 0..count {
        let (server, mut answer) = (context.worker()?.connect_to(server, SECRET)?, [0u32]);
        server.send(PING, &[number])?;
        server.worker().recv(PING, &mut answer)?;
        ensure!(answer == [number], "wrong bytes arrived");
        if present.len() == CROWD {
            present.pop_front();
        }
        present.push_back(server);
    }
    Ok(())
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} KiB, {} descriptors", self.resident_kib, self.descriptors)
    }
}
