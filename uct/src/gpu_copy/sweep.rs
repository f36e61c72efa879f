//! The helper thread's look at the exports and imports, so that freed memory goes back to its card
//! even if neither process makes another call. Nothing here waits for a kernel.

use std::time::Duration;

use tagwire_ucs::helper;
use tagwire_ucs::sys::exit;
use tagwire_ucs::sys::fork::PerProcess;

use super::{descriptors, export, import, peers};

/// A free is noticed by the exporter's next sweep, and acted on by the importer's next.
pub(super) const INTERVAL: Duration = Duration::from_millis(400);

static IS_PLANNED: PerProcess<bool> = PerProcess::new();

/// Plans a sweep, unless one is planned or would have nothing to look at.
pub(super) fn resume() {
    if !(import::is_any() || export::is_any() && peers::is_any())
        || std::mem::replace(&mut *IS_PLANNED.lock(), true)
    {
        return;
    }
    if helper::after(INTERVAL, || _ = exit::unless_exiting(sweep)).is_err() {
        // The next new export, import or link tries again.
        *IS_PLANNED.lock() = false;
    }
}

fn sweep() {
    export::report_freed(0);
    peers::report_freed(&descriptors::close_freed());
    import::sweep();
    *IS_PLANNED.lock() = false;
    resume();
}
