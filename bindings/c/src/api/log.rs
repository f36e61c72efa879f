//! UCX's logging function, which UCXX calls and expects to find through `libucp`.
//!
//! It takes `printf` arguments, and Rust cannot yet define such a function. On x86-64 and AArch64
//! they travel as named ones do: integers and doubles each fill their own registers, and the rest go
//! on the stack in order. So we name more than any message has, and hand them all on. Those that the
//! caller did not pass are words of its own frames, which the format never uses.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use crate::boundary::{text, to_nothing};

/// The names of UCX's levels, from the most urgent.
const LEVELS: [&str; 6] = ["FATAL", "ERROR", "WARN", "DIAG", "INFO", "DEBUG"];

type Dispatch = unsafe extern "C" fn(
    *const c_char,
    c_uint,
    *const c_char,
    c_int,
    *mut c_void,
    *const c_char,
    ...
);

macro_rules! dispatch {
    ($($word:ident)+; $($double:ident)+) => {
        /// Prints one message. The caller has already checked its level.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn ucs_log_dispatch(
            file: *const c_char,
            line: c_uint,
            function: *const c_char,
            level: c_int,
            component: *mut c_void,
            format: *const c_char,
            $($word: usize,)+
            $($double: f64,)+
        ) {
            let mut message = [0; 2048];
            // SAFETY: the C contract, under which the format names only arguments that were passed.
            unsafe {
                libc::snprintf(message.as_mut_ptr(), message.len(), format, $($word,)+ $($double,)+);
                print((file, line, function), level, component, CStr::from_ptr(message.as_ptr()));
            }
        }
    };
}

dispatch!(w0 w1 w2 w3 w4 w5 w6 w7 w8 w9 w10 w11 w12 w13 w14 w15 w16 w17 w18 w19 w20 w21 w22 w23;
    d0 d1 d2 d3 d4 d5 d6 d7);

/// Where UCX's own `libucs` is loaded too, its messages reach us first, and go back to it.
unsafe fn print(
    (file, line, function): (*const c_char, c_uint, *const c_char),
    level: c_int,
    component: *mut c_void,
    message: &CStr,
) {
    // SAFETY: the C contract. A function of that name has that type.
    to_nothing(|| unsafe {
        let next = libc::dlsym(libc::RTLD_NEXT, c"ucs_log_dispatch".as_ptr());
        if let Some(next) = std::mem::transmute::<*mut c_void, Option<Dispatch>>(next) {
            next(file, line, function, level, component, c"%s".as_ptr(), message.as_ptr());
            return Ok(());
        }
        let (path, level) = (text(file).unwrap_or_default(), LEVELS.get(level as usize));
        let (file, level) =
            (path.rsplit('/').next().unwrap_or_default(), level.unwrap_or(&"TRACE"));
        // A line in one write, so that those of several processes stay apart.
        let line = format!("{file}:{line} {level} {}\n", message.to_string_lossy());
        libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len());
        Ok(())
    });
}
