//! The outcome of a transfer, in ranks and elements.

use tagwire::{Envelope, Error, ErrorKind, Result};

use crate::{Communicator, tag};

/// A message's sender, tag and length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias("MPI_Status", "MPI_Get_count"))]
pub struct Status {
    /// The rank that sent it.
    pub source: usize,
    /// Its tag.
    pub tag: u32,
    /// The number of elements in it.
    pub count: usize,
}

/// What it takes to turn an [`Envelope`] into a [`Status`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Transfer {
    /// Absent for a receive from any source.
    pub(super) partner: Option<usize>,
    is_send: bool,
    element_size: usize,
}

impl Transfer {
    #[inline]
    pub(super) fn send<T>(to: usize) -> Self {
        Self { is_send: true, ..Self::receive::<T>(Some(to)) }
    }

    #[inline]
    pub(super) fn receive<T>(from: Option<usize>) -> Self {
        Self { partner: from, is_send: false, element_size: size_of::<T>().max(1) }
    }

    #[inline]
    pub(super) fn status(self, group: &Communicator, outcome: Result<Envelope>) -> Result<Status> {
        let envelope = outcome.map_err(|error| self.explain(group, error))?;
        let source = match self.partner {
            _ if self.is_send => group.rank(),
            Some(source) => source,
            None => group.rank_of(envelope.sender)?,
        };
        if !envelope.length.is_multiple_of(self.element_size) {
            return Err(self.misfit(group.team().members[source], envelope.length));
        }
        Ok(Status {
            source,
            tag: tag::user_part(envelope.tag),
            count: envelope.length / self.element_size,
        })
    }

    #[cold]
    fn explain(self, group: &Communicator, error: Error) -> Error {
        match (error.kind(), self.partner) {
            (ErrorKind::Truncated { tag, length }, _) => too_long(tag::user_part(tag), length),
            (_, Some(partner)) => group.explain(partner, error),
            (_, None) => error,
        }
    }

    #[cold]
    fn misfit(self, sender: usize, length: usize) -> Error {
        let size = self.element_size;
        Error::invalid(format!(
            "rank {sender} sent {length} bytes, which are no whole number of {size}-byte elements"
        ))
    }
}

fn too_long(tag: u32, length: usize) -> Error {
    Error::new(
        ErrorKind::Truncated { tag: tag.into(), length },
        format!("a message of {length} bytes with tag {tag} is longer than its receive's buffer"),
    )
}
