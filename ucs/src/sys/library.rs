//! Keeping this code in memory.

/// Makes `dlclose` leave the library that holds this code loaded, as a thread of ours runs in it.
pub(crate) fn pin() {
    // SAFETY: zeros are a valid `Dl_info`, and the name that `dladdr` gives is a C string.
    unsafe {
        let mut library: libc::Dl_info = std::mem::zeroed();
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
        if libc::dladdr(pin as *const _, &mut library) != 0
            && libc::dlopen(library.dli_fname, flags).is_null()
        {
            // We are part of the program itself, which must not find our error later.
            libc::dlerror();
        }
    }
}
