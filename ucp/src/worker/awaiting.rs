//! The awaited forms of the calls that wait for a message, and leave it or size a buffer for it.

use super::claimed::{claim_with_room, vector_for};
use crate::engine::Engine;
use crate::{Claimed, Envelope, Match, Mode, Pod, Request, Result, Worker};

impl<M: Mode> Worker<M> {
    /// As [`probe`](Self::probe), for a task. Dropping the future loses nothing.
    pub async fn probe_async(&self, pattern: impl Into<Match>) -> Result<Envelope> {
        let pattern = pattern.into();
        self.find_async(pattern, |engine| engine.probe(pattern)).await
    }

    /// As [`claim`](Self::claim), for a task. Dropping the future loses nothing.
    pub async fn claim_async(&self, pattern: impl Into<Match>) -> Result<Claimed<M>> {
        let pattern = pattern.into();
        self.find_async(pattern, |engine| engine.claim(pattern)).await.map(|claim| self.hold(claim))
    }

    /// As [`recv_vec`](Self::recv_vec), for a task.
    ///
    /// Dropping the future while a large message is on its way loses that message. In a `select!`,
    /// await [`claim_async`](Self::claim_async) instead, and receive in its branch.
    pub async fn recv_vec_async<T: Pod + Send>(
        &self,
        pattern: impl Into<Match>,
    ) -> Result<(Vec<T>, Envelope)> {
        let pattern = pattern.into();
        let (values, envelope, claim) =
            self.find_async(pattern, |it| claim_with_room(it, pattern)).await?;
        let Some(claim) = claim else { return Ok((values, envelope)) };
        let receive = self.hold((claim, envelope)).irecv(values);
        let done = receive.await?;
        Ok((done.buffer, done.envelope))
    }

    async fn find_async<T>(
        &self,
        pattern: Match,
        mut look: impl FnMut(&mut Engine) -> Result<Option<T>>,
    ) -> Result<T> {
        loop {
            if let Some(found) = self.enter(|state| look(state.engine()))? {
                // The helper thread may have taken in earlier active messages with this one.
                self.dispatch();
                return Ok(found);
            }
            Request::waiting(self, |engine, token| engine.await_message(pattern, token)).await?;
        }
    }
}

impl<M: Mode> Claimed<M> {
    /// As [`recv_vec`](Self::recv_vec), for a task.
    pub fn recv_vec_async<T: Pod + Send>(
        &self,
    ) -> impl Future<Output = Result<Vec<T>>> + use<T, M> {
        let receive = vector_for(self.envelope()).map(|values| self.irecv(values));
        async { Ok(receive?.await?.buffer) }
    }
}
