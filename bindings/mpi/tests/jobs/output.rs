//! What `tagwire-run` does with the ranks' output. Its timing is tested beside its code.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::FromRawFd;
use std::process::Stdio;
use std::ptr::{null, null_mut};

use libtest_mimic::Trial;

use crate::harness::{Ending, Job, Role};
use crate::launcher::{cases, script, sorted_lines};

pub(crate) const ROLES: &[Role] = &[("is_a_terminal", is_a_terminal)];

pub(crate) fn trials() -> Vec<Trial> {
    cases![
        "output":
        lines_stay_whole,
        lines_are_labelled,
        bars_and_prompts_are_shown_while_the_rank_runs,
        a_lone_writers_bytes_pass_unchanged,
        rank_0_sees_the_terminal,
        lost_output_is_a_failure,
        a_reader_that_has_gone_is_named
    ]
}

fn lines_stay_whole() {
    let text = r#"for line in 1 2 3 4 5 6 7 8; do
        for piece in 1 2 3; do printf "%030000d" 0 | tr 0 $PMI_RANK; done; echo
    done; printf end; echo error >&2"#;
    let ending = Job::launcher(4).args(["--whole-lines", "sh", "-c", text]).finish();
    let mut expected: Vec<_> = (0..32).map(|it| (it / 8).to_string().repeat(90_000)).collect();
    expected.extend(["end"; 4].map(String::from));
    assert!(sorted_lines(&ending) == expected);
    assert_eq!(ending.errors, "error\n".repeat(4));
}

fn lines_are_labelled() {
    let text = r#"printf 'a\n\nb'; echo error >&2"#;
    let ending = Job::launcher(2).args(["--label", "sh", "-c", text]).finish();
    assert_eq!(sorted_lines(&ending), ["[0] ", "[0] a", "[0] b", "[1] ", "[1] a", "[1] b"]);
    assert!(["[0] error\n", "[1] error\n"].iter().all(|it| ending.errors.contains(it)));
}

/// The rank goes on only once we have seen its text.
fn bars_and_prompts_are_shown_while_the_rank_runs() {
    let text = r#"[ $PMI_RANK = 0 ] || exit 0
        for text; do printf "$text"; timeout 60 head -n 1 >/dev/null || exit; done"#;
    let pieces = ["name? ", "\r10%%", "\r20%%", ".", "\n"];
    let mut job = script(2, text).args(["sh"]).args(pieces);
    job.0.stdin(Stdio::piped());
    let mut child = job.start();
    for piece in pieces.map(|it| it.replace("%%", "%")) {
        let mut shown = vec![0; piece.len()];
        child.stdout.as_mut().unwrap().read_exact(&mut shown).unwrap();
        assert_eq!(shown, piece.as_bytes());
        child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }
    Ending::of(child).assert_success();
}

fn a_lone_writers_bytes_pass_unchanged() {
    let job = script(3, r#"[ $PMI_RANK != 1 ] || cat "$0""#).args([crate::harness::tagwire_run()]);
    let output = job.start().wait_with_output().unwrap();
    assert!(output.stdout == std::fs::read(crate::harness::tagwire_run()).unwrap());
}

fn rank_0_sees_the_terminal() {
    Job::alone("is_a_terminal").finish().assert_success();
}

/// It has a process of its own, as other cases' jobs would inherit these descriptors.
fn is_a_terminal() {
    let text = "if [ -t 1 ] && [ -t 2 ]; then stty size <&2; else echo $PMI_RANK has a pipe; fi";
    let on_a_terminal = |options: &[&str]| {
        let size = libc::winsize { ws_row: 31, ws_col: 97, ws_xpixel: 0, ws_ypixel: 0 };
        let (mut ours, mut theirs, mut shown) = (0, 0, Vec::new());
        // SAFETY: it reads the size, and gives two new descriptors.
        let [mut ours, theirs] = unsafe {
            assert_eq!(libc::openpty(&mut ours, &mut theirs, null_mut(), null(), &size), 0);
            [ours, theirs].map(|it| File::from_raw_fd(it))
        };
        let mut job = Job::launcher(2).args(options).args(["sh", "-c", text]);
        job.0.stdout(theirs.try_clone().unwrap()).stderr(theirs.try_clone().unwrap());
        job.finish().assert_success();
        // This marks the end of the job's output.
        (&theirs).write_all(b"$").unwrap();
        while shown.last() != Some(&b'$') {
            let mut byte = [0];
            ours.read_exact(&mut byte).unwrap();
            shown.extend(byte);
        }
        let mut lines: Vec<_> =
            String::from_utf8(shown).unwrap().split("\r\n").map(String::from).collect();
        lines.sort();
        lines
    };
    assert_eq!(on_a_terminal(&[]), ["$", "1 has a pipe", "31 97"]);
    assert_eq!(on_a_terminal(&["-l"]), ["$", "[0] 0 has a pipe", "[1] 1 has a pipe"]);
}

fn lost_output_is_a_failure() {
    let mut job = script(1, "echo result");
    job.0.stdout(File::create("/dev/full").unwrap());
    job.finish().assert_failed(125, "No space left");
}

fn a_reader_that_has_gone_is_named() {
    let mut child = Job::launcher(1).args(["yes"]).start();
    drop(child.stdout.take());
    Ending::of(child).assert_failed(141, "(SIGPIPE); its output has no reader");
}
