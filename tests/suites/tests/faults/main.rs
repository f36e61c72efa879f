//! Nothing is lost, doubled or hung when peers die, links fail or input is bad.

mod common;
mod doors;
mod ends;
mod floods;
mod guest;
mod mock_peer;
mod namespaces;
mod parsers;
mod reconnecting;
mod simulation;

fn main() {
    tagwire_tests::run(
        [
            doors::cases(),
            ends::cases(),
            floods::cases(),
            guest::cases(),
            mock_peer::cases(),
            namespaces::cases(),
            parsers::cases(),
            reconnecting::cases(),
            simulation::cases(),
        ]
        .concat(),
    );
}
