//! The dissemination barrier.

use tagwire::Result;

use super::call::Kind;
use super::exchange::Leg;
use crate::Communicator;

impl Communicator {
    /// Waits until every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        self.collective(Kind::Barrier, |call| {
            call.doubling_distances().try_for_each(|distance| {
                call.exchange(&mut [
                    Leg::To(call.above(distance), call.input(&[0u8; 0])?),
                    Leg::From(call.below(distance), call.output(&mut [0u8; 0])?),
                ])
            })
        })
    }
}
