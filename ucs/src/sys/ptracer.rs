//! Which processes may copy from and to our memory under Yama: those that our launcher started.
//!
//! With `ptrace_scope=1`, cross-memory attach reaches only a process's own descendants. A process
//! can name one other with `PR_SET_PTRACER`, which admits that process and all of its descendants.

use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::{env, fs, iter, process};

use crate::{Error, Result};

/// The process that has made its choice. A forked child inherits this, but not the permission.
static CHOSEN_IN: AtomicU32 = AtomicU32::new(0);

/// Lets the process `ancestor`, and all its descendants, read and write this process's memory.
///
/// Under Yama's `ptrace_scope=1`, two processes need this to move a large message with one copy.
/// Ranks of `tagwire-run`, `mpirun` or `mpiexec` get it without asking. A program that starts its
/// own processes calls this in each, before it connects, with their nearest common ancestor.
///
/// It replaces any earlier `PR_SET_PTRACER`, and does nothing without Yama. Naming process 1 or
/// `systemd` is an error, as that would admit every process of the user.
pub fn allow_descendants_of(ancestor: u32) -> Result<()> {
    if !may_be_named(ancestor) {
        return Err(Error::invalid(format!(
            "process {ancestor} is no launcher; name the one that started the peers"
        )));
    }
    CHOSEN_IN.store(process::id(), Relaxed);
    // SAFETY: it takes only numbers. If it fails, copies need no permission or take another path.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::c_ulong::from(ancestor), 0, 0, 0) };
    Ok(())
}

/// Allows the descendants of our [`Launcher`], unless the program has made its own choice.
pub fn allow_launcher() {
    if CHOSEN_IN.load(Relaxed) != process::id()
        && let Some(pid) = Launcher::nearest().and_then(|launcher| launcher.pid)
    {
        // A launcher that cannot be named costs only the single copy.
        let _ = allow_descendants_of(pid);
    }
}

/// The process that started the ranks of this host.
#[derive(Debug)]
pub struct Launcher {
    /// How its ranks reach it.
    pub protocol: Protocol,
    /// Absent if it is not among the ancestors that we can see.
    pub pid: Option<u32>,
    /// The processes between it and us, such as wrapper scripts, from our parent up.
    pub wrappers: Vec<u32>,
}

/// A way for a rank to reach its launcher.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// PMI, on the inherited socket that `PMI_FD` names.
    Pmi,
    /// PMIx.
    Pmix,
    /// PMI, on the TCP port that `PMI_PORT` names.
    PmiPort,
}

impl Launcher {
    /// The launcher that the environment speaks of, unless its PMI socket has been closed.
    ///
    /// A job started inside another inherits that one's variables too, so the nearest counts.
    pub fn nearest() -> Option<Self> {
        let behind_socket = Self::behind_socket();
        let is_closed = behind_socket.is_none();
        let candidates = [
            behind_socket,
            Self::that_set(Protocol::Pmix, &["PMIX_RANK", "PMIX_NAMESPACE"]),
            Self::that_set(Protocol::PmiPort, &["PMI_PORT", "PMI_ID"]),
        ];
        let nearest = candidates.into_iter().flatten().min_by_key(|it| it.wrappers.len())?;
        // Losing the socket of an inner job does not make us a rank of the outer one.
        let closed = Self::that_set(Protocol::Pmi, &["PMI_FD"]).filter(|_| is_closed);
        closed.is_none_or(|it| it.wrappers.len() >= nearest.wrappers.len()).then_some(nearest)
    }

    /// The process that made the PMI socket. If that is us, `PMI_FD` is stale and its number reused.
    fn behind_socket() -> Option<Self> {
        let maker = peer_of(env::var("PMI_FD").ok()?.trim().parse().ok()?)?;
        (maker != process::id()).then(|| Self::first_ancestor(Protocol::Pmi, |pid| pid == maker))
    }

    /// The first ancestor that was not itself started with our values of the variables `names`.
    fn that_set(protocol: Protocol, names: &[&str]) -> Option<Self> {
        env::var_os(names[0]).filter(|value| !value.is_empty())?;
        let entry =
            |name: &&str| Some([name.as_bytes(), b"=", env::var_os(name)?.as_bytes()].concat());
        let ours: Vec<_> = names.iter().filter_map(entry).collect();
        Some(Self::first_ancestor(protocol, |pid| {
            let theirs = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            !ours.iter().all(|entry| theirs.split(|&byte| byte == 0).any(|it| it == entry))
        }))
    }

    fn first_ancestor(protocol: Protocol, is_launcher: impl Fn(u32) -> bool) -> Self {
        let mut wrappers = Vec::new();
        for pid in ancestors() {
            if is_launcher(pid) {
                return Self { protocol, pid: Some(pid), wrappers };
            }
            wrappers.push(pid);
        }
        Self { protocol, pid: None, wrappers }
    }
}

/// To the kernel, -1 means everyone. An orphan's parent is process 1, or the user's `systemd`.
fn may_be_named(pid: u32) -> bool {
    (2..=i32::MAX.cast_unsigned()).contains(&pid)
        && !fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name == b"systemd\n")
}

/// Our parent, its parent, and so on.
fn ancestors() -> impl Iterator<Item = u32> {
    // A `/proc` that was mounted for another PID namespace numbers processes differently.
    let is_ours =
        fs::read_link("/proc/self").is_ok_and(|it| it.as_os_str() == &*process::id().to_string());
    let parent_of = move |pid: &u32| {
        let status = fs::read(format!("/proc/{pid}/status")).ok().filter(|_| is_ours)?;
        let status = String::from_utf8_lossy(&status);
        status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
    };
    let parent = std::os::unix::process::parent_id();
    iter::successors(Some(parent), parent_of).take_while(|&pid| pid != 0)
}

/// The process at the other end, if `descriptor` is a Unix socket. It is 0 if we cannot see it.
fn peer_of(descriptor: libc::c_int) -> Option<u32> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    let (level, option) = (libc::SOL_SOCKET, libc::SO_PEERCRED);
    // SAFETY: it takes any number as a descriptor, and writes at most `size` bytes.
    let status = unsafe {
        libc::getsockopt(descriptor, level, option, (&raw mut peer).cast(), &raw mut size)
    };
    // Only a connected Unix socket has credentials.
    (status == 0 && peer.uid != libc::uid_t::MAX).then_some(peer.pid.cast_unsigned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn everyone_is_never_named() {
        for pid in [0, 1, u32::MAX] {
            let error = allow_descendants_of(pid).unwrap_err();
            assert_eq!(error.kind(), crate::ErrorKind::InvalidInput, "{pid}");
        }
    }
}
