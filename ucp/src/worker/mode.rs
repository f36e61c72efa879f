//! The two ways to hold a worker's state: without a lock, and with one.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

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

impl Holder for Shared {
    const IS_SHARED: bool = true;
    type Cell = Arc<Mutex<State<Self>>>;
    type Handler = dyn FnMut(ActiveMessage<Self>) + Send;

    fn hold(state: State<Self>) -> Self::Cell {
        Arc::new(Mutex::new(state))
    }

    #[inline(always)]
    fn with<R>(cell: &Self::Cell, action: impl FnOnce(&mut State<Self>) -> R) -> R {
        action(&mut tagwire_ucs::lock(cell))
    }

    fn is_same(cell: &Self::Cell, other: &Self::Cell) -> bool {
        Arc::ptr_eq(cell, other)
    }

    fn drive(cell: &Self::Cell) {
        let weak = Arc::downgrade(cell);
        let scheduled =
            tagwire_ucs::helper::after(std::time::Duration::from_millis(1), move || {
                weak.upgrade().into_iter().for_each(|cell| Worker::<Self> { cell }.drive_once());
            });
        // Without the helper, the operation still moves whenever its owner makes progress.
        if scheduled.is_err() {
            Self::with(cell, |state| state.is_driving = false);
        }
    }
}
