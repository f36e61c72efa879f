//! The endpoints that share one link, and what each has outstanding.

use rustc_hash::FxHashMap;
use tagwire_ucs::Error;

/// The endpoints by number. One stays after its release, until nothing of it is outstanding.
#[derive(Default)]
pub(super) struct Endpoints {
    /// The one that was changed last. Each operation changes its endpoint several times.
    latest: (u32, Counts),
    others: FxHashMap<u32, Counts>,
    /// The references to them all.
    references: usize,
    /// Why the target refused a put of an endpoint, until a flush of that endpoint reports it.
    refusals: FxHashMap<u32, Error>,
}

/// What one endpoint has outstanding.
#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub(super) references: usize,
    pub(super) operations: usize,
    /// Those of its operations whose bytes are not all with the peer.
    pub(super) undelivered: usize,
    pub(super) flushes: usize,
    /// Whether it had any such operation when the link ended.
    pub(super) has_lost: bool,
}

impl Counts {
    #[inline(always)]
    fn is_spent(&self) -> bool {
        self.references | self.operations | self.flushes == 0
    }
}

impl Endpoints {
    /// How many references our user holds, to any endpoint.
    #[inline(always)]
    pub(super) fn references(&self) -> usize {
        self.references
    }

    pub(super) fn get(&self, number: u32) -> Counts {
        match self.latest {
            (latest, counts) if latest == number => counts,
            _ => self.others.get(&number).copied().unwrap_or_default(),
        }
    }

    #[inline(always)]
    pub(super) fn update(&mut self, number: u32, change: impl FnOnce(&mut Counts)) {
        if self.latest.0 != number {
            self.turn_to(number);
        }
        let counts = &mut self.latest.1;
        self.references -= counts.references;
        change(counts);
        self.references += counts.references;
        if counts.is_spent() {
            self.forget_latest();
        }
    }

    #[inline(never)]
    fn turn_to(&mut self, number: u32) {
        let next = (number, self.others.remove(&number).unwrap_or_default());
        let (previous, counts) = std::mem::replace(&mut self.latest, next);
        if !counts.is_spent() {
            self.others.insert(previous, counts);
        }
    }

    #[cold]
    fn forget_latest(&mut self) {
        self.latest.1 = Counts::default();
        self.refusals.remove(&self.latest.0);
    }

    /// The numbers of those that our user holds, in order.
    pub(super) fn held(&self) -> Vec<u32> {
        let all = self.others.iter().chain([(&self.latest.0, &self.latest.1)]);
        let held = all.filter(|(_, counts)| counts.references > 0);
        let mut numbers: Vec<u32> = held.map(|(&number, _)| number).collect();
        numbers.sort_unstable();
        numbers
    }

    /// Notes which of them lose something by the end of the link.
    pub(super) fn note_losses(&mut self) {
        for counts in self.others.values_mut().chain([&mut self.latest.1]) {
            counts.has_lost = counts.undelivered > 0;
        }
    }

    pub(super) fn blame(&mut self, number: u32, refusal: Error) {
        self.refusals.insert(number, refusal);
    }

    pub(super) fn has_refusals(&self) -> bool {
        !self.refusals.is_empty()
    }

    /// Takes the refusal of one endpoint, or of them all.
    pub(super) fn take_refusal(&mut self, number: Option<u32>) -> Option<Error> {
        match number {
            Some(number) => self.refusals.remove(&number),
            None => self.refusals.drain().next().map(|(_, refusal)| refusal),
        }
    }
}
