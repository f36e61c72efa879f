//! Merging streams into one file, so that no line mixes two of them. There is no I/O here.
//!
//! Whole lines pass at once. An unfinished one, such as a prompt, is shown after a pause, and is then
//! *open*: other streams give it time to finish before they end it with a newline. A *bar* is a line
//! with a carriage return in it. It will draw itself again, so nothing waits for it.

use std::time::{Duration, Instant};

/// How long an unfinished line waits for its rest before it is shown.
const PAUSE: Duration = Duration::from_millis(50);
/// How long whole lines wait for another stream's open line.
const PATIENCE: Duration = Duration::from_secs(1);
/// How often whole lines look whether it has ended. It is less than the pause, so that they come
/// before that stream's next open line.
const LINES_RETRY: Duration = Duration::from_millis(20);
/// How often an unfinished line does. Every rank may have one, for as long as it computes.
const UNFINISHED_RETRY: Duration = Duration::from_millis(250);
/// So much at once is a program's buffer, which C's and Rust's libraries cut in mid-line.
const BLOCK: usize = 4000;
/// No stream holds back more than this.
const MOST_HELD: usize = 64 << 20;

/// What one stream has yet to write.
pub(super) struct Lines {
    id: usize,
    label: String,
    unfinished: Unfinished,
    held: Vec<u8>,
    /// How much of that is whole lines.
    whole: usize,
    /// Since when whole lines have waited for another stream.
    waiting_since: Option<Instant>,
    /// When to show the rest, if ever.
    show_at: Option<Instant>,
    latest_block: Option<Instant>,
    is_bar: bool,
    has_ended: bool,
}

/// What becomes of an unfinished line.
#[derive(Clone, Copy)]
pub(super) enum Unfinished {
    Hold,
    /// It is shown unless a full buffer has cut it, when its rest may be long in coming.
    ShowUnlessCut,
    Show,
}

/// One file's open line, if it has one.
pub(super) struct Cursor(Option<OpenLine>);

#[derive(Clone, Copy)]
struct OpenLine {
    stream: usize,
    last_byte: u8,
    is_bar: bool,
    /// Its stream has ended.
    is_final: bool,
}

impl Cursor {
    pub(super) const fn new() -> Self {
        Self(None)
    }

    /// What to write so as to begin a line.
    pub(super) fn end_line(&mut self) -> &'static str {
        self.0.take().map_or("", |_| "\n")
    }

    fn is_free_for(&self, stream: usize) -> bool {
        self.0.is_none_or(|open| open.stream == stream || open.is_bar || open.is_final)
    }
}

impl Lines {
    /// `id` tells it from the other streams.
    pub(super) fn new(id: usize, label: String, unfinished: Unfinished) -> Self {
        Self {
            id,
            label,
            unfinished,
            held: Vec::new(),
            whole: 0,
            waiting_since: None,
            show_at: None,
            latest_block: None,
            is_bar: false,
            has_ended: false,
        }
    }

    pub(super) fn push(&mut self, mut fresh: &[u8], now: Instant) {
        if fresh.len() >= BLOCK {
            self.latest_block = Some(now);
        }
        if let Some(end) = fresh.iter().rposition(|&byte| byte == b'\n') {
            self.held.extend_from_slice(&fresh[..=end]);
            (self.whole, self.show_at, self.is_bar) = (self.held.len(), None, false);
            fresh = &fresh[end + 1..];
        }
        let Some((&last, before)) = fresh.split_last() else { return };
        self.held.extend_from_slice(fresh);
        let is_cut = self.held.len() - self.whole >= BLOCK
            || self.latest_block.is_some_and(|time| now - time < PAUSE);
        // A cut may also fall between a carriage return and its line feed.
        self.is_bar |= before.contains(&b'\r') || (last == b'\r' && !is_cut);
        let is_shown = match self.unfinished {
            Unfinished::Hold => false,
            Unfinished::ShowUnlessCut => self.is_bar || !is_cut,
            Unfinished::Show => true,
        };
        self.show_at = is_shown.then(|| self.show_at.unwrap_or(now + PAUSE));
    }

