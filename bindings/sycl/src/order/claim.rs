//! Entering a command into the histories of everything that it touches, in one step.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use tagwire_ucs::lock;

use super::history::History;
use super::{Dependencies, Mode, Need, Node};
use crate::{Backend, Context, Result};

/// An allocation or an image, as far as ordering is concerned.
pub(crate) struct Resource<B: Backend> {
    pub(crate) context: Context<B>,
    history: Mutex<History<Arc<Node<B>>>>,
}

impl<B: Backend> Resource<B> {
    pub(crate) fn new(context: &Context<B>) -> Arc<Self> {
        Arc::new(Self { context: context.clone(), history: Mutex::new(History::new()) })
    }
}

/// A command's access to a range of bytes.
#[derive(Clone)]
pub(crate) struct Claim<B: Backend> {
    pub(crate) resource: Arc<Resource<B>>,
    pub(crate) range: Range<usize>,
    pub(crate) mode: Mode,
}

impl<B: Backend> Claim<B> {
    /// Whether this claim allows all that `other` does.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.resource, &other.resource)
            && self.range.start <= other.range.start
            && other.range.end <= self.range.end
            && (self.mode.writes || !other.mode.writes)
    }
}

/// Adds what `claims` must follow to `after`, has `start` make the command, and records that.
///
/// If `start` fails, it is as if nothing had been submitted. All the histories are locked
/// together, so commands from several threads cannot come to wait for each other.
pub(crate) fn register<B: Backend, R>(
    claims: &[Claim<B>],
    mut after: Dependencies<B>,
    start: impl FnOnce(Dependencies<B>) -> Result<(Arc<Node<B>>, R)>,
) -> Result<(Arc<Node<B>>, R)> {
    let mut claims: Vec<_> = claims.iter().collect();
    claims.sort_by_key(|claim| Arc::as_ptr(&claim.resource));
    let mut locked: Vec<_> = claims
        .chunk_by(|a, b| Arc::ptr_eq(&a.resource, &b.resource))
        .map(|claims| (lock(&claims[0].resource.history), claims))
        .collect();

    for (history, claims) in &mut locked {
        history.sweep(|node| node.outcome().map(|outcome| outcome.is_ok()));
        for claim in *claims {
            for (node, feeds) in history.conflicts(&claim.range, claim.mode) {
                after.add(node, if feeds { Need::Succeeded } else { Need::Ended });
            }
        }
    }
    let (node, rest) = start(after)?;
    for (history, claims) in &mut locked {
        for claim in *claims {
            history.record(claim.range.clone(), claim.mode, node.clone());
        }
    }
    Ok((node, rest))
}
