//! Starting an operation: on the engine's inlined fast path if it applies, or else out of line.

use std::mem::ManuallyDrop;

use tagwire_ucs::memory::Region;

use super::slots::SlotState;
use super::{Launch, Mode, State};
use crate::engine::{Buffer, EndpointId, Engine, Outcome, Quick, SendMode, Started, Token};
use crate::{Error, Match};

impl<M: Mode> State<'_, M> {
    #[inline(always)]
    pub(in crate::worker) fn send(
        &mut self,
        peer: EndpointId,
        tag: u64,
        buffer: Buffer,
        mode: SendMode,
    ) -> Launch {
        self.launch_fast(
            buffer,
            #[inline(always)]
            |engine, region, token| match mode {
                SendMode::Standard => engine.try_send(peer, tag, region, token),
                SendMode::Synchronous => engine.try_send_synchronous(peer, tag, region, token),
                _ => None,
            },
            move |engine, buffer, token| engine.send(peer, tag, buffer, mode, token),
        )
    }

    #[inline(always)]
    pub(in crate::worker) fn send_active(
        &mut self,
        peer: EndpointId,
        id: u16,
        header: &[u8],
        payload: Buffer,
    ) -> Launch {
        self.launch_fast(
            payload,
            #[inline(always)]
            |engine, region, token| engine.try_send_active(peer, (id, 0), header, region, token),
            move |engine, payload, token| {
                engine.send_active(peer, (id, 0), header, payload, SendMode::Standard, token)
            },
        )
    }

    #[inline(always)]
    pub(in crate::worker) fn recv(&mut self, pattern: Match, buffer: Buffer) -> Launch {
        self.launch_in_turn(
            buffer,
            #[inline(always)]
            |engine, region, token| engine.try_recv(pattern, region, token),
            move |engine, buffer, token| engine.recv(pattern, buffer, token),
        )
    }

    /// As [`launch_fast`](Self::launch_fast), for an operation that takes something in, or stands for
    /// a wait. It ends at once only if no handler is due, as those come first.
    #[inline(always)]
    pub(in crate::worker) fn launch_in_turn(
        &mut self,
        buffer: Buffer,
        quick: impl FnOnce(&mut Engine, Region, Token) -> Option<Quick>,
        slow: impl FnOnce(&mut Engine, Buffer, Token) -> Started,
    ) -> Launch {
        let may_end_now = !self.owes_handlers();
        self.launch_fast(
            buffer,
            #[inline(always)]
            |engine, region, token| if may_end_now { quick(engine, region, token) } else { None },
            slow,
        )
    }

    /// Starts any operation.
    #[inline(always)]
    pub(in crate::worker) fn launch(
        &mut self,
        start: impl FnOnce(&mut Engine, Token) -> Started,
    ) -> Launch {
        Launch::Pending(self.copy().start_in_slot(start))
    }

    /// An operation that failed before it could start.
    #[inline(always)]
    pub(in crate::worker) fn failed(&mut self, error: Error) -> Launch {
        let envelope = self.copy().no_message();
        self.launch(|_, _| Started::Done(Outcome { envelope, error: Some(error) }))
    }

    /// Starts an operation by the `quick` way, or else by the `slow` one.
    #[inline(always)]
    pub(in crate::worker) fn launch_fast(
        &mut self,
        buffer: Buffer,
        quick: impl FnOnce(&mut Engine, Region, Token) -> Option<Quick>,
        slow: impl FnOnce(&mut Engine, Buffer, Token) -> Started,
    ) -> Launch {
        // A plain region has nothing to drop, and a destructor would keep it on the stack.
        let (buffer, token) = (ManuallyDrop::new(buffer), self.own.slots.next_token());
        if let Some(region) = buffer.as_region() {
            match quick(self.engine, region, token) {
                Some(Quick::Done(envelope)) => return Launch::Done(envelope),
                Some(Quick::Pending(handle)) => {
                    return Launch::Pending(self.own.slots.occupy(SlotState::Pending(handle)));
                }
                None => {}
            }
        }
        self.launch(move |engine, token| slow(engine, ManuallyDrop::into_inner(buffer), token))
    }

    /// Even an operation that is over at once gets a slot, so that the result fits a register.
    #[inline(never)]
    fn start_in_slot(&mut self, start: impl FnOnce(&mut Engine, Token) -> Started) -> Token {
        let token = self.own.slots.next_token();
        match start(self.engine, token) {
            Started::Pending(handle) => self.own.slots.occupy(SlotState::Pending(handle)),
            Started::Done(Outcome { envelope, error }) => {
                self.own.slots.occupy(SlotState::Done(envelope));
                self.finish(token, envelope, error);
                token
            }
        }
    }
}
