//! Settings.

use std::ffi::c_char;
use std::fmt::Write;
use std::io::ErrorKind;

use libc::FILE;
use tagwire::Error;
use tagwire::config::SETTINGS;

use crate::abi::*;
use crate::boundary::*;
use crate::settings::Settings;

/// Reads `UCX_TLS` and `UCX_NET_DEVICES`: from `<env_prefix>_UCX_*` or `UCX_<env_prefix>_*`, or else
/// from the plain variables, or else from the `NAME=value` lines of a file, if it exists.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_config_read(
    env_prefix: *const c_char,
    filename: *const c_char,
    config: *mut *mut ucp_config_t,
) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        let file = match text(filename).map(|name| (std::fs::read(&name), name)) {
            Some((Ok(bytes), _)) => String::from_utf8_lossy(&bytes).into_owned(),
            Some((Err(error), name)) if error.kind() != ErrorKind::NotFound => {
                return Err(explain(Error::system(&format!("read `{name}`"), error)));
            }
            _ => String::new(),
        };
        given(config)?.write(hand_out(Settings::read(text(env_prefix).as_deref(), &file)));
        Ok(())
    })
}

/// Frees settings. A context that was made from them keeps its own copy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_config_release(config: *mut ucp_config_t) {
    // SAFETY: the C contract.
    to_nothing(|| unsafe { take_back(config).map(drop) })
}

/// Sets `TLS`, `NET_DEVICES` or a `TAGWIRE_*` setting. UCX's other names are kept, and have no effect.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_config_modify(
    config: *mut ucp_config_t,
    name: *const c_char,
    value: *const c_char,
) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        let (name, value) = text(name).zip(text(value)).ok_or(INVALID)?;
        config.cast::<Settings>().as_mut().ok_or(INVALID)?.set(&name, value).map_err(explain)
    })
}

/// Prints UCX's settings as they were given, and the Tagwire settings that they amount to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_config_print(
    config: *const ucp_config_t,
    stream: *mut FILE,
    title: *const c_char,
    flags: ucs_config_print_flags_t,
) {
    // SAFETY: the C contract.
    to_nothing(|| unsafe {
        let settings = borrow(config)?;
        let config = settings.to_config().map_err(explain)?;
        let title = text(title).filter(|_| flags & UCS_CONFIG_PRINT_HEADER != 0);
        let mut lines = title.map(|title| format!("# {title}\n")).unwrap_or_default();
        if flags & UCS_CONFIG_PRINT_CONFIG != 0 {
            lines += &settings.ucx_lines();
        }
        for setting in SETTINGS.iter().filter(|_| flags & UCS_CONFIG_PRINT_CONFIG != 0) {
            if flags & UCS_CONFIG_PRINT_DOC != 0 {
                let _ = writeln!(lines, "# {}", setting.help);
            }
            let _ = writeln!(lines, "{}={}", setting.name, setting.value(&config));
        }
        print(stream, &lines)
    })
}
