//! One end of an open TCP link.

use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use tagwire_ucs::config::Transport;
use tagwire_ucs::memory::Span;
use tagwire_ucs::sys::socket;

use super::framing::{Deframer, HEADER, MAX_BODY, MAX_BULK, header};
use super::liveness::{self, Liveness};
use crate::burst::Burst;
use crate::events::{Event, Interest, LinkWatcher};
use crate::transport::{Fault, Link, Received, Wishes};
use crate::{Caps, Frame, LinkId, LinkInfo, Sent, Sink, WorkerId};

/// The size of the buffer, one for all of a worker's links, that frames are read into.
const READ_BYTES: usize = 256 << 10;

/// How much is gathered before it is written without waiting for progress.
const GATHER_BYTES: usize = 128 << 10;
/// From this size a body is written from, or read into, its own buffer.
const DIRECT_BYTES: usize = 32 << 10;

/// Such a body starts at a multiple of this within a write, after a filler frame, and reads start at
/// such an address. On Zen 3 the kernel copies at a third of its speed between offsets that differ
/// slightly.
const ALIGNMENT: usize = 64;
/// The kind of a filler frame. Its word is zero, or how much of the stream its sender has read.
const FILLER: u8 = 0;

pub(crate) struct TcpLink {
    stream: TcpStream,
    deframer: Deframer,
    /// Bytes taken from the layer above and not yet written.
    gathered: Vec<u8>,
    written: u64,
    read: u64,
    /// How much the peer says that it has read.
    peer_read: u64,
    /// The stream position after the last frame that a flush waits for.
    vital_end: u64,
    burst: Burst,
    may_write: bool,
    /// The kernel has seen the stream's end, so a short read does not mean that we have caught up.
    is_closing: bool,
    expects_bulk: bool,
    /// Absent without keep-alive probes, when a live peer may be silent.
    liveness: Option<Liveness>,
    timeout: Duration,
    /// Why we cannot write, if that is not the peer's doing.
    write_error: Option<io::Error>,
    wishes: Wishes,
}

impl TcpLink {
    pub(super) fn new(
        stream: TcpStream,
        is_probed: bool,
        timeout: Duration,
        wishes: Wishes,
    ) -> Self {
        Self {
            stream,
            deframer: Deframer::default(),
            gathered: Vec::new(),
            written: 0,
            read: 0,
            peer_read: 0,
            vital_end: 0,
            burst: Burst::default(),
            may_write: true,
            is_closing: false,
            expects_bulk: false,
            liveness: is_probed.then(Liveness::new),
            timeout,
            write_error: None,
            wishes,
        }
    }

    pub(crate) fn info(remote: WorkerId) -> LinkInfo {
        let caps = Caps {
            eager_limit: 64 << 10,
            max_body: MAX_BODY,
            max_bulk: MAX_BULK,
            defers_sends: true,
            overlaps_copies: false,
            sees_reads: false,
        };
        let zero_copy = Err("the link is TCP");
        LinkInfo { remote, transport: Transport::Tcp, caps, zero_copy, staging: None, direct: None }
    }
}

impl Link for TcpLink {
    fn watch(&mut self, watcher: LinkWatcher<'_>) {
        watcher.take_over(&self.stream, Interest::READABLE | Interest::WRITABLE);
    }

    fn send(&mut self, head: &[u8], frame: Frame<'_>) -> Sent {
        let is_direct = frame.body.len() >= DIRECT_BYTES;
        if !self.may_write && (is_direct || self.gathered.len() >= GATHER_BYTES) {
            return Sent::Full;
        }
        if is_direct {
            let filler = (self.gathered.len() + 2 * HEADER + head.len()).wrapping_neg() % ALIGNMENT;
            self.gathered.extend(header(FILLER, 0, filler));
            self.gathered.extend(&[0; ALIGNMENT][..filler]);
        }
        self.gathered.extend(header(frame.kind, frame.word, head.len() + frame.body.len()));
        self.gathered.extend(head);
        let end = self.written + (self.gathered.len() + frame.body.len()) as u64;
        let is_vital = frame.kind < Frame::FIRST_ADVISORY;
        if is_vital {
            self.vital_end = end;
        }
        if is_direct {
            self.write(frame.body);
        } else {
            frame.body.append_to(&mut self.gathered);
            if (is_vital && self.burst.count_send(Instant::now))
                || self.gathered.len() >= GATHER_BYTES
            {
                self.write(Span::EMPTY);
            }
        }
        if self.written == end { Sent::Done } else { Sent::Gathered(end) }
    }

    fn flush(&mut self) -> bool {
        self.burst.count_flush(Instant::now);
        if !self.gathered.is_empty() {
            self.write(Span::EMPTY);
        }
        self.gathered.is_empty()
    }

