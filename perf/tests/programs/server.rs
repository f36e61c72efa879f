//! The server and client form, on loopback.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use serde_json::json;

use crate::faults::ENDLESS;
use crate::program::{Running, assert_fails, children, column, perf, records};

/// A server on a port of its own choice.
pub(crate) fn serve(command: &mut Command) -> (Running, SocketAddr) {
    let mut server = Running::start(command.args(["--server", "-p", "0"]));
    let address = server.line_with("127.0.0.1").rsplit(' ').next().unwrap().parse().unwrap();
    (server, address)
}

pub(crate) fn client(server: SocketAddr, arguments: &str) -> Command {
    perf(&format!("{} -p {} {arguments}", server.ip(), server.port()))
}

#[test]
fn a_server_runs_what_its_client_asks_for_and_exits() {
    let (server, address) = serve(&mut perf(""));
    let records = records(client(address, "-s 8,1m -n 5").env("TAGWIRE_TLS", "tcp"));
    assert_eq!(column(&records, "path"), json!(["tcp/eager", "tcp/stream"].repeat(2)));
    assert!(server.finish().status.success());
}

#[test]
fn a_server_listens_only_where_it_is_told() {
    let (_server, address) = serve(&mut perf(""));
    // This would fail if the server had taken the port on every address.
    TcpListener::bind(("127.0.0.2", address.port())).unwrap();
    assert_fails(
        perf(&format!("--server -p {}", address.port())).output().unwrap(),
        "cannot listen on 127.0.0.1",
    );
    let mut nowhere = perf("--server -p 0");
    assert_fails(
        nowhere.env("TAGWIRE_NET_DEVICES", "nonesuch").output().unwrap(),
        "`nonesuch` is not an interface",
    );
}

#[test]
fn a_server_outlives_junk_silence_and_refused_clients() {
    let (server, address) = serve(&mut perf(""));
    let _silent = TcpStream::connect(address).unwrap();
    let no_ticket =
        json!({"Side": {"ticket": vec![0; 16], "is_other_library": false}}).to_string() + "\n";
    let other_release = json!({"Run": {"version": "0.0.0", "compares": false}}).to_string() + "\n";
    let junk = [
        b"GET / HTTP/1.0\r\n\r\n",
        &[0xff, 0, b'\n'][..],
        &vec![b'['; 3 << 19],
        no_ticket.as_bytes(),
        other_release.as_bytes(),
    ];
    for junk in junk {
        let mut caller = TcpStream::connect(address).unwrap();
        // The server hangs up, perhaps before it has read everything.
        let _ = caller.write_all(junk).and_then(|()| caller.read_to_end(&mut Vec::new()));
    }
    assert_fails(
        client(address, "--against Cargo.toml").output().unwrap(),
        "started without --against",
    );
    assert_eq!(records(&mut client(address, "-s 8 -n 5")).len(), 2);
    assert!(server.finish().status.success());
}

#[test]
fn the_death_of_either_end_fails_the_other() {
    for is_server_killed in [true, false] {
        let (server, address) = serve(&mut perf(""));
        let run = Running::start(&mut client(address, ENDLESS));
        let side = children(server.pid(), 1)[0];
        assert_fails(client(address, "").output().unwrap(), "already has a client");
        kill(if is_server_killed { side } else { run.pid() }, Signal::SIGKILL).unwrap();
        let output = run.finish();
        if is_server_killed {
            assert_fails(output, " process");
        }
        assert_fails(server.finish(), "the client did not finish its run");
    }
}

#[test]
fn a_client_that_has_nothing_to_measure_says_so() {
    let mock = TcpListener::bind("127.0.0.1:0").unwrap();
    let run = Running::start(&mut client(mock.local_addr().unwrap(), ""));
    let (mut stream, _) = mock.accept().unwrap();
    writeln!(stream, "{}", json!({"Ok": {"ticket": vec![0; 16], "memories": []}})).unwrap();
    assert_fails(run.finish(), "none of this host's memory types");
}

#[test]
fn a_client_says_when_something_else_has_the_port() {
    let impostor = TcpListener::bind("127.0.0.1:0").unwrap();
    let run = Running::start(&mut client(impostor.local_addr().unwrap(), ""));
    let (mut stream, _) = impostor.accept().unwrap();
    stream.write_all(b"220 ready\r\n").unwrap();
    assert_fails(run.finish(), "no `tagwire-perf --server` answers on 127.0.0.1");
}
