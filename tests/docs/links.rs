//! Every link within the repository leads to a file, and to a heading if it names one.

use std::fs;
use std::path::Path;

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use tagwire_tests::{Case, Rank, cases};

use crate::blocks::{self, ROOT};

pub(crate) fn cases() -> Vec<Case> {
    cases![every_link_leads_somewhere, broken_links_are_noticed].into()
}

fn every_link_leads_somewhere(_: &Rank) {
    let pages = blocks::pages();
    let broken: Vec<_> = pages.iter().flat_map(|(page, text)| broken(page, text)).collect();
    assert!(broken.is_empty(), "{}", broken.join("\n"));
}

fn broken_links_are_noticed(_: &Rank) {
    let text = "[a](absent.md) [b](#absent) [c](../README.md#absent) [d](../README.md#tagwire)";
    assert_eq!(broken("docs/guide.md", text).len(), 3);
}

fn broken(page: &str, text: &str) -> Vec<String> {
    let targets = Parser::new_ext(text, Options::ENABLE_TABLES).filter_map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => Some(dest_url),
        _ => None,
    });
    let broken = targets.filter(|target| !target.contains("://") && !exists(page, target));
    broken.map(|target| format!("{page}: {target}")).collect()
}

fn exists(page: &str, target: &str) -> bool {
    let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
    let page = Path::new(ROOT).join(page);
    let path = if file.is_empty() { page } else { page.with_file_name(file) };
    if anchor.is_empty() {
        return path.exists();
    }
    fs::read_to_string(path).is_ok_and(|text| anchors(&text).iter().any(|it| it == anchor))
}

/// The anchor that GitHub gives each heading.
fn anchors(text: &str) -> Vec<String> {
    let (mut anchors, mut words) = (Vec::new(), String::new());
    for event in Parser::new(text) {
        match event {
            Event::Start(Tag::Heading { .. }) => words.clear(),
            Event::Text(part) | Event::Code(part) => words.push_str(&part),
            Event::End(TagEnd::Heading(_)) => {
                words.retain(|it| it.is_alphanumeric() || " -_".contains(it));
                anchors.push(words.to_lowercase().replace(' ', "-"));
            }
            _ => {}
        }
    }
    anchors
}
