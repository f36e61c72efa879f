//! What each option does, and what bad ones are told.

use serde_json::json;

use crate::program::{assert_fails, column, perf, records, results, simulated};

#[test]
fn the_default_sweep_shows_latency_and_bandwidth_with_paths() {
    let tables = results(&mut perf("--time 1ms"));
    for text in ["tag_lat, host", "tag_bw, host", "64 MiB", "GB/s", "shm/eager", "all were right"] {
        assert!(tables.contains(text), "no `{text}` in:\n{tables}");
    }
}

#[test]
fn every_test_runs_in_every_style() {
    for style in ["", "-C", "-U", "-C -U", "-M multi", "--both-ways", "--both-ways -C"] {
        let mut command = perf(&format!(
            "-t tag_lat,tag_bw,tag_sync_lat,tag_sync_bw -s 0,9,100k -n 20 -O 8 {style}"
        ));
        let records = records(&mut command);
        assert_eq!(column(&records, "iterations"), json!(vec![20; 12]), "{style}");
        assert_eq!(column(&records[..6], "window"), json!([1, 1, 1, 8, 8, 8]), "{style}");
        assert_eq!(records[0]["wildcard"], style.contains("-C"));
        for record in records {
            let [p50, p99, p999] =
                ["p50_us", "p99_us", "p999_us"].map(|field| record[field].as_f64().unwrap());
            assert!(0.0 < p50 && p50 <= p99 && p99 <= p999, "{record}");
        }
    }
}

#[test]
fn one_sided_and_active_tests_run_on_each_transport() {
    for (transports, path) in [("all", "shm/mapped"), ("tcp", "tcp/stream")] {
        let mut command = perf(
            "-t ucp_put_lat,ucp_put_bw,ucp_get,ucp_am_lat,ucp_am_bw,ucp_fadd -m host -s 9,100k -n 20 -O 8",
        );
        let records = records(command.env("TAGWIRE_TLS", transports));
        assert_eq!(column(&records, "iterations"), json!(vec![20; 11]), "{transports}");
        assert!([1, 3, 5].iter().all(|&large| records[large]["path"] == path), "{records:?}");
    }
}

#[test]
fn tag_match_runs_whole_queues() {
    for style in ["", "-C", "-U", "-C -U", "-U -s 20k"] {
        let records = records(&mut perf(&format!("-t tag_match --depth 1,300 -n 400 {style}")));
        assert_eq!(column(&records, "iterations"), json!([400, 600]), "{style}");
    }
}

#[test]
fn values_are_read_as_people_type_them() {
    let mut command = perf("-t TAG-BW -n 1 -w 0 -M Multi");
    let records = records(command.args(["-s", "4 KiB, 1.5k", "-m", "Host, HOST"]));
    assert_eq!(column(&records, "size"), json!([4096, 1536]));
    assert_eq!(records[0]["thread_mode"], "multi");
}

#[test]
fn the_path_follows_the_settings_and_the_kernel() {
    let route = |command: &mut _| {
        let records = records(command);
        [column(&records, "path"), column(&records, "refusal")]
    };
    let [paths, refusals] = route(perf("-t tag_bw -s 8,1m -n 4").env("TAGWIRE_TLS", "tcp"));
    assert_eq!(
        (paths, refusals),
        (json!(["tcp/eager", "tcp/stream"]), json!([null, "the link is TCP"]))
    );
    let [paths, refusals] = route(&mut perf("-t tag_lat -s 1m -n 4 --deny-cma"));
    assert_eq!(paths, json!(["shm/stream"]));
    assert!(refusals[0].as_str().unwrap().contains("denied"), "{refusals}");
}

#[test]
fn simulated_rocm_memory_is_found_and_measured() {
    let found = records(&mut simulated(perf("-s 8,1m -n 4 -O 4")));
    assert_eq!(
        column(&found, "send_memory"),
        json!([["host"; 4], ["rocm"; 4], ["rocm-managed"; 4]].concat())
    );
    assert_eq!(found[7]["path"], "shm/gpu-ipc");
    let mixed = records(&mut simulated(perf("-t tag_bw -s 1m -n 4 -m host,rocm")));
    assert_eq!([&mixed[0]["recv_memory"], &mixed[0]["path"]], ["rocm", "shm/host-relay"]);
}

#[test]
fn csv_has_the_fields_of_json() {
    let arguments = "-s 8,1m -n 2 --deny-cma";
    let text = results(perf(arguments).arg("--csv"));
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let mut fields: Vec<String> = reader.headers().unwrap().iter().map(String::from).collect();
    fields.sort();
    assert!(records(&mut perf(arguments))[0].as_object().unwrap().keys().eq(&fields));
    assert_eq!(reader.records().map(Result::unwrap).count(), 4);
}

#[test]
fn the_plot_has_a_chart_for_each_table() {
    for sizes in ["0,8,64k", "0", "8"] {
        let path = format!("{}/plot <&> {sizes}.svg", env!("CARGO_TARGET_TMPDIR"));
        results(
            perf(&format!("-t tag_lat,tag_bw,tag_match --depth 4 -n 4 -s {sizes} --plot"))
                .arg(&path),
        );
        let svg = std::fs::read_to_string(&path).unwrap();
        std::fs::remove_file(path).unwrap();
        assert!(svg.starts_with("<svg") && svg.trim_end().ends_with("</svg>"));
        for text in ["tag_lat, host", "tag_bw, host", "queue depth", "GB/s", "Tagwire"] {
            assert!(svg.contains(text), "no `{text}` with sizes {sizes}");
        }
    }
}

#[test]
fn bad_input_is_told_what_is_wrong() {
    for (arguments, cause) in [
        ("-t put_lat", "tag_sync_bw"),
        ("-s big", "`big` is not a size"),
        ("-s 4000T -m host", "too large"),
        ("-m vram", "use one of host, cuda"),
        ("-m host,host,host", "is not a memory type"),
        ("-m cuda", "no cuda device"),
        ("-n 0", "--iterations"),
        ("-O 0", "--outstanding"),
        ("-c 99999", "CPU 99999 is not one of those allowed"),
        ("-c 0,0,0", "at most two"),
        ("--depth 4", "needs -t tag_match"),
        ("-t tag_bw --fresh", "--fresh is only for"),
        ("-m cuda --fresh", "--fresh is only for"),
        ("-t tag_match --both-ways", "cannot run with --both-ways"),
        ("--csv --json", "cannot be used with"),
        ("--server -s 8", "cannot be used with"),
        ("--plot results.png", "must end in .svg"),
        ("--plot /no/such/folder/plot.svg", "folder does not exist"),
        ("--against /no/such/libucp.so.0", "no such file"),
        ("--against Cargo.toml -s 8", "cannot load the library"),
    ] {
        assert_fails(perf(arguments).output().unwrap(), cause);
    }
    assert_fails(perf("").env("TAGWIRE_TLS", "udp").output().unwrap(), "TAGWIRE_TLS: `udp`");
    assert_fails(perf("-s 8").env("TAGWIRE_TLS", "self").output().unwrap(), "process: ");
    assert_fails(
        perf("-s 8 --against").arg(tagwire_hip_double::path()).output().unwrap(),
        "not a libucp",
    );
}

#[test]
fn fresh_data_is_timed_and_still_checked() {
    for (tests, count) in [("", 3), ("-t tag_sync_lat,ucp_am_lat", 6)] {
        let records = records(&mut perf(&format!("--fresh -s 0,9,100k -n 20 {tests}")));
        assert_eq!(column(&records, "fresh"), json!(vec![true; count]));
    }
}
