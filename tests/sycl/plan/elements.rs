//! Native functions take accessors as `T*`, for every element type of the plan (1.3 and 2.3.3).
//!
//! C++'s two dozen scalar names come to these twelve. A test covers one of them alone, in vectors
//! of 1, 2, 3, 4, 8 and 16, and in arrays of 1, 2, 5 and 10.

use std::any::type_name;
use std::array;
use std::fmt::Debug;

use tagwire_sycl::{Buffer, Data, Lanes, LocalAccessor, NdRange, Program, Result, Vector};

use super::native_types;
use crate::harness::{Rig, Suite, tests};
use crate::native::Native;

/// The work-items of the one group.
const COUNT: usize = 4;

pub(super) fn add<B: Native>(suite: &mut Suite<'_, B>) {
    macro_rules! numbers {
        ($($number:ident $c:literal $vector:literal,)*) => {$(
            suite.add(concat!("plan::elements::", stringify!($number)), |rig| {
                number::<B, $number>(rig, $c, $vector)
            });
        )*};
    }
    numbers! {
        i8 "signed char" "char", u8 "unsigned char" "uchar",
        i16 "short" "short", u16 "unsigned short" "ushort",
        i32 "int" "int", u32 "unsigned" "uint",
        i64 "long" "long", u64 "unsigned long" "ulong", usize "size_t" "ulong",
        f32 "float" "float", f64 "double" "double",
    }
    tests!(suite.add: bool, structs);
}

fn number<B: Native, S>(rig: &Rig<B>, c_name: &str, vector_name: &str) -> Result<()>
where
    S: Element + Lanes<1> + Lanes<2> + Lanes<3> + Lanes<4> + Lanes<8> + Lanes<16>,
{
    let mut source = scalar_source(c_name, "x + 1");
    source += "typedef struct { S lane; } vector1; LANEWISE(vector1, 1)\n";
    for (lanes, room) in [(2, 2), (3, 4), (4, 4), (8, 8), (16, 16)] {
        source += &format!("VECTOR(vector{lanes}, S, {vector_name}, {lanes}, {room});\n");
        source += &format!("LANEWISE(vector{lanes}, {lanes})\n");
    }
    let program = rig.program(&source)?;
    check::<B, Vector<S, 1>>(rig, &program, "vector1")?;
    check::<B, Vector<S, 2>>(rig, &program, "vector2")?;
    check::<B, Vector<S, 3>>(rig, &program, "vector3")?;
    check::<B, Vector<S, 4>>(rig, &program, "vector4")?;
    check::<B, Vector<S, 8>>(rig, &program, "vector8")?;
    check::<B, Vector<S, 16>>(rig, &program, "vector16")?;
    scalar_and_arrays::<B, S>(rig, &program)
}

fn bool<B: Native>(rig: &Rig<B>) -> Result<()> {
    scalar_and_arrays::<B, bool>(rig, &rig.program(&scalar_source("bool", "!x"))?)
}

