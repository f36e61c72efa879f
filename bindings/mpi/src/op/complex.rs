//! The built-in operations on complex numbers.

use num_complex::{Complex32, Complex64};

use super::builtin::implement;
use super::cuda::Names;
use super::{Average, Kernel, Op, Product, Sum};

macro_rules! complex {
    ($type:ty, $real:ty, $names:expr) => {
        implement!($names, $type, |a, b| Sum => a + b, Product => a * b,);
        implement!($names, $type, average |sum, ranks| sum / ranks as $real);
    };
}

complex!(Complex32, f32, Names::optional(c"reduce_c32", c"divide_c32"));
complex!(Complex64, f64, Names::optional(c"reduce_c64", c"divide_c64"));
