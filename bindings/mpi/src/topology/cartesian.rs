//! Ranks as a grid.

use std::array;
use std::ops::Deref;

use tagwire::{Error, RecvBuffer, Result, SendBuffer};

use crate::{Communicator, Status, tag};

/// A [`Communicator`] whose ranks form a grid with `N` axes. The last axis varies fastest.
///
/// ```
/// # tagwire_mpi::run_ranks(6, |world| {
/// let grid = world.cartesian([0, 0], [false, true])?;
/// assert_eq!(grid.shape(), [3, 2]);
/// let [row, _] = grid.coordinates();
///
/// // Each rank sends to the next row, and the first row has an edge before it.
/// let mut from_above = [usize::MAX];
/// let status = grid.shift(0, 1, 7, &[row], &mut from_above)?;
/// assert_eq!(status.map(|_| from_above[0]), row.checked_sub(1));
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone, Debug)]
pub struct Cartesian<const N: usize> {
    communicator: Communicator,
    grid: Grid<N>,
}

/// The rank at a place in a grid, or the grid's edge.
///
/// It is not an `Option`, as a receive would take `None` for [`ANY_SOURCE`](crate::ANY_SOURCE).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Neighbour {
    /// The rank at that place.
    Rank(usize),
    /// No rank: the place is outside the grid.
    #[doc(alias = "MPI_PROC_NULL")]
    Edge,
}

#[derive(Clone, Copy, Debug)]
struct Grid<const N: usize> {
    shape: [usize; N],
    periodic: [bool; N],
}

impl Communicator {
    /// A new communicator of the same ranks, as a grid of this `shape`. It is collective.
    ///
    /// Each zero in `shape` is chosen so that the grid has all the ranks and is as nearly square as
    /// it can be. A `periodic` axis wraps around.
    ///
    /// See [`Cartesian`] for an example. It fails as [`dup`](Self::dup) does, and as
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if no grid of that shape has exactly these ranks,
    /// or if ranks pass different arguments.
    #[doc(alias("MPI_Cart_create", "MPI_Dims_create"))]
    pub fn cartesian<const N: usize>(
        &self,
        shape: [usize; N],
        periodic: [bool; N],
    ) -> Result<Cartesian<N>> {
        let digest = tag::hash(N as u64, &[shape, periodic.map(usize::from)].concat());
        if let Some(odd) = self.allgather_value(digest)?.iter().position(|&it| it != digest) {
            let [odd, us] = [odd, self.rank()].map(|rank| self.team().members[rank]);
            return Err(Error::invalid(format!(
                "rank {odd} passed another grid than rank {us}'s, of shape {shape:?} and periodic {periodic:?}"
            )));
        }
        let unfit =
            || Error::invalid(format!("{} ranks form no grid of shape {shape:?}", self.size()));
        let grid = Grid { shape: complete(shape, self.size()).ok_or_else(unfit)?, periodic };
        self.dup_as(grid)
    }

    /// A new communicator of the same ranks, which have agreed on `grid`. It is collective.
    fn dup_as<const N: usize>(&self, grid: Grid<N>) -> Result<Cartesian<N>> {
        let neighbours = (0..N).map(|axis| [-1, 1].map(|by| grid.step(self.rank(), axis, by)));
        let (ledger, members) = (self.new_ledger()?, self.team().members.clone());
        Ok(Cartesian {
            communicator: self.sibling(ledger, members, Some(neighbours.collect())),
            grid,
        })
    }
}

impl<const N: usize> Cartesian<N> {
    /// As [`Communicator::dup`], and the result is the same grid. It is collective.
    #[doc(alias = "MPI_Comm_dup")]
    pub fn dup(&self) -> Result<Self> {
        self.communicator.dup_as(self.grid)
    }

    /// The number of ranks along each axis.
    #[doc(alias("MPI_Cart_get", "MPI_Cartdim_get"))]
    pub fn shape(&self) -> [usize; N] {
        self.grid.shape
    }

    /// Which axes wrap around.
    pub fn periodic(&self) -> [bool; N] {
        self.grid.periodic
    }

    /// Where this rank is.
    pub fn coordinates(&self) -> [usize; N] {
        self.grid.coordinates(self.rank())
    }

    /// Where `rank` is, if there is such a rank.
    #[doc(alias = "MPI_Cart_coords")]
    pub fn coordinates_of(&self, rank: usize) -> Option<[usize; N]> {
        (rank < self.size()).then(|| self.grid.coordinates(rank))
    }

    /// The rank at `coordinates`, which wrap around on a periodic axis.
    #[doc(alias = "MPI_Cart_rank")]
    pub fn rank_at(&self, coordinates: [isize; N]) -> Neighbour {
        self.grid.rank_at(coordinates.map(|it| it as i128)).map_or(Neighbour::Edge, Neighbour::Rank)
    }

    /// The rank `by` steps from this one along `axis`.
    ///
    /// It fails as [`InvalidInput`](crate::ErrorKind::InvalidInput) if there is no such axis.
    #[doc(alias = "MPI_Cart_shift")]
    pub fn neighbour(&self, axis: usize, by: isize) -> Result<Neighbour> {
        let rank = self.grid.step(self.rank(), check_axis::<N>(axis)?, by as i128);
        Ok(rank.map_or(Neighbour::Edge, Neighbour::Rank))
    }

