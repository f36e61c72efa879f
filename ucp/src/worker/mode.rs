//! The two ways to hold a worker's state: without a lock, and with one.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use tagwire_ucs::sys::fork::ForkGuard;

use super::Worker;
use super::state::State;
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

    fn hold(state: State<Self>) -> Self::Cell
    where
        Self: Mode;

    /// `action` runs none of the user's code, so it never enters again.
    fn with<R>(cell: &Self::Cell, action: impl FnOnce(&mut State<Self>) -> R) -> R
    where
        Self: Mode;

    fn is_same(cell: &Self::Cell, other: &Self::Cell) -> bool;

    /// Has the helper thread make progress, if it may.
    fn drive(_cell: &Self::Cell) {}
}

impl Holder for Local {
    const IS_SHARED: bool = false;
    type Cell = Rc<RefCell<State<Self>>>;
    type Handler = dyn FnMut(ActiveMessage<Self>);

    fn hold(state: State<Self>) -> Self::Cell {
        Rc::new(RefCell::new(state))
    }

    #[inline(always)]
    fn with<R>(cell: &Self::Cell, action: impl FnOnce(&mut State<Self>) -> R) -> R {
        action(&mut cell.borrow_mut())
    }

    fn is_same(cell: &Self::Cell, other: &Self::Cell) -> bool {
        Rc::ptr_eq(cell, other)
    }
}

/// A reference to a shared worker's state. Dropping the program's one shuts the worker down, even if
/// the helper thread still has its own: the program may exit as soon as that drop returns.
pub struct Hold {
    state: Arc<Mutex<State<Shared>>>,
    /// Absent from the helper's hold.
    fork_guard: Option<ForkGuard>,
}

impl Drop for Hold {
    fn drop(&mut self) {
        // Drop the fork guard first, or `fork` would wait for the whole shutdown.
        if self.fork_guard.take().is_some() {
            tagwire_ucs::lock(&self.state).engine().shut_down();
        }
    }
}

impl Holder for Shared {
    const IS_SHARED: bool = true;
    type Cell = Arc<Hold>;
    type Handler = dyn FnMut(ActiveMessage<Self>) + Send;

    fn hold(state: State<Self>) -> Self::Cell {
        let state = Arc::new(Mutex::new(state));
        Arc::new(Hold { fork_guard: Some(ForkGuard::new(state.clone())), state })
    }

    #[inline(always)]
    fn with<R>(cell: &Self::Cell, action: impl FnOnce(&mut State<Self>) -> R) -> R {
        action(&mut tagwire_ucs::lock(&cell.state))
    }

    fn is_same(cell: &Self::Cell, other: &Self::Cell) -> bool {
        Arc::ptr_eq(cell, other)
    }

    fn drive(cell: &Self::Cell) {
        let weak = Arc::downgrade(&cell.state);
        let scheduled =
            tagwire_ucs::helper::after(std::time::Duration::from_millis(1), move || {
                if let Some(state) = weak.upgrade() {
                    Worker::<Self> { cell: Arc::new(Hold { state, fork_guard: None }) }
                        .drive_once();
                }
            });
        // Without the helper, the operation still moves whenever its owner makes progress.
        if scheduled.is_err() {
            Self::with(cell, State::cancel_helper_turn);
        }
    }
}
