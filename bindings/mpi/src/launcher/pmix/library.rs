//! libpmix, loaded at run time, behind a safe type.

use std::env;
use std::ffi::{CStr, c_char, c_int};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use bytemuck::Zeroable;
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};
use tagwire::{Error, ErrorKind, Result};

use super::types::{GLOBAL, Info, Process, STRING, UINT32, Value, WILDCARD};
use crate::error::unsupported;
use crate::launcher::signs::refusal;

const LIBRARY: &str = "libpmix.so.2";
const SETTING: &str = "TAGWIRE_PMIX_LIBRARY";

/// Calls a function of the library that returns a status.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr => $type:ty),*)) => {{
        let name = stringify!($name);
        // SAFETY: each use gives the standard's types, and pointers that outlive the call.
        let status = unsafe {
            $library.get::<extern "C" fn($($type),*) -> c_int>(name).map(|it| it($($argument),*))
        };
        match status {
            Ok(0) => Ok(()),
            Ok(status) => Err(Error::new(ErrorKind::System, format!("{name} failed ({status})"))),
            Err(_) => Err(unsupported(format!("the PMIx library has no {name}"))),
        }
    }};
}

/// Our connection to the launcher's PMIx server.
pub(super) struct Session {
    /// Never closed: it leaves handlers behind that run at exit.
    library: &'static Library,
    us: Process,
}

impl Session {
    pub(super) fn start() -> Result<Self> {
        let path = library_path();
        // SAFETY: it is PMIx's library. Its plug-ins expect to find its symbols.
        let library = unsafe { Library::open(Some(&path), RTLD_LAZY | RTLD_GLOBAL) };
        let library = &*Box::leak(Box::new(library.map_err(|error| {
            let why = std::error::Error::source(&error).unwrap_or(&error);
            unsupported(format!("cannot load the launcher's PMIx ({why}); name it in {SETTING}"))
        })?));
        let mut us = Process::zeroed();
        call!(library, PMIx_Init(&raw mut us => *mut Process, null() => *const Info, 0 => usize))
            .map_err(|error| refusal(format_args!("the launcher is out of reach: {error}")))?;
        Ok(Self { library, us })
    }

    pub(super) fn rank(&self) -> usize {
        self.us.rank as usize
    }

    /// The job's name, padded with zeros.
    pub(super) fn namespace(&self) -> &[u8] {
        &self.us.job
    }

    /// Asks the server to end every rank of the job.
    pub(super) fn abort(&self, code: u8) -> Result<()> {
        call!(self.library, PMIx_Abort(
            code.into() => c_int, c"aborted".as_ptr() => *const c_char,
            null() => *const Process, 0 => usize
        ))
    }

    pub(super) fn job_size(&self) -> Result<usize> {
        let data = self.get(WILDCARD, c"pmix.job.size", UINT32)?;
        // SAFETY: a value of that type holds one. Its few bytes are asked for once, and not freed.
        Ok(unsafe { data.cast::<u32>().read() } as usize)
    }

    /// Publishes `text`, and waits until every rank has published its own.
    pub(super) fn share(&self, key: &CStr, text: &CStr) -> Result<()> {
        let mut value = Value::new(STRING, text.as_ptr().expose_provenance());
        let (key, collect) = (key.as_ptr(), Info::flag(c"pmix.collect"));
        let library = self.library;
        call!(library, PMIx_Put(GLOBAL => u8, key => *const c_char, &raw mut value => *mut Value))?;
        call!(library, PMIx_Commit())?;
        call!(library, PMIx_Fence(
            null() => *const Process, 0 => usize, &raw const collect => *const Info, 1 => usize
        ))
    }

    pub(super) fn text_of(&self, rank: usize, key: &CStr) -> Result<String> {
        let data = self.get(rank as u32, key, STRING)?;
        // SAFETY: a value of that type points to a string. Both are ours, and come from `malloc`.
        unsafe {
            let string = data.cast::<*mut c_char>().read();
            let text = string.as_ref().map(|_| CStr::from_ptr(string).to_string_lossy().into());
            libc::free(string.cast());
            libc::free(data.byte_sub(std::mem::offset_of!(Value, data)).cast());
            Ok(text.unwrap_or_default())
        }
    }

    /// The union in a new value of type `kind`.
    fn get(&self, rank: u32, key: &CStr, kind: u16) -> Result<*mut [usize; 3]> {
        let (owner, mut value) = (Process { rank, ..self.us }, null_mut::<Value>());
        call!(self.library, PMIx_Get(
            &raw const owner => *const Process, key.as_ptr() => *const c_char,
            null() => *const Info, 0 => usize, &raw mut value => *mut *mut Value
        ))?;
        // SAFETY: the call succeeded, so the value is there.
        let data = unsafe { ((*value).kind == kind).then_some(&raw mut (*value).data) };
        data.ok_or_else(|| Error::protocol(format_args!("a PMIx value {key:?} of another type")))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = call!(self.library, PMIx_Finalize(null() => *const Info, 0 => usize));
    }
}

/// Open MPI 5 tells where its own libraries are, which need not be on the loader's path.
fn library_path() -> PathBuf {
    let chosen = env::var_os(SETTING).filter(|path| !path.is_empty()).map(PathBuf::from);
    let beside_open_mpi = env::var_os("OMPI_LIBDIR_LOC").map(|it| Path::new(&it).join(LIBRARY));
    chosen.or(beside_open_mpi.filter(|path| path.exists())).unwrap_or(LIBRARY.into())
}
