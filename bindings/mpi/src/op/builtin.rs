//! The usual operations. `reduce.cu` has the same ones under the same numbers.

use std::ffi::CStr;

use super::{Kernel, Op};

macro_rules! operations {
    ($($(#[$doc:meta])* $name:ident = $number:literal,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name;

        impl $name {
            const NUMBER: u8 = $number;
        }
    )*};
}

operations! {
    /// The sum. Integers wrap around.
    Sum = 1,
    /// The product. Integers wrap around.
    Product = 2,
    /// The least. A NaN counts only if all are.
    Min = 3,
    /// The greatest. A NaN counts only if all are.
    Max = 4,
    /// The `[value, place]` with the least value and, among those, the least place.
    MinLoc = 5,
    /// The `[value, place]` with the greatest value and, among those, the least place.
    MaxLoc = 6,
    /// The bits that are set in all.
    BitAnd = 7,
    /// The bits that are set in any.
    BitOr = 8,
    /// The bits that are set in an odd number.
    BitXor = 9,
    /// Not zero if all are not.
    And = 10,
    /// Not zero if any is not.
    Or = 11,
    /// Not zero if an odd number are not.
    Xor = 12,
}

macro_rules! implement {
    ($kernel:expr, $element:ty, |$a:ident, $b:ident| $($op:ident => $result:expr,)*) => {$(
        impl Op<$element> for $op {
            #[inline]
            fn combine(&self, $a: $element, $b: $element) -> $element {
                $result
            }

            #[inline]
            fn kernel(&self) -> Option<Kernel> {
                Some(Kernel::new::<$element>($kernel, Self::NUMBER))
            }
        }
    )*};
}

macro_rules! ordered {
    ($kernel:expr, $type:ty) => {
        implement! { $kernel, $type, |a, b|
            Min => if b < a || is_nan(a) { b } else { a },
            Max => if b > a || is_nan(a) { b } else { a },
        }
        implement! { $kernel, [$type; 2], |a, b|
            MinLoc => if b[0] < a[0] || wins_tie(b, a) { b } else { a },
            MaxLoc => if b[0] > a[0] || wins_tie(b, a) { b } else { a },
        }
    };
}

macro_rules! floats {
    ($($type:ty: $kernel:expr),*) => {$(
        ordered!($kernel, $type);
        implement!($kernel, $type, |a, b| Sum => a + b, Product => a * b,);
    )*};
}

macro_rules! integers {
    ($($type:ty: $kernel:expr),*) => {$(
        ordered!($kernel, $type);
        implement! { $kernel, $type, |a, b|
            Sum => a.wrapping_add(b),
            Product => a.wrapping_mul(b),
            BitAnd => a & b,
            BitOr => a | b,
            BitXor => a ^ b,
            And => (a != 0 && b != 0).into(),
            Or => (a != 0 || b != 0).into(),
            Xor => ((a != 0) != (b != 0)).into(),
        }
    )*};
}

const WORDS: [&CStr; 2] =
    if usize::BITS == 64 { [c"reduce_i64", c"reduce_u64"] } else { [c"reduce_i32", c"reduce_u32"] };

floats!(f32: c"reduce_f32", f64: c"reduce_f64");
integers!(i8: c"reduce_i8", i16: c"reduce_i16", i32: c"reduce_i32", i64: c"reduce_i64");
integers!(u8: c"reduce_u8", u16: c"reduce_u16", u32: c"reduce_u32", u64: c"reduce_u64");
integers!(isize: WORDS[0], usize: WORDS[1]);

#[inline]
fn is_nan<T: PartialOrd>(value: T) -> bool {
    value.partial_cmp(&value).is_none()
}

#[inline]
fn wins_tie<T: PartialOrd + Copy>(challenger: [T; 2], holder: [T; 2]) -> bool {
    is_nan(holder[0]) || challenger[0] == holder[0] && challenger[1] < holder[1]
}
