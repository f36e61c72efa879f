//! One stream of a copier, and the choice between the kernel and the runtime for each copy.
//!
//! | Copy | Made by |
//! |---|---|
//! | Device to device, up to 1 MiB | The kernel, together with the rest of the batch |
//! | From or to managed memory | The kernel, at any size: the runtime's copy is far slower |
//! | From or to pinned memory, small | The kernel if there are many that are not neighbours, else the runtime |
//! | From or to pageable memory, small | The same, through pinned scratch space |
//! | Any other, or with no kernel | The runtime, in one call for neighbours in the same allocations |

use tagwire_ucs::Result;
use tagwire_ucs::gpu::{Device, Mark, Move, Sequel, Stream};
use tagwire_ucs::memory::{self, Region};

use super::blocks::{Blocks, Reach, Window};
use super::scratch::Scratch;

const LONGEST_BATCHED: usize = 1 << 20;
/// Longer copies cross the bus on a copy engine, which needs no turn on a shared card.
const LONGEST_BATCHED_WITH_HOST: usize = 32 << 10;
/// A launch is worth its possible wait for a turn only if it saves this many calls.
const FEWEST_BATCHED_WITH_HOST: usize = 12;
/// On a busy card that wait is as long as this many calls.
const FEWEST_BATCHED_WHEN_BUSY: usize = 512;
const LONGEST_THROUGH_SCRATCH: usize = 64 << 10;

/// Where a lane's copies go. The bus carries both ways at once, but a stream does not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Heading {
    ToDevice,
    ToHost,
}

impl Heading {
    pub(super) const ALL: [Self; 2] = [Self::ToDevice, Self::ToHost];

    pub(super) fn of(target: Region) -> Self {
        if target.memory_type().is_host() { Self::ToHost } else { Self::ToDevice }
    }
}

pub(super) struct Lane {
    pub(super) stream: Stream,
    pub(super) scratch: Scratch,
    heading: Heading,
    /// What the kernel will do when the batch is closed.
    moves: Vec<Move>,
    /// The regions of `moves`, for as long as they are few and all touch host memory.
    unbatched: Vec<(Region, Region)>,
    /// The route of the last of `moves`, and the longest copy on it that joins them.
    last: Option<(Route, usize)>,
    /// What the runtime will copy. Neighbours are joined, as each call costs about 6 us.
    runs: Vec<(Region, Region)>,
    /// Whether the open batch has a copy from device to device, and one of managed memory.
    has_device_copy: bool,
    has_managed: bool,
}

/// The allocations of a copy that the kernel can make.
#[derive(Clone, Copy)]
struct Route {
    from: Window,
    to: Window,
}

impl Route {
    #[inline]
    fn move_of(&self, from: Region, to: Region) -> Option<Move> {
        Some(Move {
            from: self.from.address_of(from)?,
            to: self.to.address_of(to)?,
            length: to.len(),
        })
    }

    /// Adds a copy to `run`, if both its ends start where those of `run` stop, within this route.
    /// Gives the joined copy.
    #[inline]
    fn lengthen(&self, run: &mut (Region, Region), from: Region, to: Region) -> Option<Move> {
        let joined = (run.0.join(from)?, run.1.join(to)?);
        self.move_of(joined.0, joined.1).inspect(|_| *run = joined)
    }
}

/// The last step of a copy to pageable memory: out of the scratch space.
pub(super) struct Unload {
    pub(super) from: Region,
    pub(super) to: Region,
}

impl Lane {
    pub(super) fn new(device: &'static Device, heading: Heading) -> Result<Self> {
        let stream = device.stream()?;
        let (moves, unbatched) = (Vec::new(), Vec::new());
        Ok(Self {
            stream,
            scratch: Scratch::default(),
            heading,
            moves,
            unbatched,
            last: None,
            runs: Vec::new(),
            has_device_copy: false,
            has_managed: false,
        })
    }

    pub(super) fn serves(&self, device: &'static Device, heading: Heading) -> bool {
        self.stream.device() == device && self.heading == heading
    }

    /// Adds a small copy to the open batch if it is between the same allocations as the last, as
    /// most in a burst are, and says whether it was.
    #[inline]
    pub(super) fn add_like_last(&mut self, from: Region, to: Region) -> bool {
        let Some((route, longest)) = &self.last else { return false };
        let is_small = from.len() == to.len() && to.len() <= *longest;
        route.move_of(from, to).filter(|_| is_small).map(|whole| self.moves.push(whole)).is_some()
    }

    /// Whether the runtime makes this copy between pinned memory and a GPU's, if it is alone.
    pub(super) fn is_for_runtime(from: Region, to: Region) -> bool {
        let is_managed = from.memory_type().is_managed() || to.memory_type().is_managed();
        !is_managed && from.len() == to.len()
    }

    /// Adds such a copy to the open batch.
    pub(super) fn add_for_runtime(&mut self, from: Region, to: Region) {
        self.runs.push((from, to));
    }

