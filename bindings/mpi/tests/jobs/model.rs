//! Every collective against a serial model, at sizes on both sides of each change of algorithm.

use std::fmt::Debug;

use libtest_mimic::Trial;
use tagwire_mpi::op::Sum;
use tagwire_mpi::{Allocation, Communicator, MemoryType, Pod, Result, World};

use crate::harness::{Job, case, option, roles};

roles!(model, model_in_every_size);

const COUNTS: [usize; 5] = [0, 1, 11, 700, 9001];
/// Large for a broadcast to nine ranks, and no multiple of any number of them.
const HUGE: usize = 80_021;

pub(crate) fn trials() -> Vec<Trial> {
    let mut jobs: Vec<_> = (1..=9).map(|n| (format!("host_{n}"), Job::run(n, "model"))).collect();
    jobs.extend([
        ("alone".into(), Job::alone("model")),
        ("host_19".into(), Job::run(19, "model")),
        ("threads".into(), Job::threads(6, "model")),
        ("tcp".into(), Job::run(5, "model").env("TAGWIRE_TLS", "self,tcp")),
        ("without_cma".into(), Job::run(4, "model").env("TAGWIRE_TLS", "^cma")),
        ("rocm_simulated".into(), Job::run(5, "model").args(["--memory", "rocm"])),
        ("rocm_simulated_with_host".into(), Job::run(3, "model").args(["--memory", "rocm,host"])),
    ]);
    let trial = |(name, job): (String, Job)| {
        case(format!("model::{name}"), || job.finish().assert_success())
    };
    jobs.into_iter().map(trial).collect()
}

pub(crate) fn model(world: &World) -> Result<()> {
    check_all(world)
}

/// The first rank alone, the first two, and so on: starting processes on a GPU is slow.
fn model_in_every_size(world: &World) -> Result<()> {
    (1..=world.size()).try_for_each(|size| {
        let group = world.split(usize::from(world.rank() < size), 0)?;
        if world.rank() < size { check_all(&group) } else { Ok(()) }
    })
}

/// The memory types of `--memory`, which ranks and their two buffers take in turn.
pub(crate) fn memories(rank: usize) -> [MemoryType; 2] {
    let names = option("--memory").unwrap_or("host".into());
    let all: Vec<MemoryType> = names.split(',').map(|name| name.parse().unwrap()).collect();
    [all[rank % all.len()], all[rank / 2 % all.len()]]
}

fn check_all(group: &Communicator) -> Result<()> {
    let size = group.size();
    for (turn, count) in COUNTS.into_iter().enumerate() {
        let check = Check { group, count, memories: memories(group.rank()) };
        check.among_all()?;
        // With GPU buffers or many ranks, the roots only take turns.
        let roots = if option("--memory").is_none() && size <= 9 { size } else { 1 };
        (0..roots).try_for_each(|step| check.with_root((2 * turn + step) % size))?;
        group.barrier()?;
    }
    let check = Check { group, count: HUGE, memories: memories(group.rank()) };
    [0, size / 2].into_iter().try_for_each(|root| check.broadcast(root))
}

struct Check<'a> {
    group: &'a Communicator,
    count: usize,
    memories: [MemoryType; 2],
}

/// What `from` has for `to`.
fn values(from: usize, to: usize, count: usize) -> Vec<u64> {
    let seed = |index| (from * 1_000_003 + to * 7919 + index + 1) as u64;
    (0..count).map(|index| seed(index).wrapping_mul(0x9e37_79b9_7f4a_7c15)).collect()
}

/// Composes the maps `x -> high * x + low`, which is associative but not commutative.
fn compose(first: u64, then: u64) -> u64 {
    let ([a, b], [c, d]) = ([first >> 32 | 1, first & 0xffff_ffff], [then >> 32 | 1, then]);
    (a * c) << 32 | (b * c).wrapping_add(d) & 0xffff_ffff
}

