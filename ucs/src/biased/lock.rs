//! A value with one [`Owner`], and a [`Guest`] that may take it while the owner is away.
//!
//! This is Dekker's algorithm with all the cost on one side. The owner stores its mark and then
//! reads the guest's flag. The guest stores its flag and then reads the mark. With a fence between
//! each pair, at least one of them sees the other. The guest's `membarrier` serves as the fence of
//! both, so the owner needs only plain stores and a load.
//!
//! Once the guest has the value, its flag stays up, and it works in turns under a mutex. The owner's
//! next entry finds the flag, waits for that mutex, and lowers it.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::primitives::{
    Arc, AtomicU8, Cell, Mutex, MutexGuard, fence, has_heavy_barrier, heavy_barrier, light_barrier,
    yield_now,
};

/// The owner's marks. It has been outside since the guest's last look.
const SEEN: u8 = 0;
/// It is outside.
const LEFT: u8 = 1;
const INSIDE: u8 = 2;
/// It has seen the flag, and will not go on without the mutex.
const WAITING: u8 = 3;

/// The guest's flag.
const TAKEN: u8 = 1;
/// Always set beside it where there is no `membarrier`, so that the owner makes a fence of its own.
const FENCED: u8 = 2;

/// The side that pays nothing. Dropping it drops the value, there and then.
pub struct Owner<T>(Arc<Shared<T>>, PhantomData<std::cell::Cell<()>>);

/// The side that pays for both.
pub struct Guest<T>(Arc<Shared<T>>);

/// The owner's exclusive access.
pub struct Entered<'a, T>(&'a Shared<T>, PhantomData<&'a mut T>);

/// The guest's exclusive access.
pub struct Turn<'a, T>(&'a Shared<T>, #[expect(dead_code)] MutexGuard<'a, bool>);

/// Where the owner is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// It is using the value.
    Inside,
    /// It is outside, but has been in since the last look.
    Left,
    /// It has not been in since the last look.
    Absent,
}

struct Shared<T> {
    /// Only the owner changes it, but for the guest's note that it has seen `LEFT`.
    mark: AtomicU8,
    /// Changed only under the mutex.
    flags: AtomicU8,
    /// Whether the value has been dropped. The guest holds this for each turn.
    is_closed: Mutex<bool>,
    value: Cell<ManuallyDrop<T>>,
}

// SAFETY: one thread at a time has the value, as with a mutex.
unsafe impl<T: Send> Sync for Shared<T> {}

impl<T> Owner<T> {
    /// Takes ownership of `value`.
    pub fn new(value: T) -> Self {
        let shared = Shared {
            mark: AtomicU8::new(LEFT),
            flags: AtomicU8::new(0),
            is_closed: Mutex::new(false),
            value: Cell::new(ManuallyDrop::new(value)),
        };
        Self(Arc::new(shared), PhantomData)
    }

    /// Lets another thread take the value while we are away.
    pub fn invite(&mut self) -> Guest<T> {
        if !has_heavy_barrier() {
            let _no_turn = self.0.lock();
            self.0.flags.store(self.0.flags.load(Relaxed) | FENCED, Relaxed);
        }
        Guest(self.0.clone())
    }

    /// Enters, after the guest's turn if it has one. If the guest has had the value since the last
    /// entry, `on_return` gets it first.
    ///
    /// # Panics
    /// If the owner is inside already.
    #[inline(always)]
    pub fn enter(&self, on_return: impl FnOnce(&mut T)) -> Entered<'_, T> {
        assert!(!self.is_entered(), "the owner is inside already");
        self.0.mark.store(INSIDE, Relaxed);
        light_barrier();
        // If the flag is down, our last entry has acquired all that the guest wrote.
        if self.0.flags.load(Relaxed) != 0 {
            self.0.take_back(on_return);
        }
        Entered(&self.0, PhantomData)
    }

    /// Whether the owner is inside, or was when a `fork` made this copy.
    #[inline(always)]
    pub fn is_entered(&self) -> bool {
        self.0.mark.load(Relaxed) >= INSIDE
    }
}

impl<T> Drop for Owner<T> {
    fn drop(&mut self) {
        self.0.mark.store(WAITING, Release);
        *self.0.lock() = true;
        // SAFETY: the guest's last turn is over, and it sees that there can be no other.
        unsafe { ManuallyDrop::drop(&mut *self.0.value.get()) }
    }
}

impl<T> Guest<T> {
    /// Where the owner is. It costs the owner one cache miss.
    pub fn look(&self) -> Presence {
        match self.0.mark.compare_exchange(LEFT, SEEN, Relaxed, Relaxed) {
            Ok(_) => Presence::Left,
            Err(SEEN) => Presence::Absent,
            Err(_) => Presence::Inside,
        }
    }

    /// Takes the value, or has another turn at it. While the owner is inside, it goes on trying
    /// for as long as `persists`, and the owner's next entry waits for it.
    pub fn take(&self, mut persists: impl FnMut() -> bool) -> Option<Turn<'_, T>> {
        let (is_closed, flags) = (self.0.lock(), self.0.flags.load(Relaxed));
        if *is_closed || flags & TAKEN != 0 {
            return (!*is_closed).then(|| Turn(&self.0, is_closed));
        }
        self.0.flags.store(flags | TAKEN, Relaxed);
        fence(SeqCst);
        if flags & FENCED != 0 || heavy_barrier() {
            loop {
                // Pairs with the owner's release of its mark: what it wrote inside is visible.
                if self.0.mark.load(Acquire) != INSIDE {
                    return Some(Turn(&self.0, is_closed));
                }
                if !persists() {
                    break;
                }
                yield_now();
            }
        }
        self.0.flags.store(flags, Relaxed);
        None
    }
}

impl<T> Clone for Guest<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Turn<'_, T> {
    /// Whether the owner is waiting for the end of this turn.
    #[inline]
    pub fn is_wanted(&self) -> bool {
        self.0.mark.load(Relaxed) >= INSIDE
    }
}

impl<T> Shared<T> {
    #[cold]
    #[inline(never)]
    fn take_back(&self, on_return: impl FnOnce(&mut T)) {
        fence(SeqCst);
        if self.flags.load(Relaxed) & TAKEN == 0 {
            return;
        }
        self.mark.store(WAITING, Release);
        let no_turn = self.lock();
        self.mark.store(INSIDE, Relaxed);
        let flags = self.flags.load(Relaxed);
        self.flags.store(flags & !TAKEN, Relaxed);
        drop(no_turn);
        if flags & TAKEN != 0 {
            // SAFETY: the owner is inside, and has made no guard yet.
            on_return(unsafe { &mut *self.value.get() });
        }
    }

    fn lock(&self) -> MutexGuard<'_, bool> {
        self.is_closed.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Drop for Entered<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.mark.store(LEFT, Release);
    }
}

macro_rules! exclusive {
    ($($guard:ident),*) => {$(
        impl<T> Deref for $guard<'_, T> {
            type Target = T;

            #[inline(always)]
            fn deref(&self) -> &T {
                // SAFETY: this guard exists only while its side has the value to itself.
                unsafe { &*self.0.value.get() }
            }
        }

        impl<T> DerefMut for $guard<'_, T> {
            #[inline(always)]
            fn deref_mut(&mut self) -> &mut T {
                // SAFETY: as above.
                unsafe { &mut *self.0.value.get() }
            }
        }
    )*};
}

exclusive!(Entered, Turn);
