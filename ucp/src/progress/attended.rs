//! An engine that goes on while its owner is away.
//!
//! The owner enters by a [biased lock](tagwire_ucs::biased), which costs it two plain stores. The
//! [attendant](super::attendant) takes the engine when the owner has left it alone. Events stay
//! queued, so the program's callbacks and handlers run only on its own threads.

use std::ops::{Deref, DerefMut};

use tagwire_ucs::biased::{Entered, Owner};
use tagwire_ucs::config::Progress;
use tagwire_ucs::{Result, warn};

use super::attendant::{Attendant, Notice, Served};
use crate::engine::{Domain, Engine};

/// The owner's side of an [`Engine`]. One thread at a time may use it.
pub struct Attended {
    /// First, so that no turn begins once the engine is going. Absent if progress is manual.
    attendant: Option<Attendant>,
    owner: Owner<Served>,
}

/// The engine, while its owner is inside.
pub struct EngineGuard<'a>(Entered<'a, Served>);

impl Attended {
    /// Makes a worker's engine. If the helper thread cannot start, progress is manual.
    pub fn new(domain: &impl AsRef<Domain>) -> Result<Self> {
        let mut owner = Owner::new(Served::new(Engine::new(domain)?));
        let attendant = match domain.as_ref().config().progress {
            Progress::Manual => None,
            _ => Attendant::hire(&mut owner)
                .inspect_err(|error| {
                    warn(format_args!(
                        "transfers will move only during the program's calls: {error}"
                    ));
                })
                .ok(),
        };
        let attended = Self { attendant, owner };
        if attended.attendant.is_some() {
            attended.enter().note_attended();
        }
        Ok(attended)
    }

    /// Enters the engine. Anything that progress does may have happened since the last entry.
    ///
    /// # Panics
    /// If a guard exists already.
    #[inline(always)]
    pub fn enter(&self) -> EngineGuard<'_> {
        self.enter_with(|_| {})
    }

    /// As [`enter`](Self::enter). If the attendant has had the engine, `on_return` gets it first.
    #[inline(always)]
    pub(crate) fn enter_with(&self, on_return: impl FnOnce(&mut Engine)) -> EngineGuard<'_> {
        EngineGuard(self.owner.enter(move |served| {
            if let Some(attendant) = &self.attendant {
                attendant.relieve(served);
            }
            on_return(served.engine_mut());
        }))
    }

    /// Whether a guard exists, or did when a `fork` made this copy.
    pub fn is_entered(&self) -> bool {
        self.owner.is_entered()
    }

    /// Whoever arms the engine must wait for this as well as for the engine's descriptor.
    pub fn notice(&self) -> Option<Notice> {
        self.attendant.as_ref().map(Attendant::notice)
    }
}

impl Deref for EngineGuard<'_> {
    type Target = Engine;

    #[inline(always)]
    fn deref(&self) -> &Engine {
        self.0.engine()
    }
}

impl DerefMut for EngineGuard<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Engine {
        self.0.engine_mut()
    }
}
