//! Each system call refused and each resource limit set low, one at a time, and what that costs.
//!
//! Left out are the calls that no Rust program runs without: `futex`, `close` and the allocator's.

mod session;

use libc::*;
use nix::errno::Errno;
use nix::sys::resource::Resource::{
    self, RLIMIT_DATA, RLIMIT_FSIZE, RLIMIT_MEMLOCK, RLIMIT_NOFILE, RLIMIT_NPROC,
    RLIMIT_SIGPENDING, RLIMIT_STACK,
};
use nix::unistd::{Uid, geteuid, setuid};
use tagwire_tests::{Case, Rank, sandbox};

use self::Outcome::{Fails, Flows};
use self::Restriction::{AddressSpace, Call, CallWith, Limit, Several};

#[derive(Clone, Copy)]
enum Restriction {
    Call(i64),
    /// A call, when it has these values among its arguments.
    CallWith(i64, &'static [(u8, i32)]),
    Limit(Resource, u64),
    /// Only so many more bytes can be mapped.
    AddressSpace(u64),
    Several(&'static [Restriction]),
}

#[derive(Clone, Copy, Debug)]
enum Outcome {
    /// Everything arrives, and one side's route for large messages says this.
    Flows(&'static str),
    /// A call fails with an error that says this.
    Fails(&'static str),
}

/// Which ranks are restricted. Rank 0 accepts, and rank 1 connects.
const SIDES: [(&str, &[usize]); 3] = [("caller", &[1]), ("listener", &[0]), ("both", &[0, 1])];

/// The one route that both sides must report.
const FULL: &str = "shm/cma";
const FULL_SPEED: Outcome = Flows(FULL);
const BY_TCP: Outcome = Flows("tcp/stream");
const NO_MEMORY: Outcome = Flows("tcp/stream (the link is TCP: this process cannot make shared");
const NO_SOCKET: Outcome = Flows("tcp/stream (the link is TCP: this process cannot use Unix");
const UNWATCHED: Outcome = Flows("shm/stream (neither a pidfd nor /proc");
const NOT_AT_PEER: Outcome = Flows("tcp/stream (the link is TCP: the peer's system refuses");

const SO_PIDFD: Restriction = CallWith(SYS_getsockopt, &[(1, SOL_SOCKET), (2, SO_PEERPIDFD)]);
const NO_PIDFD: Restriction = Several(&[SO_PIDFD, Call(SYS_pidfd_open)]);
const NO_THREADS: Restriction = Several(&[Call(SYS_clone), Call(SYS_clone3)]);
const EPOLL_WAIT: Restriction = Several(&[
    #[cfg(target_arch = "x86_64")]
    Call(SYS_epoll_wait),
    Call(SYS_epoll_pwait),
]);

/// A name, a restriction, and the outcome for each of [`SIDES`].
type Row = (&'static str, Restriction, [Outcome; 3]);

/// With every transport allowed.
#[rustfmt::skip]
const DEFAULT: &[Row] = &[
    // Shared memory.
    ("memfd_create", Call(SYS_memfd_create), [NO_MEMORY, NOT_AT_PEER, NO_MEMORY]),
    ("ftruncate", Call(SYS_ftruncate), [NO_MEMORY, NOT_AT_PEER, NO_MEMORY]),
    ("fcntl", Call(SYS_fcntl), [NO_MEMORY, NOT_AT_PEER, NO_MEMORY]),
    ("mmap_shared", CallWith(SYS_mmap, &[(3, MAP_SHARED)]), [NO_MEMORY, NOT_AT_PEER, NO_MEMORY]),
    ("unix_sockets", CallWith(SYS_socket, &[(0, AF_UNIX)]), [NO_SOCKET, NOT_AT_PEER, NO_SOCKET]),
    ("getsockopt", Call(SYS_getsockopt), [NO_SOCKET, NOT_AT_PEER, NO_SOCKET]),
    ("geteuid", Call(SYS_geteuid), [BY_TCP, NOT_AT_PEER, BY_TCP]),
    ("fstat", Several(&[Call(SYS_fstat), Call(SYS_newfstatat)]), [FULL_SPEED, NOT_AT_PEER, BY_TCP]),
    ("mremap", Call(SYS_mremap), [FULL_SPEED; 3]),
    ("prlimit64", Call(SYS_prlimit64), [FULL_SPEED; 3]),
    // Direct copies.
    ("process_vm_readv", Call(SYS_process_vm_readv), [Flows("shm/stream (process_vm_readv"); 3]),
    ("process_vm_writev", Call(SYS_process_vm_writev), [FULL_SPEED; 3]),
    ("so_peerpidfd", SO_PIDFD, [FULL_SPEED; 3]),
    ("pidfd", NO_PIDFD, [FULL_SPEED; 3]),
    ("pidfd_and_openat", Several(&[NO_PIDFD, Call(SYS_openat)]), [UNWATCHED; 3]),
    ("pidfd_and_pread64", Several(&[NO_PIDFD, Call(SYS_pread64)]), [UNWATCHED; 3]),
    ("pidfd_openat_and_kill", Several(&[NO_PIDFD, Call(SYS_openat), Call(SYS_kill)]), [UNWATCHED; 3]),
    ("getpid", Call(SYS_getpid), [FULL_SPEED; 3]),
    // TCP, which two processes of one host do not need.
    ("netlink", CallWith(SYS_socket, &[(0, AF_NETLINK)]), [FULL_SPEED; 3]),
    ("ip_sockets", CallWith(SYS_socket, &[(0, AF_INET)]), [FULL_SPEED; 3]),
    ("getsockname", Call(SYS_getsockname), [FULL_SPEED; 3]),
    ("setsockopt", Call(SYS_setsockopt), [FULL_SPEED; 3]),
    // Every transport.
    ("socket", Call(SYS_socket), [Fails("os error"), Fails("cannot reach"), Fails("cannot reach")]),
    ("connect", Call(SYS_connect), [Fails("connect"), NOT_AT_PEER, Fails("connect")]),
    ("bind", Call(SYS_bind), [FULL_SPEED, Fails("cannot reach"), Fails("cannot reach")]),
    ("listen", Call(SYS_listen), [FULL_SPEED, Fails("cannot reach"), Fails("cannot reach")]),
    ("accept4", Call(SYS_accept4), [FULL_SPEED, Fails("cannot reach"), Fails("cannot reach")]),
    ("recvmsg", Call(SYS_recvmsg), [FULL_SPEED, Fails("cannot reach"), Fails("cannot reach")]),
    ("sendmsg", Call(SYS_sendmsg), [Fails("os error"); 3]),
    ("sendto", Call(SYS_sendto), [Fails("os error"); 3]),
    ("recvfrom", Call(SYS_recvfrom), [Fails("os error"), Fails("cannot reach"), Fails("os error")]),
    ("shutdown", Call(SYS_shutdown), [FULL_SPEED; 3]),
    ("getrandom", Call(SYS_getrandom), [FULL_SPEED; 3]),
    // Waiting.
    ("epoll_create1", Call(SYS_epoll_create1), [Fails("epoll"); 3]),
    ("epoll_ctl", Call(SYS_epoll_ctl), [Fails("watch a descriptor"); 3]),
    ("epoll_wait", EPOLL_WAIT, [Fails("epoll"); 3]),
    ("timerfd_create", Call(SYS_timerfd_create), [Fails("timer"); 3]),
    ("timerfd_settime", Call(SYS_timerfd_settime), [Fails("timer"); 3]),
    ("ppoll", Call(SYS_ppoll), [Fails("ppoll"); 3]),
    #[cfg(target_arch = "x86_64")]
    ("poll", Call(SYS_poll), [FULL_SPEED; 3]),
    ("eventfd2", Call(SYS_eventfd2), [FULL_SPEED; 3]),
    ("membarrier", Call(SYS_membarrier), [FULL_SPEED; 3]),
    ("sched_yield", Call(SYS_sched_yield), [FULL_SPEED; 3]),
    ("clone", NO_THREADS, [FULL_SPEED; 3]),
    ("rt_sigprocmask", Call(SYS_rt_sigprocmask), [FULL_SPEED; 3]),
    ("read", Call(SYS_read), [FULL_SPEED; 3]),
    ("write", Call(SYS_write), [FULL_SPEED; 3]),
    ("prctl", Call(SYS_prctl), [FULL_SPEED; 3]),
    // Resource limits.
    ("no_descriptors", Limit(RLIMIT_NOFILE, 0), [Fails("RLIMIT_NOFILE"); 3]),
    // What docs/guarantees.md lists for a worker on two addresses (7), the helper (3), a link and its
    // peer (2), sleeping tasks (2) and a link to itself (1).
    ("few_descriptors", Limit(RLIMIT_NOFILE, 15), [FULL_SPEED; 3]),
    ("address_space", AddressSpace(7 << 20), [FULL_SPEED; 3]),
    ("data", Limit(RLIMIT_DATA, 32 << 20), [FULL_SPEED; 3]),
    ("tiny_files", Limit(RLIMIT_FSIZE, 64 << 10), [NO_MEMORY, FULL_SPEED, NO_MEMORY]),
    ("small_files", Limit(RLIMIT_FSIZE, 1 << 20), [FULL_SPEED; 3]),
    ("processes", Limit(RLIMIT_NPROC, 0), [FULL_SPEED; 3]),
    ("locked_memory", Limit(RLIMIT_MEMLOCK, 0), [FULL_SPEED; 3]),
    ("pending_signals", Limit(RLIMIT_SIGPENDING, 0), [FULL_SPEED; 3]),
    ("stack", Limit(RLIMIT_STACK, 128 << 10), [FULL_SPEED; 3]),
];

/// With TCP alone, as between two hosts.
#[rustfmt::skip]
const OVER_TCP: &[Row] = &[
    ("ioctl", Call(SYS_ioctl), [BY_TCP; 3]),
    ("getsockopt", Call(SYS_getsockopt), [BY_TCP; 3]),
    ("setsockopt", Call(SYS_setsockopt), [BY_TCP; 3]),
    ("getpeername", Call(SYS_getpeername), [BY_TCP; 3]),
    ("shutdown", Call(SYS_shutdown), [BY_TCP; 3]),
    ("sendmsg", Call(SYS_sendmsg), [Fails("os error"); 3]),
    ("recvfrom", Call(SYS_recvfrom), [Fails("os error"), Fails("cannot reach"), Fails("os error")]),
    ("accept4", Call(SYS_accept4), [BY_TCP, Fails("cannot reach"), Fails("cannot reach")]),
    ("netlink", CallWith(SYS_socket, &[(0, AF_NETLINK)]), [BY_TCP, Fails("cannot reach"), Fails("cannot reach")]),
];

/// Without TCP to fall back on.
#[rustfmt::skip]
const WITHOUT_TCP: &[Row] = &[
    ("memfd_create", Call(SYS_memfd_create), [Fails("make shared memory"), FULL_SPEED, Fails("make shared memory")]),
    ("tiny_files", Limit(RLIMIT_FSIZE, 64 << 10), [Fails("RLIMIT_FSIZE"), FULL_SPEED, Fails("RLIMIT_FSIZE")]),
    ("mmap_shared", CallWith(SYS_mmap, &[(3, MAP_SHARED)]), [Fails("make shared memory"), Fails("cannot map"), Fails("make shared memory")]),
    ("recvmsg", Call(SYS_recvmsg), [FULL_SPEED, Fails("cannot map"), Fails("cannot map")]),
];

pub(crate) fn cases() -> Vec<Case> {
    let tables =
        [("default", "all", DEFAULT), ("tcp", "self,tcp", OVER_TCP), ("shm", "^tcp", WITHOUT_TCP)];
    let mut all = Vec::new();
    for (table, transports, rows) in tables {
        for &(name, restriction, outcomes) in rows {
            let is_limit = matches!(restriction, Limit(..) | AddressSpace(_));
            let errors: &[_] =
                if is_limit { &[Errno::EPERM] } else { &[Errno::EPERM, Errno::ENOSYS] };
            for ((side, ranks), outcome) in SIDES.into_iter().zip(outcomes) {
                for &errno in errors {
                    let how = if is_limit { "low".into() } else { format!("{errno:?}") };
                    let name = format!("restrictions::{table}::{name}::{how}::{side}");
                    let body = move |rank: &Rank| {
                        restriction.prepare();
                        let is_restricted = ranks.contains(&rank.index());
                        outcome.assert(&session::run(rank, transports, || {
                            if is_restricted {
                                restriction.apply(errno);
                            }
                        }));
                    };
                    all.push(Case::new(name.to_lowercase(), body).may_print());
                }
            }
        }
    }
    all
}

impl Restriction {
    /// Root may always make threads, so for that limit both ranks become another user.
    fn prepare(self) {
        if matches!(self, Limit(RLIMIT_NPROC, _)) && geteuid().is_root() {
            setuid(Uid::from_raw(65534)).unwrap();
            nix::sys::prctl::set_dumpable(true).unwrap();
        }
    }

    fn apply(self, errno: Errno) {
        match self {
            Call(call) => sandbox::refuse(call, &[], errno),
            CallWith(call, arguments) => sandbox::refuse(call, arguments, errno),
            Limit(RLIMIT_NOFILE, spare) => sandbox::leave_descriptors(spare as usize),
            Limit(resource, value) => sandbox::limit(resource, value),
            AddressSpace(bytes) => sandbox::leave_address_space(bytes),
            Several(all) => all.iter().for_each(|each| each.apply(errno)),
        }
    }
}

impl Outcome {
    fn assert(self, reports: &[Result<String, String>]) {
        let is_met = match self {
            Flows(FULL) => reports.iter().all(|report| report.as_deref() == Ok(FULL)),
            Flows(route) => {
                reports.iter().all(Result::is_ok)
                    && reports.iter().flatten().any(|given| given.starts_with(route))
            }
            Fails(cause) => {
                reports.iter().any(|report| report.as_ref().is_err_and(|it| it.contains(cause)))
            }
        };
        assert!(is_met, "expected {self:?}, got {reports:#?}");
    }
}
