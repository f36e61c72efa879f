//! The two ways to hold a worker's state: without a lock, and with one.

use std::rc::Rc;
use std::sync::{Arc, Mutex};

use tagwire_ucs::sys::fork::ForkGuard;

use super::state::Kept;
use crate::ActiveMessage;

/// Whether a worker belongs to one thread, [`Local`], or to many, [`Shared`].
pub trait Mode: Holder {}

/// The mode of a worker that stays on the thread that made it, and takes no lock.
#[derive(Clone, Copy, Debug)]
pub enum Local {}

/// The mode of a worker that is `Send` and `Sync`, as are its endpoints and requests.
#[derive(Clone, Copy, Debug)]
pub enum Shared {}

impl Mode for Local {}
impl Mode for Shared {}

/// The workings of a [`Mode`], which users cannot name.
pub trait Holder: Sized + 'static {
    const IS_SHARED: bool;
    type Cell: Clone + Unpin;
    type Handler: FnMut(ActiveMessage<Self>) + ?Sized
    where
        Self: Mode;

    fn hold(state: Kept<Self>) -> Self::Cell
    where
        Self: Mode;

    /// `action` runs none of the user's code, so it never enters again.
    fn with<R>(cell: &Self::Cell, action: impl FnOnce(&Kept<Self>) -> R) -> R
    where
        Self: Mode;

    fn is_same(cell: &Self::Cell, other: &Self::Cell) -> bool;
}

impl Holder for Local {
    const IS_SHARED: bool = false;
    type Cell = Rc<Kept<Self>>;
    type Handler = dyn FnMut(ActiveMessage<Self>);

    fn hold(state: Kept<Self>) -> Self::Cell {
        Rc::new(state)
    }

    #[inline(always)]
    fn with<R>(cell: &Self::Cell, action: impl FnOnce(&Kept<Self>) -> R) -> R {
        action(cell)
    }

    fn is_same(cell: &Self::Cell, other: &Self::Cell) -> bool {
        Rc::ptr_eq(cell, other)
    }
}

/// A shared worker's state.
pub struct Hold {
    /// First, or `fork` would wait for the whole shutdown.
    _fork_guard: ForkGuard,
    state: Arc<Mutex<Kept<Shared>>>,
}

impl Holder for Shared {
    const IS_SHARED: bool = true;
    type Cell = Arc<Hold>;
    type Handler = dyn FnMut(ActiveMessage<Self>) + Send;

    fn hold(state: Kept<Self>) -> Self::Cell {
        let state = Arc::new(Mutex::new(state));
        Arc::new(Hold { _fork_guard: ForkGuard::new(state.clone()), state })
    }

    #[inline(always)]
    fn with<R>(cell: &Self::Cell, action: impl FnOnce(&Kept<Self>) -> R) -> R {
        action(&tagwire_ucs::lock(&cell.state))
    }

    fn is_same(cell: &Self::Cell, other: &Self::Cell) -> bool {
        Arc::ptr_eq(cell, other)
    }
}
