//! Keeping the card busy, as a program's own kernels do.

use std::ffi::CStr;

use anyhow::{Context, Result};
use tagwire::cudarc::driver::{CudaContext, result};

/// One thread that spins for 200 ms. That is enough to make the card share its time.
const SPIN: &CStr = c"
.version 7.0
.target sm_60
.address_size 64
.visible .entry spin() {
    .reg .u64 now, end; .reg .pred is_early;
    mov.u64 end, %globaltimer;
    add.u64 end, end, 200000000;
again:
    mov.u64 now, %globaltimer;
    setp.lt.u64 is_early, now, end;
    @is_early bra again;
    ret;
}";

/// Runs one such kernel after another on the first CUDA card, until the process ends.
pub(super) fn start() -> Result<()> {
    tagwire::memory::availability(tagwire::MemoryType::Cuda).context("--busy-card needs CUDA")?;
    let context = CudaContext::new(0)?;
    let stream = context.new_stream()?;
    // SAFETY: the text ends in a zero, and the module is never unloaded.
    let kernel = unsafe {
        result::module::get_function(
            result::module::load_data(SPIN.as_ptr().cast())?,
            c"spin".into(),
        )
    }? as usize;
    let run_one = move || {
        context.bind_to_thread()?;
        // SAFETY: the kernel has no parameters, and touches no memory.
        unsafe {
            let (kernel, one) = (kernel as _, (1, 1, 1));
            result::launch_kernel(kernel, one, one, 0, stream.cu_stream(), &mut [])
        }?;
        // A plain wait would spin on the core that is being measured.
        let blocking = tagwire::cudarc::driver::sys::CUevent_flags::CU_EVENT_BLOCKING_SYNC;
        stream.record_event(Some(blocking))?.synchronize()
    };
    std::thread::spawn(move || while run_one().is_ok() {});
    Ok(())
}
