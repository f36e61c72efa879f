//! A run that is cut short says so, and leaves nothing behind.
//!
//! The measuring processes share the program's standard error, so its end shows that they are gone.

use nix::sys::signal::{Signal, kill};

use crate::program::{Running, assert_fails, children, perf};

/// A run that outlasts any test.
pub(crate) const ENDLESS: &str = "-m host -t tag_lat -s 8 --time 1h";

#[test]
fn the_death_of_a_measuring_process_ends_the_run() {
    for victim in 0..2 {
        let run = Running::start(&mut perf(ENDLESS));
        kill(children(run.pid(), 2)[victim], Signal::SIGKILL).unwrap();
        assert_fails(run.finish(), " process");
    }
}

#[test]
fn the_measuring_processes_end_with_the_program() {
    let run = Running::start(&mut perf(ENDLESS));
    children(run.pid(), 2);
    kill(run.pid(), Signal::SIGKILL).unwrap();
    assert!(!run.finish().status.success());
}

#[test]
fn a_reader_that_goes_away_is_no_error_but_a_full_disk_is() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = perf("-s 8 -n 1").stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    assert_fails(
        perf("-s 8 -n 1 --csv").stdout(full).output().unwrap(),
        "cannot write the results",
    );
}
