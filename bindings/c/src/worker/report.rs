//! A worker's counters as one line of text.

use std::fs::OpenOptions;
use std::io::Write;

use tagwire::{Path, Transport};

use super::state::State;

/// Names a file to which each worker appends its counters when it is destroyed.
const REPORT_FILE: &str = "TAGWIRE_REPORT_FILE";

/// The endpoints made by transport and the messages by path, as `name=count` where not zero.
pub(super) fn line(state: &State) -> String {
    let engine = state.operations.engine();
    let (statistics, made) = (engine.statistics(), state.endpoints.made(&engine));
    let endpoints = Transport::ALL.map(|it| ("endpoints", it.name(), made[it as usize]));
    let sent = Path::ALL.map(|path| ("sent", path.name(), statistics.sent(path)));
    let received = Path::ALL.map(|path| ("received", path.name(), statistics.received(path)));
    let counters = [&endpoints[..], &sent, &received].concat().into_iter();
    let counters: String = counters
        .filter(|&(_, _, count)| count > 0)
        .map(|(what, how, count)| format!(" {what}.{how}={count}"))
        .collect();
    format!("pid={} worker={}{counters}\n", std::process::id(), engine.address().id())
}

pub(super) fn append_to_file(state: &State) {
    let Some(path) = std::env::var_os(REPORT_FILE).filter(|path| !path.is_empty()) else {
        return;
    };
    let file = OpenOptions::new().append(true).create(true).open(&path);
    if let Err(error) = file.and_then(|mut file| file.write_all(line(state).as_bytes())) {
        tagwire_ucs::warn(format_args!("{REPORT_FILE}: cannot write {}: {error}", path.display()));
    }
}