    /// Sends to the rank `by` steps along `axis`, and receives from the one as far the other way.
    ///
    /// Nothing is sent over an edge. If the source lies beyond one, `recv` is left as it is and the result
    /// is `None`. See the [example](Self). It fails as [`neighbour`](Self::neighbour) and
    /// [messages](Communicator#how-messages-fail) do.
    pub fn shift<S: SendBuffer + ?Sized, R: RecvBuffer<Element = S::Element> + ?Sized>(
        &self,
        axis: usize,
        by: isize,
        tag: u32,
        send: &S,
        recv: &mut R,
    ) -> Result<Option<Status>> {
        let axis = check_axis::<N>(axis)?;
        let [to, from] =
            [by as i128, -(by as i128)].map(|by| self.grid.step(self.rank(), axis, by));
        self.scope(|scope| {
            to.map(|to| scope.isend(to, tag, send)).transpose()?;
            from.map(|from| scope.irecv(from, tag, recv)?.wait()).transpose()
        })
    }

    /// The smaller grid through this rank that has only these `axes`, in that order. It is collective.
    ///
    /// In two dimensions, `along([1])` is this rank's row. It fails as [`dup`](Self::dup) does, and as
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if an axis does not exist or is named twice.
    #[doc(alias = "MPI_Cart_sub")]
    pub fn along<const M: usize>(&self, axes: [usize; M]) -> Result<Cartesian<M>> {
        for (index, &axis) in axes.iter().enumerate() {
            if axes[..index].contains(&check_axis::<N>(axis)?) {
                return Err(Error::invalid(format!("axis {axis} is named twice")));
            }
        }
        let (Grid { shape, periodic }, here) = (self.grid, self.coordinates());
        let number = |number: usize, axis: usize| number * shape[axis] + here[axis];
        let color = (0..N).filter(|axis| !axes.contains(axis)).fold(0, number);
        let ranks = self.split(color, axes.into_iter().fold(0, number))?;
        ranks.cartesian(axes.map(|axis| shape[axis]), axes.map(|axis| periodic[axis]))
    }
}

impl<const N: usize> Deref for Cartesian<N> {
    type Target = Communicator;

    #[inline]
    fn deref(&self) -> &Communicator {
        &self.communicator
    }
}

impl<const N: usize> Grid<N> {
    fn coordinates(&self, rank: usize) -> [usize; N] {
        let stride = |axis: usize| self.shape[axis + 1..].iter().product::<usize>();
        array::from_fn(|axis| rank / stride(axis) % self.shape[axis])
    }

    fn rank_at(&self, coordinates: [i128; N]) -> Option<usize> {
        (0..N).try_fold(0, |rank, axis| {
            let inside = coordinates[axis].rem_euclid(self.shape[axis] as i128);
            (self.periodic[axis] || inside == coordinates[axis])
                .then_some(rank * self.shape[axis] + inside as usize)
        })
    }

    fn step(&self, rank: usize, axis: usize, by: i128) -> Option<usize> {
        let mut coordinates = self.coordinates(rank).map(|it| it as i128);
        coordinates[axis] += by;
        self.rank_at(coordinates)
    }
}

fn check_axis<const N: usize>(axis: usize) -> Result<usize> {
    let absent = || Error::invalid(format!("there is no axis {axis} in a grid with {N}"));
    (axis < N).then_some(axis).ok_or_else(absent)
}

/// `shape` with its zeros chosen so that it has that many `ranks`.
fn complete<const N: usize>(shape: [usize; N], ranks: usize) -> Option<[usize; N]> {
    let given = shape.iter().try_fold(1usize, |product, &side| product.checked_mul(side.max(1)))?;
    let free = shape.iter().filter(|&&side| side == 0).count();
    let mut sides = ranks.is_multiple_of(given).then(|| factors(ranks / given, free, ranks))??;
    Some(shape.map(|side| if side == 0 { sides.pop().unwrap_or(1) } else { side }))
}

/// `count` factors of `product`, none above `limit`, in rising order and with the last ones least.
fn factors(product: usize, count: usize, limit: usize) -> Option<Vec<usize>> {
    let Some(others) = count.checked_sub(1) else { return (product == 1).then(Vec::new) };
    (1..=limit.min(product)).filter(|&it| product.is_multiple_of(it)).find_map(|largest| {
        let mut all = factors(product / largest, others, largest)?;
        all.push(largest);
        Some(all)
    })
}

#[cfg(test)]
mod tests {
    use super::complete;

    #[test]
    fn zeros_make_the_squarest_grid() {
        assert_eq!(complete([0, 0], 72), Some([9, 8]));
        assert_eq!(complete([0, 0, 0], 16), Some([4, 2, 2]));
        assert_eq!(complete([0, 3, 0], 6), Some([2, 3, 1]));
        assert_eq!(complete([0, 0], 7), Some([7, 1]));
        assert_eq!(complete([], 1), Some([]));
        assert_eq!(complete([2, 2], 8), None);
        assert_eq!(complete([0, 3], 7), None);
        assert_eq!(complete([usize::MAX, 2], 7), None);
    }
}
