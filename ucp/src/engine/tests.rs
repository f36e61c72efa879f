use nix::poll::{PollFd, PollFlags, poll};
use tagwire_ucs::memory::{MemoryType, Region};
use tagwire_uct::{Loan, Loans};

use super::*;
use crate::{Config, ErrorKind, Window};

const WATCHDOG_MS: u16 = 60_000;

#[test]
fn progress_that_takes_a_sleepers_timer_sets_it_again() {
    static MESSAGE: [u8; 1 << 16] = [0; 1 << 16];
    let (mut engine, peer) = looped();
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

#[test]
fn a_refused_put_fails_the_flush_after_it_and_no_other() {
    let (mut engine, peer) = looped();
    let open = || Window::new(&engine.core.context, MemoryType::Host, 1).unwrap();
    let (window, stale) = (open(), open().key());
    for (token, key) in [window.key(), stale, window.key()].into_iter().enumerate() {
        let _ = engine.put(peer, key, 0, Buffer::EMPTY, SendMode::Standard, Token::MAX);
        let _ = engine.flush(peer, Flush::Departed, token);
    }
    let mut outcomes = Vec::new();
    while engine.progress() {
        if let Some(Event::Done(token @ 0..3, outcome)) = engine.next_event() {
            outcomes.push((token, outcome.error.map(|error| error.kind())));
        }
    }
    assert_eq!(outcomes, [(0, None), (1, Some(ErrorKind::AccessDenied)), (2, None)]);
}

fn looped() -> (Engine, PeerId) {
    let mut config = Config::default();
    config.set("TAGWIRE_TLS", "self").unwrap();
    let mut engine = Engine::new(&Context::with_config(config).unwrap()).unwrap();
    let peer = engine.connect(&engine.address().clone()).unwrap();
    (engine, peer)
}

fn loans(engine: &Engine, PeerId(link): PeerId) -> &Loans {
    &engine.core.peers[link].neighbour.as_ref().unwrap().loans
}
