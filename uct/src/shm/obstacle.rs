//! Why this process cannot have a shared-memory link.

use std::io;

use nix::libc::{EAGAIN, EFBIG, ENOMEM};
use tagwire_ucs::{Error, ErrorKind};

/// A step that the system refused.
pub(super) struct Obstacle {
    /// What a route says if TCP carries the link instead.
    pub(super) detour: &'static str,
    /// What the user is told if nothing can.
    pub(super) error: Error,
}

impl Obstacle {
    /// The detour of a link whose other end met an obstacle.
    pub(super) const AT_PEER: &str = "the link is TCP: the peer's system refuses it shared memory";

    pub(super) fn socket(error: Error) -> Self {
        Self { detour: "the link is TCP: this process cannot use Unix sockets", error }
    }

    pub(super) fn passing(error: Error) -> Self {
        Self { detour: "the link is TCP: this process cannot pass descriptors", error }
    }

    pub(super) fn memory(cause: io::Error) -> Self {
        let detour = "the link is TCP: this process cannot make shared memory; \
                      see seccomp (memfd_create), `ulimit -f`, `-n` and `-v`";
        Self { detour, error: memory_error("make shared memory", cause) }
    }
}

/// The failure to make or map a segment, with the limit that is to blame.
pub(super) fn memory_error(action: &str, cause: io::Error) -> Error {
    let remedy = match cause.raw_os_error() {
        Some(EFBIG) => "raise RLIMIT_FSIZE with `ulimit -f`",
        Some(ENOMEM) => "raise RLIMIT_AS with `ulimit -v`, or the vm.max_map_count sysctl",
        // After `mlockall`, every new mapping counts as locked.
        Some(EAGAIN) => "raise RLIMIT_MEMLOCK with `ulimit -l`",
        _ => return Error::system(action, cause),
    };
    Error::new(ErrorKind::Limit, format!("cannot {action}: {cause}; {remedy}"))
}
