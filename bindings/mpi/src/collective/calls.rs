//! Every collective: its kind, its blocking and its non-blocking name, its arguments, the buffers that
//! its owned form gives back, and its names in MPI.

use tagwire::{OwnedBuffer, RecvBuffer, Result, SendBuffer};

use super::forms::{borrowed, collectives, lend, owned, scoped};
use super::signature::Kind;
use super::task::Task;
use super::{Collective, PendingCollective};
use crate::op::Op;
use crate::{Communicator, Scope};

collectives! {
    /// Waits until every rank has called it.
    Barrier: barrier, ibarrier() -> (), "MPI_Barrier", "MPI_Ibarrier";

    /// Copies the `buffer` of rank `root` into that of every other rank.
    Broadcast: broadcast, ibroadcast(buffer, root) -> (buffer), "MPI_Bcast", "MPI_Ibcast";

    /// Combines the ranks' `send` by `op`, element by element, into `recv` at `root`.
    ///
    /// Other ranks ignore their `recv`, which may be empty.
    Reduce: reduce, ireduce(send, recv, op, root) -> (send, recv), "MPI_Reduce", "MPI_Ireduce";

    /// As [`reduce`](Self::reduce), where the result replaces the values of `root`.
    Reduce: reduce_in_place, ireduce_in_place(buffer, op, root) -> (buffer);

    /// As [`reduce`](Self::reduce), into `recv` at every rank. All get the same bits.
    Allreduce: allreduce, iallreduce(send, recv, op) -> (send, recv),
        "MPI_Allreduce", "MPI_Iallreduce";

    /// As [`allreduce`](Self::allreduce), where the result replaces each rank's own values.
    #[doc(alias = "MPI_IN_PLACE")]
    Allreduce: allreduce_in_place, iallreduce_in_place(buffer, op) -> (buffer);

    /// Combines the `send` of the ranks up to and including each one, into its `recv`.
    Scan: scan, iscan(send, recv, op) -> (send, recv), "MPI_Scan", "MPI_Iscan";

    /// As [`scan`](Self::scan), where the result replaces each rank's own values.
    Scan: scan_in_place, iscan_in_place(buffer, op) -> (buffer);

    /// Combines the `send` of the ranks below each one, into its `recv`. Rank 0's `recv` is left as it is.
    Exscan: exscan, iexscan(send, recv, op) -> (send, recv), "MPI_Exscan", "MPI_Iexscan";

    /// As [`exscan`](Self::exscan), where the result replaces the values of each rank but the first.
    Exscan: exscan_in_place, iexscan_in_place(buffer, op) -> (buffer);

    /// Combines the ranks' `send`, cuts the result into equal blocks, and puts block `r` into `recv`
    /// at rank `r`.
    ReduceScatter: reduce_scatter, ireduce_scatter(send, recv, op) -> (send, recv),
        "MPI_Reduce_scatter_block", "MPI_Ireduce_scatter_block";

    /// As [`reduce_scatter`](Self::reduce_scatter), where the result replaces block `r` of rank `r`.
    /// That is where [`allgather_in_place`](Self::allgather_in_place) expects it.
    ReduceScatter: reduce_scatter_in_place, ireduce_scatter_in_place(buffer, op) -> (buffer);

    /// As [`reduce_scatter`](Self::reduce_scatter), where rank `r` receives `counts[r]` elements.
    ReduceScatterv: reduce_scatterv, ireduce_scatterv(send, counts, recv, op) -> (send, recv),
        "MPI_Reduce_scatter", "MPI_Ireduce_scatter";

    /// Puts every rank's `send`, in the order of the ranks, into `recv` at `root`.
    ///
    /// Other ranks ignore their `recv`, which may be empty.
    Gather: gather, igather(send, recv, root) -> (send, recv), "MPI_Gather", "MPI_Igather";

    /// As [`gather`](Self::gather). The `buffer` of `root` has a block for each rank, with its own
    /// already there. That of any other rank is its one block.
    Gather: gather_in_place, igather_in_place(buffer, root) -> (buffer);

    /// As [`gather`](Self::gather), where rank `r` sends `counts[r]` elements.
    ///
    /// Only `root` looks at `counts`. For displacements, pass [`Parts`](crate::Parts) of a buffer.
    Gatherv: gatherv, igatherv(send, recv, counts, root) -> (send, recv),
        "MPI_Gatherv", "MPI_Igatherv";

    /// Cuts `send` at `root` into equal blocks, and puts block `r` into `recv` at rank `r`.
    ///
    /// Other ranks ignore their `send`, which may be empty.
    Scatter: scatter, iscatter(send, recv, root) -> (send, recv), "MPI_Scatter", "MPI_Iscatter";

    /// As [`scatter`](Self::scatter). The `buffer` of `root` has a block for each rank, and is left as
    /// it is. That of any other rank is its one block.
    Scatter: scatter_in_place, iscatter_in_place(buffer, root) -> (buffer);

    /// As [`scatter`](Self::scatter), where rank `r` receives `counts[r]` elements.
    ///
    /// Only `root` looks at `counts`. For displacements, pass [`Parts`](crate::Parts) of a buffer.
    Scatterv: scatterv, iscatterv(send, counts, recv, root) -> (send, recv),
        "MPI_Scatterv", "MPI_Iscatterv";

    /// Puts every rank's `send`, in the order of the ranks, into every rank's `recv`.
    Allgather: allgather, iallgather(send, recv) -> (send, recv), "MPI_Allgather", "MPI_Iallgather";

    /// As [`allgather`](Self::allgather), where rank `r` sends block `r` of its `buffer`.
    Allgather: allgather_in_place, iallgather_in_place(buffer) -> (buffer);

    /// As [`allgather`](Self::allgather), where rank `r` sends `counts[r]` elements.
    Allgatherv: allgatherv, iallgatherv(send, recv, counts) -> (send, recv),
        "MPI_Allgatherv", "MPI_Iallgatherv";

    /// As [`allgatherv`](Self::allgatherv), where rank `r` sends block `r` of its `buffer`.
    Allgatherv: allgatherv_in_place, iallgatherv_in_place(buffer, counts) -> (buffer);

    /// Cuts `send` into equal blocks, and sends block `r` to rank `r`. Block `r` of `recv`, which
    /// is as long, comes from rank `r`.
    Alltoall: alltoall, ialltoall(send, recv) -> (send, recv), "MPI_Alltoall", "MPI_Ialltoall";

    /// As [`alltoall`](Self::alltoall), where the block from rank `r` replaces the one sent to it.
    Alltoall: alltoall_in_place, ialltoall_in_place(buffer) -> (buffer);

    /// As [`alltoall`](Self::alltoall), where `send_counts[r]` elements go to rank `r` and
    /// `recv_counts[r]` come from it.
    Alltoallv: alltoallv, ialltoallv(send, send_counts, recv, recv_counts) -> (send, recv),
        "MPI_Alltoallv", "MPI_Ialltoallv";

    /// On a [grid](crate::Cartesian), sends `send` to every neighbour, and fills a block of `recv`
    /// from each.
    ///
    /// Each axis has two blocks: that of the neighbour below, and then that of the one above. A block
    /// that faces an edge is left as it is.
    ///
    /// ```
    /// # tagwire_mpi::run_ranks(3, |world| {
    /// let (ring, size) = (world.cartesian([0], [true])?, world.size());
    /// let mut sides = [0; 2];
    /// ring.neighbour_allgather(&[ring.rank()], &mut sides)?;
    /// assert_eq!(sides, [(ring.rank() + size - 1) % size, (ring.rank() + 1) % size]);
    /// # Ok(()) }).unwrap();
    /// ```
    NeighbourAllgather: neighbour_allgather, ineighbour_allgather(send, recv) -> (send, recv),
        "MPI_Neighbor_allgather", "MPI_Ineighbor_allgather";

    /// As [`neighbour_allgather`](Self::neighbour_allgather), where `send` too has a block for each
    /// neighbour.
    NeighbourAlltoall: neighbour_alltoall, ineighbour_alltoall(send, recv) -> (send, recv),
        "MPI_Neighbor_alltoall", "MPI_Ineighbor_alltoall";

    /// As [`neighbour_alltoall`](Self::neighbour_alltoall), with a count of elements for each block.
    NeighbourAlltoallv:
        neighbour_alltoallv, ineighbour_alltoallv(send, send_counts, recv, recv_counts) -> (send, recv),
        "MPI_Neighbor_alltoallv", "MPI_Ineighbor_alltoallv";
}
