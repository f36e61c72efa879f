//! Loading and launching the kernel of `copy.cu`.

use std::ffi::c_void;
use std::ptr::null_mut;

use super::api::Api;
use crate::Result;
use crate::gpu::runtime::{Handle, Kernel, Move};
use crate::gpu::table::answer;

const PTX: &str = concat!(include_str!("copy.ptx"), "\0");

// The sizes of the two entry points. A launch costs more the more parameters it has.
const FEW: usize = 16;
const MANY: usize = 256;

const THREADS: usize = 256;
const BYTES_PER_BLOCK: usize = THREADS * 16;
/// Several times what any card runs at once. Beyond it, each block loops.
const MOST_BLOCKS: usize = 4096;

/// # Safety
/// A context must be current.
pub(super) unsafe fn load(api: &Api) -> Result<Kernel> {
    // SAFETY: the image and the names end in a zero, and each call writes one handle.
    unsafe {
        let module =
            answer(|out: *mut Handle| api.cuModuleLoadData(out.cast(), PTX.as_ptr().cast()))?;
        let [few, many] = [c"copy_few", c"copy_many"].map(|name| {
            answer(|out: *mut Handle| {
                api.cuModuleGetFunction(out.cast(), module as _, name.as_ptr())
            })
        });
        Ok([few?, many?])
    }
}

/// # Safety
/// As [`Stream::launch`](crate::gpu::Stream::launch), in the context of `stream` and the kernel.
pub(super) unsafe fn launch(
    api: &Api,
    [few, many]: Kernel,
    stream: Handle,
    moves: &[Move],
) -> Result<()> {
    // SAFETY: the caller's promise, and each entry point is given its own size.
    moves.chunks(MANY).try_for_each(|moves| unsafe {
        if moves.len() <= FEW {
            launch_sized::<FEW>(api, few, stream, moves)
        } else {
            launch_sized::<MANY>(api, many, stream, moves)
        }
    })
}

/// # Safety
/// As [`launch`], with a `function` that takes `N` moves.
unsafe fn launch_sized<const N: usize>(
    api: &Api,
    function: Handle,
    stream: Handle,
    moves: &[Move],
) -> Result<()> {
    let mut packed = [[0; 2]; N];
    packed.iter_mut().zip(moves).for_each(|(slot, it)| *slot = pack(it));
    let longest = moves.iter().map(|it| it.length).max().unwrap_or(0);
    let blocks_each = longest.div_ceil(BYTES_PER_BLOCK).clamp(1, MOST_BLOCKS / moves.len());
    let (x, y) = (blocks_each as u32, moves.len() as u32);
    let mut parameters = [packed.as_mut_ptr().cast::<c_void>()];
    let (threads, parameters) = (THREADS as u32, parameters.as_mut_ptr());
    // SAFETY: the caller's promise. The driver copies the parameters before it returns.
    Ok(unsafe {
        api.cuLaunchKernel(
            function as _,
            x,
            y,
            1,
            threads,
            1,
            1,
            0,
            stream as _,
            parameters,
            null_mut(),
        )
    }?)
}

/// Each address carries half of the length's bits in its top bits, so that 256 moves fit the 4 KiB
/// of a launch's parameters.
fn pack(&Move { from, to, length }: &Move) -> [u64; 2] {
    let length = length as u64;
    [from as u64 | length << 48, to as u64 | length >> 16 << 48]
}
