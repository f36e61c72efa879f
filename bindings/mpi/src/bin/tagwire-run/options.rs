//! The command line.

use std::ffi::OsString;
use std::num::NonZeroUsize;

use lexopt::prelude::*;

pub(crate) const USAGE: &str = "Usage: tagwire-run -n N [OPTION...] PROGRAM [ARGUMENT...]";

const HELP: &str = "\
Starts N ranks of PROGRAM on this host. All that follows PROGRAM is passed to it untouched.

  -n, -np, --ranks N   The number of ranks
  -l, --label          Begin each line of output with its rank, as in `[3] `
      --whole-lines    Hold back progress bars and prompts until their line ends
  -k, --keep-going     Let the other ranks run on when one fails
      --no-bind        Let ranks run on any core, even if there are enough for one each
  -h, --help           Print this help
  -V, --version        Print the version

The exit code is that of the first rank to fail or abort, or 128 plus the signal that ended the job.
If all ranks are blocked for good, their calls are printed and the exit code is 1.";

#[derive(Default)]
pub(crate) struct Options {
    pub(crate) ranks: usize,
    pub(crate) labels: bool,
    pub(crate) whole_lines: bool,
    pub(crate) keeps_going: bool,
    pub(crate) is_unbound: bool,
    pub(crate) program: OsString,
    pub(crate) arguments: Vec<OsString>,
}

pub(crate) enum Action {
    Run(Options),
    Print(String),
}

impl Options {
    pub(crate) fn parse() -> Result<Action, lexopt::Error> {
        let (mut parser, mut options) = (lexopt::Parser::from_env(), Self::default());
        loop {
            match parser.next()?.ok_or("no program is named")? {
                Short('n') => options.ranks = count_after_n(&mut parser)?,
                Long("ranks" | "np") => options.ranks = count(&parser.value()?.string()?)?,
                Short('l') | Long("label") => options.labels = true,
                Long("whole-lines") => options.whole_lines = true,
                Short('k') | Long("keep-going") => options.keeps_going = true,
                Long("no-bind") => options.is_unbound = true,
                Short('h') | Long("help") => {
                    return Ok(Action::Print(format!("{USAGE}\n\n{HELP}\n")));
                }
                Short('V') | Long("version") => {
                    return Ok(Action::Print(format!(
                        "tagwire-run {}\n",
                        env!("CARGO_PKG_VERSION")
                    )));
                }
                Value(_) if options.ranks == 0 => {
                    return Err("give the number of ranks before the program".into());
                }
                Value(program) => {
                    let arguments = parser.raw_args()?.collect();
                    return Ok(Action::Run(Self { program, arguments, ..options }));
                }
                other => return Err(other.unexpected()),
            }
        }
    }
}

/// To the parser, `mpirun`'s `-np` is `-n` with a value that begins with `p`.
fn count_after_n(parser: &mut lexopt::Parser) -> Result<usize, lexopt::Error> {
    let attached = parser.optional_value().map(ValueExt::string).transpose()?.unwrap_or_default();
    Ok(match attached.strip_prefix('p').unwrap_or(&attached) {
        "" => count(&parser.value()?.string()?)?,
        text => count(text.strip_prefix('=').unwrap_or(text))?,
    })
}

fn count(text: &str) -> Result<usize, String> {
    let wrong = |_| format!("the number of ranks must be 1 or more, not {text:?}");
    text.trim().parse().map(NonZeroUsize::get).map_err(wrong)
}
