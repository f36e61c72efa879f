//! Native functions take images as textures and surfaces (2.3.1 and 2.3.3).

use std::array;
use std::fmt::Debug;

use tagwire_sycl::cuda::{Addressing, Filtering, SampledImage, Sampler, Texel, UnsampledImage};
use tagwire_sycl::{Buffer, Cuda, Kernel, Program, Queue, Result, Vector, f16};

use crate::harness::{Rig, Suite, assert_refused, tests};

pub(super) fn add(suite: &mut Suite<'_, Cuda>) {
    macro_rules! texels {
        ($($scalar:ident)*) => {$(
            texels!($scalar, 1, [37]);
            texels!($scalar, 2, [7, 5]);
            texels!($scalar, 3, [5, 3, 4]);
        )*};
        ($scalar:ident, $d:literal, $size:expr) => {
            let name = concat!(stringify!($scalar), "x4_", $d, "d");
            suite.add(&format!("plan::images::texture_{name}"), |rig| {
                texture::<Vector<$scalar, 4>, $d>(rig, $size)
            });
            suite.add(&format!("plan::images::surface_{name}"), |rig| {
                surface::<Vector<$scalar, 4>, $d>(rig, $size)
            });
        };
    }
    texels!(i32 u32 f32 f16);
    tests!(suite.add: samplers, impossible_images);
}

fn texture<T: Sample, const D: usize>(rig: &Rig<Cuda>, size: [usize; D]) -> Result<()> {
    let texels = Vec::from_iter((0..size.iter().product()).map(T::sample));
    let image = SampledImage::new(&rig.context, size, &texels, Sampler::default())?.read();
    let out = Buffer::<T, Cuda>::zeroed(&rig.context, texels.len())?;
    // SAFETY: there is a work-item for each texel and element.
    unsafe {
        rig.queue.parallel_for(size, &kernel::<T, D>(rig, "sample_all")?, &[&image, &out.write()])
    }?;
    assert_eq!(*out.host_read()?, texels);
    Ok(())
}

fn surface<T: Sample, const D: usize>(rig: &Rig<Cuda>, size: [usize; D]) -> Result<()> {
    let mut texels = Vec::from_iter((0..size.iter().product()).map(T::sample));
    let from = UnsampledImage::new(&rig.context, size, &texels)?;
    let to = UnsampledImage::new(&rig.context, size, &vec![T::zeroed(); texels.len()])?;
    let (reverse, other_queue) = (kernel::<T, D>(rig, "reverse")?, Queue::new(&rig.context)?);
    // SAFETY: there is a work-item for each texel.
    unsafe {
        rig.queue.parallel_for(size, &reverse, &[&from.read(), &to.write()])?;
        other_queue.parallel_for(size, &reverse, &[&to.read(), &from.read_write()])?;
    }
    assert_eq!((from.size(), &from.to_vec()?), (size, &texels));
    texels.reverse();
    assert_eq!(to.to_vec()?, texels);
    Ok(())
}

fn samplers(rig: &Rig<Cuda>) -> Result<()> {
    use Addressing::{Clamp, ClampToEdge, MirroredRepeat, Repeat};
    use Filtering::{Linear, Nearest};
    let sample_at = kernel::<Vector<f32, 4>, 1>(rig, "sample_at")?;
    let texels = [10.0_f32, 20.0, 30.0, 40.0].map(|value| Vector::from([value; 4]));
    let table = [
        (ClampToEdge, Nearest, false, 9.5_f32, 40.0),
        (ClampToEdge, Nearest, true, 0.625, 30.0),
        (ClampToEdge, Linear, false, 1.0, 15.0),
        (Clamp, Nearest, false, 9.5, 0.0),
        (Repeat, Nearest, true, 1.375, 20.0),
        (MirroredRepeat, Nearest, true, 1.375, 30.0),
    ];
    for (addressing, filtering, normalized, x, expected) in table {
        let sampler = Sampler { addressing, filtering, normalized };
        let image = SampledImage::new(&rig.context, [4], &texels, sampler)?;
        let out = Buffer::<Vector<f32, 4>, Cuda>::zeroed(&rig.context, 1)?;
        // SAFETY: there is one element.
        unsafe { rig.queue.single_task(&sample_at, &[&image.read(), &x, &out.write()]) }?;
        assert_eq!(*out.host_read()?[0], [expected; 4], "{sampler:?} at {x}");
    }
    Ok(())
}

fn impossible_images(rig: &Rig<Cuda>) -> Result<()> {
    let texels = [Vector::from([0_i32; 4]); 6];
    let image =
        |size, texels, sampler| SampledImage::new(&rig.context, size, texels, sampler).map(drop);
    let plain = Sampler::default();
    assert_refused(image([4, 2], &texels, plain), "an image of [4, 2] cannot be made of 6 texels");
    assert_refused(image([0, 2], &[], plain), "0 texels");
    assert_refused(
        image([3, 2], &texels, Sampler { filtering: Filtering::Linear, ..plain }),
        "floating-point",
    );
    assert_refused(
        image([3, 2], &texels, Sampler { addressing: Addressing::Repeat, ..plain }),
        "normalized",
    );
    Ok(())
}

fn kernel<T: Sample, const D: usize>(rig: &Rig<Cuda>, name: &str) -> Result<Kernel<Cuda>> {
    let (texel, dimensions) = (format!("-DTEXEL={}", T::C_NAME), format!("-DDIMENSIONS={D}"));
    Program::build(&rig.context, include_str!("images.cu"), &[&texel, &dimensions])?.kernel(name)
}

trait Sample: Texel + Debug + PartialEq {
    const C_NAME: &str;
    fn sample(seed: usize) -> Self;
}

macro_rules! samples {
    ($($scalar:ty: $name:literal, |$n:ident| $lane:expr;)*) => {$(
        impl Sample for Vector<$scalar, 4> {
            const C_NAME: &str = $name;

            fn sample(seed: usize) -> Self {
                array::from_fn(|lane| 4 * seed + lane).map(|$n| $lane).into()
            }
        }
    )*};
}

samples! {
    i32: "int4", |n| i32::MIN + n as i32;
    u32: "uint4", |n| u32::MAX - n as u32;
    f32: "float4", |n| n as f32 / 3.0 - 20.0;
    f16: "tagwire::half4", |n| f16::from_f32(n as f32 / 3.0 - 20.0);
}
