//! Running a case over RDMA. Its link is TCP, which then moves to an adapter.

use std::process::Command;
use std::sync::Arc;

use nix::sys::resource::{Resource, getrlimit};
use tagwire::internals::uct::rdma::upgrades;

use crate::gpu::Vendor;
use crate::{Case, Link, Memory, sandbox};

/// The usual limit on locked memory, from which pools and pieces get their sizes.
const LOCKABLE: u64 = 8 << 20;

/// What carries RDMA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Adapter {
    /// The test double of libibverbs. The ranks are threads, as it joins only one process's workers.
    Double,
    /// The kernel's own, in the guest of `tests/rdma/guest`. Even ranks have `rxe0`, and odd ones `rxe1`.
    SoftRoce,
}

/// Whether this is that guest, whose network a test may change.
pub fn is_in_guest() -> bool {
    std::fs::exists("/run/tagwire-guest").unwrap_or(false)
}

/// Which of a suite's TCP cases run over RDMA too, by the names of their functions.
pub struct OverRdma {
    /// Those for both adapters.
    pub both: &'static [&'static str],
    /// Those that are too long for an emulated guest, or in which little depends on the adapter.
    pub double: &'static [&'static str],
    /// Those that need ranks that are processes.
    pub soft_roce: &'static [&'static str],
}

impl OverRdma {
    /// `all`, and those variants of them, on host memory and on simulated GPU memory. Each fails unless
    /// all of rank 0's links have moved to RDMA.
    pub fn added_to(&self, all: Vec<Case>) -> Vec<Case> {
        let double = variants(&all, Adapter::Double, &[self.both, self.double].concat());
        let soft_roce = variants(&all, Adapter::SoftRoce, &[self.both, self.soft_roce].concat());
        [all, double, soft_roce].concat()
    }
}

fn variants(all: &[Case], adapter: Adapter, names: &[&str]) -> Vec<Case> {
    let memories = [Memory::Host, Memory::Device(Vendor::SIMULATED)];
    let mut variants = Vec::new();
    for name in names {
        let is_it = |case: &&Case| case.name.contains(&format!("::{name}::tcp"));
        let before = variants.len();
        for case in all.iter().filter(is_it).filter(|case| memories.contains(&case.memory)) {
            let (name, body) = (case.name.replace("::tcp", ""), case.body.clone());
            let body = Arc::new(move |rank: &crate::Rank| {
                body(rank);
                let upgrades = upgrades();
                assert!(
                    rank.index() > 0 || (upgrades.made > 0 && upgrades.refused == 0),
                    "{upgrades:?}"
                );
            });
            variants.push(Case { name, body, ..case.clone() }.on_adapter(adapter));
        }
        assert!(variants.len() > before, "no case over TCP is called {name}");
    }
    variants
}

impl Case {
    /// Its variant with RDMA on. The name ends in `verbs_double` or `softroce`.
    pub fn on_adapter(self, adapter: Adapter) -> Self {
        let name = format!("{}::{}", self.name, ["verbs_double", "softroce"][adapter as usize]);
        let case = Self { name, link: Link::Tcp, adapter: Some(adapter), ..self };
        match adapter {
            Adapter::Double => case.needs("locked-memory", || {
                getrlimit(Resource::RLIMIT_MEMLOCK).is_ok_and(|(_, hard)| hard >= LOCKABLE)
            }),
            // An emulated processor is some twenty times slower.
            Adapter::SoftRoce => {
                Self { watchdog: 3 * case.watchdog, ..case }.needs("softroce", is_in_guest)
            }
        }
    }
}

impl Adapter {
    pub(crate) fn prepare(self, rank: usize, command: &mut Command) {
        command.env("TAGWIRE_TLS", "self,rdma");
        if self == Self::SoftRoce {
            command.env("TAGWIRE_RDMA_DEVICES", format!("rxe{}", rank % 2));
        }
    }

    pub(crate) fn start_double() {
        sandbox::limit(Resource::RLIMIT_MEMLOCK, LOCKABLE);
        tagwire_verbs_double::load();
    }
}
