//! The commands of a queue that have not been seen to end.

use std::mem;
use std::sync::{Arc, Mutex};

use async_task::Task;
use futures_lite::future::block_on;
use tagwire_ucs::lock;

use super::pool::spawn;
use crate::order::{Node, Sweeps};
use crate::{Backend, Error, Result};

pub(super) struct Pending<B: Backend>(Mutex<List<B>>);

/// A command, and what must stay alive until it has ended.
pub(super) struct Command<B: Backend> {
    pub(super) node: Arc<Node<B>>,
    /// Its part on the host, if it was held there.
    pub(super) task: Option<Task<()>>,
    pub(super) uses: Box<dyn Send>,
}

impl<B: Backend> Pending<B> {
    pub(super) fn new() -> Self {
        Self(Mutex::new(List { commands: Vec::new(), sweeps: Sweeps::default(), failure: None }))
    }

    pub(super) fn add(&self, command: Command<B>) {
        let mut list = lock(&self.0);
        let ended = if list.sweeps.is_due(list.commands.len()) { list.sweep() } else { Vec::new() };
        list.commands.push(command);
        drop(list);
        for command in ended {
            block_on(command.retire());
        }
    }

    pub(super) fn wait(&self) -> Result<()> {
        let nodes: Vec<_> = lock(&self.0).commands.iter().map(|c| c.node.clone()).collect();
        for node in nodes {
            node.check_waitable()?;
            // The sweep notes any failure.
            let _ = block_on(node.ended());
        }
        let ended = lock(&self.0).sweep();
        for command in ended {
            block_on(command.retire());
        }
        lock(&self.0).failure.take().map_or(Ok(()), Err)
    }

    pub(super) fn cancel(&self) {
        for command in &lock(&self.0).commands {
            command.node.cancel();
        }
    }

    /// Lets what is left end by itself.
    pub(super) fn detach(&self) {
        for command in mem::take(&mut lock(&self.0).commands) {
            spawn(command.retire()).detach();
        }
    }

    /// Leaves the commands untouched, as a forked child must.
    pub(super) fn forget(&self) {
        mem::forget(mem::take(&mut lock(&self.0).commands));
    }
}

impl<B: Backend> Command<B> {
    /// Waits for the task too, so that no other thread is left holding a handle that was lent.
    async fn retire(self) {
        let _ = self.node.ended().await;
        if let Some(task) = self.task {
            task.await;
        }
        drop(self.uses);
    }
}

struct List<B: Backend> {
    commands: Vec<Command<B>>,
    sweeps: Sweeps,
    failure: Option<Error>,
}

impl<B: Backend> List<B> {
    /// Takes out the commands that have ended. Retiring them may free memory, so it needs no lock.
    fn sweep(&mut self) -> Vec<Command<B>> {
        let has_ended = |command: &mut Command<B>| {
            let Some(outcome) = command.node.outcome() else { return false };
            self.failure = self.failure.take().or(outcome.err());
            true
        };
        let ended = self.commands.extract_if(.., has_ended).collect();
        self.sweeps.note_left(self.commands.len());
        ended
    }
}
