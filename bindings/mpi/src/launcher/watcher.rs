//! Telling `tagwire-run` that this rank is blocked, so that it can notice when all are.

use std::fs;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Weak;

use super::pmi;

/// A way to the launcher's deadlock detector. It ends with the rank's PMI connection.
pub(crate) struct Watcher(pub(super) Weak<UnixStream>);

impl Watcher {
    /// Passes on [`Dialect::tell_watcher`](tagwire::report::Dialect::tell_watcher), unless the
    /// program has another thread, which may yet act.
    pub(crate) fn tell(&self, lull: u64, wait: &str) {
        if let Some(socket) = self.0.upgrade()
            && program_threads() == Some(1)
        {
            // If the launcher has gone, so will we.
            let _ = pmi::ask(&socket, &format!("blocked lull={lull} in={wait}"));
        }
    }
}

/// How many threads run the program's own code, if `/proc` tells.
fn program_threads() -> Option<usize> {
    let name = |task: &Path| fs::read(task.join("comm")).ok();
    // A thread that the program does not name has the program's name, whatever that looks like.
    let program = name("/proc/self".as_ref())?;
    let mut count = 0;
    for task in fs::read_dir("/proc/self/task").ok()? {
        let name = name(&task.ok()?.path())?;
        count += usize::from(name == program || !is_service(name.trim_ascii_end()));
    }
    Some(count)
}

/// Whether a thread with this name is Tagwire's or the CUDA driver's.
fn is_service(name: &[u8]) -> bool {
    match name.strip_prefix(b"cuda") {
        Some(b"-EvtHandlr") => true,
        Some(number) => number.len() >= 8 && number.iter().all(u8::is_ascii_hexdigit),
        None => name == b"tagwire" || name.starts_with(b"tagwire-"),
    }
}

#[cfg(test)]
mod tests {
    use super::is_service;

    #[test]
    fn only_known_threads_are_overlooked() {
        for name in ["tagwire", "cuda-EvtHandlr", "cuda00001400006"] {
            assert!(is_service(name.as_bytes()), "{name}");
        }
        for name in ["cuda", "cuda_solver", "cudafeed", "rayon-1", ""] {
            assert!(!is_service(name.as_bytes()), "{name}");
        }
    }
}
