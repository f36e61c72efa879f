//! The side channel between rank 0 and one other rank, which owes nothing to Tagwire.

use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

pub(crate) struct Channel(pub(crate) UnixStream);

impl Channel {
    pub(crate) fn send(&self, bytes: &[u8]) {
        let message = [&bytes.len().to_ne_bytes(), bytes].concat();
        (&self.0).write_all(&message).expect("the other rank is alive");
    }

    pub(crate) fn receive(&self) -> Vec<u8> {
        let mut length = [0; size_of::<usize>()];
        (&self.0).read_exact(&mut length).expect("the other rank is alive");
        let mut bytes = vec![0; usize::from_ne_bytes(length)];
        (&self.0).read_exact(&mut bytes).expect("the other rank is alive");
        bytes
    }

    pub(crate) fn is_readable(&self) -> bool {
        poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
    }
}
