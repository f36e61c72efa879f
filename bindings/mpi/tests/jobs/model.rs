//! Every collective against a serial model, at sizes on both sides of each change of algorithm.

use std::fmt::Debug;

use libtest_mimic::Trial;
use tagwire_mpi::op::{Average, Sum};
use tagwire_mpi::{Allocation, Communicator, MemoryType, Pod, Result, World};

use crate::harness::{Job, case, option, roles};

roles!(model, model_in_every_size, model_of_the_largest);

const UNWRITTEN: u64 = 0xbad;
const COUNTS: [usize; 6] = [0, 1, 11, 700, 3001, 9001];
/// Large for a broadcast to nine ranks, and no multiple of any number of them.
const HUGE: usize = 80_021;
/// Blocks that take a board several steps each.
const SEVERAL_POSTS: usize = 35_001;

pub(crate) fn trials() -> Vec<Trial> {
    let on_rocm = |ranks, role, memory| Job::run(ranks, role).args(["--memory", memory]);
    let mut jobs: Vec<_> = (1..=9).map(|n| (format!("host_{n}"), Job::run(n, "model"))).collect();
    jobs.extend([
        ("alone".into(), Job::alone("model")),
        ("host_19".into(), Job::run(19, "model")),
        ("threads".into(), Job::threads(6, "model")),
        ("tcp".into(), Job::run(5, "model").env("TAGWIRE_TLS", "self,tcp")),
        ("without_cma".into(), Job::run(4, "model").env("TAGWIRE_TLS", "^cma")),
        ("by_messages".into(), Job::run(9, "model_in_every_size").env("TAGWIRE_TLS", "^mapped")),
        (
            "rocm_simulated_by_messages".into(),
            on_rocm(3, "model", "rocm").env("TAGWIRE_TLS", "^mapped"),
        ),
        ("rocm_simulated_largest".into(), on_rocm(3, "model_of_the_largest", "rocm,host")),
        ("rocm_simulated".into(), on_rocm(5, "model", "rocm")),
        ("rocm_simulated_with_host".into(), on_rocm(3, "model", "rocm,host")),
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
pub(crate) fn model_in_every_size(world: &World) -> Result<()> {
    (1..=world.size()).try_for_each(|size| {
        let group = world.split(usize::from(world.rank() < size), 0)?;
        if world.rank() < size { check_all(&group) } else { Ok(()) }
    })
}

/// Just large enough to be reduced where it is, in GPU memory.
fn model_of_the_largest(world: &World) -> Result<()> {
    let count = world.size().min(4) * (2 << 20) / size_of::<u64>() + 1001;
    Check { group: world, count, memories: memories(world.rank()) }.reductions()
}

/// The memory types of `--memory`, which ranks and their two buffers take in turn.
pub(crate) fn memories(rank: usize) -> [MemoryType; 2] {
    let names = option("--memory").unwrap_or("host".into());
    let all: Vec<MemoryType> = names.split(',').map(|name| name.parse().unwrap()).collect();
    [all[rank % all.len()], all[rank / 2 % all.len()]]
}

pub(crate) fn check_all(group: &Communicator) -> Result<()> {
    let size = group.size();
    for (turn, count) in COUNTS.into_iter().enumerate() {
        let check = Check { group, count, memories: memories(group.rank()) };
        check.reductions()?;
        check.among_all()?;
        // With GPU buffers or many ranks, the roots only take turns.
        let roots = if option("--memory").is_none() && size <= 9 { size } else { 1 };
        (0..roots).try_for_each(|step| check.with_root((2 * turn + step) % size))?;
        group.barrier()?;
    }
    if size <= 4 {
        let check = Check { group, count: SEVERAL_POSTS, memories: memories(group.rank()) };
        check.reductions()?;
        check.among_all()?;
        check.with_root(size - 1)?;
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

fn fold(all: impl Iterator<Item = Vec<u64>>, op: fn(u64, u64) -> u64) -> Vec<u64> {
    all.reduce(|sum, next| sum.into_iter().zip(next).map(|(a, b)| op(a, b)).collect()).unwrap()
}

impl Check<'_> {
    fn reductions(&self) -> Result<()> {
        let (group, rank, count) = (self.group, self.group.rank(), self.count);
        let (ours, sum) = (values(rank, 0, count), self.folded(u64::wrapping_add));
        self.run("allreduce", &ours, &sum, |send, recv| group.allreduce(send, recv, Sum))?;
        let composed = self.folded(compose);
        self.run("allreduce", &ours, &composed, |send, recv| group.allreduce(send, recv, compose))?;
        self.in_place("allreduce", &ours, &sum, |all| group.allreduce_in_place(all, Sum))?;
        self.in_place("allreduce", &ours, &composed, |all| group.allreduce_in_place(all, compose))?;
        self.in_place("iallreduce", &ours, &sum, |all| {
            group.scope(|scope| scope.iallreduce_in_place(all, Sum).wait())
        })?;

        let prefix = |ranks| fold((0..ranks).map(|from| values(from, 0, count)), compose);
        let (through, below) = (prefix(rank + 1), prefix(rank.max(1)));
        self.run("scan", &ours, &through, |send, recv| group.scan(send, recv, compose))?;
        self.in_place("scan", &ours, &through, |all| group.scan_in_place(all, compose))?;
        self.in_place("exscan", &ours, &below, |all| group.exscan_in_place(all, compose))?;
        let below = if rank == 0 { vec![UNWRITTEN; count] } else { below };
        self.run("exscan", &ours, &below, |send, recv| group.exscan(send, recv, compose))?;

        let block = |count| fold((0..group.size()).map(|from| values(from, rank, count)), compose);
        let (outgoing, combined) = (self.joined(|to| values(rank, to, count)), block(count));
        self.run("reduce_scatter", &outgoing, &combined, |send, recv| {
            group.reduce_scatter(send, recv, compose)
        })?;
        let after =
            self.joined(|to| if to == rank { combined.clone() } else { values(rank, to, count) });
        self.in_place("reduce_scatter", &outgoing, &after, |all| {
            group.reduce_scatter_in_place(all, compose)
        })?;
        let counts = self.counts(|to| self.varying(0, to));
        let outgoing = self.joined(|to| values(rank, to, counts[to]));
        self.run("reduce_scatterv", &outgoing, &block(counts[rank]), |send, recv| {
            group.reduce_scatterv(send, &counts, recv, compose)
        })?;
        self.averages()
    }

    /// Each rank's values are their place plus twice its number, so every mean is exact.
    fn averages(&self) -> Result<()> {
        let (group, rank, last) = (self.group, self.group.rank(), self.group.size() - 1);
        let from =
            |first: usize, count| (first..first + count).map(|it| it as f64).collect::<Vec<_>>();
        let check = |count, call: &dyn Fn(&mut Allocation<f64>) -> Result<()>| {
            let mut buffer = Allocation::from_slice(self.memories[0], &from(2 * rank, count))?;
            call(&mut buffer).and_then(|()| buffer.to_vec())
        };
        let count = self.count;
        let means = check(count, &|all| group.allreduce_in_place(all, Average))?;
        assert_same("average", &means, &from(last, count));
        let means = check(count, &|all| group.reduce_in_place(all, Average, last))?;
        assert_same(
            "average at a root",
            &means,
            &from(if rank == last { last } else { 2 * rank }, count),
        );
        let means = check(count, &|all| group.exscan_in_place(all, Average))?;
        assert_same("running average", &means, &from(rank.saturating_sub(1), count));
        let means =
            check(count * group.size(), &|all| group.reduce_scatter_in_place(all, Average))?;
        assert_same(
            "scattered average",
            &means[rank * count..][..count],
            &from(last + rank * count, count),
        );
        Ok(())
    }

    fn among_all(&self) -> Result<()> {
        let (group, rank, count) = (self.group, self.group.rank(), self.count);
        let (ours, all) = (values(rank, 0, count), self.joined(|from| values(from, 0, count)));
        self.run("allgather", &ours, &all, |send, recv| group.allgather(send, recv))?;
        self.in_place("allgather", &self.only_ours(|_| count), &all, |all| {
            group.allgather_in_place(all)
        })?;
        let counts = self.counts(|from| self.varying(from, 0));
        let (ours, all) =
            (values(rank, 0, counts[rank]), self.joined(|it| values(it, 0, counts[it])));
        self.run("allgatherv", &ours, &all, |send, recv| group.allgatherv(send, recv, &counts))?;
        self.in_place("allgatherv", &self.only_ours(|from| counts[from]), &all, |all| {
            group.allgatherv_in_place(all, &counts)
        })?;

        let outgoing = self.joined(|to| values(rank, to, count));
        let incoming = self.joined(|from| values(from, rank, count));
        self.run("alltoall", &outgoing, &incoming, |send, recv| group.alltoall(send, recv))?;
        self.in_place("alltoall", &outgoing, &incoming, |all| group.alltoall_in_place(all))?;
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
        let (whole, holes) = match rank == root {
            true => (all, [self.only_ours(|_| count), self.joined(|from| values(from, 0, count))]),
            false => (ours.clone(), [ours, vec![UNWRITTEN; count]]),
        };
        self.in_place("gather", &holes[0], &whole, |all| group.gather_in_place(all, root))?;
        self.in_place("scatter", &holes[1], &whole, |all| group.scatter_in_place(all, root))?;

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
        self.in_place(name, &vec![UNWRITTEN; expected.len()], expected, |recv| call(&send, recv))?;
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
        fold((0..self.group.size()).map(|rank| values(rank, 0, self.count)), op)
    }

    /// A block for each rank, of which only our own has its values.
    fn only_ours(&self, count: impl Fn(usize) -> usize) -> Vec<u64> {
        self.joined(|from| match from == self.group.rank() {
            true => values(from, 0, count(from)),
            false => vec![UNWRITTEN; count(from)],
        })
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
