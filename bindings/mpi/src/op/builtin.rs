//! The usual operations. `reduce.cu` has the same ones under the same numbers.

use std::ffi::CStr;

use super::cuda::Names;
use super::{Kernel, Op};

macro_rules! operations {
    ($($(#[$doc:meta])* $name:ident = $number:literal,)*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug)]
            pub struct $name;

            impl $name {
                pub(super) const NUMBER: u8 = $number;
            }
        )*

        /// What an error calls the operation with this number.
        pub(crate) fn name(number: u8) -> &'static str {
            match number {
                $($number => stringify!($name),)*
                _ => "an operation of its own",
            }
        }
    };
}

operations! {
    /// The sum. Integers wrap around.
    #[doc(alias = "MPI_SUM")]
    Sum = 1,
    /// The product. Integers wrap around.
    #[doc(alias = "MPI_PROD")]
    Product = 2,
    /// The least. NaNs are ignored, unless every value is one.
    #[doc(alias = "MPI_MIN")]
    Min = 3,
    /// The greatest. NaNs are ignored, unless every value is one.
    #[doc(alias = "MPI_MAX")]
    Max = 4,
    /// The `[value, place]` with the least value and, among those, the least place.
    #[doc(alias = "MPI_MINLOC")]
    MinLoc = 5,
    /// The `[value, place]` with the greatest value and, among those, the least place.
    #[doc(alias = "MPI_MAXLOC")]
    MaxLoc = 6,
    /// Bitwise and.
    #[doc(alias = "MPI_BAND")]
    BitAnd = 7,
    /// Bitwise or.
    #[doc(alias = "MPI_BOR")]
    BitOr = 8,
    /// Bitwise exclusive or.
    #[doc(alias = "MPI_BXOR")]
    BitXor = 9,
    /// Logical and, where any value but zero is true.
    #[doc(alias = "MPI_LAND")]
    And = 10,
    /// Logical or, where any value but zero is true.
    #[doc(alias = "MPI_LOR")]
    Or = 11,
    /// Logical exclusive or, where any value but zero is true.
    #[doc(alias = "MPI_LXOR")]
    Xor = 12,
    /// The sum, divided by the number of ranks in it. The sum must fit the type.
    #[doc(alias = "mean")]
    Average = 13,
}

macro_rules! implement {
    ($names:expr, $element:ty, average |$sum:ident, $ranks:ident| $mean:expr) => {
        impl Op<$element> for Average {
            #[inline]
            fn combine(&self, left: $element, right: $element) -> $element {
                Sum.combine(left, right)
            }

            #[inline]
            fn divide(&self, $sum: $element, $ranks: usize) -> $element {
                $mean
            }

            implement!(@kernel $names, $element);
        }
    };
    ($names:expr, $element:ty, |$a:ident, $b:ident| $($op:ident => $result:expr,)*) => {$(
        impl Op<$element> for $op {
            #[inline]
            fn combine(&self, $a: $element, $b: $element) -> $element {
                $result
            }

            implement!(@kernel $names, $element);
        }
    )*};
    (@kernel $names:expr, $element:ty) => {
        #[inline]
        fn kernel(&self) -> Option<Kernel> {
            static NAMES: Names = $names;
            Some(Kernel::new::<$element>(&NAMES, Self::NUMBER))
        }
    };
}
#[cfg(any(feature = "half", feature = "num-complex"))]
pub(super) use implement;

macro_rules! ordered {
    ($names:expr, $type:ty) => {
        implement! { $names, $type, |a, b|
            Min => if b < a || is_nan(a) { b } else { a },
            Max => if b > a || is_nan(a) { b } else { a },
        }
        implement! { $names, [$type; 2], |a, b|
            MinLoc => if b[0] < a[0] || wins_tie(b, a) { b } else { a },
            MaxLoc => if b[0] > a[0] || wins_tie(b, a) { b } else { a },
        }
    };
}

macro_rules! floats {
    ($type:ty: $names:expr) => {
        ordered!($names, $type);
        implement!($names, $type, |a, b| Sum => a + b, Product => a * b,);
        implement!($names, $type, average |sum, ranks| sum / ranks as $type);
    };
}

macro_rules! integers {
    ($($type:ty: $kernel:expr),*) => {$(
        ordered!(Names::integer($kernel), $type);
        implement! { Names::integer($kernel), $type, |a, b|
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

floats!(f32: Names::float(c"reduce_f32", c"divide_f32"));
floats!(f64: Names::float(c"reduce_f64", c"divide_f64"));
integers!(i8: c"reduce_i8", i16: c"reduce_i16", i32: c"reduce_i32", i64: c"reduce_i64");
integers!(u8: c"reduce_u8", u16: c"reduce_u16", u32: c"reduce_u32", u64: c"reduce_u64");
integers!(isize: WORDS[0], usize: WORDS[1]);

#[inline]
pub(super) fn is_nan<T: PartialOrd>(value: T) -> bool {
    value.partial_cmp(&value).is_none()
}

#[inline]
fn wins_tie<T: PartialOrd + Copy>(challenger: [T; 2], holder: [T; 2]) -> bool {
    is_nan(holder[0]) || challenger[0] == holder[0] && challenger[1] < holder[1]
}
