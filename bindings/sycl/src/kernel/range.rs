//! The work-items of a launch.

use crate::{Error, Result};

/// How many work-items run, in one to three dimensions, and how they are grouped.
///
/// The first dimension is the kernel's `x`, or `get_global_id(0)`. A number or an array converts
/// to a range whose grouping is chosen for you. Exactly that many work-items run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NdRange {
    pub(crate) dimensions: usize,
    pub(crate) global: [usize; 3],
    pub(crate) local: Option<[usize; 3]>,
}

impl NdRange {
    /// `global` work-items in groups of `local`, which must divide it. See
    /// [`LocalAccessor`](crate::LocalAccessor) for an example.
    pub fn new<const D: usize>(global: [usize; D], local: [usize; D]) -> Self {
        Self { local: Some(Self::from(local).global), ..Self::from(global) }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.global.contains(&0)
    }

    pub(crate) fn check(&self) -> Result<()> {
        let global = &self.global[..self.dimensions];
        if global.iter().try_fold(1_usize, |count, &side| count.checked_mul(side)).is_none() {
            return Err(Error::invalid(format!("the range {global:?} has too many work-items")));
        }
        let Some(local) = &self.local else { return Ok(()) };
        let local = &local[..self.dimensions];
        if global.iter().zip(local).any(|(all, group)| all.checked_rem(*group) != Some(0)) {
            return Err(Error::invalid(format!(
                "work-groups of {local:?} do not divide the range {global:?}"
            )));
        }
        Ok(())
    }

    /// The grouping that was asked for, or else a large one within `limit` that divides the range.
    pub(crate) fn group(&self, limit: usize, side_limits: [usize; 3]) -> [usize; 3] {
        self.local.unwrap_or_else(|| {
            let mut room = limit;
            std::array::from_fn(|d| {
                let mut sides = (1..=room.min(side_limits[d])).rev();
                let side = sides.find(|&side| self.global[d].is_multiple_of(side)).unwrap_or(1);
                room /= side;
                side
            })
        })
    }
}

impl From<usize> for NdRange {
    fn from(count: usize) -> Self {
        [count].into()
    }
}

impl<const D: usize> From<[usize; D]> for NdRange {
    fn from(sides: [usize; D]) -> Self {
        const { assert!(1 <= D && D <= 3, "a range has one to three dimensions") };
        let mut global = [1; 3];
        global[..D].copy_from_slice(&sides);
        Self { dimensions: D, global, local: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chosen_group_divides_the_range_and_keeps_the_limits() {
        let table = [
            ([512, 1, 1], [256, 1, 1]),
            ([300, 1, 1], [150, 1, 1]),
            ([257, 1, 1], [1, 1, 1]),
            ([8, 6, 10], [8, 6, 5]),
            ([1, 1, 256], [1, 1, 64]),
        ];
        for (global, group) in table {
            assert_eq!(NdRange::from(global).group(256, [1024, 1024, 64]), group);
        }
    }
}
