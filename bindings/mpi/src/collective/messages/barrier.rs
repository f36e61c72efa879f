//! The dissemination barrier.

use tagwire::Result;

use super::Ranks;
use super::exchange::Leg;
use crate::memory::ViewMut;

impl Ranks<'_> {
    pub(in crate::collective) async fn barrier(self) -> Result<()> {
        let nothing = ViewMut::of::<u8>(&mut []);
        for distance in self.doubling_distances() {
            let (to, from) = (self.above(distance), self.below(distance));
            self.exchange([Leg::To(to, nothing.view()), Leg::From(from, nothing)]).await?;
        }
        Ok(())
    }
}
