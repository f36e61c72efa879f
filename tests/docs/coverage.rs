//! No block escapes the tests.

use tagwire_tests::{Case, Rank, cases};

use crate::blocks::{self, Block};
use crate::shell;

pub(crate) fn cases() -> Vec<Case> {
    cases![every_block_is_tested, untested_blocks_are_noticed].into()
}

fn every_block_is_tested(_: &Rank) {
    let blocks = blocks::all();
    assert!(blocks.iter().any(|block| block.page == "README.md"));
    let complain = |(index, block): (usize, &Block)| {
        let gap = gap(block, &blocks[index + 1..])?;
        Some(format!("{}:{}: {gap}\n", block.page, block.line))
    };
    let complaints: String = blocks.iter().enumerate().filter_map(complain).collect();
    assert!(complaints.is_empty(), "{complaints}");
}

fn untested_blocks_are_noticed(_: &Rank) {
    for (page, text) in [
        ("README.md", "```toml\na = 1\n```"),
        ("README.md", "```toml\na = 1\n```\n```toml\nb = 1\n```\n```sh manifest\nls\n```"),
        ("README.md", "```\nls\n```"),
        ("README.md", "    ls"),
        ("README.md", "- In a list:\n  ~~~bash\n  ls\n  ~~~"),
        ("README.md", "```rust ignore\nf()\n```"),
        ("README.md", "```rust\n#[test]\nfn f() {}\n```"),
        ("README.md", "```sh misspelt\nls\n```"),
        ("README.md", "```sh\nfalse && ls\nls\n```"),
        ("docs/new.md", "```rust\nf()\n```"),
    ] {
        let blocks = blocks::parse(page, text);
        assert!(gap(&blocks[0], &blocks[1..]).is_some(), "{page}: {text}");
    }
}

/// Why a fault in this block could go unnoticed.
fn gap(block: &Block, later: &[Block]) -> Option<&'static str> {
    let is_listed = include_str!("lib.rs").contains(&format!("\"{}\"", block.page));
    match block.language.as_str() {
        "rust" if !is_listed => Some("add the page to tests/docs/lib.rs"),
        "rust" if block.words.iter().any(|word| word != "test_harness") => {
            Some("only `test_harness` may follow `rust`")
        }
        "rust" if block.code.contains("#[test]") && block.words.is_empty() => {
            Some("rustdoc drops a #[test] unless `test_harness` follows `rust`")
        }
        "sh" if !block.words.iter().all(|word| shell::knows(word)) => {
            Some("a word after `sh` is not in tests/docs/shell.rs")
        }
        "sh" if block.code.contains("&&") => Some("`set -e` overlooks a failure before `&&`"),
        "toml" if !is_built(block, later) => Some("no `sh manifest` block follows it"),
        "rust" | "sh" | "text" | "toml" => None,
        _ => Some("no test covers this language: use `rust`, `sh` or `text`, or add a test"),
    }
}

/// Whether a later shell block builds a crate with these dependencies.
fn is_built(toml: &Block, later: &[Block]) -> bool {
    let mut below = later.iter().take_while(|it| it.page == toml.page && it.language != "toml");
    below.any(|block| block.words.iter().any(|word| word == "manifest"))
}
