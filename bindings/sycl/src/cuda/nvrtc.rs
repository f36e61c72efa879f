//! Compiling CUDA C++ with NVRTC.

use std::ffi::{CStr, CString};
use std::ptr;

use super::HEADER;
use super::library::status;
use crate::backend::{Handle, build_failure, c_string};
use crate::{Error, ErrorKind, Result};

/// Calls NVRTC, and gives a `Result<()>`. Unsafe.
macro_rules! call {
    ($function:ident $arguments:tt) => {
        status!(NVRTC, nvrtc::$function $arguments)
            .and_then(|status| check(stringify!($function), status))
    };
}

/// Machine code for `architecture`. Unlike PTX, it loads on a driver a little older than NVRTC.
pub(super) fn compile(source: &CStr, architecture: &str, options: &[CString]) -> Result<Vec<u8>> {
    let source = format!("{HEADER}\n#line 1\n{}", source.to_string_lossy());
    let source = c_string("the source", &source)?;
    let target = c_string("the target", &format!("--gpu-architecture={architecture}"))?;
    let options: Vec<_> = [&target].into_iter().chain(options).map(|it| it.as_ptr()).collect();

    // SAFETY: the strings outlive the program, and each output has the size that NVRTC asks for.
    unsafe {
        let (mut raw, name, none) = (ptr::null_mut(), c"source.cu".as_ptr(), ptr::null());
        call!(nvrtcCreateProgram(&raw mut raw, source.as_ptr(), name, 0, none, none))?;
        let _program = Handle::owned(raw, |mut raw| drop(call!(nvrtcDestroyProgram(&raw mut raw))));

        let mut size = 0;
        if let Err(error) = call!(nvrtcCompileProgram(raw, options.len() as i32, options.as_ptr()))
        {
            call!(nvrtcGetProgramLogSize(raw, &raw mut size))?;
            let mut log = vec![0_u8; size + 1];
            call!(nvrtcGetProgramLog(raw, log.as_mut_ptr().cast()))?;
            return Err(build_failure(error, &log));
        }
        call!(nvrtcGetCUBINSize(raw, &raw mut size))?;
        if size == 0 {
            return Err(Error::invalid("the build options leave NVRTC no machine code to give"));
        }
        let mut binary = vec![0_u8; size];
        call!(nvrtcGetCUBIN(raw, binary.as_mut_ptr().cast())).map(|()| binary)
    }
}

fn check(function: &str, status: u32) -> Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(Error::new(ErrorKind::Gpu, format!("{function} failed with status {status}"))),
    }
}
