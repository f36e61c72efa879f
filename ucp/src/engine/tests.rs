use nix::poll::{PollFd, PollFlags, poll};
use tagwire_ucs::memory::{MemoryType, Region};
use tagwire_uct::{Loan, Loans};

use super::*;
use crate::Config;

const WATCHDOG_MS: u16 = 60_000;

#[test]
fn progress_that_takes_a_sleepers_timer_sets_it_again() {
    static MESSAGE: [u8; 1 << 16] = [0; 1 << 16];
    let mut config = Config::default();
    config.set("TAGWIRE_TLS", "self").unwrap();
    let mut engine = Engine::new(&Context::with_config(config).unwrap()).unwrap();
    let peer = engine.connect(&engine.address().clone()).unwrap();
    // SAFETY: the bytes are static, and are only sent.
    let region = unsafe { Region::new(MESSAGE.as_ptr(), MESSAGE.len(), MemoryType::Host) };
    let _ = engine.send(peer, 0, region.into(), SendMode::Standard, 0);

    // No descriptor reports the end of a receiver's copy, so the failed send has to be polled.
    let ticket = engine.core.transfers[0].lending.as_ref().unwrap().loan.ticket();
    let mut loan = Loan::join(ticket);
    loans(&engine, peer).claim(&mut loan, MESSAGE.len(), 1).unwrap();
    engine.abort(peer);
    while !engine.arm() {
        engine.next_event();
    }

    for _ in 0..100 {
        let mut descriptor = [PollFd::new(engine.as_fd(), PollFlags::POLLIN)];
        assert_eq!(poll(&mut descriptor, WATCHDOG_MS), Ok(1), "the sleeper was never woken");
        assert!(!engine.progress() && engine.is_armed());
    }
    loans(&engine, peer).give_back(&mut loan);
}

fn loans(engine: &Engine, PeerId(link): PeerId) -> &Loans {
    &engine.core.peers[link].neighbour.as_ref().unwrap().loans
}
