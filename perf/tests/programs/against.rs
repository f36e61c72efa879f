//! `--against`, on the library that `TAGWIRE_TEST_LIBUCP` names: UCX's or our own.

use serde_json::json;

use crate::program::{column, perf, records, results};
use crate::server::{client, serve};

fn library() -> std::path::PathBuf {
    let path = std::env::var_os("TAGWIRE_TEST_LIBUCP").expect("TAGWIRE_TEST_LIBUCP is not set");
    std::path::absolute(path).unwrap()
}

#[test]
#[ignore = "needs the path of a libucp.so.0 in TAGWIRE_TEST_LIBUCP"]
fn both_libraries_run_every_test() {
    let tests = "-t tag_lat,tag_bw,tag_sync_lat,tag_sync_bw";
    let others = "-t ucp_put_lat,ucp_put_bw,ucp_get,ucp_fadd,ucp_am_lat,ucp_am_bw -m host";
    for style in [others, "-C -U -t tag_match --depth 20", "--both-ways -M multi --deny-cma"] {
        let mut command = perf(&format!("{tests} -s 8,100k -n 20 --rounds 1 {style} --against"));
        for pair in records(command.arg(library())).chunks(2) {
            assert_eq!(column(pair, "library"), json!(["tagwire", library()]));
            let [ours, theirs] = [0, 1].map(|index| pair[index]["mean_us"].as_f64().unwrap());
            let speed_up = pair[0]["speed_up"].as_f64().unwrap();
            assert!((speed_up * ours / theirs - 1.0).abs() < 1e-4, "{pair:?}");
        }
    }
}

#[test]
#[ignore = "needs the path of a libucp.so.0 in TAGWIRE_TEST_LIBUCP"]
fn a_server_loads_the_library_that_it_was_given() {
    let (server, address) = serve(perf("--against").arg(library()));
    let table = results(client(address, "-s 8 -n 5 --against").arg(library()));
    assert!(table.contains("libucp 1.") && table.contains("speed-up"), "{table}");
    assert!(server.finish().status.success());
}
