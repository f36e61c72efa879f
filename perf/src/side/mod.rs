//! One of the two measuring processes.

mod busy;
mod clock;
mod environment;
mod fresh;
mod one_sided;
mod payload;
mod steps;
mod store;
#[cfg(test)]
mod tests;
mod trial;

use std::convert::Infallible;
use std::os::fd::AsFd;
use std::sync::mpsc::{self, Receiver};
use std::{io, thread};

use anyhow::{Context as _, Result, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;
use socket2::Socket;
use tagwire::{Address, Context, ErrorKind, Mode, Worker};

use self::trial::Buffers;
use crate::case::{Figures, Test, ThreadMode};
use crate::control::{self, Lines, Reply, Setup, Trial, VERSION};
use crate::link::{Active, Api, Library, Native, Payloads, Ucp, queue_payloads, send_payloads};
use crate::options::{MAX_WINDOW, Options};

/// The connection to the process that gives the orders.
struct Control {
    socket: Socket,
    orders: Receiver<Value>,
}

/// Follows the orders on standard input. It returns only if it cannot read them.
pub(crate) fn serve(options: &Options) -> Result<()> {
    let control = Control::open()?;
    let Err(failure) = work(options, &control);
    control.fail(&failure)
}

fn work(options: &Options, control: &Control) -> Result<Infallible> {
    let setup: Setup = control.order()?;
    environment::prepare(options.cpus.first().copied(), setup.denies_cma)?;
    let api = options.against.as_deref().map(Api::load).transpose()?;
    environment::start_gpu(setup.memory)?;
    let mut buffers = Buffers::new(setup.memory, setup.bytes)?;
    let exchange = |library, address| {
        control.reply(&Reply::Ready { library, address })?;
        control.order()
    };
    match (api, setup.thread_mode) {
        (Some(api), _) => {
            control.run_trials(&Ucp::connect(api, setup, exchange)?, &mut buffers, setup)
        }
        (None, ThreadMode::Multi) => {
            control.run_trials(&connect(exchange, send_payloads)?, &mut buffers, setup)
        }
        (None, _) => control.run_trials(&connect(exchange, queue_payloads)?, &mut buffers, setup),
    }
}

/// `collect` sets the handler of active messages, which each mode of worker does in its own way.
fn connect<M: Mode>(
    exchange: impl FnOnce(String, Vec<u8>) -> Result<Vec<u8>>,
    collect: impl FnOnce(&Worker<M>) -> Payloads<M>,
) -> Result<Native<M>> {
    let context = Context::new()?;
    let worker = Worker::new(&context)?;
    let payloads = collect(&worker);
    let theirs = exchange(format!("Tagwire {VERSION}"), worker.address().to_bytes())?;
    Ok(Native(worker.connect(&Address::from_bytes(&theirs)?)?, context, payloads))
}

fn run_trial(
    link: &impl Library,
    buffers: &mut Buffers,
    is_first: bool,
    order: Trial,
) -> Result<Figures> {
    let case = order.case;
    ensure!((1..=MAX_WINDOW).contains(&case.window), "the window is out of range");
    ensure!(case.size > 0 || case.test != Test::UcpPutLat, "ucp_put_lat needs a byte to watch");
    match case.test {
        Test::UcpAmLat | Test::UcpAmBw => {
            trial::run(&Active(link, steps::DATA), buffers, is_first, order)
        }
        test if test.is_tagged() => trial::run(link, buffers, is_first, order),
        _ => one_sided::run(link, buffers, is_first, order),
    }
}

impl Control {
    /// The process ends when the connection does, even if a library is spinning on a dead peer.
    fn open() -> Result<Self> {
        let socket = Socket::from(io::stdin().as_fd().try_clone_to_owned()?);
        let (mut lines, (sender, orders)) = (Lines::new(&socket)?, mpsc::sync_channel(2));
        thread::spawn(move || {
            while lines.read().is_ok_and(|order| sender.try_send(order).is_ok()) {}
            // SAFETY: it runs no exit handlers, which could not be safe beside the busy main thread.
            unsafe { libc::_exit(0) }
        });
        Ok(Self { socket, orders })
    }

    fn order<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_value(self.orders.recv()?).context("an order made no sense")
    }

    fn reply(&self, reply: &Reply) -> Result<()> {
        Ok(control::write(&self.socket, reply)?)
    }

    fn run_trials(&self, link: &impl Library, buffers: &mut Buffers, setup: Setup) -> ! {
        if setup.is_card_busy
            && let Err(failure) = busy::start()
        {
            self.fail(&failure);
        }
        loop {
            let figures =
                self.order().and_then(|order| run_trial(link, buffers, setup.is_first, order));
            if let Err(failure) = figures.and_then(|figures| self.reply(&Reply::Measured(figures)))
            {
                self.fail(&failure);
            }
        }
    }

    /// Keeps the link and the buffers until we are ended, so that the peer reports no second
    /// failure to hide this one.
    fn fail(&self, failure: &anyhow::Error) -> ! {
        let kind = failure.downcast_ref().map(tagwire::Error::kind);
        let is_unsupported = kind == Some(ErrorKind::Unsupported);
        let _ = self.reply(&Reply::Failed { cause: format!("{failure:#}"), is_unsupported });
        loop {
            thread::park();
        }
    }
}
