//! Every frame reads back as it was written, and no shorter or longer one is taken.

use bytemuck::Zeroable;
use tagwire_ucs::memory::MemoryType;
use tagwire_uct::Path;
use tagwire_uct::gpu_copy::{Area, Export, Piece};
use tagwire_uct::zcopy::Locator;

use super::*;

fn check(expected: Packet<'_>, kind: u8, word: u64, mut body: Vec<u8>) {
    let decode = |body: &[u8]| match Packet::decode(Frame { kind, word, body: Span::new(body) }) {
        Ok(Packet::Message(label, Body::Inline(_))) => {
            Some(format!("{:?}", Packet::Message(label, Body::Inline(Span::EMPTY))))
        }
        other => other.ok().map(|packet| format!("{packet:?}")),
    };
    assert_eq!(decode(&body), Some(format!("{expected:?}")));
    for length in 1..body.len() {
        assert_eq!(decode(&body[..length]), None, "{expected:?} cut to {length}");
    }
    body.push(0);
    assert_eq!(decode(&body), None, "{expected:?} with a byte more");
}

fn locators() -> [Locator; 4] {
    let exported = Locator::Exported(Box::new(Export::zeroed()));
    [Locator::Private, Locator::Local(5), Locator::Address(6), exported]
}

#[test]
fn messages() {
    let active = Label::Active { id: 513, flags: 3, origin: 4, header: vec![1, 2, 3] };
    for label in [
        Label::Tag(!0),
        active,
        Label::Put { key: 1, offset: 2 },
        Label::Reply(9),
        Label::Stream(Position::from_word(7 << 32 | 8)),
    ] {
        let rts = |locator| Rts { length: 1 << 40, memory: MemoryType::Rocm, locator, grant: 77 };
        let remote = locators().map(Some).into_iter().chain([None]).map(rts).map(Body::Rts);
        let following = label.may_wait().then_some(Body::Following(MAX_FOLLOWING));
        for body in remote.chain(following).chain([Body::Inline(Span::EMPTY)]) {
            let mut bytes = Vec::new();
            body.encode(&label, &mut bytes);
            check(Packet::Message(label.clone(), body), MESSAGE, 1, bytes);
        }
    }
}

#[test]
fn requests() {
    use AtomicOp::*;
    let access = Access { key: 1, offset: 2, length: 8 };
    let atomics = [Add(1), And(2), Or(3), Xor(4), Swap(5), CompareSwap { expected: 6, new: 7 }];
    for request in atomics
        .map(|operation| Request::Atomic(access, operation))
        .into_iter()
        .chain([Request::Get(access, MemoryType::Cuda), Request::Echo])
    {
        let mut body = Vec::new();
        request.encode(&mut body);
        check(Packet::Request(request), REQUEST, 1, body);
    }
}

#[test]
fn controls() {
    use Control::*;
    let cts = |locator| super::Cts {
        length: 2,
        path: Path::HostRelay,
        memory: MemoryType::Cuda,
        locator,
    };
    let answers = locators().map(|locator| Cts(1, cts(locator)));
    let others = [
        Received(1),
        Decline(2, Reason::AccessDenied),
        Decline(2, Reason::Rejected(-5)),
        HandOver(3, true),
        Store(4),
        Pushed(3),
        TakeOver(4),
        Withdraw(5, Reason::CopyFailed),
        Staged(6, Piece { area: Area::Device, offset: 1, position: 2, length: 3 }),
        Unstaged(Area::Host, 7),
        DeviceArea(Box::new(Export::zeroed())),
        Fetched(8, 9),
        Credit(10),
        NoCredit,
        YourTurn,
        Ping,
        Pong,
        CloseRequest,
        CloseAck(11),
        Reopen,
        EndOfStream(Position::from_word(12 << 32 | 13)),
    ];
    for control in answers.into_iter().chain(others) {
        let mut body = Vec::new();
        let (kind, word) = control.encode(&mut body);
        check(Packet::Control(control), kind, word, body);
    }
}
