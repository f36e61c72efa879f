//! Taking from a rank what a container, a batch system or an old kernel would.

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// Has a system call fail with `errno` in this thread, and in those that it starts.
///
/// With `arguments`, only a call that has each of these values at its position fails.
pub fn refuse(call: i64, arguments: &[(u8, i32)], errno: Errno) {
    let equals = |&(position, value): &(u8, i32)| {
        let value = value.cast_unsigned().into();
        SeccompCondition::new(position, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, value).unwrap()
    };
    // With no conditions there is no rule, and a call without rules always matches.
    let rules = SeccompRule::new(arguments.iter().map(equals).collect()).into_iter().collect();
    let (refusal, architecture) = (SeccompAction::Errno(errno as u32), std::env::consts::ARCH);
    let filter = SeccompFilter::new(
        [(call, rules)].into(),
        SeccompAction::Allow,
        refusal,
        architecture.try_into().unwrap(),
    );
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

/// Has this thread do without pidfds, as on Linux before 5.3.
pub fn refuse_pidfds() {
    refuse(
        libc::SYS_getsockopt,
        &[(1, libc::SOL_SOCKET), (2, libc::SO_PEERPIDFD)],
        Errno::ENOPROTOOPT,
    );
    refuse(libc::SYS_pidfd_open, &[], Errno::ENOSYS);
}

/// Sets this process's soft limit on `resource`.
pub fn limit(resource: Resource, value: u64) {
    let hard = getrlimit(resource).unwrap().1;
    setrlimit(resource, value.min(hard), hard).unwrap();
}

/// Lets this process open only `spare` more descriptors.
///
/// The limit is on their numbers, so those that were inherited with a higher one do not count.
pub fn leave_descriptors(spare: usize) {
    // SAFETY: it takes only numbers, and changes nothing.
    let is_free = |&number: &i32| unsafe { libc::fcntl(number, libc::F_GETFD) } < 0;
    let first_denied = (0..).filter(is_free).nth(spare).unwrap();
    limit(Resource::RLIMIT_NOFILE, first_denied as u64);
}

/// Lets this process map only `bytes` more than it has now.
pub fn leave_address_space(bytes: u64) {
    let sizes = std::fs::read_to_string("/proc/self/statm").unwrap();
    let pages: u64 = sizes.split(' ').next().unwrap().parse().unwrap();
    // SAFETY: it takes only a number.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
    limit(Resource::RLIMIT_AS, pages * page + bytes);
}
