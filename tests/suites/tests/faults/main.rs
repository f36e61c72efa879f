//! Nothing is lost, doubled or hung when peers die, links fail or input is bad.

mod common;
mod crowds;
mod ends;
mod floods;
mod guest;
mod idle_peers;
mod inquiries;
mod listeners;
mod long_waits;
mod mock_peer;
mod namespaces;
mod parsers;
mod reconnecting;
mod restrictions;
mod shared_sockets;
mod shortages;
mod simulation;

fn main() {
    tagwire_tests::run(
        [
            crowds::cases(),
            idle_peers::cases(),
            listeners::cases(),
            ends::cases(),
            floods::cases(),
            guest::cases(),
            inquiries::cases(),
            long_waits::cases(),
            mock_peer::cases(),
            namespaces::cases(),
            parsers::cases(),
            reconnecting::cases(),
            restrictions::cases(),
            shared_sockets::cases(),
            shortages::cases(),
            simulation::cases(),
        ]
        .concat(),
    );
}
