//! One rank's rectangle of the plate.

use std::ops::Range;

/// The temperature beyond the north edge. Beyond the others it is zero.
pub(crate) const HOT: f64 = 1.0;

#[derive(Clone, Copy)]
pub(crate) enum Side {
    North,
    South,
    West,
    East,
}

pub(crate) struct Tile {
    pub(crate) rows: Range<usize>,
    pub(crate) columns: Range<usize>,
    neighbours: [Option<usize>; 4],
}

impl Side {
    pub(crate) const ALL: [Self; 4] = [Self::North, Self::South, Self::West, Self::East];

    pub(crate) fn opposite(self) -> Self {
        Self::ALL[self as usize ^ 1]
    }
}

impl Tile {
    /// The tile of each rank, in a grid as nearly square as their number allows.
    pub(crate) fn cover(side: usize, ranks: usize) -> Result<Vec<Self>, String> {
        let across = (1..=ranks.isqrt()).rfind(|&it| ranks.is_multiple_of(it)).unwrap_or(1);
        let down = ranks / across;
        if side < down {
            return Err(format!("{ranks} ranks need a side of at least {down} cells"));
        }
        let share = |index: usize, count| index * side / count..(index + 1) * side / count;
        let tile = |rank: usize| {
            let (row, column) = (rank / across, rank % across);
            let neighbours = [
                (row > 0).then(|| rank - across),
                (row + 1 < down).then(|| rank + across),
                (column > 0).then(|| rank - 1),
                (column + 1 < across).then(|| rank + 1),
            ];
            Self { rows: share(row, down), columns: share(column, across), neighbours }
        };
        Ok((0..ranks).map(tile).collect())
    }

    pub(crate) fn area(&self) -> usize {
        self.rows.len() * self.columns.len()
    }

    /// The row and column of each cell, in the order in which they are stored.
    pub(crate) fn cells(&self) -> impl Iterator<Item = (usize, usize)> {
        self.rows.clone().flat_map(|y| self.columns.clone().map(move |x| (y, x)))
    }

    pub(crate) fn neighbour(&self, side: Side) -> Option<usize> {
        self.neighbours[side as usize]
    }

    /// Where one side lies in a halo or a rim.
    pub(crate) fn strip(&self, side: Side) -> Range<usize> {
        let (height, width) = (self.rows.len(), self.columns.len());
        let starts = [0, width, 2 * width, 2 * width + height, 2 * (width + height)];
        starts[side as usize]..starts[side as usize + 1]
    }

    pub(crate) fn first_halo(&self) -> Vec<f64> {
        let mut halo = vec![0.0; self.strip(Side::East).end];
        if self.neighbour(Side::North).is_none() {
            halo[self.strip(Side::North)].fill(HOT);
        }
        halo
    }
}