    fn receive(
        &mut self,
        id: LinkId,
        scratch: &mut Vec<u8>,
        sink: &mut dyn Sink,
    ) -> Result<Received, Fault> {
        if scratch.len() < READ_BYTES {
            *scratch = vec![0; READ_BYTES];
        }
        let bulk = self.deframer.bulk();
        let window = bulk.and_then(|(word, owed)| Some((word, sink.window(id, word)?.take(owed))));
        let (wanted, read) = match window.filter(|(_, window)| window.len() >= DIRECT_BYTES / 8) {
            Some((word, window)) => {
                let read = self.caught_up(socket::receive(&self.stream, window))?;
                self.deframer.skip_bulk(read);
                self.expects_bulk = true;
                sink.filled(id, word, read).map_err(Fault::Refused)?;
                (window.len(), read)
            }
            None => {
                // One bulk frame is usually followed by another, whose body should not pass through here.
                let start = scratch.as_ptr().addr().wrapping_neg() % ALIGNMENT;
                let scratch = &mut scratch[start..];
                let wanted =
                    if std::mem::take(&mut self.expects_bulk) { 256 } else { scratch.len() };
                let read = self.caught_up((&self.stream).read(&mut scratch[..wanted]))?;
                self.deframer
                    .feed(&scratch[..read], |frame| {
                        if frame.kind != FILLER {
                            return sink.frame(id, frame);
                        }
                        self.peer_read = self.peer_read.max(frame.word);
                        Ok(())
                    })
                    .map_err(Fault::Refused)?;
                (wanted, read)
            }
        };
        self.read += read as u64;
        let may_have_more = read == wanted || (self.is_closing && read > 0);
        Ok(Received { is_any: read > 0, may_have_more })
    }

    fn on_event(&mut self, event: Event) -> Result<bool, Fault> {
        self.is_closing |= event.is_closing;
        Ok(event.is_writable && !std::mem::replace(&mut self.may_write, true))
    }

    fn written(&self) -> u64 {
        self.written
    }

    fn mark(&self) -> u64 {
        self.vital_end
    }

    fn is_delivered_until(&self, mark: u64) -> bool {
        self.peer_read >= mark
            || socket::unacknowledged(&self.stream)
                .is_ok_and(|pending| self.written.saturating_sub(pending) >= mark)
    }

    fn upgrade_wishes(&self) -> Wishes {
        self.wishes
    }

    fn needs_checks(&self) -> bool {
        self.liveness.is_some()
    }

    fn check_peer(&mut self) -> Result<(), Fault> {
        if self.liveness.as_mut().is_some_and(|it| it.is_silent(&self.stream, self.timeout)) {
            return Err(Fault::Broken(liveness::timed_out(self.timeout)));
        }
        Ok(())
    }

    fn close(&mut self, watcher: LinkWatcher<'_>) -> bool {
        let was_delivered = self.is_delivered_until(self.vital_end);
        watcher.forget(&self.stream);
        // Say how much we have read. The peer's kernel may be unable to tell it what has arrived, and
        // it can no longer ask us.
        if self.gathered.is_empty() {
            let _ = socket::send(&self.stream, &header(FILLER, self.read, 0));
        }
        let _ = self.stream.shutdown(Shutdown::Both);
        was_delivered
    }
}

impl TcpLink {
    /// Writes what is gathered and then `body`, and gathers what does not fit.
    fn write(&mut self, body: Span<'_>) {
        let result = match (self.may_write, body.is_empty()) {
            (false, _) => Ok(0),
            (true, true) => socket::send(&self.stream, &self.gathered),
            (true, false) => socket::send_both(&self.stream, &self.gathered, body),
        };
        // A broken socket counts as full. Reading reports it, after what the peer had sent.
        let sent = result.unwrap_or_else(|error| {
            self.note_write_error(error);
            0
        });
        self.may_write &= sent == self.gathered.len() + body.len();
        self.written += sent as u64;
        let of_gathered = sent.min(self.gathered.len());
        self.gathered.drain(..of_gathered);
        body.skip(sent - of_gathered).append_to(&mut self.gathered);
    }

    /// No event would follow a failure of our own, so this brings one about.
    #[cold]
    fn note_write_error(&mut self, error: io::Error) {
        if error.kind() != ErrorKind::WouldBlock && !socket::is_closed(&error) {
            self.write_error = Some(error);
            let _ = self.stream.shutdown(Shutdown::Both);
        }
    }

    /// The bytes read, with zero for "none yet".
    fn caught_up(&mut self, read: io::Result<usize>) -> Result<usize, Fault> {
        match read {
            Ok(0) => Err(self.write_error.take().map_or(Fault::Closed, Fault::Broken)),
            Ok(length) => Ok(length),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
            Err(error) => Err(Fault::Broken(self.write_error.take().unwrap_or(error))),
        }
    }
}
