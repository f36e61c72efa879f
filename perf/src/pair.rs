//! Two fresh processes on one library, as seen by the process that gives them orders.

use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::{io, thread};

use anyhow::{Result, bail};
use serde::Serialize;
use socket2::{Domain, Socket, Type};
use tagwire::{Error, ErrorKind};

use crate::case::{Case, Figures};
use crate::control::{self, Lines, Reply, Setup, Trial};
use crate::launch::Launched;
use crate::server::Remote;

/// Where the two processes run.
pub(crate) struct Placement {
    pub(crate) cpus: [usize; 2],
    pub(crate) devices: Vec<String>,
    /// The server that starts the second process, if we do not.
    pub(crate) remote: Option<Remote>,
}

/// Two connected sides. They use no CPU between cases, and end when this is dropped.
pub(crate) struct Pair {
    /// What the library calls itself.
    pub(crate) library: String,
    members: [Member; 2],
    replies: Receiver<(usize, io::Result<Reply>)>,
    seed: u32,
}

struct Member {
    name: &'static str,
    /// Absent if a server started it.
    process: Option<Launched>,
    control: Socket,
}

impl Pair {
    /// Starts both sides on `library`, or else on Tagwire, and introduces them to each other.
    pub(crate) fn start(
        placement: &Placement,
        library: Option<&Path>,
        setup: Setup,
    ) -> Result<Self> {
        let local = |name, cpu| -> Result<Member> {
            let (control, theirs) = Socket::pair(Domain::UNIX, Type::STREAM, None)?;
            let process = Launched::start(theirs, library, cpu, &placement.devices)?;
            Ok(Member { name, process: Some(process), control })
        };
        let second = match &placement.remote {
            Some(remote) => Member {
                name: "the server's process",
                process: None,
                control: remote.side(library.is_some())?,
            },
            None => local("the second process", placement.cpus[1])?,
        };
        let members = [local("the first process", placement.cpus[0])?, second];
        let (sender, replies) = mpsc::sync_channel(2);
        for (index, member) in members.iter().enumerate() {
            let (mut lines, sender) = (Lines::new(&member.control)?, sender.clone());
            thread::spawn(move || while sender.send((index, lines.read())).is_ok() {});
        }
        let mut pair = Self { library: String::new(), members, replies, seed: 0 };
        pair.order([true, false].map(|is_first| Setup { is_first, ..setup }));
        let [Reply::Ready { library, address: first }, Reply::Ready { address: second, .. }] =
            pair.replies()?
        else {
            bail!("a process did not give its address");
        };
        pair.order([second, first]);
        pair.library = library;
        Ok(pair)
    }

    pub(crate) fn measure(&mut self, case: Case) -> Result<Figures> {
        self.seed = self.seed.wrapping_add(1);
        self.order([Trial { case, seed: self.seed }; 2]);
        let [Reply::Measured(first), Reply::Measured(second)] = self.replies()? else {
            bail!("a process did not give its figures");
        };
        Ok(Figures { route: first.route.or(second.route), ..first })
    }

    fn order(&self, orders: [impl Serialize; 2]) {
        for (member, order) in self.members.iter().zip(orders) {
            // A side that cannot be written to is gone, and the wait for its reply says how.
            let _ = control::write(&member.control, &order);
        }
    }

    /// Stops at the first failure, since the other side may then wait for ever.
    fn replies(&mut self) -> Result<[Reply; 2]> {
        let mut replies = [None, None];
        loop {
            if let [Some(first), Some(second)] = replies {
                return Ok([first, second]);
            }
            let (index, reply) = self.replies.recv()?;
            let Member { name, process, .. } = &mut self.members[index];
            replies[index] = Some(match (reply, process) {
                (Ok(Reply::Failed { cause, is_unsupported }), _) => {
                    let kind =
                        if is_unsupported { ErrorKind::Unsupported } else { ErrorKind::System };
                    bail!(Error::new(kind, format!("{name}: {cause}")))
                }
                (Ok(reply), _) => reply,
                (Err(_), Some(process)) => {
                    bail!("{name} was lost: it ended with {}", process.end()?)
                }
                (Err(error), None) => bail!("{name} was lost: {error}"),
            });
        }
    }
}

impl Drop for Member {
    /// This ends a server's side too, and our thread that reads the connection.
    fn drop(&mut self) {
        let _ = self.control.shutdown(std::net::Shutdown::Both);
    }
}
