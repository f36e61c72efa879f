//! The built-in operations on `f16` and `bf16`. Each step is made in `f32`, and rounded to even.
//!
//! The conversions here have no branch and detect no processor feature, unlike those of `half`, so
//! the loops around them are vectorised.

use half::{bf16, f16};

use super::builtin::{implement, is_nan};
use super::cuda::Names;
use super::{Average, Kernel, Max, Min, Op, Product, Sum};

macro_rules! narrow {
    ($type:ty, $names:expr, $widen:ident, $narrow:ident) => {
        implement! { $names, $type, |a, b|
            Sum => $narrow($widen(a) + $widen(b)),
            Product => $narrow($widen(a) * $widen(b)),
            Min => if $widen(b) < $widen(a) || is_nan($widen(a)) { b } else { a },
            Max => if $widen(b) > $widen(a) || is_nan($widen(a)) { b } else { a },
        }
        implement!($names, $type, average | sum, ranks | $narrow($widen(sum) / ranks as f32));
    };
}

narrow!(f16, Names::optional(c"reduce_f16", c"divide_f16"), from_f16, to_f16);
narrow!(bf16, Names::optional(c"reduce_bf16", c"divide_bf16"), from_bf16, to_bf16);

const INFINITY: u32 = f32::INFINITY.to_bits();
/// The difference between the exponent biases of `f32` and `f16`, in the place of an exponent.
const REBIAS: u32 = (127 - 15) << 23;
/// The bits that the fraction of an `f32` has beyond that of an `f16`.
const EXTRA: u32 = 13;
/// In `0.5 + x`, the last place is worth the least `f16`. So for a subnormal `x` the fraction of
/// that sum is the `f16`'s own, correctly rounded.
const HALF: f32 = 0.5;

#[inline(always)]
fn from_f16(value: f16) -> f32 {
    let bits = u32::from(value.to_bits());
    let (sign, magnitude) = ((bits & 0x8000) << 16, bits & 0x7fff);
    let subnormal = (f32::from_bits(HALF.to_bits() | magnitude) - HALF).to_bits();
    let exponent = if magnitude >= 0x7c00 { 2 * REBIAS } else { REBIAS };
    f32::from_bits(
        sign | if magnitude < 0x400 { subnormal } else { (magnitude << EXTRA) + exponent },
    )
}

#[inline(always)]
fn to_f16(value: f32) -> f16 {
    let (sign, magnitude) = (value.to_bits() >> 16 & 0x8000, value.abs().to_bits());
    let subnormal = (value.abs() + HALF).to_bits().wrapping_sub(HALF.to_bits());
    let normal = round_off(magnitude.wrapping_sub(REBIAS), EXTRA).min(0x7c00);
    let number = if magnitude < REBIAS + (1 << 23) { subnormal } else { normal };
    f16::from_bits((sign | if magnitude > INFINITY { 0x7e00 } else { number }) as u16)
}

#[inline(always)]
fn from_bf16(value: bf16) -> f32 {
    f32::from_bits(u32::from(value.to_bits()) << 16)
}

#[inline(always)]
fn to_bf16(value: f32) -> bf16 {
    bf16::from_bits(if value.is_nan() { 0x7fc0 } else { round_off(value.to_bits(), 16) } as u16)
}

/// Drops the last `count` bits, rounding to the nearest and a tie to even.
#[inline(always)]
fn round_off(bits: u32, count: u32) -> u32 {
    bits.wrapping_add((1 << (count - 1)) - 1 + (bits >> count & 1)) >> count
}

#[cfg(test)]
mod tests {
    use super::*;

    fn same(ours: f32, theirs: f32) -> bool {
        ours.to_bits() == theirs.to_bits() || (ours.is_nan() && theirs.is_nan())
    }

    #[test]
    fn conversions_agree_with_those_of_half() {
        for bits in 0..=u16::MAX {
            let (short, brain) = (f16::from_bits(bits), bf16::from_bits(bits));
            assert!(same(from_f16(short), short.to_f32()), "{bits:#x}");
            assert!(same(from_bf16(brain), brain.to_f32()), "{bits:#x}");
        }
        // Every tie of either type, and its two neighbours.
        let ties = (0..1u32 << 20).map(|high| high << 12);
        for bits in ties.flat_map(|tie| [tie.wrapping_sub(1), tie, tie + 1]) {
            let value = f32::from_bits(bits);
            assert!(same(to_f16(value).to_f32(), f16::from_f32(value).to_f32()), "{bits:#x}");
            assert!(same(to_bf16(value).to_f32(), bf16::from_f32(value).to_f32()), "{bits:#x}");
        }
    }
}
