//! The conditions under which a side runs, whichever library it measures.

use anyhow::{Context, Result};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use tagwire::MemoryType;
use tagwire::cudarc::driver::CudaContext;

use crate::case::Memory;
use crate::cpus;

pub(super) fn prepare(cpu: Option<usize>, denies_cma: bool) -> Result<()> {
    // Our parent starts both sides. If it is process 1, the path column shows what that costs.
    let _ = tagwire::allow_descendants_of(std::os::unix::process::parent_id());
    cpu.map(cpus::pin).transpose()?;
    if denies_cma { deny_cma().context("cannot deny cross-memory attach") } else { Ok(()) }
}

/// Makes the first card's context current, as a CUDA program does and as UCX needs.
pub(super) fn start_gpu(memory: Memory) -> Result<()> {
    for kind in memory.types() {
        tagwire::memory::availability(kind)?;
        if matches!(kind, MemoryType::Cuda | MemoryType::CudaManaged) {
            std::mem::forget(CudaContext::new(0).context("cannot start CUDA")?);
        }
    }
    Ok(())
}

/// Use a seccomp filter and not a setting, so that each library must detect the refusal itself.
fn deny_cma() -> Result<()> {
    let calls = [libc::SYS_process_vm_readv, libc::SYS_process_vm_writev];
    let filter = SeccompFilter::new(
        calls.map(|call| (call, Vec::new())).into(),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EPERM as u32),
        std::env::consts::ARCH.try_into()?,
    )?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}
