//! Finding the pages and their code blocks.

use std::fs;
use std::path::Path;

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};

/// The root of the repository.
pub(crate) const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

#[derive(Clone)]
pub(crate) struct Block {
    /// The page's path from the root.
    pub(crate) page: String,
    pub(crate) line: usize,
    pub(crate) language: String,
    /// What follows the language on the opening fence.
    pub(crate) words: Vec<String>,
    pub(crate) code: String,
}

/// The blocks of every page.
pub(crate) fn all() -> Vec<Block> {
    pages().iter().flat_map(|(page, text)| parse(page, text)).collect()
}

/// The path and text of every page in the root and in `docs`.
pub(crate) fn pages() -> Vec<(String, String)> {
    let mut pages = Vec::new();
    for folder in ["", "docs"] {
        let entries = fs::read_dir(Path::new(ROOT).join(folder)).unwrap();
        pages.extend(entries.map(|entry| Path::new(folder).join(entry.unwrap().file_name())));
    }
    pages.retain(|page| page.extension().is_some_and(|extension| extension == "md"));
    pages.sort();
    let read = |page| fs::read_to_string(Path::new(ROOT).join(page)).unwrap();
    pages.iter().map(|page| (page.to_str().unwrap().into(), read(page))).collect()
}

pub(crate) fn parse(page: &str, text: &str) -> Vec<Block> {
    let (mut blocks, mut events) = (Vec::new(), Parser::new(text).into_offset_iter());
    while let Some((event, range)) = events.next() {
        let fence = match event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(fence))) => fence,
            Event::Start(Tag::CodeBlock(CodeBlockKind::Indented)) => "".into(),
            _ => continue,
        };
        let mut words = fence.split_whitespace().map(String::from);
        let mut code = String::new();
        while let Some((Event::Text(part), _)) = events.next() {
            code.push_str(&part);
        }
        blocks.push(Block {
            page: page.into(),
            line: text[..range.start].matches('\n').count() + 1,
            language: words.next().unwrap_or_default(),
            words: words.collect(),
            code,
        });
    }
    blocks
}
