//! What the engine promises its two callers, and the safe API does not show.

use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, poll};
use tagwire::engine::{Action, Block, Buffer, Engine, Event, Flush, SendMode, Started, Token};
use tagwire::memory::Region;
use tagwire::{Config, Context, ErrorKind, MemoryType, Window};

const WATCHDOG_MS: u16 = 60_000;

#[test]
fn progress_that_takes_a_sleepers_timer_sets_it_again() {
    static MESSAGE: [u8; 60 << 10] = [0; 60 << 10];
    let context = context("tcp");
    let [mut engine, mut stalled] = [(); 2].map(|()| Engine::new(&context).unwrap());
    let peer = engine.connect(stalled.address()).unwrap();
    let _ = engine.send(peer, 0, Buffer::EMPTY, SendMode::Standard, 0);
    while stalled.probe(0.into()).unwrap().is_none() {
        engine.progress();
        stalled.progress();
    }

    // These overfill the peer's window, and no descriptor reports an acknowledgement.
    // SAFETY: the bytes are static, and are only sent.
    let region = unsafe { Region::new(MESSAGE.as_ptr(), MESSAGE.len(), MemoryType::Host) };
    (0..4).for_each(|_| _ = engine.send(peer, 0, region.into(), SendMode::Standard, 0));
    let _ = engine.flush(peer, Flush::Departed, 1);
    for _ in 0..12 {
        while !engine.is_armed() {
            assert!(!matches!(engine.next_event(), Some(Event::Done(1, _))));
            engine.arm();
        }
        let mut descriptor = [PollFd::new(engine.as_fd(), PollFlags::POLLIN)];
        assert_eq!(poll(&mut descriptor, WATCHDOG_MS), Ok(1), "the sleeper was never woken");
        engine.progress();
    }
    engine.abort(peer);
}

#[test]
fn a_refused_put_fails_the_flush_after_it_and_no_other() {
    let context = context("self");
    let mut engine = Engine::new(&context).unwrap();
    let peer = engine.connect(&engine.address().clone()).unwrap();
    let open = || Window::new(&context, MemoryType::Host, 1).unwrap();
    let (window, stale) = (open(), open().key());
    for (token, key) in [window.key(), stale, window.key()].into_iter().enumerate() {
        let _ = engine.access(
            peer,
            Action::Put(SendMode::Standard),
            Block { key, offset: 0, buffer: Buffer::EMPTY },
            Token::MAX,
        );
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

#[test]
fn an_empty_message_that_is_being_handed_over_arrives_if_its_send_succeeds() {
    let mut config = Config::default();
    config.set("TAGWIRE_TLS", "shm").unwrap();
    config.set("TAGWIRE_UNMATCHED_BUDGET", "1m").unwrap();
    let context = Context::with_config(config).unwrap();
    let [mut sender, mut receiver] = [(); 2].map(|()| Engine::new(&context).unwrap());
    let peer = sender.connect(receiver.address()).unwrap();
    let settle = |sender: &mut Engine, receiver: &mut Engine| {
        let mut outcome = None;
        for _ in 0..1000 {
            sender.progress();
            receiver.progress();
            while let Some(event) = sender.next_event() {
                if let Event::Done(1, it) = event {
                    outcome = Some(it.error.is_none());
                }
            }
        }
        outcome
    };
    // Once the credit is spent, even an empty message has an RTS.
    for _ in 0..10_000 {
        let _ = sender.send(peer, 0, Buffer::EMPTY, SendMode::Standard, 0);
    }
    settle(&mut sender, &mut receiver);
    let Started::Pending(last) = sender.send(peer, 1, Buffer::EMPTY, SendMode::Standard, 1) else {
        panic!("the credit was not spent");
    };
    while receiver.probe(0.into()).unwrap().is_some() {
        let _ = receiver.recv(0.into(), Buffer::EMPTY, 0);
    }
    settle(&mut sender, &mut receiver);
    let _ = sender.flush(peer, Flush::Completed, 2);
    while sender.progress() && !sender.has_events() {}
    for _ in 0..1000 {
        receiver.progress();
    }
    sender.withdraw(last);
    let has_succeeded = settle(&mut sender, &mut receiver).unwrap();
    assert_eq!(receiver.probe(1.into()).unwrap().is_some(), has_succeeded);
}

/// With the longest time-out, no other timer hides a missed wake-up.
fn context(transports: &str) -> Context {
    let mut config = Config::default();
    config.set("TAGWIRE_TLS", transports).unwrap();
    config.set("TAGWIRE_NET_DEVICES", "lo").unwrap();
    config.set("TAGWIRE_LINK_TIMEOUT", "24h").unwrap();
    Context::with_config(config).unwrap()
}
