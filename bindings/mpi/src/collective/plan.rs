//! Checking a call's arguments, and working out what this rank reads and writes.

use std::ops::Range;

use tagwire::buffer::Buffer;
use tagwire::{Error, Result};

use super::blocks::Blocks;
use super::signature::Kind;
use super::task::Task;
use super::{Signature, Team};
use crate::element::Element;
use crate::op::Reducer;
use crate::tag;

/// One rank's part in a collective. A buffer that it does not use is empty.
///
/// In place, the input and the output are the same bytes, or one is this rank's block of the other.
pub(super) struct Plan<'a> {
    pub(super) kind: Kind,
    pub(super) root: usize,
    pub(super) input: Buffer,
    pub(super) output: Buffer,
    /// The blocks of the input and of the output, where it has one for each rank or neighbour.
    pub(super) outgoing: Blocks,
    pub(super) incoming: Blocks,
    pub(super) op: Option<Reducer<'a>>,
    pub(super) signature: Signature,
}

/// What a buffer's length is checked against.
struct LengthCheck {
    element: Element,
    /// How many blocks a whole buffer has, and whose they are.
    blocks: (usize, &'static str),
}

impl<'a> Plan<'a> {
    #[inline(always)]
    pub(super) fn new(task: Task<'a>, team: &Team) -> Result<Self> {
        use Kind::*;
        let Task { kind, element, send, recv, root, counts, send_counts, op } = task;
        team.member(root)?;
        let (rank, is_root) = (team.rank, team.rank == root);
        let lengths = LengthCheck::new(kind, element, team)?;
        let is_varying = matches!(kind, ReduceScatterv | Gatherv | Scatterv | Allgatherv);
        let counts_if_varying = is_varying.then_some(&counts[..]);
        let (mut outgoing, mut incoming) = (Blocks::Equal(0), Blocks::Equal(0));
        let (input, output) = match kind {
            Barrier | Broadcast => (Buffer::EMPTY, recv?),
            Reduce | Gather | Gatherv if !is_root => (send.unwrap_or(recv)?, Buffer::EMPTY),
            Scatter | Scatterv if !is_root => (Buffer::EMPTY, recv?),
            Reduce | Allreduce | Scan | Exscan | Alltoall | NeighbourAlltoall => {
                let output = recv?;
                let input = send.unwrap_or_else(|| Ok(output.clone()))?;
                lengths.expect("recv", output.len(), input.len())?;
                if matches!(kind, Alltoall | NeighbourAlltoall) {
                    let block = lengths.share(input.len())?;
                    (outgoing, incoming) = (Blocks::Equal(block), Blocks::Equal(block));
                }
                (input, output)
            }
            Gather | Gatherv | Allgather | Allgatherv | NeighbourAllgather => {
                let (output, send) = (recv?, send.transpose()?);
                let ours = send.as_ref().map(Buffer::len);
                incoming = lengths.cut("recv", output.len(), counts_if_varying, ours)?;
                (lengths.own_block("send", send, &output, incoming.one(rank))?, output)
            }
            Scatter | Scatterv | ReduceScatter | ReduceScatterv => {
                let (input, recv) = match send {
                    Some(send) => (send?, Some(recv?)),
                    None => (recv?, None),
                };
                let ours = recv.as_ref().map(Buffer::len);
                outgoing = lengths.cut("send", input.len(), counts_if_varying, ours)?;
                let output = lengths.own_block("recv", recv, &input, outgoing.one(rank))?;
                (input, output)
            }
            Alltoallv | NeighbourAlltoallv => {
                let (input, output) = (send.unwrap_or(Ok(Buffer::EMPTY))?, recv?);
                outgoing = lengths.cut("send", input.len(), Some(&send_counts), None)?;
                incoming = lengths.cut("recv", output.len(), Some(&counts), None)?;
                if kind == Alltoallv && send_counts[rank] != counts[rank] {
                    let (sent, expected) = (send_counts[rank], counts[rank]);
                    let message = format!("it sends itself {sent} elements, not {expected}");
                    return Err(Error::invalid(message));
                }
                (input, output)
            }
        };
        let bytes = match kind {
            Gatherv | Scatterv | Alltoallv | NeighbourAlltoallv => 0,
            Broadcast | Scatter | Allgatherv => output.len(),
            _ => input.len(),
        };
        let has_common_counts = matches!(kind, ReduceScatterv | Allgatherv);
        let signature = Signature {
            bytes: bytes as u64,
            element,
            root: root as u32,
            counts: if has_common_counts { tag::hash(1, &counts) } else { 0 },
            kind: kind as u8,
            operation: op.as_ref().and_then(Reducer::built_in).unwrap_or(0),
            reserved: 0,
        };
        Ok(Self { kind, root, input, output, outgoing, incoming, op, signature })
    }

