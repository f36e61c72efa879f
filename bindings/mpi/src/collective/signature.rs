//! What the ranks' calls must agree on, and the words for how two differ.

use bytemuck::{Pod, Zeroable};
use tagwire::Error;

use crate::element::Element;
use crate::{op, tag};

macro_rules! kinds {
    ($($kind:ident = $name:literal,)*) => {
        /// Which collective. A tag has room for 32.
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub(crate) enum Kind {
            $($kind,)*
        }

        /// The name of the collective whose [`Kind`] has this number.
        pub(crate) fn name(kind: u8) -> &'static str {
            [$($name),*].get(usize::from(kind)).unwrap_or(&"collective")
        }
    };
}

kinds! {
    Barrier = "barrier",
    Broadcast = "broadcast",
    Reduce = "reduce",
    Allreduce = "allreduce",
    Scan = "scan",
    Exscan = "exscan",
    ReduceScatter = "reduce_scatter",
    ReduceScatterv = "reduce_scatterv",
    Gather = "gather",
    Gatherv = "gatherv",
    Scatter = "scatter",
    Scatterv = "scatterv",
    Allgather = "allgather",
    Allgatherv = "allgatherv",
    Alltoall = "alltoall",
    Alltoallv = "alltoallv",
    NeighbourAllgather = "neighbour_allgather",
    NeighbourAlltoall = "neighbour_alltoall",
    NeighbourAlltoallv = "neighbour_alltoallv",
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Signature {
    /// Of the buffer whose length is the same at every rank, if there is one.
    pub(super) bytes: u64,
    /// Only its size must agree, unless the operation is built in.
    pub(super) element: Element,
    /// A hash of the counts, if all ranks give the same.
    pub(super) counts: u64,
    pub(super) root: u32,
    pub(super) kind: u8,
    /// Zero unless it is built in.
    pub(super) operation: u8,
    pub(super) reserved: u16,
}

/// A signature as it lies in atomics.
pub(super) type Words = [u64; 4];

impl Signature {
    /// It covers all that must agree, and the collective's place in the order.
    #[inline]
    pub(super) fn hash(self, sequence: u64) -> u64 {
        tag::hash(sequence, &self.essence().map(|word| word as usize))
    }

    /// Says how the call of rank `partner` differs from this one of rank `us`, if it does.
    #[cold]
    pub(super) fn difference(self, us: usize, theirs: Self, partner: usize) -> Option<Error> {
        let contrast = |verb: &str, tell: &dyn Fn(Self) -> String| {
            format!("rank {partner} {verb} {}, rank {us} {verb} {}", tell(theirs), tell(self))
        };
        let count = |it: Self| it.element.count(it.bytes as usize);
        let values = |it: Self| format!("{} {}", count(it), it.element);
        let message = if self.essence() == theirs.essence() {
            return None;
        } else if self.kind != theirs.kind {
            contrast("called", &|it| name(it.kind).into())
        } else if self.root != theirs.root {
            contrast("passed", &|it| format!("root {}", it.root))
        } else if self.operation != theirs.operation {
            contrast("passed", &|it| op::name(it.operation).into())
        } else if self.element != theirs.element {
            contrast("passed", &values)
        } else if self.bytes != theirs.bytes {
            format!("rank {partner} passed {}, rank {us} passed {}", values(theirs), count(self))
        } else {
            format!("rank {partner} passed other counts than rank {us}")
        };
        Some(Error::invalid(message))
    }

    #[inline]
    fn essence(self) -> Words {
        let element = if self.operation == 0 { self.element.untyped() } else { self.element };
        bytemuck::cast(Self { element, ..self })
    }
}
