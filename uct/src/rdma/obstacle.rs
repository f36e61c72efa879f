//! Why a link stays on TCP, and what to change.

use nix::errno::Errno;

use super::verbs::Failure;

/// Declares [`Obstacle`], so that each reason is written once for both ends.
macro_rules! obstacles {
    ($($name:ident: $reason:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Obstacle {
            $($name,)*
        }

        impl Obstacle {
            /// In the order of their numbers, by which one end tells the other.
            pub(super) const ALL: &[Self] = &[$(Self::$name),*];

            /// What a route says if we have met it.
            pub(super) fn here(self) -> &'static str {
                [$(concat!("no RDMA here: ", $reason)),*][self as usize]
            }

            /// The same if the peer has.
            pub(super) fn there(self) -> &'static str {
                [$(concat!("no RDMA at the peer: ", $reason)),*][self as usize]
            }
        }
    };
}

obstacles! {
    NotNamed: "TAGWIRE_TLS does not name rdma",
    NoLibrary: "libibverbs.so.1 is missing; install rdma-core 35 or later",
    NoDevice: "no InfiniBand or RoCE device can be opened; it needs its driver, and access to /dev/infiniband",
    NoPort: "TAGWIRE_RDMA_DEVICES, or UCX_NET_DEVICES, allows none of the ports that tagwire-info lists",
    PortDown: "no allowed port is active; check the cable, and on InfiniBand the subnet manager",
    NoGid: "the port lacks that GID; set TAGWIRE_RDMA_GID_INDEX to one that tagwire-info lists",
    LockedMemory: "too little memory may be locked; raise `ulimit -l`",
    Fork: "before Linux 5.13, a fork can break the adapter's queues; set RDMAV_FORK_SAFE=1",
    Descriptors: "there are too few descriptors; raise `ulimit -n`",
    Refused: "the adapter has failed, or refused a call; TAGWIRE_LOG=debug says which",
    Unlike: "one port is InfiniBand and the other RoCE; set TAGWIRE_RDMA_DEVICES",
    NoRoute: "a test message did not get through; compare tagwire-info on both hosts, and set TAGWIRE_RDMA_DEVICES or TAGWIRE_RDMA_GID_INDEX",
}

impl From<Failure> for Obstacle {
    fn from(failure: Failure) -> Self {
        tagwire_ucs::debug(format_args!("cannot set up RDMA: {failure}"));
        match (failure.errno, failure.call) {
            (Errno::EMFILE | Errno::ENFILE, _) => Self::Descriptors,
            (_, "ibv_open_device") => Self::NoDevice,
            // Queues are pinned too. A limit of zero gives the second error.
            (Errno::ENOMEM | Errno::EPERM, _) => Self::LockedMemory,
            _ => Self::Refused,
        }
    }
}
