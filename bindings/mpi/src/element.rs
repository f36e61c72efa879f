//! The type of a buffer's elements, as ranks compare it and as errors name it.

use std::any::TypeId;
use std::fmt;

use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Element {
    /// In bytes, and at least one.
    size: u32,
    /// One of the constants below. `PAIR` is added for `[T; 2]`.
    class: u32,
}

const OTHER: u32 = 0;
const SIGNED: u32 = 1;
const UNSIGNED: u32 = 2;
const FLOAT: u32 = 3;
const BRAIN_FLOAT: u32 = 4;
const COMPLEX: u32 = 5;
const PAIR: u32 = 8;

impl Element {
    #[inline(always)]
    pub(crate) fn of<T: 'static>() -> Self {
        let size = size_of::<T>().clamp(1, u32::MAX as usize) as u32;
        macro_rules! classify {
            ($class:expr => $($type:ty),+) => {$(
                if TypeId::of::<T>() == TypeId::of::<$type>() {
                    return Self { size, class: $class };
                } else if TypeId::of::<T>() == TypeId::of::<[$type; 2]>() {
                    return Self { size, class: $class + PAIR };
                }
            )+};
        }
        classify!(SIGNED => i8, i16, i32, i64, i128, isize);
        classify!(UNSIGNED => u8, u16, u32, u64, u128, usize);
        classify!(FLOAT => f32, f64);
        #[cfg(feature = "half")]
        classify!(FLOAT => half::f16);
        #[cfg(feature = "half")]
        classify!(BRAIN_FLOAT => half::bf16);
        #[cfg(feature = "num-complex")]
        classify!(COMPLEX => num_complex::Complex32, num_complex::Complex64);
        Self { size, class: OTHER }
    }

    #[inline]
    pub(crate) fn size(self) -> usize {
        self.size as usize
    }

    /// Any type of the same size.
    #[inline]
    pub(crate) fn untyped(self) -> Self {
        Self { class: OTHER, ..self }
    }

    /// How many elements `bytes` are.
    pub(crate) fn count(self, bytes: usize) -> usize {
        // It may have come from a peer.
        bytes / self.size().max(1)
    }
}

/// What follows a count, as in `100 f32`.
impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_pair = self.class >= PAIR;
        let bits = u64::from(self.size) * if is_pair { 4 } else { 8 };
        let scalar = match self.class % PAIR {
            SIGNED => format!("i{bits}"),
            UNSIGNED => format!("u{bits}"),
            FLOAT => format!("f{bits}"),
            BRAIN_FLOAT => format!("bf{bits}"),
            COMPLEX => format!("Complex<f{}>", bits / 2),
            _ => return write!(f, "elements of {} bytes", self.size),
        };
        if is_pair { write!(f, "[{scalar}; 2]") } else { f.write_str(&scalar) }
    }
}