    /// The one length that every rank knows, on which the choice of an algorithm may depend.
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.signature.bytes as usize
    }

    #[inline]
    pub(super) fn is_on_gpu(&self) -> bool {
        !self.input.memory_type().is_host() || !self.output.memory_type().is_host()
    }

    /// # Panics
    /// If this is no reduction.
    #[inline]
    pub(super) fn reducer(&self) -> &Reducer<'a> {
        self.op.as_ref().expect("every reduction takes an operation")
    }
}

impl LengthCheck {
    #[inline(always)]
    fn new(kind: Kind, element: Element, team: &Team) -> Result<Self> {
        let blocks = match (kind, &team.neighbours) {
            (
                Kind::NeighbourAllgather | Kind::NeighbourAlltoall | Kind::NeighbourAlltoallv,
                axes,
            ) => {
                let no_grid =
                    || Error::invalid("only a grid has neighbours: make one with `cartesian`");
                (2 * axes.as_ref().ok_or_else(no_grid)?.len(), "neighbours")
            }
            _ => (team.size(), "ranks"),
        };
        Ok(Self { element, blocks })
    }

    /// Fails unless the buffer called `name`, of `length` bytes, has as many as `expected`.
    #[inline]
    fn expect(&self, name: &str, length: usize, expected: usize) -> Result<()> {
        #[cold]
        fn wrong(name: &str, [has, needs]: [usize; 2]) -> Error {
            Error::invalid(format!("`{name}` has {has} elements where {needs} are needed"))
        }
        let counts = || [length, expected].map(|bytes| self.element.count(bytes));
        if length == expected { Ok(()) } else { Err(wrong(name, counts())) }
    }

    /// The bytes in each of the equal blocks that make up `length`.
    #[inline]
    fn share(&self, length: usize) -> Result<usize> {
        let (count, (blocks, whose)) = (self.element.count(length), self.blocks);
        if !count.is_multiple_of(blocks) {
            return Err(Error::invalid(format!("{blocks} {whose} cannot share {count} elements")));
        }
        Ok(length / blocks.max(1))
    }

    /// The blocks of the buffer called `name`, which must hold exactly them. They are given by
    /// `counts`, or else are equal, and are as long as `ours` if that is known.
    #[inline]
    fn cut(
        &self,
        name: &str,
        length: usize,
        counts: Option<&[usize]>,
        ours: Option<usize>,
    ) -> Result<Blocks> {
        let (number, whose) = self.blocks;
        let Some(counts) = counts else {
            let block = ours.map_or_else(|| self.share(length), Ok)?;
            return self
                .expect(name, length, block.saturating_mul(number))
                .map(|()| Blocks::Equal(block));
        };
        if counts.len() != number {
            let given = counts.len();
            return Err(Error::invalid(format!("there are {given} counts for {number} {whose}")));
        }
        let blocks =
            Blocks::varying(counts.iter().map(|it| it.saturating_mul(self.element.size())));
        self.expect(name, length, blocks.span(0..number).len()).map(|()| blocks)
    }

    /// The buffer called `name`, which stands for the block `ours` of `whole`. In place it is that.
    #[inline]
    fn own_block(
        &self,
        name: &str,
        given: Option<Buffer>,
        whole: &Buffer,
        ours: Range<usize>,
    ) -> Result<Buffer> {
        match given {
            Some(buffer) => self.expect(name, buffer.len(), ours.len()).map(|()| buffer),
            None => Ok(whole.clone().part(ours.start, ours.len()).unwrap_or(Buffer::EMPTY)),
        }
    }
}
