//! The check of the bytes, against a link that loses or misplaces them.

use std::sync::mpsc;
use std::thread;

use clap::Parser;
use tagwire::Local;
use tagwire::buffer::Chunk;

use super::steps::DATA;
use super::*;
use crate::link::{Link, Pattern, Style};

/// A test double that passes each message through `spoil` on its way to the real link.
struct Faulty(Native<Local>, fn(&mut Vec<&Chunk<'_>>));

impl Link for Faulty {
    fn send(&self, tag: u64, buffer: &Chunk<'_>, is_sync: bool) -> tagwire::Result<()> {
        if tag == DATA { self.0.0.send(tag, "short") } else { self.0.send(tag, buffer, is_sync) }
    }

    fn recv(&self, pattern: Pattern, buffer: &mut Chunk<'_>) -> tagwire::Result<()> {
        self.0.recv(pattern, buffer)
    }

    fn probe(&self, pattern: Pattern) -> tagwire::Result<()> {
        self.0.probe(pattern)
    }

    fn batch<'a, 'b: 'a>(
        &self,
        receives: impl Iterator<Item = (Pattern, &'a mut Chunk<'b>)>,
        sends: impl Iterator<Item = (u64, &'a Chunk<'b>)>,
        style: Style,
    ) -> tagwire::Result<()> {
        let (tags, mut buffers): (Vec<_>, Vec<_>) = sends.unzip();
        (self.1)(&mut buffers);
        self.0.batch(receives, tags.into_iter().zip(buffers), style)
    }
}

/// What the first and the second side make of the one case that `arguments` ask for.
fn verdicts(arguments: &str, spoil: fn(&mut Vec<&Chunk<'_>>)) -> [String; 2] {
    let case = Options::parse_from(arguments.split(' ')).tables().unwrap()[0][0];
    let ((to_first, from_second), (to_second, from_first)) = (mpsc::channel(), mpsc::channel());
    let side = move |is_first, to_peer: mpsc::Sender<Address>, from_peer: Receiver<Address>| {
        let mut config = tagwire::Config::default();
        config.set("TAGWIRE_TLS", "^tcp").unwrap();
        let context = Context::with_config(config).unwrap();
        let worker = context.worker().unwrap();
        to_peer.send(worker.address()).unwrap();
        let link = Faulty(
            Native(worker.connect(&from_peer.recv().unwrap()).unwrap(), context, Box::new(|| None)),
            spoil,
        );
        let mut buffers = Buffers::new("host".parse().unwrap(), case.bytes()).unwrap();
        let outcome = trial::run(&link, &mut buffers, is_first, Trial { case, seed: 1 });
        outcome.map_or_else(|error| error.to_string(), |_| "right".into())
    };
    let second = thread::spawn(move || side(false, to_first, from_first));
    [side(true, to_second, from_second), second.join().unwrap()]
}

#[test]
fn a_faithful_link_passes() {
    assert_eq!(verdicts("perf -t tag_bw -s 100 -O 4 -n 10", |_| {}), ["right", "right"]);
}

#[test]
fn a_message_that_is_cut_short_is_found_on_both_sides() {
    for verdict in verdicts("perf -t tag_lat -s 100 -n 3", |_| {}) {
        assert!(verdict.starts_with("wrong bytes arrived: byte 0 of buffer 0"), "{verdict}");
    }
}

#[test]
fn messages_out_of_order_are_found() {
    let [first, second] = verdicts("perf -t tag_bw -s 8 -O 4 -n 8", |sends| {
        if let [_, _, third, fourth] = &mut sends[..] {
            std::mem::swap(third, fourth);
        }
    });
    assert_eq!(first, "right");
    assert!(second.starts_with("wrong bytes arrived: byte 0 of buffer 2"), "{second}");
}

#[test]
fn messages_that_meet_the_wrong_receives_are_found() {
    let [first, _] = verdicts("perf -t tag_match --depth 9 -n 9", |sends| sends.reverse());
    assert!(first.starts_with("wrong bytes arrived"), "{first}");
}

#[test]
fn one_wrong_byte_at_the_end_of_a_long_buffer_is_found() {
    let payload = payload::Payload { seed: 7, length: (3 << 20) + 5 };
    let mut buffer = store::Store::new("host".parse().unwrap(), payload.length).unwrap();
    payload.write_to(&mut buffer).unwrap();
    payload.check(&buffer, 1 << 20).unwrap();
    let mut last = [0];
    buffer.read(payload.length - 1, &mut last).unwrap();
    buffer.write(payload.length - 1, &[last[0] ^ 1]).unwrap();
    let error = payload.check(&buffer, 1 << 20).unwrap_err().to_string();
    assert!(error.contains("byte 4 of buffer 3"), "{error}");
}
