//! The tests in `programs/`, which are written in C against our header.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use tagwire::{MemoryType, memory};
use tagwire_tests::{Case, Link};

use crate::tools::{compiler, has, library, run, source};

/// A case for each `TEST(name)` of each file, and each link.
pub(crate) fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for file in files("c") {
        let (suite, text) =
            (file.file_stem().unwrap().display(), fs::read_to_string(&file).unwrap());
        for name in text.lines().filter_map(|line| line.strip_prefix("TEST(")?.strip_suffix(") {"))
        {
            let test = name.to_owned();
            let mut case = Case::new(format!("{suite}::{name}"), move |_| play(&test));
            case = case.needs("cc", || has("cc"));
            if name.starts_with("cuda") {
                case = case.needs("cuda", || memory::availability(MemoryType::Cuda).is_ok());
            }
            let is_on_all = file.ends_with("absence.c");
            cases.extend(case.over(if is_on_all {
                &Link::APART
            } else {
                &[Link::ShmCma, Link::Tcp]
            }));
        }
    }
    cases
}

/// The files of the test program that end in `extension`.
pub(crate) fn files(extension: &str) -> Vec<PathBuf> {
    let files = fs::read_dir(source("tests/c/programs")).unwrap().map(|file| file.unwrap().path());
    let mut files: Vec<_> = files.filter(|file| file.extension().unwrap() == extension).collect();
    files.sort();
    files
}

fn play(name: &str) {
    let mut preload = library().into_os_string();
    if name.contains("rocm_simulated") {
        preload.extend([":".as_ref(), tagwire_hip_double::path().as_os_str()]);
    }
    assert_eq!(run(Command::new(program()).arg(name).env("LD_PRELOAD", preload)), "");
}

/// Builds the program, unless an earlier case has built it from the same sources.
fn program() -> PathBuf {
    let mut hasher = DefaultHasher::new();
    let inputs = [files("c"), files("h"), vec![source("bindings/c/include/ucp/api/ucp.h")]];
    inputs.iter().flatten().for_each(|file| fs::read(file).unwrap().hash(&mut hasher));
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let program = folder.join(format!("c-tests-{:x}", hasher.finish()));
    if !program.exists() {
        let scratch = tempfile::tempdir_in(folder).unwrap();
        let built = scratch.path().join("program");
        let mut command = compiler();
        command.arg("-I").arg(source("bindings/c/include")).args(files("c")).arg(library());
        run(command.args(["-pthread", "-ldl", "-o"]).arg(&built));
        fs::rename(built, &program).unwrap();
    }
    program
}
