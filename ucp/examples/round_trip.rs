//! Times the task farm's request and reply between two processes, on tokio's multi-threaded runtime,
//! against the same over a plain `TcpStream`.
//!
//! `cargo run --release -p tagwire --example round_trip`

use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, io};

use tagwire::{Context, Endpoint, Match, Shared};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

const ROUNDS: usize = 7;
const TRIPS: u32 = 5000;

#[tokio::main]
async fn main() -> io::Result<()> {
    // In a task, as a service's code is. `main` itself runs outside the runtime's threads.
    match &env::args().collect::<Vec<_>>()[1..] {
        [ours, plain] => tokio::spawn(answer(ours.clone(), plain.clone())).await?,
        _ => tokio::spawn(measure()).await?,
    }
}

async fn measure() -> io::Result<()> {
    let ours = Context::new()?.shared_worker()?.listen_open_to_all("127.0.0.1:0")?;
    let plain = TcpListener::bind("127.0.0.1:0").await?;
    let addresses = [ours.local_addr(), plain.local_addr()?].map(|address| address.to_string());
    let mut child = Command::new(env::current_exe()?).args(addresses).spawn()?;
    let (peer, (mut socket, _)) = (ours.accept_async().await?, plain.accept().await?);
    socket.set_nodelay(true)?;

    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        let start = Instant::now();
        for trip in 0..TRIPS {
            peer.isend(0, vec![u64::from(trip)]).await?;
            assert_eq!(receive(&peer).await?, [u64::from(trip)]);
        }
        let middle = Instant::now();
        for trip in 0..TRIPS {
            socket.write_u64(trip.into()).await?;
            assert_eq!(socket.read_u64().await?, trip.into());
        }
        times[0].push((middle - start) / TRIPS);
        times[1].push(middle.elapsed() / TRIPS);
    }
    let [ours, plain] = times.map(median);
    println!(
        "Tagwire {ours:.2?}, TcpStream {plain:.2?}: {:.1} times",
        plain.div_duration_f64(ours)
    );
    child.wait().map(drop)
}

async fn answer(ours: String, plain: String) -> io::Result<()> {
    let peer = Context::new()?.shared_worker()?.connect_to_async(ours, "").await?;
    let mut socket = TcpStream::connect(plain).await?;
    socket.set_nodelay(true)?;
    for _ in 0..ROUNDS {
        for _ in 0..TRIPS {
            let request = receive(&peer).await?;
            peer.isend(0, request).await?;
        }
        for _ in 0..TRIPS {
            let request = socket.read_u64().await?;
            socket.write_u64(request).await?;
        }
    }
    Ok(())
}

async fn receive(peer: &Endpoint<Shared>) -> tagwire::Result<Vec<u64>> {
    Ok(peer.worker().irecv(Match::tag(0).from(peer), vec![0u64]).await?.buffer)
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}