/// Rust has no constructors, so the plan's three kinds differ only in how a value comes to be.
fn structs<B: Native>(rig: &Rig<B>) -> Result<()> {
    macro_rules! record {
        ($(#[$derive:meta])? $name:ident { $($field:ident: $type:ty),* }) => {
            #[derive(Clone, Copy, Debug, PartialEq)]
            $(#[$derive])?
            #[repr(C)]
            struct $name { $($field: $type),* }

            impl Element for $name {
                fn sample(seed: usize) -> Self { Self { $($field: Element::sample(seed)),* } }
                fn step(self) -> Self { Self { $($field: self.$field.step()),* } }
            }
        };
    }
    record!(Plain { a: f32, b: i32, c: u32 });
    record!(
        #[derive(Default)]
        WithDefault { a: i8, b: f64, c: u16 }
    );
    record!(WithoutDefault { a: i64, b: f32, c: u8 });

    let program = rig.program(&format!(
        "{}
        #define RECORD(T, A, B, C) typedef struct {{ A a; B b; C c; }} T; \\
            FUNCTION void step_##T(T *x) {{ x->a += 1, x->b += 1, x->c += 1; }} MIRROR(T)
        RECORD(Plain, float, int, unsigned)
        RECORD(WithDefault, signed char, double, unsigned short)
        RECORD(WithoutDefault, long, float, unsigned char)",
        include_str!("mirror.cl")
    ))?;
    check::<B, Plain>(rig, &program, "Plain")?;
    check::<B, WithDefault>(rig, &program, "WithDefault")?;
    check::<B, WithoutDefault>(rig, &program, "WithoutDefault")
}

fn scalar_source(c_name: &str, step: &str) -> String {
    let mut source = format!("{}\ntypedef {c_name} S;\n", include_str!("mirror.cl"));
    source += &format!("#define STEP(x) ({step})\nLANEWISE(S, 1)\n");
    for n in [1, 2, 5, 10] {
        source += &format!("typedef struct {{ S lane[{n}]; }} array{n}; LANEWISE(array{n}, {n})\n");
    }
    source
}

fn scalar_and_arrays<B: Native, S: Element>(rig: &Rig<B>, program: &Program<B>) -> Result<()> {
    check::<B, S>(rig, program, "S")?;
    check::<B, [S; 1]>(rig, program, "array1")?;
    check::<B, [S; 2]>(rig, program, "array2")?;
    check::<B, [S; 5]>(rig, program, "array5")?;
    check::<B, [S; 10]>(rig, program, "array10")
}

/// Passes elements through a read, a constant, a local and a write accessor. See `mirror.cl`.
fn check<B: Native, T: Element>(rig: &Rig<B>, program: &Program<B>, c_name: &str) -> Result<()> {
    native_types::accessors::<B, T>();
    let samples: [T; 2 * COUNT] = array::from_fn(T::sample);
    let (first, second) = samples.split_at(COUNT);
    let global = Buffer::from_slice(&rig.context, first)?.read();
    let constant = Buffer::from_slice(&rig.context, second)?.read();
    let (out, size) =
        (Buffer::from_slice(&rig.context, &samples)?, Buffer::<u32, B>::zeroed(&rig.context, 1)?);
    let (mirror, local) =
        (program.kernel(&format!("mirror_{c_name}"))?, LocalAccessor::<T>::new(COUNT));
    let range = NdRange::new([COUNT], [COUNT]);
    // SAFETY: the kernel was made for this type and count, and writes valid elements.
    unsafe {
        rig.queue.parallel_for(
            range,
            &mirror,
            &[&global, &constant, &local, &out.write(), &size.write()],
        )
    }?;

    assert_eq!(size.host_read()?[0] as usize, size_of::<T>(), "{}", type_name::<T>());
    let expected = Vec::from_iter(first.iter().rev().chain(second).map(|element| element.step()));
    assert_eq!(*out.host_read()?, expected, "{}", type_name::<T>());
    Ok(())
}

trait Element: Data + Debug + PartialEq {
    fn sample(seed: usize) -> Self;
    /// What the kernel makes of it.
    fn step(self) -> Self;
}

macro_rules! number_elements {
    ($($number:ty)*) => {$(
        impl Element for $number {
            fn sample(seed: usize) -> Self {
                // Every byte counts, and the low one leaves room for a step.
                (0x1122_3344_5566_7700_u64 + seed as u64 % 100) as Self / 2 as Self + (seed % 60) as Self
            }
            fn step(self) -> Self {
                self + 1 as Self
            }
        }
    )*};
}
number_elements!(i8 u8 i16 u16 i32 u32 i64 u64 usize);

macro_rules! float_elements {
    ($($float:ty)*) => {$(
        impl Element for $float {
            fn sample(seed: usize) -> Self {
                seed as Self / 3.0 - 2.0
            }
            fn step(self) -> Self {
                self + 1.0
            }
        }
    )*};
}
float_elements!(f32 f64);

impl Element for bool {
    fn sample(seed: usize) -> Self {
        seed.is_multiple_of(3)
    }
    fn step(self) -> Self {
        !self
    }
}

impl<S: Element, const N: usize> Element for [S; N] {
    fn sample(seed: usize) -> Self {
        array::from_fn(|lane| S::sample(seed * N + lane))
    }
    fn step(self) -> Self {
        self.map(S::step)
    }
}

impl<S: Element + Lanes<N>, const N: usize> Element for Vector<S, N> {
    fn sample(seed: usize) -> Self {
        <[S; N]>::sample(seed).into()
    }
    fn step(self) -> Self {
        (*self).step().into()
    }
}
