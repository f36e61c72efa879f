//! The server of version 1 of the PMI wire protocol: a key-value store and a barrier.
//!
//! It adds two commands: `blocked`, for the [deadlock detector](crate::deadlock), and `lost`, for
//! the [roster](crate::roster).

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

/// What a rank tells the supervisor.
pub(crate) enum News {
    Finalized,
    /// It is in this lull, of this call.
    Blocked(u64, String),
    /// One of its calls fails for want of `rank`, which it may or may not have seen go.
    Lost {
        rank: usize,
        saw_it_go: bool,
    },
    /// It wants the job ended with this exit code.
    Aborted(u8),
    HungUp,
}

pub(crate) struct Server {
    size: usize,
    state: Mutex<State>,
    barrier_moved: Condvar,
}

#[derive(Default)]
struct State {
    values: HashMap<String, String>,
    /// How many times any rank has entered a barrier.
    arrivals: usize,
    /// The first rank to end, after which no barrier can be completed.
    gone: Option<usize>,
}

impl Server {
    pub(crate) fn new(size: usize) -> Self {
        // This tells an MPICH program that all ranks are on one host.
        let layout = ("PMI_process_mapping".to_owned(), format!("(vector,(0,1,{size}))"));
        let state = State { values: [layout].into(), ..State::default() };
        Self { size, state: Mutex::new(state), barrier_moved: Condvar::new() }
    }

    /// Answers one rank until it hangs up. It waits while `tell` runs.
    pub(crate) fn serve(&self, socket: &UnixStream, tell: impl Fn(News)) {
        // An error means that the rank has closed its end.
        let _ = self.answer(socket, &tell);
        tell(News::HungUp);
    }

    fn answer(&self, mut socket: &UnixStream, tell: impl Fn(News)) -> io::Result<()> {
        for line in BufReader::new(socket).lines() {
            let line = line?;
            let reply = match field(&line, "cmd") {
                "init" => "response_to_init pmi_version=1 pmi_subversion=1 rc=0".into(),
                "get_maxes" => "maxes kvsname_max=256 keylen_max=64 vallen_max=1024 rc=0".into(),
                "get_appnum" => "appnum appnum=0 rc=0".into(),
                "get_universe_size" => format!("universe_size size={} rc=0", self.size),
                // By this name our own ranks know that they may send our own commands.
                "get_my_kvsname" => {
                    format!("my_kvsname kvsname=tagwire-run-{} rc=0", std::process::id())
                }
                "put" => {
                    let [key, value] = ["key", "value"].map(|name| field(&line, name).to_owned());
                    self.lock().values.insert(key, value);
                    "put_result rc=0 msg=success".into()
                }
                "get" => match self.lock().values.get(field(&line, "key")) {
                    Some(value) => format!("get_result rc=0 msg=success value={value}"),
                    None => "get_result rc=-1 msg=no_such_key".into(),
                },
                "barrier_in" => match self.barrier() {
                    Ok(()) => "barrier_out rc=0".into(),
                    Err(rank) => {
                        tell(News::Lost { rank, saw_it_go: true });
                        format!("barrier_out rc=-1 msg=rank_{rank}_ended_without_joining")
                    }
                },
                "finalize" => {
                    tell(News::Finalized);
                    "finalize_ack rc=0".into()
                }
                "blocked" if let Ok(lull) = field(&line, "lull").parse() => {
                    let (_, call) = line.split_once(" in=").unwrap_or_default();
                    tell(News::Blocked(lull, call.into()));
                    "blocked_ack rc=0".into()
                }
                "lost" if let Ok(rank) = field(&line, "rank").parse() => {
                    tell(News::Lost { rank, saw_it_go: field(&line, "seen") == "true" });
                    "lost_ack rc=0".into()
                }
                // It has no reply. Its sender exits when we hang up.
                "abort" => {
                    tell(News::Aborted(field(&line, "exitcode").parse().unwrap_or(1i64) as u8));
                    break;
                }
                _ => break,
            };
            socket.write_all(format!("cmd={reply}\n").as_bytes())?;
        }
        Ok(())
    }

    pub(crate) fn note_exit(&self, rank: usize) {
        self.lock().gone.get_or_insert(rank);
        self.barrier_moved.notify_all();
    }

    /// Fails, giving its rank, if a process has ended and so can never enter the barrier.
    fn barrier(&self) -> Result<(), usize> {
        let mut state = self.lock();
        state.arrivals += 1;
        let complete = state.arrivals.next_multiple_of(self.size);
        if state.arrivals == complete {
            self.barrier_moved.notify_all();
        }
        while state.arrivals < complete {
            state.gone.map_or(Ok(()), Err)?;
            state = self.barrier_moved.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn field<'a>(line: &'a str, name: &str) -> &'a str {
    let mut pairs = line.split(' ').filter_map(|word| word.split_once('='));
    pairs.find(|&(key, _)| key == name).map_or("", |(_, value)| value)
}