    pub(super) fn end(&mut self) {
        self.has_ended = true;
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Adds to `text` what is to be written now. Returns when to call again, should nothing come.
    pub(super) fn take(
        &mut self,
        cursor: &mut Cursor,
        now: Instant,
        text: &mut Vec<u8>,
    ) -> Option<Duration> {
        let is_full = self.held.len() >= MOST_HELD;
        let takes_all = self.has_ended || (is_full && self.whole == 0);
        let ready = if takes_all { self.held.len() } else { self.whole };
        if ready > 0 {
            let waited = now - *self.waiting_since.get_or_insert(now);
            if !cursor.is_free_for(self.id) && !is_full && waited < PATIENCE {
                return Some(LINES_RETRY);
            }
            self.release(ready, cursor, text);
        }
        if let Some(open) = cursor.0.as_mut().filter(|open| open.stream == self.id) {
            open.is_final = self.has_ended;
        }
        let due = self.show_at?;
        if now < due {
            return Some(due - now);
        }
        if !cursor.is_free_for(self.id) && !self.is_bar {
            return Some(UNFINISHED_RETRY);
        }
        self.release(self.held.len(), cursor, text);
        None
    }

    /// Moves the first `length` bytes, which include all the whole lines, to `text`.
    fn release(&mut self, length: usize, cursor: &mut Cursor, text: &mut Vec<u8>) {
        let mut last_byte = b'\n';
        match cursor.0 {
            Some(open) if open.stream == self.id => last_byte = open.last_byte,
            // Bars take turns on one line, or they would scroll all else off the screen.
            Some(open) if open.is_bar && !open.is_final && self.is_bar && self.whole == 0 => {
                text.push(b'\r');
            }
            _ => text.extend_from_slice(cursor.end_line().as_bytes()),
        }
        if self.label.is_empty() {
            text.extend_from_slice(&self.held[..length]);
        } else {
            for piece in self.held[..length].split_inclusive(|byte| b"\r\n".contains(byte)) {
                if needs_label(last_byte, piece[0]) {
                    text.extend_from_slice(self.label.as_bytes());
                }
                text.extend_from_slice(piece);
                last_byte = piece[piece.len() - 1];
            }
        }
        let (last_byte, is_bar) = (self.held[length - 1], self.is_bar);
        let open = OpenLine { stream: self.id, last_byte, is_bar, is_final: false };
        cursor.0 = (last_byte != b'\n').then_some(open);
        self.held.drain(..length);
        (self.whole, self.waiting_since) = (0, None);
        self.show_at = self.show_at.filter(|_| !self.held.is_empty());
    }
}

/// A label goes wherever text starts at the left margin, and on an empty line.
fn needs_label(previous: u8, next: u8) -> bool {
    matches!(previous, b'\n' | b'\r') && next != b'\r' && (previous, next) != (b'\r', b'\n')
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What three streams have written by `until`, given these `(time, stream, bytes)`. Times are
    /// in milliseconds, and no bytes are a stream's end.
    fn merged(has_labels: bool, events: &[(u64, usize, &str)], until: u64) -> String {
        let label = |id| if has_labels { format!("[{id}] ") } else { String::new() };
        let mut streams =
            [0, 1, 2].map(|id| (Lines::new(id, label(id), Unfinished::ShowUnlessCut), None));
        let (start, mut cursor, mut text) = (Instant::now(), Cursor::new(), Vec::new());
        for time in 0..=until {
            let now = start + Duration::from_millis(time);
            for (id, (lines, due)) in streams.iter_mut().enumerate() {
                match events.iter().find(|event| (event.0, event.1) == (time, id)) {
                    Some((.., "")) => lines.end(),
                    Some((.., bytes)) => lines.push(bytes.as_bytes(), now),
                    None if due.is_some_and(|due| due <= now) => {}
                    None => continue,
                }
                *due = lines.take(&mut cursor, now, &mut text).map(|pause| now + pause);
            }
        }
        String::from_utf8(text).unwrap()
    }

    #[test]
    fn a_line_written_in_pieces_stays_whole() {
        let quick = [(0, 0, "a"), (1, 1, "b\n"), (2, 0, "c\n")];
        assert_eq!(merged(false, &quick, 2), "b\nac\n");
        let slow = [(0, 0, "a... "), (1, 1, "b... "), (5000, 1, "done\n"), (5900, 0, "done\n")];
        assert_eq!(merged(false, &slow, 4999), "a... ");
        assert_eq!(merged(false, &slow, 5920), "a... done\nb... done\n");
    }

    #[test]
    fn an_open_line_delays_others_by_a_second_at_most() {
        let events = [(0, 0, "name? "), (100, 1, "b\n"), (2000, 0, "thanks\n")];
        assert_eq!(merged(true, &events, 1099), "[0] name? ");
        assert_eq!(merged(true, &events, 2000), "[0] name? \n[1] b\n[0] thanks\n");
        let ended = [(0, 0, "a"), (100, 0, ""), (101, 1, "b"), (102, 1, "")];
        assert_eq!(merged(false, &ended, 102), "a\nb");
    }

    #[test]
    fn a_line_that_a_buffer_has_cut_is_never_shown() {
        let rows = "1,2\r\n".repeat(1000);
        for (cut, rest) in [("3,", "4\r\n"), ("3,4\r", "\n")] {
            let block = format!("{rows}{cut}");
            let events = [(0, 0, &*block), (100, 1, "b\n"), (9000, 0, rest)];
            assert!(merged(false, &events, 9000) == format!("{rows}b\n3,4\r\n"));
        }
    }

    #[test]
    fn bars_pass_and_delay_nothing() {
        let events =
            [(0, 0, "\r1%"), (40, 0, "\r2%"), (60, 1, "b\n"), (70, 0, "\r3%"), (130, 2, "9%\r")];
        assert_eq!(merged(false, &events, 50), "\r1%\r2%");
        assert_eq!(merged(false, &events, 60), "\r1%\r2%\nb\n");
        assert_eq!(merged(true, &events, 180), "\r[0] 1%\r[0] 2%\n[1] b\n\r[0] 3%\r[2] 9%\r");
    }

    #[test]
    fn labels_begin_each_line_once() {
        let events = [(0, 1, "a\n\nb\r"), (100, 1, "\nc"), (200, 1, "d\n")];
        assert_eq!(merged(true, &events, 200), "[1] a\n[1] \n[1] b\r\n[1] cd\n");
    }
}
