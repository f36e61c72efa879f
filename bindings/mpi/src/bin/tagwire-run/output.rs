//! Passing on what ranks print, by whole lines.

use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::sync::{Mutex, PoisonError};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::fstat;

/// A line this long is passed on unfinished rather than fill the memory.
const LONGEST_LINE: usize = 64 << 20;

/// For each of our outputs, the source that has left a line unfinished there. One lock serves both,
/// as they may be one pipe.
static UNFINISHED: Mutex<[Option<Source>; 2]> = Mutex::new([None; 2]);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stream {
    Output,
    Error,
}

/// A rank, or else the launcher, and the stream that it writes to.
type Source = (Option<usize>, Stream);

/// Copies `pipe` to `stream` until it ends.
pub(crate) fn forward(rank: usize, pipe: impl Read, stream: Stream) -> io::Result<()> {
    let (mut pipe, mut line) = (BufReader::with_capacity(64 << 10, pipe), Vec::new());
    loop {
        let fresh = pipe.fill_buf()?;
        if fresh.is_empty() {
            return write((Some(rank), stream), &line);
        }
        let last_end = fresh.iter().rposition(|&byte| byte == b'\n');
        let taken = last_end.map_or(fresh.len(), |end| end + 1);
        line.extend_from_slice(&fresh[..taken]);
        pipe.consume(taken);
        if last_end.is_some() || line.len() >= LONGEST_LINE {
            write((Some(rank), stream), &line)?;
            line.clear();
        }
    }
}

pub(crate) fn print(text: &str) -> io::Result<()> {
    write((None, Stream::Output), text.as_bytes())
}

/// Says something in the launcher's own name.
pub(crate) fn report(message: impl Display) {
    let _ = write((None, Stream::Error), format!("tagwire-run: {message}\n").as_bytes());
}

/// Another source's unfinished line is ended first. A lone writer's bytes pass unchanged.
fn write(source: Source, bytes: &[u8]) -> io::Result<()> {
    let Some(&last) = bytes.last() else { return Ok(()) };
    let mut unfinished = UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner);
    let (output, error) = (io::stdout(), io::stderr());
    let file = if source.1 == Stream::Output { output.as_fd() } else { error.as_fd() };
    let identity = |file| fstat(file).map(|it| (it.st_dev, it.st_ino));
    let place =
        usize::from(source.1 == Stream::Error && identity(file) != identity(output.as_fd()));
    let previous = std::mem::replace(&mut unfinished[place], (last != b'\n').then_some(source));
    if previous.is_some_and(|previous| previous != source) {
        Patient(file).write_all(b"\n")?;
    }
    Patient(file).write_all(bytes)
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
