//! Runs the shell blocks of the README and the manual, and fails on a block that no test covers
//! or a link that leads nowhere.
//!
//! `lib.rs` has the Rust blocks. CONTRIBUTING.md says how to mark a block.

mod blocks;
mod coverage;
mod links;
mod shell;

fn main() {
    // `tests/bundle` takes this program to machines that do not have the pages.
    let has_pages = || std::path::Path::new(blocks::ROOT).exists();
    let mut cases = coverage::cases();
    cases.extend(links::cases());
    if has_pages() {
        cases.extend(shell::cases());
    }
    tagwire_tests::run(cases.into_iter().map(|case| case.needs("checkout", has_pages).ranks(1)));
}
