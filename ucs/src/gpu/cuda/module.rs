//! A program's own kernels, run beside the memory that they work on.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::Mutex;

use super::api::Api;
use super::loader;
use crate::gpu::runtime::Handle;
use crate::gpu::table::answer;
use crate::gpu::{Block, Device, blocking};
use crate::memory::{MemoryType, Region, detect};
use crate::{Error, Result, lock};

const THREADS_PER_BLOCK: u32 = 256;
/// Several times what any card runs at once.
const MOST_BLOCKS: usize = 4096;

/// Kernels in PTX, loaded into each CUDA context on their first use there.
///
/// Loading waits for the kernels that run in that context. The thread's context is left as it is.
#[derive(Debug)]
pub struct Module {
    ptx: &'static str,
    /// By the address of the [`Device`], which is never freed.
    loaded: Mutex<Vec<(usize, Handle)>>,
}

impl Module {
    /// A module with this source. Nothing is loaded yet.
    pub const fn new(ptx: &'static str) -> Self {
        Self { ptx, loaded: Mutex::new(Vec::new()) }
    }

    /// Whether `pointers` all lead to CUDA memory that one kernel is sure to reach.
    pub fn can_reach(pointers: &[*const u8]) -> bool {
        device_of(pointers).is_some()
    }

    /// Runs a kernel in the context of the first pointer, on a stream that waits for no other, and
    /// waits for its end.
    ///
    /// The parameters are `pointers` and then `numbers`. The grid is a line of enough threads for
    /// `items`, up to a limit, so the kernel must stride over them.
    ///
    /// # Safety
    /// The kernel must take exactly these 64-bit parameters, and touch only memory that the caller
    /// may touch in the same way.
    pub unsafe fn run(
        &self,
        kernel: &CStr,
        items: usize,
        pointers: &[*const u8],
        numbers: &[u64],
    ) -> Result<()> {
        let device = device_of(pointers)
            .ok_or_else(|| Error::invalid("a kernel needs CUDA memory, all of one context"))?;
        let (api, stream) = (loader::load()?, device.stream()?);
        let _entered = device.enter()?;
        let module = self.load(api, device)?;
        let mut words: Vec<u64> = pointers.iter().map(|&it| it as u64).collect();
        words.extend(numbers);
        let mut parameters: Vec<*mut c_void> =
            words.iter_mut().map(|word| std::ptr::from_mut(word).cast()).collect();
        let blocks = items.div_ceil(THREADS_PER_BLOCK as usize).clamp(1, MOST_BLOCKS) as u32;
        // SAFETY: the caller's promise, in the context of the module and the stream.
        unsafe {
            let function = answer(|out: *mut Handle| {
                api.cuModuleGetFunction(out.cast(), module as _, kernel.as_ptr())
            })?;
            api.cuLaunchKernel(
                function as _,
                blocks,
                1,
                1,
                THREADS_PER_BLOCK,
                1,
                1,
                0,
                stream.handle() as _,
                parameters.as_mut_ptr(),
                null_mut(),
            )?;
        }
        stream.wait()
    }

    /// `device` has been entered.
    fn load(&self, api: &Api, device: &'static Device) -> Result<Handle> {
        let (key, mut loaded) = (std::ptr::from_ref(device).addr(), lock(&self.loaded));
        if let Some(&(_, module)) = loaded.iter().find(|(known, _)| *known == key) {
            return Ok(module);
        }
        let image = format!("{}\0", self.ptx);
        // SAFETY: the image ends in a zero, and the call writes one handle.
        let load =
            |out: *mut Handle| unsafe { api.cuModuleLoadData(out.cast(), image.as_ptr().cast()) };
        let module = blocking::call(|| answer(load))?;
        loaded.push((key, module));
        Ok(module)
    }
}

fn device_of(pointers: &[*const u8]) -> Option<&'static Device> {
    let block_of = |&pointer: &*const u8| {
        let memory_type = detect(pointer);
        // SAFETY: the region is only looked up.
        let region = unsafe { Region::new(pointer, 1, memory_type) };
        matches!(memory_type, MemoryType::Cuda | MemoryType::CudaManaged)
            .then(|| Block::of(region).ok())?
    };
    let device = block_of(pointers.first()?)?.device().ok()?;
    let reaches = |pointer| block_of(pointer).is_some_and(|it| device.address_of(&it).is_some());
    pointers.iter().all(reaches).then_some(device)
}
