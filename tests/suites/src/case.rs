//! One test, and its variants.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use crate::{Adapter, Link, Memory, Rank};

/// A body that each rank runs. Its variants are named `name::link::memory`.
#[derive(Clone)]
pub struct Case {
    pub(crate) name: String,
    pub(crate) body: Arc<dyn Fn(&Rank) + Send + Sync>,
    pub(crate) ranks: usize,
    pub(crate) link: Link,
    /// What a TCP link moves to, if anything.
    pub(crate) adapter: Option<Adapter>,
    pub(crate) memory: Memory,
    pub(crate) watchdog: Duration,
    pub(crate) needs: Vec<Need>,
    pub(crate) prepare: fn(usize, &mut Command),
    pub(crate) may_print: bool,
    pub(crate) is_alone: bool,
}

/// A word for `TAGWIRE_TEST_REQUIRE`, and whether the machine has what it names.
pub(crate) type Need = (&'static str, fn() -> bool);

/// Makes a [`Case`] of each function, named after it and its module.
#[macro_export]
macro_rules! cases {
    ($($body:ident),* $(,)?) => {{
        let module = module_path!().split_once("::").map_or(module_path!(), |(_, rest)| rest);
        [$($crate::Case::new(format!("{module}::{}", stringify!($body)), $body)),*]
    }};
}

impl Case {
    /// A case for two processes, over [`Link::ShmCma`], on host memory.
    pub fn new(name: impl Into<String>, body: impl Fn(&Rank) + Send + Sync + 'static) -> Self {
        Self {
            name: name.into(),
            body: Arc::new(body),
            ranks: 2,
            link: Link::ShmCma,
            adapter: None,
            memory: Memory::Host,
            watchdog: Duration::from_secs(120),
            needs: Vec::new(),
            prepare: |_, _| (),
            may_print: false,
            is_alone: false,
        }
    }

    /// Sets the number of ranks.
    pub fn ranks(self, ranks: usize) -> Self {
        Self { ranks, ..self }
    }

    /// Sets the time after which the case counts as hung.
    pub fn watchdog(self, watchdog: Duration) -> Self {
        Self { watchdog, ..self }
    }

    /// Ignores the case unless `is_present`, or `TAGWIRE_TEST_REQUIRE` has `word`.
    pub fn needs(mut self, word: &'static str, is_present: fn() -> bool) -> Self {
        self.needs.push((word, is_present));
        self
    }

    /// Lets `prepare` change each process's command, given its rank. The others inherit from rank 0.
    pub fn prepare(self, prepare: fn(usize, &mut Command)) -> Self {
        Self { prepare, ..self }
    }

    /// Allows output, which otherwise fails the case.
    pub fn may_print(self) -> Self {
        Self { may_print: true, ..self }
    }

    /// Runs no other case of the suite meanwhile, for one that watches or fills what they share, such as memory.
    pub fn alone(self) -> Self {
        Self { is_alone: true, ..self }
    }

    /// Sets the memory, and leaves the name as it is.
    pub fn memory(self, memory: Memory) -> Self {
        Self { memory, ..self }
    }

    /// A variant for each link.
    pub fn over(self, links: &[Link]) -> Vec<Self> {
        let name = |link: Link| format!("{}::{}", self.name, link.name());
        links.iter().map(|&link| Self { name: name(link), link, ..self.clone() }).collect()
    }

    /// A variant for each memory.
    pub fn on(self, memories: &[Memory]) -> Vec<Self> {
        let name = |memory: Memory| format!("{}::{}", self.name, memory.name());
        memories.iter().map(|&memory| Self { name: name(memory), memory, ..self.clone() }).collect()
    }

    /// A variant for each link and each memory.
    pub fn across(self, links: &[Link], memories: &[Memory]) -> Vec<Self> {
        self.over(links).into_iter().flat_map(|case| case.on(memories)).collect()
    }
}