impl Check<'_> {
    fn among_all(&self) -> Result<()> {
        let (group, rank, count) = (self.group, self.group.rank(), self.count);
        let (ours, sum) = (values(rank, 0, count), self.folded(u64::wrapping_add));
        self.run("allreduce", &ours, &sum, |send, recv| group.allreduce(send, recv, Sum))?;
        let composed = self.folded(compose);
        self.run("allreduce", &ours, &composed, |send, recv| group.allreduce(send, recv, compose))?;
        self.in_place("allreduce", &ours, &sum, |all| group.allreduce_in_place(all, Sum))?;
        self.in_place("allreduce", &ours, &composed, |all| group.allreduce_in_place(all, compose))?;

        let all = self.joined(|from| values(from, 0, count));
        self.run("allgather", &ours, &all, |send, recv| group.allgather(send, recv))?;
        let counts = self.counts(|from| self.varying(from, 0));
        let (ours, all) =
            (values(rank, 0, counts[rank]), self.joined(|it| values(it, 0, counts[it])));
        self.run("allgatherv", &ours, &all, |send, recv| group.allgatherv(send, recv, &counts))?;

        let outgoing = self.joined(|to| values(rank, to, count));
        let incoming = self.joined(|from| values(from, rank, count));
        self.run("alltoall", &outgoing, &incoming, |send, recv| group.alltoall(send, recv))?;
        let to_each = self.counts(|to| self.varying(rank, to));
        let from_each = self.counts(|from| self.varying(from, rank));
        let outgoing = self.joined(|to| values(rank, to, to_each[to]));
        let incoming = self.joined(|from| values(from, rank, from_each[from]));
        self.run("alltoallv", &outgoing, &incoming, |send, recv| {
            group.alltoallv(send, &to_each, recv, &from_each)
        })
    }

    fn with_root(&self, root: usize) -> Result<()> {
        let (group, rank, count) = (self.group, self.group.rank(), self.count);
        let at_root = |values: Vec<u64>| if rank == root { values } else { Vec::new() };
        self.broadcast(root)?;
        let ours = values(rank, 0, count);
        let (sum, composed) =
            (at_root(self.folded(u64::wrapping_add)), at_root(self.folded(compose)));
        self.run("reduce", &ours, &sum, |send, recv| group.reduce(send, recv, Sum, root))?;
        self.run("reduce", &ours, &composed, |send, recv| group.reduce(send, recv, compose, root))?;

        let all = at_root(self.joined(|from| values(from, 0, count)));
        self.run("gather", &ours, &all, |send, recv| group.gather(send, recv, root))?;
        self.run("scatter", &all, &ours, |send, recv| group.scatter(send, recv, root))?;

        let counts = self.counts(|from| self.varying(from, root));
        let ours = values(rank, 0, counts[rank]);
        let all = at_root(self.joined(|from| values(from, 0, counts[from])));
        let counts = if rank == root { &counts[..] } else { &[] };
        self.run("gatherv", &ours, &all, |send, recv| group.gatherv(send, recv, counts, root))?;
        self.run("scatterv", &all, &ours, |send, recv| group.scatterv(send, counts, recv, root))
    }

    fn broadcast(&self, root: usize) -> Result<()> {
        let [ours, roots] = [self.group.rank(), root].map(|rank| values(rank, 0, self.count));
        self.in_place("broadcast", &ours, &roots, |all| self.group.broadcast(all, root))
    }

    fn run(
        &self,
        name: &str,
        input: &[u64],
        expected: &[u64],
        call: impl FnOnce(&Allocation<u64>, &mut Allocation<u64>) -> Result<()>,
    ) -> Result<()> {
        let send = Allocation::from_slice(self.memories[0], input)?;
        self.in_place(name, &vec![0xbad; expected.len()], expected, |recv| call(&send, recv))?;
        assert_same(name, &send.to_vec()?, input);
        Ok(())
    }

    fn in_place(
        &self,
        name: &str,
        input: &[u64],
        expected: &[u64],
        call: impl FnOnce(&mut Allocation<u64>) -> Result<()>,
    ) -> Result<()> {
        let mut buffer = Allocation::from_slice(self.memories[1], input)?;
        call(&mut buffer)?;
        let what = format!("{name} of {} at {:?}", self.count, self.group);
        assert_same(&what, &buffer.to_vec()?, expected);
        Ok(())
    }

    fn folded(&self, op: fn(u64, u64) -> u64) -> Vec<u64> {
        let all = (0..self.group.size()).map(|rank| values(rank, 0, self.count));
        all.reduce(|sum, next| sum.into_iter().zip(next).map(|(a, b)| op(a, b)).collect()).unwrap()
    }

    fn joined(&self, block: impl Fn(usize) -> Vec<u64>) -> Vec<u64> {
        (0..self.group.size()).flat_map(block).collect()
    }

    fn counts(&self, count: impl Fn(usize) -> usize) -> Vec<usize> {
        (0..self.group.size()).map(count).collect()
    }

    /// Nothing, half, all, or half as much again.
    fn varying(&self, from: usize, to: usize) -> usize {
        (self.count * ((from * 3 + to + 1) % 4)).div_ceil(2)
    }
}

pub(crate) fn assert_same<T: Pod + Debug>(what: &str, got: &[T], expected: &[T]) {
    let differs = |(a, b)| bytemuck::bytes_of(a) != bytemuck::bytes_of(b);
    let first = got.iter().zip(expected).position(differs).map(|at| (at, got[at], expected[at]));
    assert!(got.len() == expected.len() && first.is_none(), "{what}: {first:?}");
}
