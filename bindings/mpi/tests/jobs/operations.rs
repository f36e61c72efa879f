//! Every built-in operation on every type, against plain Rust.

use std::fmt::Debug;

use half::{bf16, f16};
use libtest_mimic::Trial;
use num_complex::Complex;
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
    check_finished(world, value, op, model, |result| result)
}

fn check_finished<T: Pod + Debug, O: Op<T> + Debug>(
    world: &World,
    value: impl Fn(usize, usize) -> T,
    op: O,
    model: impl Fn(T, T) -> T,
    finish: impl Fn(T) -> T,
) -> Result<()> {
    let what = format!("{op:?} of {}", std::any::type_name::<T>());
    let ours: Vec<_> = (0..COUNT).map(|index| value(world.rank(), index)).collect();
    // Only a large buffer is reduced on the GPU.
    let memory = memories(world.rank())[0];
    let copies = if memory.is_host() { 1 } else { (9 << 20) / size_of_val(&ours[..]) };
    let mut buffer = Allocation::from_slice(memory, &ours.repeat(copies))?;
    world.allreduce_in_place(&mut buffer, op)?;
    let fold = |index| (0..world.size()).map(|rank| value(rank, index)).reduce(&model).unwrap();
    let expected: Vec<_> = (0..COUNT).map(fold).map(finish).collect();
    assert_same(&what, &buffer.to_vec()?, &expected.repeat(copies));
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
            check_finished(world, value, Average, |a, b| a + b, |sum| sum / 3.0)?;
            let complex = |rank, index| Complex::new(value(rank, index), value(rank, index + 7));
            check(world, complex, Sum, |a, b| a + b)?;
            check(world, complex, Product, |a, b| a * b)?;
            check_finished(world, complex, Average, |a, b| a + b, |sum| sum / 3.0)?;
            let gappy = |rank, index| if index % 5 == rank { <$type>::NAN } else { value(rank, index) };
            ordered!(world, $type, gappy);
        )*};
    }
    // These round, but three ranks combine from the left in every algorithm.
    macro_rules! narrow {
        ($($type:ty),*) => {$(
            let value = |rank, index| <$type>::from_f32((sample(rank, index) % 999) as f32 / 37.0 + 0.01);
            check(world, value, Sum, |a, b| a + b)?;
            check(world, value, Product, |a, b| a * b)?;
            check_finished(world, value, Average, |a, b| a + b, |sum| sum / <$type>::from_f32(3.0))?;
            let gappy = |rank, index| if index % 5 == rank { <$type>::NAN } else { value(rank, index) };
            check(world, gappy, Min, <$type>::min)?;
            check(world, gappy, Max, <$type>::max)?;
        )*};
    }
    narrow!(f16, bf16);
    integers!(i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);
    floats!(f32, f64);
    // Elements that fit no cache line, and that leave a board no room for one for each rank.
    check_large_elements::<3>(world, 30_000)?;
    check_large_elements::<6000>(world, 4)
}

fn check_large_elements<const N: usize>(world: &World, count: usize) -> Result<()> {
    let mut values = vec![[world.rank() as u64; N]; count];
    world.allreduce_in_place(&mut values, |a: [u64; N], b: [u64; N]| a.max(b))?;
    assert!(values.iter().all(|it| *it == [2; N]));
    Ok(())
}
