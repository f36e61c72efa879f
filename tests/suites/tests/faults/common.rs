//! What several groups of cases need.

use std::io::{Read, Seek};
use std::os::fd::AsFd;
use std::time::Duration;

use fastrand::Rng;
use nix::sys::memfd::{MFdFlags, memfd_create};
use tagwire::{Config, Context, Endpoint, Match, Request, Worker};
use tagwire_tests::{Case, Link, assert_same, pattern};

/// Long enough to wait for its receive on every link.
pub(crate) const LARGE: usize = 1 << 20;

/// The setting for a worker that a case stalls by not calling it.
pub(crate) const MANUAL: (&str, &str) = ("TAGWIRE_PROGRESS", "manual");

/// The cases for two processes, on each link between processes.
pub(crate) fn apart(cases: impl IntoIterator<Item = Case>) -> Vec<Case> {
    cases.into_iter().flat_map(|case| case.over(&Link::APART)).collect()
}

/// The cases for one process that drives all its workers itself, on shared memory and on TCP.
pub(crate) fn alone(cases: impl IntoIterator<Item = Case>) -> Vec<Case> {
    cases.into_iter().flat_map(|case| case.ranks(1).over(&[Link::ShmOnly, Link::Tcp])).collect()
}

/// A context of the variant's settings, changed by `settings`.
pub(crate) fn context_with(settings: &[(&str, &str)]) -> Context {
    let mut config = Config::from_env().unwrap();
    settings.iter().for_each(|(name, value)| config.set(name, value).unwrap());
    Context::with_config(config).unwrap()
}

/// Workers of the variant's settings.
pub(crate) fn workers<const N: usize>() -> [Worker; N] {
    std::array::from_fn(|_| context_with(&[]).worker().unwrap())
}

/// Workers that move only inside their calls, so that a case decides the order of their steps.
pub(crate) fn manual_workers<const N: usize>() -> [Worker; N] {
    std::array::from_fn(|_| context_with(&[MANUAL]).worker().unwrap())
}

/// Makes progress on all of `workers` until `is_done`.
pub(crate) fn drive(workers: &[&Worker], mut is_done: impl FnMut() -> bool) {
    let mut idle = 0;
    while !is_done() {
        let worked = workers.iter().fold(false, |worked, worker| worked | worker.progress());
        idle = if worked { 0 } else { idle + 1 };
        if idle > 10_000 {
            // Only a timer or another process can move things on.
            workers[0].wait_until(Some(Duration::from_millis(1)), || false);
        }
    }
}

/// Makes progress on all of `workers` until `request` is over. Gives its buffer.
pub(crate) fn finish<B: Send>(workers: &[&Worker], mut request: Request<B>) -> tagwire::Result<B> {
    drive(workers, || request.is_complete());
    Ok(request.wait()?.buffer)
}

/// Passes a small and a large message from `peer` to `receiver`, both in this thread.
pub(crate) fn assert_carries(peer: &Endpoint, receiver: &Worker) {
    let both = [peer.worker(), receiver];
    for length in [8, LARGE] {
        let send = peer.isend(77, pattern(77, length));
        let received = finish(&both, receiver.irecv(77, vec![0u8; length])).unwrap();
        assert_same(&received, &finish(&both, send).unwrap(), length);
    }
}

/// Trades an empty message with `peer`, which must do the same. The link is then open at both ends.
pub(crate) fn greet(peer: &Endpoint) {
    peer.send(u64::MAX, "").unwrap();
    peer.worker().recv_vec::<u8>(Match::tag(u64::MAX).from(peer)).unwrap();
}

/// Receives the next message that `from` accepts, which must be the pattern of `tag`.
#[track_caller]
pub(crate) fn assert_next(worker: &Worker, from: Match, tag: usize, length: usize) {
    let (bytes, envelope) = worker.recv_vec::<u8>(from).unwrap();
    assert_eq!(envelope.tag, tag as u64);
    assert_same(&bytes, &pattern(tag, length), tag);
}

/// A number below `2^bits`, with each order of magnitude as likely as any other.
pub(crate) fn magnitude(random: &mut Rng, bits: u32) -> usize {
    let bits = random.u32(0..=bits);
    random.usize(..1 << bits)
}

/// Runs `body` for `count` seeds, or as many as `TAGWIRE_TEST_SEEDS` says. A panic names its seed.
pub(crate) fn for_seeds(count: u64, body: impl Fn(&mut Rng) + Sync) {
    let given = std::env::var("TAGWIRE_TEST_SEEDS").ok().map(|text| text.trim().parse().unwrap());
    for seed in 0..given.unwrap_or(count) {
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().name(format!("seed {seed}"));
            thread.spawn_scoped(scope, || body(&mut Rng::with_seed(seed))).unwrap();
        });
    }
}

/// Runs `body`, and gives what it wrote to standard error. It can ask whether it has written yet.
pub(crate) fn warnings_of(body: impl FnOnce(&dyn Fn() -> bool)) -> String {
    let original = std::io::stderr().as_fd().try_clone_to_owned().unwrap();
    let mut file = std::fs::File::from(memfd_create("warnings", MFdFlags::empty()).unwrap());
    nix::unistd::dup2_stderr(&file).unwrap();
    body(&|| file.metadata().unwrap().len() > 0);
    nix::unistd::dup2_stderr(original).unwrap();
    let mut text = String::new();
    file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
    text
}

/// How many descriptors this process has open.
pub(crate) fn open_descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}
