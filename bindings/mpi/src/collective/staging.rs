//! Copies of the buffers that an algorithm cannot work on as they are.

use tagwire::Result;
use tagwire::buffer::Buffer;
use tagwire::memory::Region;

use super::call::Call;
use super::messages::copy_by_message;
use super::plan::Plan;
use super::signature::Kind;
use crate::memory::{Scratch, View, ViewMut};

/// What an algorithm needs of a buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    OnePiece,
    /// One piece of host memory.
    Host,
}

/// The input and the output, each as it is or as a copy.
pub(super) struct Staged<'a> {
    plan: &'a Plan<'a>,
    /// Absent if it is the output.
    input: Option<Place<'a>>,
    output: Place<'a>,
}

enum Place<'a> {
    Own(Region),
    Copy(Scratch<'a>),
}

/// The plan's own buffers, if they meet the `need`. Their fences must have been reached.
#[inline(always)]
pub(super) fn directly<'a>(plan: &'a Plan<'_>, need: Need) -> Option<(View<'a>, ViewMut<'a>)> {
    let (input, output) = (need.met_by(&plan.input)?, need.met_by(&plan.output)?);
    // SAFETY: the buffers are the collective's for as long as its plan exists.
    Some(unsafe { (View::new(input), ViewMut::new(output)) })
}

impl<'a> Staged<'a> {
    pub(super) async fn load(call: &Call<'a>, plan: &'a Plan<'a>, need: Need) -> Result<Self> {
        let is_in_place =
            plan.input.contiguous().is_some_and(|it| Some(it) == plan.output.contiguous());
        let is_output_read = match plan.kind {
            Kind::Broadcast => call.team.rank == plan.root,
            // The blocks at a grid's edges keep their values.
            Kind::NeighbourAllgather | Kind::NeighbourAlltoall | Kind::NeighbourAlltoallv => true,
            _ => is_in_place,
        };
        let output = Place::new(call, &plan.output, need, is_output_read).await?;
        let input = match is_in_place {
            true => None,
            false => Some(Place::new(call, &plan.input, need, true).await?),
        };
        Ok(Self { plan, input, output })
    }

    pub(super) fn views(&self) -> (View<'_>, ViewMut<'_>) {
        let input = self.input.as_ref().unwrap_or(&self.output).region();
        // SAFETY: as in `directly`, and the copies are ours.
        unsafe { (View::new(input), ViewMut::new(self.output.region())) }
    }

    pub(super) async fn store(&self, call: &Call<'_>) -> Result<()> {
        let is_unwritten = match self.plan.kind {
            Kind::Broadcast => call.team.rank == self.plan.root,
            Kind::Exscan => call.team.rank == 0,
            _ => false,
        };
        match self.output {
            Place::Copy(_) if !is_unwritten => {
                copy(call, self.output.region().into(), self.plan.output.clone()).await
            }
            _ => Ok(()),
        }
    }
}

impl<'a> Place<'a> {
    async fn new(call: &Call<'a>, buffer: &Buffer, need: Need, is_read: bool) -> Result<Self> {
        if let Some(region) = need.met_by(buffer) {
            return Ok(Self::Own(region));
        }
        let place = Self::Copy(match buffer.contiguous() {
            Some(gpu) => call.scratch().stage_for(gpu)?,
            None => call.scratch().on_host(buffer.len())?,
        });
        if is_read {
            copy(call, buffer.clone(), place.region().into()).await?;
        }
        Ok(place)
    }

    fn region(&self) -> Region {
        match self {
            Self::Own(region) => *region,
            Self::Copy(scratch) => scratch.bytes().view().region(),
        }
    }
}

impl Need {
    #[inline(always)]
    fn met_by(self, buffer: &Buffer) -> Option<Region> {
        buffer
            .contiguous()
            .filter(|region| self == Self::OnePiece || region.memory_type().is_host())
    }
}

async fn copy(call: &Call<'_>, from: Buffer, to: Buffer) -> Result<()> {
    match from.contiguous().zip(to.contiguous()) {
        Some((from, to)) => tagwire::memory::copy(from, to),
        // The engine packs any layout, in any memory.
        None => copy_by_message(call, from, to).await,
    }
}
