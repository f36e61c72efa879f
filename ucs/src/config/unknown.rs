//! Variables that look like settings and are none, which is most often a typing mistake.

use std::ffi::OsString;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::SETTINGS;

const PREFIX: &str = "TAGWIRE_";
const TEST_PREFIX: &str = "TAGWIRE_TEST_";
/// These belong to the process or to a binding, and so are not part of a `Config`.
const OTHER_VARIABLES: [&str; 3] =
    [crate::log::VARIABLE, "TAGWIRE_PMIX_LIBRARY", "TAGWIRE_REPORT_FILE"];

/// The variables that start with `TAGWIRE_`, in any case, and that nothing reads.
pub fn unknown_variables() -> Vec<OsString> {
    let names = std::env::vars_os().map(|(name, _)| name);
    let mut names: Vec<_> = names.filter(|name| is_unknown(&name.to_string_lossy())).collect();
    names.sort();
    names
}

/// Writes a line for each unknown variable, the first time that it is called in a process.
pub(super) fn warn_once() {
    // A `Once` would hang a child that was forked while another thread was inside it.
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    if HAS_RUN.swap(true, Relaxed) {
        return;
    }
    for name in unknown_variables() {
        let name = name.to_string_lossy();
        let (name, nearest) = (name.escape_debug(), nearest(&name));
        crate::warn(format_args!("{name} is no setting, and is ignored; the nearest is {nearest}"));
    }
}

fn known_names() -> impl Iterator<Item = &'static str> {
    SETTINGS.iter().map(|setting| setting.name).chain(OTHER_VARIABLES)
}

fn is_unknown(name: &str) -> bool {
    name.to_ascii_uppercase().starts_with(PREFIX)
        && !name.starts_with(TEST_PREFIX)
        && known_names().all(|known| known != name)
}

fn nearest(name: &str) -> &'static str {
    let name = name.to_ascii_uppercase();
    // The shared prefix would make the shortest name resemble every other.
    let likeness = |known: &str| {
        let [known, name] = [known, &name].map(|it| it.trim_start_matches(PREFIX));
        strsim::normalized_damerau_levenshtein(known, name)
    };
    known_names().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_name_is_the_one_that_was_meant() {
        for (typed, meant) in [
            ("TAGWIRE_TSL", "TAGWIRE_TLS"),
            ("tagwire_tls", "TAGWIRE_TLS"),
            ("TAGWIRE_DEVICES", "TAGWIRE_NET_DEVICES"),
            ("TAGWIRE_TIMEOUT", "TAGWIRE_LINK_TIMEOUT"),
            ("TAGWIRE_BUDGET", "TAGWIRE_UNMATCHED_BUDGET"),
            ("TAGWIRE_REPORT", "TAGWIRE_REPORT_FILE"),
        ] {
            assert!(is_unknown(typed) && !is_unknown(meant), "{typed}");
            assert_eq!(nearest(typed), meant);
        }
    }
}
