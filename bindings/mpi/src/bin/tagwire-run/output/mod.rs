//! Passing on what ranks print. A thread reads each stream, and [`lines`] decides what it writes.

mod lines;
mod terminal;

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::fstat;

use self::lines::{Cursor, Lines, Unfinished};
use crate::options::Options;

/// Whether our output and error are one file, as on a terminal or after `2>&1`.
static ARE_ONE_FILE: LazyLock<bool> = LazyLock::new(|| {
    let [output, error] = [fstat(io::stdout()), fstat(io::stderr())];
    output.map(|it| (it.st_dev, it.st_ino)) == error.map(|it| (it.st_dev, it.st_ino))
});

/// Copies one stream of one rank.
pub(crate) struct Forwarder {
    input: OwnedFd,
    is_terminal: bool,
    stream: Stream,
    lines: Lines,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stream {
    Output,
    Error,
}

/// Makes a rank's standard output and error, and what will forward them.
pub(crate) fn connect(
    rank: usize,
    options: &Options,
) -> io::Result<([OwnedFd; 2], Vec<Forwarder>)> {
    let (output, first) = Forwarder::new(rank, Stream::Output, options)?;
    if first.is_terminal && *ARE_ONE_FILE {
        return Ok(([output.try_clone()?, output], vec![first]));
    }
    let (error, second) = Forwarder::new(rank, Stream::Error, options)?;
    Ok(([output, error], vec![first, second]))
}

pub(crate) fn print(text: &str) -> io::Result<()> {
    Stream::Output.write(text.as_bytes())
}

/// Says something in the launcher's own name.
pub(crate) fn report(message: impl Display) {
    let mut cursor = Stream::Error.cursor();
    let line = format!("{}tagwire-run: {message}\n", cursor.end_line());
    let _ = Stream::Error.write(line.as_bytes());
}

impl Forwarder {
    /// Returns the rank's end first.
    fn new(rank: usize, stream: Stream, options: &Options) -> io::Result<(OwnedFd, Self)> {
        // Most progress bars draw only on a terminal. Those of several ranks would garble it.
        let may_draw = rank == 0 && !options.labels && !options.whole_lines;
        let terminal = (may_draw && stream.is_terminal()).then(terminal::open).and_then(Result::ok);
        let is_terminal = terminal.is_some();
        let (input, theirs) = match terminal {
            Some(ends) => ends,
            None => io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))?,
        };
        let unfinished = match (options.whole_lines, is_terminal) {
            (true, _) => Unfinished::Hold,
            (false, true) => Unfinished::Show,
            (false, false) => Unfinished::ShowUnlessCut,
        };
        let label = if options.labels { format!("[{rank}] ") } else { String::new() };
        let lines = Lines::new(2 * rank + stream as usize, label, unfinished);
        let forwarder = Self { input, is_terminal, stream, lines };
        forwarder.follow_window();
        Ok((theirs, forwarder))
    }

    /// Copies until the stream has ended and all of it is written.
    pub(crate) fn run(mut self) -> io::Result<()> {
        let (mut fresh, mut text, mut pause) = (vec![0; 64 << 10], Vec::new(), None);
        loop {
            if self.lines.has_ended() {
                let Some(pause) = pause else { return Ok(()) };
                thread::sleep(pause);
            } else if pause.is_none_or(|pause| self.is_readable_within(pause)) {
                match nix::unistd::read(&self.input, &mut fresh) {
                    // That error is how a terminal ends.
                    Ok(0) | Err(Errno::EIO) => self.lines.end(),
                    Ok(length) => self.lines.push(&fresh[..length], Instant::now()),
                    Err(Errno::EINTR) => {}
                    Err(error) => return Err(error.into()),
                }
                self.follow_window();
            }
            let mut cursor = self.stream.cursor();
            pause = self.lines.take(&mut cursor, Instant::now(), &mut text);
            self.stream.write(&text)?;
            text.clear();
        }
    }

    fn is_readable_within(&self, pause: Duration) -> bool {
        // Rounding down would make us spin for the last millisecond.
        let timeout = u16::try_from(pause.as_millis() + 1).unwrap_or(u16::MAX);
        poll(&mut [PollFd::new(self.input.as_fd(), PollFlags::POLLIN)], timeout) == Ok(1)
    }

    fn follow_window(&self) {
        match self.stream {
            _ if !self.is_terminal => {}
            Stream::Output => terminal::copy_size(io::stdout(), &self.input),
            Stream::Error => terminal::copy_size(io::stderr(), &self.input),
        }
    }
}

impl Stream {
    /// Locks the file for one writer.
    fn cursor(self) -> MutexGuard<'static, Cursor> {
        static CURSORS: [Mutex<Cursor>; 2] = [const { Mutex::new(Cursor::new()) }; 2];
        let cursor = &CURSORS[if *ARE_ONE_FILE { 0 } else { self as usize }];
        cursor.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_terminal(self) -> bool {
        match self {
            Self::Output => io::stdout().is_terminal(),
            Self::Error => io::stderr().is_terminal(),
        }
    }

    fn write(self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Output => Patient(io::stdout()).write_all(bytes),
            Self::Error => Patient(io::stderr()).write_all(bytes),
        }
    }
}

/// Writes without a buffer, and waits even if whoever shares the file has made it non-blocking.
struct Patient<F>(F);

impl<F: AsFd> Write for Patient<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match nix::unistd::write(&self.0, bytes) {
                Err(Errno::EAGAIN) => {
                    poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE)?
                }
                written => return Ok(written?),
            };
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
