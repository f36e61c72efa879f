//! Every built-in operation on every type, against plain Rust.

use std::fmt::Debug;

use libtest_mimic::Trial;
use tagwire_mpi::op::*;
use tagwire_mpi::{Allocation, Pod, Result, World};

use crate::harness::{Job, case, roles};
use crate::model::{assert_same, memories};

roles!(operations);

const COUNT: usize = 1000;

pub(crate) fn trials() -> Vec<Trial> {
    vec![case("operations::host", || Job::run(3, "operations").finish().assert_success())]
}

/// Mostly small numbers, so that zeros and ties are common, and some that overflow.
fn sample(rank: usize, index: usize) -> i64 {
    let mixed = ((rank * 4099 + index + 1) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ mixed >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9) as i64;
    if index.is_multiple_of(3) { mixed ^ mixed >> 32 } else { mixed >> 61 }
}

fn check<T: Pod + Debug, O: Op<T> + Debug>(
    world: &World,
    value: impl Fn(usize, usize) -> T,
    op: O,
    model: impl Fn(T, T) -> T,
) -> Result<()> {
    let what = format!("{op:?} of {}", std::any::type_name::<T>());
    let ours: Vec<_> = (0..COUNT).map(|index| value(world.rank(), index)).collect();
    let mut buffer = Allocation::from_slice(memories(world.rank())[0], &ours)?;
    world.allreduce_in_place(&mut buffer, op)?;
    let fold = |index| (0..world.size()).map(|rank| value(rank, index)).reduce(&model).unwrap();
    assert_same(&what, &buffer.to_vec()?, &(0..COUNT).map(fold).collect::<Vec<_>>());
    Ok(())
}

macro_rules! ordered {
    ($world:ident, $type:ty, $value:ident) => {
        check($world, $value, Min, <$type>::min)?;
        check($world, $value, Max, <$type>::max)?;
        // The places fall as the ranks rise, so in a tie the later operand wins.
        let pair = |rank, index| [sample(rank, index) as $type, (100 - rank) as $type];
        check($world, pair, MinLoc, |a, b| if a[0] < b[0] { a } else { b })?;
        check($world, pair, MaxLoc, |a, b| if a[0] > b[0] { a } else { b })?;
    };
}

fn operations(world: &World) -> Result<()> {
    macro_rules! integers {
        ($($type:ty),*) => {$(
            let value = |rank, index| sample(rank, index) as $type;
            ordered!(world, $type, value);
            check(world, value, Sum, <$type>::wrapping_add)?;
            check(world, value, Product, <$type>::wrapping_mul)?;
            check(world, value, BitAnd, |a, b| a & b)?;
            check(world, value, BitOr, |a, b| a | b)?;
            check(world, value, BitXor, |a, b| a ^ b)?;
            check(world, value, And, |a, b| if a == 0 || b == 0 { 0 } else { 1 })?;
            check(world, value, Or, |a, b| if a == 0 && b == 0 { 0 } else { 1 })?;
            check(world, value, Xor, |a, b| if (a == 0) == (b == 0) { 0 } else { 1 })?;
        )*};
    }
    macro_rules! floats {
        ($($type:ty),*) => {$(
            // Quarters add and multiply exactly, in any order.
            let value = |rank, index| (sample(rank, index) % 9) as $type + 0.25;
            check(world, value, Sum, |a, b| a + b)?;
            check(world, value, Product, |a, b| a * b)?;
            let gappy = |rank, index| if index % 5 == rank { <$type>::NAN } else { value(rank, index) };
            ordered!(world, $type, gappy);
        )*};
    }
    integers!(i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);
    floats!(f32, f64);
    Ok(())
}
