//! Starting this program in a role, and looking at how the job ended.

use std::env;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use libtest_mimic::Trial;
use tagwire_mpi::{ErrorKind, Result, World};

const ROLE: &str = "MPI_TEST_ROLE";
pub(crate) const WATCHDOG_SECONDS: u32 = 120;

/// What a process does in place of running the tests.
pub(crate) type Role = (&'static str, fn());

/// Roles that are functions of the world, under their own names.
macro_rules! roles {
    ($($name:ident),* $(,)?) => {
        pub(crate) const ROLES: &[crate::harness::Role] =
            &[$((stringify!($name), || crate::harness::as_rank($name))),*];
    };
}
pub(crate) use roles;

/// Plays the role that this process was given. Returns false if there is none.
pub(crate) fn play(roles: &[Role]) -> bool {
    let Ok(wanted) = env::var(ROLE) else { return false };
    nix::unistd::alarm::set(WATCHDOG_SECONDS);
    roles.iter().find(|(name, _)| *name == wanted).expect("a known role").1();
    true
}

/// Runs `body` as this process's rank, or with `--threads N` as N ranks of its own.
pub(crate) fn as_rank(body: fn(&World) -> Result<()>) {
    if option("--memory").is_some_and(|memory| memory.starts_with("rocm")) {
        tagwire_hip_double::load();
    }
    match option("--threads") {
        Some(ranks) => drop(tagwire_mpi::run_ranks(ranks.parse().unwrap(), body).unwrap()),
        None => body(&World::init().unwrap()).unwrap(),
    }
}

pub(crate) fn option(name: &str) -> Option<String> {
    env::args().skip_while(|argument| argument != name).nth(1)
}

pub(crate) fn case(name: impl Into<String>, body: impl FnOnce() + Send + 'static) -> Trial {
    Trial::test(name, move || {
        body();
        Ok(())
    })
}

#[track_caller]
pub(crate) fn assert_invalid<T>(outcome: Result<T>, text: &str) {
    let error = outcome.err().expect("an error");
    assert!(
        error.kind() == ErrorKind::InvalidInput && error.to_string().contains(text),
        "{error:?}"
    );
}

/// Whether the cases that need `word` are to be ignored.
pub(crate) fn lacks(word: &str, is_present: bool) -> bool {
    !is_present && !tagwire_tests::is_required(word)
}

pub(crate) fn this_program() -> PathBuf {
    env::current_exe().unwrap()
}

/// In a folder of copied programs it lies beside us.
pub(crate) fn tagwire_run() -> PathBuf {
    let beside = this_program().with_file_name("tagwire-run");
    if beside.exists() { beside } else { env!("CARGO_BIN_EXE_tagwire-run").into() }
}

pub(crate) struct Job(pub(crate) Command);

#[derive(Debug)]
pub(crate) struct Ending {
    pub(crate) code: Option<i32>,
    pub(crate) output: String,
    pub(crate) errors: String,
}

impl Job {
    pub(crate) fn new(program: impl AsRef<OsStr>) -> Self {
        let mut command = Command::new(program);
        command.env("TAGWIRE_NET_DEVICES", "lo");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self(command)
    }

    /// `tagwire-run`, up to its program.
    pub(crate) fn launcher(ranks: usize) -> Self {
        Self::new(tagwire_run()).args(["-n", &ranks.to_string()])
    }

    pub(crate) fn run(ranks: usize, role: &str) -> Self {
        Self::launcher(ranks).playing(role)
    }

    pub(crate) fn alone(role: &str) -> Self {
        Self::new(this_program()).env(ROLE, role)
    }

    pub(crate) fn threads(ranks: usize, role: &str) -> Self {
        Self::alone(role).args(["--threads", &ranks.to_string()])
    }

    /// Adds this program to the command line.
    pub(crate) fn playing(self, role: &str) -> Self {
        self.args([this_program()]).env(ROLE, role)
    }

    pub(crate) fn args(mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.0.args(arguments);
        self
    }

    pub(crate) fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    pub(crate) fn start(mut self) -> Child {
        self.0.spawn().unwrap_or_else(|error| panic!("cannot start {:?}: {error}", self.0))
    }

    pub(crate) fn finish(self) -> Ending {
        Ending::of(self.start())
    }
}

impl Ending {
    pub(crate) fn of(child: Child) -> Self {
        let ended = child.wait_with_output().unwrap();
        let [output, errors] =
            [ended.stdout, ended.stderr].map(|it| String::from_utf8_lossy(&it).into());
        Self { code: ended.status.code(), output, errors }
    }

    #[track_caller]
    pub(crate) fn assert_success(&self) {
        assert_eq!(self.code, Some(0), "{}{}", self.output, self.errors);
    }

    #[track_caller]
    pub(crate) fn assert_printed(&self, text: &str) {
        self.assert_success();
        assert!(self.output.contains(text), "{self:?}");
    }

    #[track_caller]
    pub(crate) fn assert_failed(&self, code: i32, text: &str) {
        assert!(self.code == Some(code) && self.errors.contains(text), "{self:?}");
    }
}

/// Each role as processes on shared memory, as processes on TCP, and as threads.
pub(crate) fn on_every_link(group: &str, roles: &'static [Role], ranks: usize) -> Vec<Trial> {
    let trials = roles.iter().flat_map(|&(role, _)| {
        let over_tcp = Job::run(ranks, role).env("TAGWIRE_TLS", "self,tcp");
        [("shm", Job::run(ranks, role)), ("tcp", over_tcp), ("threads", Job::threads(ranks, role))]
            .map(|(link, job)| {
                case(format!("{group}::{role}::{link}"), || job.finish().assert_success())
            })
    });
    trials.collect()
}
