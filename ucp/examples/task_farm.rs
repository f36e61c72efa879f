//! A task farm on tokio: a server hands out numbers, and worker processes count their primes. One
//! worker dies in the middle of a task, which goes to another that joins later.
//!
//! `cargo run --release -p tagwire --example task_farm`

use std::fs::File;
use std::io::Read;
use std::process::Command;
use std::sync::Arc;
use std::{env, io};

use tagwire::{Context, Endpoint, ErrorKind, Listener, Match, Shared};
use tokio::sync::{Mutex, mpsc};

const TASK: u64 = 1;
const RESULT: u64 = 2;
const TASKS: u64 = 24;
/// Each task is a range of this many numbers.
const RANGE: u64 = 50_000;

/// The tasks that nobody has, and where results and deaths are reported.
struct Farm {
    to_do: mpsc::UnboundedSender<u64>,
    next: Mutex<mpsc::UnboundedReceiver<u64>>,
    news: mpsc::UnboundedSender<News>,
}

enum News {
    Primes(u64),
    Death(tagwire::Error),
}

#[tokio::main]
async fn main() -> io::Result<()> {
    match env::var("FARM_SERVER") {
        Ok(server) => work(&server).await,
        Err(_) => coordinate().await,
    }
}

async fn coordinate() -> io::Result<()> {
    let worker = Context::new()?.shared_worker()?;
    let mut secret = [0; 16];
    File::open("/dev/urandom")?.read_exact(&mut secret)?;
    let secret = u128::from_ne_bytes(secret).to_string();
    let listener = worker.listen("127.0.0.1:0", &secret)?;
    let mut command = Command::new(env::current_exe()?);
    command.env("FARM_SERVER", listener.local_addr().to_string()).env("FARM_SECRET", secret);

    let ((to_do, next), (news, mut heard)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    for task in 0..TASKS {
        to_do.send(task).map_err(io::Error::other)?;
    }
    tokio::spawn(hire(listener, Arc::new(Farm { to_do, next: Mutex::new(next), news })));

    command.env("FARM_DIE_AT", "3").spawn()?;
    let (mut done, mut primes) = (0, 0);
    while done < TASKS {
        match heard.recv().await.ok_or(io::ErrorKind::BrokenPipe)? {
            News::Primes(count) => (done, primes) = (done + 1, primes + count),
            News::Death(cause) => {
                println!("after {done} tasks, {cause}");
                command.env_remove("FARM_DIE_AT").spawn()?;
            }
        }
    }
    println!("there are {primes} primes below {}", TASKS * RANGE);
    Ok(())
}

async fn hire(listener: Listener<Shared>, farm: Arc<Farm>) -> tagwire::Result<()> {
    loop {
        tokio::spawn(supervise(listener.accept_async().await?, farm.clone()));
    }
}

/// Gives one worker a task at a time, until it is lost.
async fn supervise(peer: Endpoint<Shared>, farm: Arc<Farm>) {
    let cause = loop {
        let task = tokio::select! {
            Some(task) = async { farm.next.lock().await.recv().await } => task,
            cause = peer.lost() => break cause,
        };
        match ask(&peer, task).await {
            Ok(count) => _ = farm.news.send(News::Primes(count)),
            Err(cause) => {
                _ = farm.to_do.send(task);
                break cause;
            }
        }
    };
    _ = farm.news.send(News::Death(cause));
}

async fn ask(peer: &Endpoint<Shared>, task: u64) -> tagwire::Result<u64> {
    peer.isend(TASK, vec![task]).await?;
    Ok(peer.worker().irecv(Match::tag(RESULT).from(peer), vec![0u64]).await?.buffer[0])
}

async fn work(server: &str) -> io::Result<()> {
    let worker = Context::new()?.shared_worker()?;
    let server =
        worker.connect_to_async(server, env::var("FARM_SECRET").unwrap_or_default()).await?;
    loop {
        let task = match worker.irecv(Match::tag(TASK).from(&server), vec![0u64]).await {
            Ok(done) => done.buffer[0],
            Err(failed) if failed.error.kind() == ErrorKind::PeerLost => return Ok(()),
            Err(failed) => return Err(failed.into()),
        };
        if env::var("FARM_DIE_AT") == Ok(task.to_string()) {
            std::process::exit(1);
        }
        let is_prime = |&n: &u64| n > 1 && (2..=n.isqrt()).all(|divisor| n % divisor != 0);
        let count = (task * RANGE..(task + 1) * RANGE).filter(is_prime).count();
        server.isend(RESULT, vec![count as u64]).await?;
    }
}