    /// Adds any copy to the open batch.
    pub(super) fn add(
        &mut self,
        blocks: &mut Blocks,
        from: Region,
        to: Region,
        is_busy: bool,
    ) -> Result<Option<Unload>> {
        let types = [from.memory_type(), to.memory_type()];
        self.has_device_copy |= types.iter().all(|it| !it.is_host());
        self.has_managed |= types.iter().any(|it| it.is_managed());
        let device = self.stream.device();
        let mut source = (from, blocks.reach(device, from)?);
        let mut target = (to, blocks.reach(device, to)?);
        let mut unload = None;
        if let Some(stand_in) = self.stand_in_for(source, to) {
            memory::copy(from, stand_in.0)?;
            source = stand_in;
        } else if let Some(stand_in) = self.stand_in_for(target, from) {
            unload = Some(Unload { from: stand_in.0, to });
            target = stand_in;
        }
        let route = match (source.1, target.1) {
            (Reach::Kernel(from), Reach::Kernel(to)) if device.has_kernel() => {
                Some(Route { from, to })
            }
            _ => None,
        };
        let (from, to) = (source.0, target.0);
        match route.and_then(|route| Some((route, route.move_of(from, to)?))) {
            Some((route, whole)) => self.add_in_reach((from, to), route, whole, is_busy)?,
            None => self.stream.copy(from, to)?,
        }
        Ok(unload)
    }

    /// Issues the rest of the open batch, and marks its end. On failure nothing of it is running.
    ///
    /// Also says whether a delay of the batch would show that it waits for a turn on the card. Managed
    /// memory can be slow by itself.
    pub(super) fn close(&mut self, sequel: Sequel) -> Result<(Mark, bool)> {
        let has_launch = self.unbatched.len() != self.moves.len();
        let needs_turn = (has_launch || self.has_device_copy) && !self.has_managed;
        (self.has_device_copy, self.has_managed) = (false, false);
        let extended = self.runs.drain(..).try_for_each(|(from, to)| self.stream.copy(from, to));
        let issued = if !has_launch {
            self.unbatched.iter().try_for_each(|&(from, to)| self.stream.copy(from, to))
        } else {
            // SAFETY: see `add_in_reach`.
            unsafe { self.stream.launch(&self.moves) }
        };
        self.moves.clear();
        self.unbatched.clear();
        self.last = None;
        extended
            .and(issued)
            .and_then(|()| Ok((self.stream.mark(sequel)?, needs_turn)))
            .inspect_err(|_| drop(self.stream.wait()))
    }

    /// `whole` is the copy as kernels see it. `Route::move_of` checked its addresses, and the regions'
    /// makers promised that they stay valid.
    #[inline]
    fn add_in_reach(
        &mut self,
        (from, to): (Region, Region),
        route: Route,
        whole: Move,
        is_busy: bool,
    ) -> Result<()> {
        let types = [from.memory_type(), to.memory_type()];
        let is_managed = types.iter().any(|it| it.is_managed());
        let crosses_bus = !is_managed && types.iter().any(|it| it.is_host());
        let longest = if crosses_bus { LONGEST_BATCHED_WITH_HOST } else { LONGEST_BATCHED };
        if whole.length <= longest {
            if crosses_bus && self.lengthen_last(from, to, route) {
                return Ok(());
            }
            self.moves.push(whole);
            let fewest = if is_busy { FEWEST_BATCHED_WHEN_BUSY } else { FEWEST_BATCHED_WITH_HOST };
            if crosses_bus && self.moves.len() < fewest {
                self.unbatched.push((from, to));
            } else {
                self.last = Some((route, longest));
            }
            return Ok(());
        }
        if !is_managed {
            self.extend(from, to, route);
            return Ok(());
        }
        (0..whole.length).step_by(Move::LONGEST).try_for_each(|offset| {
            let length = Move::LONGEST.min(whole.length - offset);
            let piece = Move { from: whole.from + offset, to: whole.to + offset, length };
            // SAFETY: see above.
            unsafe { self.stream.launch(&[piece]) }
        })
    }

    fn extend(&mut self, from: Region, to: Region, route: Route) {
        if self.runs.last_mut().and_then(|run| route.lengthen(run, from, to)).is_none() {
            self.runs.push((from, to));
        }
    }

    /// Joins a copy to the last of `moves` if the two are adjacent, and the batch needs no kernel so far.
    /// A burst into one array then never needs one, nor a turn on the card.
    fn lengthen_last(&mut self, from: Region, to: Region, route: Route) -> bool {
        if self.unbatched.len() == self.moves.len()
            && let Some((run, last)) = self.unbatched.last_mut().zip(self.moves.last_mut())
            && run.1.len() < LONGEST_BATCHED
            && let Some(whole) = route.lengthen(run, from, to)
        {
            *last = whole;
            return true;
        }
        false
    }

    /// Scratch space to use in place of a small pageable region that is copied to or from `partner`, if
    /// there is room.
    #[inline]
    fn stand_in_for(
        &mut self,
        (region, reach): (Region, Reach),
        partner: Region,
    ) -> Option<(Region, Reach)> {
        if !matches!(reach, Reach::Pageable) || region.len() > LONGEST_THROUGH_SCRATCH {
            return None;
        }
        // SAFETY: each piece has one user, and the copier keeps its lanes while copies are in flight.
        let (space, on_device) = unsafe { self.stream.scratch() };
        let offset = self.scratch.take(region.len(), partner.as_ptr().addr(), space.len())?;
        let window = Window::new(space.as_ptr() as usize, on_device, space.len());
        Some((space.part(offset, region.len())?, window.map_or(Reach::Runtime, Reach::Kernel)))
    }
}
