//! A C client answers `tagwire-info PID`, whatever its own thread is doing.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use tagwire::internals::ask_process;
use tagwire_tests::Case;

use crate::tools::{compiler, has, library, run, source};

pub(crate) fn cases() -> Vec<Case> {
    let case = |how| Case::new(format!("inquiry::a_client_that_{how}_answers"), move |_| ask(how));
    ["spins", "blocks", "computes"].map(|how| case(how).needs("cc", || has("cc"))).into()
}

fn ask(how: &str) {
    let folder = tempfile::tempdir().unwrap();
    let (program, mut build) = (folder.path().join("stuck"), compiler());
    build.arg("-I").arg(source("bindings/c/include")).arg(source("tests/c/stuck.c"));
    run(build.arg(library()).arg("-o").arg(&program));
    let mut client = Command::new(program);
    client.arg(how).env("LD_PRELOAD", library()).stdout(Stdio::piped());
    let mut client = client.spawn().unwrap();
    BufReader::new(client.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();

    let answer = ask_process(client.id()).unwrap();
    let (_, age) =
        answer.split_once("posted receives: 1\n    tag 2 from anyone, 24 B, for ").expect(&answer);
    assert!(how != "spins" || age != "0 ms", "{answer}");
    client.kill().unwrap();
    client.wait().unwrap();
}
