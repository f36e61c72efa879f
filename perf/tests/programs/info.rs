//! `tagwire-info`.

use std::process::Command;

use crate::program::{assert_fails, perf, program, results, simulated};

fn info() -> Command {
    program(env!("CARGO_BIN_EXE_tagwire-info"), "")
}

#[track_caller]
fn assert_says(command: &mut Command, expected: &[&str]) {
    let report = results(command).split_whitespace().collect::<Vec<_>>().join(" ");
    for text in expected {
        assert!(report.contains(text), "no `{text}` in: {report}");
    }
}

#[test]
fn it_says_what_is_missing_and_why() {
    let expected = [
        "shm yes",
        "cma no TAGWIRE_TLS leaves it out",
        "tcp yes lo 127.0.0.1",
        "gpu-ipc no there is no GPU",
        "cuda no no cuda device",
        "TAGWIRE_TLS=self,shm,tcp,gpu-ipc (default: self,shm,cma,tcp,gpu-ipc)",
    ];
    assert_says(info().env("TAGWIRE_TLS", "^cma"), &expected);
    assert_says(
        info().env("TAGWIRE_NET_DEVICES", "nonesuch"),
        &["tcp no TAGWIRE_NET_DEVICES: `nonesuch`"],
    );
    assert_fails(
        info().env("TAGWIRE_LINK_TIMEOUT", "soon").output().unwrap(),
        "`soon` is not a duration",
    );
}

#[test]
fn an_unknown_variable_is_named_once() {
    let run = |mut command: Command| {
        command.env("TAGWIRE_TSL", "tcp").env("tagwire_link_timeout", "5");
        command.env("TAGWIRE_TEST_ANYTHING", "1").env("TAGWIRE_REPORT_FILE", "");
        let output = command.env("TAGWIRE_PMIX_LIBRARY", "").output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_eq!(
            String::from_utf8_lossy(&output.stderr),
            "tagwire: warning: TAGWIRE_TSL is no setting, and is ignored; \
             the nearest is TAGWIRE_TLS\n\
             tagwire: warning: tagwire_link_timeout is no setting, and is ignored; \
             the nearest is TAGWIRE_LINK_TIMEOUT\n"
        );
    };
    run(info());
    run(perf("-t tag_lat -s 8 -n 1"));
}

#[test]
fn it_lists_simulated_rocm_devices_and_tries_a_copy_between_them() {
    assert_says(&mut simulated(info()), &["gpu-ipc yes", "rocm yes 0: ", "rocm-managed yes 0: "]);
}
