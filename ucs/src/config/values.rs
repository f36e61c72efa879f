//! Names, sizes and durations as people type them.

use std::time::Duration;

use crate::{Error, Result};

const SIZE_UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];

/// Finds the one of `choices` that `text` names, whatever its case, and with `_` for `-`.
pub(crate) fn parse_name<T: Copy>(
    text: &str,
    what: &str,
    choices: &[T],
    name: impl Fn(T) -> &'static str,
) -> Result<T> {
    let plain = |text: &str| text.trim().to_ascii_lowercase().replace('_', "-");
    choices.iter().copied().find(|&choice| plain(name(choice)) == plain(text)).ok_or_else(|| {
        let valid = choices.iter().map(|&choice| name(choice)).collect::<Vec<_>>().join(", ");
        Error::invalid(format!("`{}` is not a {what}; use one of {valid}", text.trim()))
    })
}

/// Reads a size such as `4096`, `4k`, `4 KB` or `1.5GiB`. Every unit is a power of 1,024.
pub fn parse_size(text: &str) -> Result<usize> {
    let bytes = split_unit(text).and_then(|(number, unit)| {
        let power = match unit.as_str() {
            "" | "b" => 0,
            "k" | "kb" | "ki" | "kib" => 1,
            "m" | "mb" | "mi" | "mib" => 2,
            "g" | "gb" | "gi" | "gib" => 3,
            "t" | "tb" | "ti" | "tib" => 4,
            _ => return None,
        };
        let bytes = number * 1024f64.powi(power);
        // Past 2^53 a float no longer holds every whole number.
        (bytes < 2f64.powi(53) && (power > 0 || bytes.fract() == 0.0)).then_some(bytes as u64)
    });
    bytes.and_then(|bytes| bytes.try_into().ok()).ok_or_else(|| {
        Error::invalid(format!("`{}` is not a size; write it like 4096, 4k or 1.5GiB", text.trim()))
    })
}

/// Writes a size in the largest unit that divides it.
pub fn format_size(bytes: usize) -> String {
    let power = if bytes == 0 { 0 } else { (bytes.trailing_zeros() as usize / 10).min(4) };
    format!("{} {}", bytes >> (10 * power), SIZE_UNITS[power])
}

/// Reads a duration such as `30`, `30s`, `500 ms`, `2min` or `1h`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let duration = split_unit(text).and_then(|(number, unit)| {
        let seconds = match unit.as_str() {
            "ms" => 1e-3,
            "" | "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
            "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
            "h" | "hour" | "hours" => 3600.0,
            _ => return None,
        };
        Duration::try_from_secs_f64(number * seconds).ok()
    });
    duration.ok_or_else(|| {
        Error::invalid(format!(
            "`{}` is not a duration; write it like 30s, 500ms or 2min",
            text.trim()
        ))
    })
}

/// The items of a list separated by commas or spaces.
pub(super) fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty())
}

fn split_unit(text: &str) -> Option<(f64, String)> {
    let text = text.trim();
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    Some((text[..digits].parse().ok()?, text[digits..].trim().to_ascii_lowercase()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_as_people_type_them() {
        for text in ["4096", "4k", "4K", " 4 KiB ", "4kb", "4096B", "4.0Ki"] {
            assert_eq!(parse_size(text).unwrap(), 4096, "{text}");
        }
        assert_eq!(parse_size("1.5GiB").unwrap(), 3 << 29);
        for text in ["", "k", "-1", "1.5", "4 kilo", "1e3", "99999999999T", "4k4"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
        assert_eq!([0, 1025, 3 << 29].map(format_size), ["0 B", "1025 B", "1536 MiB"]);
    }

    #[test]
    fn durations_as_people_type_them() {
        for text in ["120", "120s", "2 min", "2M", "120000ms"] {
            assert_eq!(parse_duration(text).unwrap(), Duration::from_secs(120), "{text}");
        }
        assert!(parse_duration("soon").is_err());
    }
}
