//! Every frame reads back as it was written, and no shorter or longer one is taken.

use bytemuck::Zeroable;
use tagwire_ucs::memory::MemoryType;
use tagwire_uct::gpu::Export;

use super::*;
use crate::Path;

fn check(expected: Packet<'_>, kind: u8, word: u64, mut body: Vec<u8>) {
    let decode = |body: &[u8]| match Packet::decode(Frame { kind, word, body: Span::new(body) }) {
        Ok(Packet::Offer(label, offer, _)) => {
            Some(format!("{:?}", Packet::Offer(label, offer, Span::EMPTY)))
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

fn sites() -> [Site; 6] {
    [
        Site::Indirect,
        Site::Following,
        Site::Private,
        Site::Local(5),
        Site::Address(6),
        Site::Exported(Box::new(Export::zeroed())),
    ]
}

#[test]
fn offers() {
    let active = Label::Active { id: 513, flags: 3, header: vec![1, 2, 3] };
    for label in [Label::Tag(!0), active, Label::Put { key: 1, offset: 2 }, Label::Reply(9)] {
        let lent =
            sites().map(|site| Offer { length: 1 << 40, memory: MemoryType::Rocm, site, loan: 77 });
        for offer in lent.into_iter().chain([Offer::inline(0)]) {
            let mut body = Vec::new();
            offer.encode(&label, &mut body);
            check(Packet::Offer(label.clone(), offer, Span::EMPTY), OFFER, 1, body);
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
        .chain([Request::Get(access), Request::Echo])
    {
        let mut body = Vec::new();
        request.encode(&mut body);
        check(Packet::Request(request), REQUEST, 1, body);
    }
}

#[test]
fn controls() {
    use Control::*;
    let accepts = sites().map(|site| {
        Accept(
            1,
            super::Accept { length: 2, path: Path::HostRelay, memory: MemoryType::Cuda, site },
        )
    });
    let others = [
        Received(1),
        Decline(2, Reason::AccessDenied),
        Decline(2, Reason::Rejected(-5)),
        HandOver(3, true),
        Store(4),
        Pushed(3),
        HandBack(4),
        Withdraw(5, Reason::CopyFailed),
        Staged(6, Piece { area: Area::Device, offset: 1, position: 2, length: 3 }),
        Unstaged(Area::Host, 7),
        DeviceArea(Box::new(Export::zeroed())),
        Fetched(8, 9),
        Credit(10),
        Dry,
        YourTurn,
        Nudge,
        Nod,
        Bye,
        Gone,
    ];
    for control in accepts.into_iter().chain(others) {
        let mut body = Vec::new();
        let (kind, word) = control.encode(&mut body);
        check(Packet::Control(control), kind, word, body);
    }
}
