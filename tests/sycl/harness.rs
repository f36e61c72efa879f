//! Turning generic test functions into one trial for each device.

use std::fmt::Debug;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;
use std::{process, thread};

use libtest_mimic::Trial;
use tagwire::{Config, SharedWorker};
use tagwire_sycl::{
    Accessor, Context, Data, Device, Error, ErrorKind, Event, Kernel, Program, Queue, Result, Write,
};
use tagwire_tests::is_required;

use crate::native::Native;

/// Far beyond any test. It only turns a hang into a failure.
const WATCHDOG: Duration = Duration::from_secs(120);

/// Adds test functions to a suite, under the name of the calling module.
macro_rules! tests {
    ($suite:ident . $method:ident: $($test:ident),* $(,)?) => {$(
        let module = module_path!().split_once("::").map_or("", |(_, module)| module);
        $suite.$method(&format!("{module}::{}", stringify!($test)), $test);
    )*};
}
pub(crate) use tests;

/// A device, or the reason why a back end has none.
#[derive(Clone)]
pub(crate) struct Slot<B: Native> {
    pub(crate) name: String,
    pub(crate) device: Result<Device<B>>,
}

impl<B: Native> Slot<B> {
    /// At least one, so that an absent back end's tests are listed.
    pub(crate) fn all() -> Vec<Self> {
        let devices = match Device::first().and_then(|first| B::check_compiler(&first)) {
            Ok(()) => {
                Device::all().expect("the devices were just listed").into_iter().map(Ok).collect()
            }
            Err(error) => vec![Err(error)],
        };
        let slot = |(index, device)| Self { name: format!("{}{index}", B::NAME), device };
        devices.into_iter().enumerate().map(slot).collect()
    }

    pub(crate) fn with_svm(&self) -> Self {
        let device = self.device.clone().and_then(|device| match device.has_svm() {
            true => Ok(device),
            false => Err(Error::new(ErrorKind::Unsupported, "the device has no SVM")),
        });
        Self { name: self.name.clone(), device }
    }

    /// Only absence excuses a test. A driver that is present and fails does not.
    pub(crate) fn is_excused(&self) -> bool {
        self.device.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unsupported)
            && !is_required(B::NAME)
    }
}

pub(crate) struct Suite<'a, B: Native> {
    pub(crate) slot: &'a Slot<B>,
    trials: &'a mut Vec<Trial>,
}

impl<'a, B: Native> Suite<'a, B> {
    pub(crate) fn new(slot: &'a Slot<B>, trials: &'a mut Vec<Trial>) -> Self {
        Self { slot, trials }
    }

    pub(crate) fn add(&mut self, name: &str, test: fn(&Rig<B>) -> Result<()>) {
        self.add_on(self.slot.clone(), name, false, test);
    }

    pub(crate) fn add_with_svm(&mut self, name: &str, test: fn(&Rig<B>) -> Result<()>) {
        self.add_on(self.slot.with_svm(), name, false, test);
    }

    pub(crate) fn add_on(
        &mut self,
        slot: Slot<B>,
        name: &str,
        is_excused: bool,
        test: impl FnOnce(&Rig<B>) -> Result<()> + Send + 'static,
    ) {
        let name = format!("{}::{name}", slot.name);
        let is_excused = is_excused || slot.is_excused();
        let trial = Trial::test(name.clone(), move || {
            let _watchdog = watchdog(name);
            let rig = Rig::new(slot.device?)?;
            let result = test(&rig);
            if result.is_err() {
                // Its queue may hold commands that will never end now.
                std::mem::forget(rig);
            }
            Ok(result?)
        });
        self.trials.push(trial.with_ignored_flag(is_excused));
    }
}

/// What every test starts with.
pub(crate) struct Rig<B: Native> {
    pub(crate) device: Device<B>,
    pub(crate) context: Context<B>,
    pub(crate) queue: Queue<B>,
}

impl<B: Native> Rig<B> {
    pub(crate) fn new(device: Device<B>) -> Result<Self> {
        let context = Context::new(&device)?;
        Ok(Self { queue: Queue::new(&context)?, context, device })
    }

    /// Builds source that is written with the macros of [`Native::DIALECT`].
    pub(crate) fn program(&self, source: &str) -> Result<Program<B>> {
        Program::build(&self.context, &format!("{}\n{source}", B::DIALECT), &[])
    }

    /// One of the kernels in `common.cl`.
    pub(crate) fn kernel(&self, name: &str) -> Result<Kernel<B>> {
        self.program(include_str!("common.cl"))?.kernel(name)
    }

    /// Submits a writer of `accessor` that ends when the sender is dropped.
    pub(crate) fn gate<T: Data>(
        &self,
        accessor: &Accessor<T, Write, B>,
    ) -> Result<(Sender<()>, Event<B>)> {
        let (open, opened) = channel();
        let wait = move |_: &_| {
            let _ = opened.recv();
            Ok(())
        };
        Ok((open, self.queue.handler().require(accessor).host_task(wait)?))
    }
}

/// A worker whose traffic stays on this host.
pub(crate) fn worker() -> Result<SharedWorker> {
    let mut config = Config::from_env()?;
    config.set("TAGWIRE_NET_DEVICES", "lo")?;
    tagwire::Context::with_config(config)?.shared_worker()
}

/// Ends the process unless the result is dropped in time.
pub(crate) fn watchdog(name: String) -> Sender<()> {
    let (alive, ended) = channel();
    thread::spawn(move || {
        if ended.recv_timeout(WATCHDOG) == Err(RecvTimeoutError::Timeout) {
            eprintln!("{name} hangs");
            process::abort();
        }
    });
    alive
}

/// Checks that `result` is an error whose message has `cause` in it.
#[track_caller]
pub(crate) fn assert_refused<T: Debug>(result: Result<T>, cause: &str) {
    let error = result.expect_err(cause);
    assert!(error.to_string().contains(cause), "{error:?} does not name {cause:?}");
}

/// Rounds of `churn` that keep a device busy well past the submission of the next command.
pub(crate) const SLOW: u32 = 5_000_000;

/// What the kernel `churn` makes of `value`.
pub(crate) fn churned(value: u32, rounds: u32) -> u32 {
    (0..rounds).fold(value, |value, _| (value ^ (value >> 7)).wrapping_mul(5).wrapping_add(1))
}
