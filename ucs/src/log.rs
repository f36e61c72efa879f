//! The library's only output: lines on standard error, at the level that `TAGWIRE_LOG` sets.
//!
//! Nothing here takes a lock, so a child that was forked while another thread logged can log too.

use std::fmt::Display;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use nix::errno::Errno;

use crate::Result;
use crate::config::parse_name;

pub(crate) const VARIABLE: &str = "TAGWIRE_LOG";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Level {
    Off = 1,
    Warn,
    Debug,
}

/// Tells the user of a problem that no return value can report, unless `TAGWIRE_LOG=off`.
pub fn warn(message: impl Display) {
    if is_enabled(Level::Warn) {
        write_line(format_args!("tagwire: warning: {message}"));
    }
}

/// Records a step, such as a link opening, if `TAGWIRE_LOG=debug`. Otherwise `message` is not
/// formatted, so pass `format_args!`.
pub fn debug(message: impl Display) {
    if is_enabled(Level::Debug) {
        write_line(format_args!("tagwire: debug: pid {}: {message}", std::process::id()));
    }
}

fn is_enabled(level: Level) -> bool {
    const UNREAD: u8 = 0;
    static LEVEL: AtomicU8 = AtomicU8::new(UNREAD);
    if LEVEL.load(Relaxed) == UNREAD {
        let chosen = parse(&std::env::var_os(VARIABLE).unwrap_or_default().to_string_lossy());
        let is_first =
            LEVEL.swap(*chosen.as_ref().unwrap_or(&Level::Warn) as u8, Relaxed) == UNREAD;
        if is_first && let Err(error) = chosen {
            warn(format_args!("{VARIABLE}: {error}"));
        }
    }
    LEVEL.load(Relaxed) >= level as u8
}

/// Reads `TAGWIRE_LOG` now, so that a bad value is reported even if nothing else is ever logged.
pub(crate) fn read_level() {
    is_enabled(Level::Warn);
}

fn parse(text: &str) -> Result<Level> {
    const NAMES: [(&str, Level); 3] =
        [("off", Level::Off), ("warn", Level::Warn), ("debug", Level::Debug)];
    if text.trim().is_empty() {
        return Ok(Level::Warn);
    }
    parse_name(text, "log level", &NAMES, |(name, _)| name).map(|(_, level)| level)
}

/// One `write` for the whole line keeps the lines of ranks that share a pipe apart.
#[cold]
fn write_line(text: std::fmt::Arguments<'_>) {
    let line = format!("{text}\n");
    let mut rest = line.as_bytes();
    while !rest.is_empty() {
        // Borrowing the descriptor does not take the lock of `Stderr`.
        match nix::unistd::write(std::io::stderr(), rest) {
            Ok(written @ 1..) => rest = &rest[written..],
            Err(Errno::EINTR) => {}
            _ => return,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    const IS_CHILD: &str = "TAGWIRE_TEST_LOG_CHILD";

    /// Runs itself as a child at each level. The child logs while another thread has `Stderr` locked.
    #[test]
    fn the_level_chooses_the_lines_and_none_waits_for_the_lock() {
        if std::env::var_os(IS_CHILD).is_some() {
            let _lock = std::io::stderr().lock();
            nix::unistd::alarm::set(60);
            let log = || {
                warn("first");
                debug("second");
            };
            return std::thread::spawn(log).join().unwrap();
        }
        let lines = |level: &str| {
            let mut child = Command::new(std::env::current_exe().unwrap());
            child.arg("the_level_chooses_the_lines").env(IS_CHILD, "1").env(VARIABLE, level);
            let output = child.output().unwrap();
            assert!(output.status.success(), "{level}: {}", output.status);
            String::from_utf8(output.stderr).unwrap()
        };
        let warning = "tagwire: warning: first\n";
        assert_eq!([lines(""), lines("Warn"), lines("OFF")], [warning, warning, ""]);
        let all = lines(" Debug ");
        assert!(all.starts_with(&format!("{warning}tagwire: debug: pid ")), "{all}");
        assert!(all.ends_with(": second\n"), "{all}");
        let complaint = "TAGWIRE_LOG: `loud` is not a log level; use one of off, warn, debug";
        assert_eq!(lines("loud"), format!("tagwire: warning: {complaint}\n{warning}"));
    }
}
