//! A case for each shell block.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tagwire::{MemoryType, memory::availability};
use tagwire_tests::Case;

use crate::blocks::{self, Block, ROOT};

/// Marks a block that the later ones of its page build on.
const SETUP: &str = "setup";

/// A word for a fence and for `TAGWIRE_TEST_REQUIRE`, and whether the machine has what it names.
type Need = (&'static str, fn() -> bool);

const NEEDS: [Need; 6] = [
    ("cc", || succeeds("cc --version") && succeeds("pkg-config --version")),
    ("cuda", || availability(MemoryType::Cuda).is_ok()),
    ("mpich", || clients().join("mpich/bin/mpicc").exists()),
    ("openmpi", || clients().join("openmpi/bin/mpicc").exists()),
    ("ucx", || clients().join("openmpi/lib/libucp.so.0").exists()),
    // Minutes of compiling, so it runs only where it is required.
    ("slow", || tagwire_tests::is_required("slow")),
];

/// Leaves a block only loopback, and ends all its processes with it. The block is root there, but
/// without the capability that would exempt it from Yama.
const UNSHARE: &str = "unshare --map-root-user --net --uts --pid --kill-child --mount-proc \
                       setpriv --bounding-set=-sys_ptrace";

pub(crate) fn cases() -> Vec<Case> {
    let blocks = blocks::all();
    let shell = blocks.iter().enumerate().filter(|(_, block)| block.language == "sh");
    shell.map(|(index, block)| case(block, &blocks[..index])).collect()
}

/// Whether `word` may follow `sh` on a fence.
pub(crate) fn knows(word: &str) -> bool {
    word == SETUP || NEEDS.iter().any(|need| need.0 == word) || given(word).exists()
}

fn case(block: &Block, earlier: &[Block]) -> Case {
    let above = || earlier.iter().filter(|other| other.page == block.page);
    let setups = above().filter(|other| other.words.iter().any(|word| word == SETUP));
    let steps: Vec<_> = setups.chain([block]).collect();
    let script: String = steps.iter().map(|step| script(step)).collect();
    let [rust, toml] = ["rust", "toml"].map(|language| {
        let nearest = above().rfind(|other| other.language == language);
        nearest.map(|nearest| nearest.code.clone()).unwrap_or_default()
    });

    let name = format!("shell_blocks::{}:{}", block.page, block.line);
    // The blocks share a target folder, and the first one fills it.
    let case = Case::new(name, move |_| run(&script, &rust, &toml)).may_print().alone();
    let case = case.watchdog(Duration::from_secs(1800));
    let case = case.needs("namespaces", || succeeds(&format!("{UNSHARE} ip link set lo up")));
    let case = case.needs("cargo", || succeeds("cargo --version"));
    let is_needed = |need: &Need| steps.iter().flat_map(|step| &step.words).any(|w| w == need.0);
    NEEDS.into_iter().filter(is_needed).fold(case, |case, need| case.needs(need.0, need.1))
}

/// The block, after the files that provide what its page's text takes as given.
fn script(block: &Block) -> String {
    let words = block.words.iter().filter(|word| given(word).exists());
    words.map(|word| format!(". \"$GIVEN/{word}\"\n")).collect::<String>() + &block.code
}

fn run(script: &str, rust: &str, toml: &str) {
    let mut command = command(UNSHARE);
    command.arg(Path::new(ROOT).join("tests/docs/sandbox/enter")).arg(script);
    command.env("SCRATCH", env!("CARGO_TARGET_TMPDIR")).env("CLIENTS", clients());
    let status = command.env("RUST_ABOVE", rust).env("TOML_ABOVE", toml).status().unwrap();
    assert!(status.success(), "the last command shown ended with {status}");
}

fn given(word: &str) -> PathBuf {
    Path::new(ROOT).join("tests/docs/given").join(word)
}

/// The folder that `tests/c/clients` fills.
fn clients() -> PathBuf {
    let folder = std::env::var_os("TAGWIRE_TEST_CLIENTS");
    folder.map_or_else(|| Path::new(ROOT).join("target/c-clients"), PathBuf::from)
}

fn succeeds(line: &str) -> bool {
    command(line).output().is_ok_and(|output| output.status.success())
}

fn command(line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command
}
