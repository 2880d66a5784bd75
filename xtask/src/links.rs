//! Checks the relative links and `#anchors` in the repository's Markdown files.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use pulldown_cmark::{Event, LinkType, Options, Parser, Tag, TagEnd};

use crate::shell::{output, root};

/// Source text of generated pages. Its links are relative to `docs/`, and are checked there.
const TEMPLATES: [&str; 1] = ["crates/stado-config/src/reference.md"];

/// Prints each broken link in the Markdown files that git tracks, and fails if there is one.
pub fn check_all() -> Result<()> {
    let tracked = output(Command::new("git").current_dir(root()).args(["ls-files", "-z", "*.md"]))?;
    let mut broken = 0;
    for file in tracked.split_terminator('\0').filter(|file| !TEMPLATES.contains(file)) {
        for problem in broken_links(&root().join(file))? {
            eprintln!("{file}:{problem}");
            broken += 1;
        }
    }
    ensure!(broken == 0, "broken links: {broken}");
    Ok(())
}

/// Describes each broken link of one page as `LINE: TARGET: CAUSE`. URLs are not checked.
fn broken_links(page: &Path) -> Result<Vec<String>> {
    let text = read(page)?;
    let mut problems = Vec::new();
    for (event, range) in parse(&text).into_offset_iter() {
        let Event::Start(
            Tag::Link { link_type, dest_url: link, .. }
            | Tag::Image { link_type, dest_url: link, .. },
        ) = event
        else {
            continue;
        };
        let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
        if link_type == LinkType::Email || file.contains(':') {
            continue;
        }
        let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
        // GitHub shows a folder's README below its list of files.
        let headings_file = if target.is_dir() { target.join("README.md") } else { target.clone() };
        let has_headings = headings_file.extension().is_some_and(|extension| extension == "md");
        let cause = if !target.exists() {
            "no such file"
        } else if has_headings && !anchor.is_empty() && !anchors(&headings_file)?.contains(anchor) {
            "no such heading"
        } else {
            continue;
        };
        let line = text[..range.start].matches('\n').count() + 1;
        problems.push(format!("{line}: {link}: {cause}"));
    }
    Ok(problems)
}

/// The anchors that GitHub gives to a page's headings. Repeated headings get `-1`, `-2` and so on.
fn anchors(page: &Path) -> Result<HashSet<String>> {
    let mut anchors = HashSet::new();
    let mut heading = String::new();
    for event in parse(&read(page)?) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(text) | Event::Code(text) => heading.push_str(&text),
            Event::End(TagEnd::Heading(_)) => {
                let slug = slug(&heading);
                let mut anchor = slug.clone();
                let mut repeats = 0;
                while !anchors.insert(anchor) {
                    repeats += 1;
                    anchor = format!("{slug}-{repeats}");
                }
            }
            _ => {}
        }
    }
    Ok(anchors)
}

fn slug(heading: &str) -> String {
    let hyphenated = heading.to_lowercase().replace(' ', "-");
    hyphenated.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
}

fn parse(text: &str) -> Parser<'_> {
    Parser::new_ext(text, Options::ENABLE_TABLES)
}

fn read(page: &Path) -> Result<String> {
    fs::read_to_string(page).with_context(|| format!("cannot read {}", page.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks a page with this text, beside `guide/README.md`.
    fn check(text: &str) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        let guide = "# The `--gpu` flag\n## A job's log\n## A job's log\n```sh\n# comment\n```";
        fs::create_dir(folder.path().join("guide")).unwrap();
        fs::write(folder.path().join("guide/README.md"), guide).unwrap();
        fs::write(folder.path().join("page.md"), text).unwrap();
        broken_links(&folder.path().join("page.md")).unwrap()
    }

    #[test]
    fn valid_links_urls_and_code_pass() {
        let problems = check(
            "# Top\n[a](#top) [b](guide/README.md#the---gpu-flag) [c](guide#a-jobs-log-1)\n\
             [d](https://example.com/x#y) <me@example.com> `[e](gone.md)`",
        );
        assert!(problems.is_empty(), "{problems:?}");
    }

    #[test]
    fn a_missing_file_is_reported() {
        assert_eq!(
            check("[a](gone.md)\n![b](guide/gone.png)"),
            ["1: gone.md: no such file", "2: guide/gone.png: no such file"]
        );
    }

    #[test]
    fn a_missing_anchor_is_reported() {
        assert_eq!(
            check("[a](#top)\n[b](guide/README.md#comment)"),
            ["1: #top: no such heading", "2: guide/README.md#comment: no such heading"]
        );
    }
}
