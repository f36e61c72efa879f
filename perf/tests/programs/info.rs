//! `tagwire-info`.

use std::process::Command;

use serde_json::{Value, json};

use crate::program::{Running, assert_fails, children, perf, program, results, simulated};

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
        "TAGWIRE_TLS=self,shm,tcp,gpu-ipc,mapped (default: self,shm,cma,tcp,gpu-ipc,mapped)",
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
fn json_has_the_same_facts() {
    let text = results(info().arg("--json").env("TAGWIRE_TLS", "^cma"));
    let survey: Value = serde_json::from_str(&text).unwrap();
    let entry = |list: &str, name: &str| {
        survey[list].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap().clone()
    };
    assert_eq!(survey["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(survey["wire_version"], tagwire::internals::uct::WIRE_VERSION);
    let reason = "TAGWIRE_TLS leaves it out";
    assert_eq!(
        entry("transports", "cma"),
        json!({"name": "cma", "available": false, "details": [], "reason": reason})
    );
    let tcp = entry("transports", "tcp");
    assert_eq!([&tcp["details"][0], &tcp["reason"]], [&json!("lo 127.0.0.1"), &Value::Null]);
    assert_eq!(entry("memory_types", "host")["available"], true);
    let setting = entry("settings", "TAGWIRE_TLS");
    let has_cma = |field: &str| setting[field].as_str().unwrap().contains("cma");
    assert!(has_cma("default") && !has_cma("value"), "{setting}");
    assert_fails(info().args(["--json", "1"]).output().unwrap(), "cannot be used with");
}

#[test]
fn it_shows_what_a_process_waits_for() {
    let mut config = tagwire::Config::default();
    config.net_devices = vec!["lo".into()];
    let worker = tagwire::Context::with_config(config).unwrap().worker().unwrap();
    let _receive = worker.irecv(2, vec![0u8; 4096]);
    let expected = format!("worker {} posted receives: 1 tag 2 from anyone, 4 KiB", worker.id());
    assert_says(info().arg(std::process::id().to_string()), &[&expected]);
}

#[test]
fn it_says_why_a_process_does_not_answer() {
    let ask = |pid: &dyn ToString| info().arg(pid.to_string()).output().unwrap();
    assert_fails(ask(&u32::MAX), "there is no process 4294967295");
    assert_fails(ask(&"rank"), "invalid value 'rank'");
    let other = Running::start(&mut program("sleep", "100"));
    assert_fails(ask(&other.pid()), "has no Tagwire worker");
    let manual =
        Running::start(perf("-t tag_lat -s 8 --time 100s").env("TAGWIRE_PROGRESS", " Manual"));
    assert_fails(ask(&children(manual.pid(), 1)[0]), "runs with TAGWIRE_PROGRESS=manual");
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

#[test]
fn it_lists_simulated_rdma_ports_and_says_what_to_change() {
    let with = |settings: &[(&str, &str)]| {
        let mut command = info();
        command.env("LD_PRELOAD", tagwire_verbs_double::path()).envs(settings.iter().copied());
        command
    };
    let ports =
        ["down0:1 no it is not active", "roce0:1 yes GID 0 (fe80::1, RoCE v1)", "ib0:1 yes"];
    assert_says(&mut with(&[]), &[&ports[..], &["rdma no it is off unless TAGWIRE_TLS"]].concat());
    let on = ("TAGWIRE_TLS", "rdma");
    let chosen = "rdma yes roce0:1, GID 3 (192.0.2.1, RoCE v2) large host messages are not copied";
    assert_says(&mut with(&[on]), &[chosen]);
    let wrong = ("TAGWIRE_RDMA_GID_INDEX", "1");
    assert_says(
        &mut with(&[on, wrong]),
        &["rdma no no RDMA", "a test message did not get through"],
    );
}
