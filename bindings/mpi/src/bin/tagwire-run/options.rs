//! The command line.

use std::ffi::OsString;
use std::num::NonZeroUsize;

use lexopt::prelude::*;

pub(crate) const USAGE: &str = "Usage: tagwire-run -n N [--no-bind] PROGRAM [ARGUMENT...]";

const HELP: &str = "\
Starts N ranks of PROGRAM on this host. All that follows PROGRAM is passed to it untouched.

  -n, --ranks N   The number of ranks
      --no-bind   Let ranks run on any core, even if there are enough for one each
  -h, --help      Print this help
  -V, --version   Print the version

The exit code is that of the first rank to fail, or 128 plus the signal that ended it.
If all ranks are blocked for good, their calls are printed and the exit code is 1.";

pub(crate) struct Options {
    pub(crate) ranks: usize,
    pub(crate) binds: bool,
    pub(crate) program: OsString,
    pub(crate) arguments: Vec<OsString>,
}

pub(crate) enum Action {
    Run(Options),
    Print(String),
}

impl Options {
    pub(crate) fn parse() -> Result<Action, lexopt::Error> {
        let (mut parser, mut ranks, mut binds) = (lexopt::Parser::from_env(), None, true);
        loop {
            match parser.next()?.ok_or("no program is named")? {
                Short('n') | Long("ranks") => ranks = Some(count(&parser.value()?.string()?)?),
                Long("no-bind") => binds = false,
                Short('h') | Long("help") => {
                    return Ok(Action::Print(format!("{USAGE}\n\n{HELP}\n")));
                }
                Short('V') | Long("version") => {
                    return Ok(Action::Print(format!(
                        "tagwire-run {}\n",
                        env!("CARGO_PKG_VERSION")
                    )));
                }
                Value(program) => {
                    let ranks = ranks.ok_or("give the number of ranks before the program")?;
                    let arguments = parser.raw_args()?.collect();
                    return Ok(Action::Run(Self { ranks, binds, program, arguments }));
                }
                other => return Err(other.unexpected()),
            }
        }
    }
}

fn count(text: &str) -> Result<usize, String> {
    let wrong = |_| format!("the number of ranks must be 1 or more, not {text:?}");
    text.trim().parse().map(NonZeroUsize::get).map_err(wrong)
}
