//! Having `fork` wait for a lock, so that the child finds it free and its contents whole.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, MutexGuard, Once};

use slab::Slab;

use super::SharedMaps;
use crate::lock;

static GUARDED: Mutex<Slab<Arc<dyn Lock>>> = Mutex::new(Slab::new());
/// Held during [`without_fork`].
static GATE: Mutex<()> = Mutex::new(());

thread_local! {
    /// What the forking thread holds from just before the fork until just after it.
    static HELD: RefCell<Option<Held>> = const { RefCell::new(None) };
}

/// Keeps a mutex locked across every `fork`, until this is dropped.
///
/// A thread that holds such a mutex must not take another, make or drop a guard, or run the
/// program's code.
pub struct ForkGuard(usize);

impl ForkGuard {
    /// Starts guarding `mutex`.
    pub fn new<T: Send + 'static>(mutex: Arc<Mutex<T>>) -> Self {
        watch_forks();
        Self(lock(&GUARDED).insert(mutex))
    }
}

impl Drop for ForkGuard {
    fn drop(&mut self) {
        // Its contents may be dropped with it, which must not happen inside the table's lock.
        let mutex = lock(&GUARDED).remove(self.0);
        drop(mutex);
    }
}

/// Has every `fork` wait until `work` is over. It must not make or drop a [`ForkGuard`], or run the
/// program's code.
pub fn without_fork<R>(work: impl FnOnce() -> R) -> R {
    watch_forks();
    // A fork locks the table first, so a thread that calls this in a loop cannot starve it.
    let table = lock(&GUARDED);
    let _gate = lock(&GATE);
    drop(table);
    work()
}

pub(crate) fn watch_forks() {
    static HANDLERS: Once = Once::new();
    HANDLERS.call_once(|| {
        // SAFETY: the handler that runs in the child only remaps, unlocks and frees.
        unsafe { libc::pthread_atfork(Some(lock_all), Some(unlock_all), Some(start_child)) };
    });
}

trait Lock: Send + Sync {
    fn hold(&self) -> Box<dyn Guard + '_>;
}

impl<T: Send> Lock for Mutex<T> {
    fn hold(&self) -> Box<dyn Guard + '_> {
        Box::new(lock(self))
    }
}

trait Guard {}

impl<T> Guard for MutexGuard<'_, T> {}

struct Held {
    /// First, so that they are released while the table still keeps their mutexes alive.
    _guards: Vec<Box<dyn Guard>>,
    shared_maps: MutexGuard<'static, SharedMaps>,
    _gate: MutexGuard<'static, ()>,
    _table: MutexGuard<'static, Slab<Arc<dyn Lock>>>,
}

extern "C" fn lock_all() {
    let (table, gate) = (lock(&GUARDED), lock(&GATE));
    // SAFETY: the table keeps each mutex alive, and stays locked for longer than the guards live.
    let guards = table.iter().map(|(_, mutex)| unsafe { &*Arc::as_ptr(mutex) }.hold()).collect();
    let held =
        Held { _guards: guards, shared_maps: SharedMaps::lock(), _gate: gate, _table: table };
    // A thread that forks while it is exiting has no storage left, and just lets go.
    let _ = HELD.try_with(|place| place.replace(Some(held)));
}

extern "C" fn start_child() {
    if let Ok(Some(mut held)) = HELD.try_with(RefCell::take) {
        held.shared_maps.make_private();
    }
}

extern "C" fn unlock_all() {
    let _ = HELD.try_with(RefCell::take);
}
