//! The rules of `.gitignore`, `.git/info/exclude` and `.stadoignore` files.

use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder, Glob};

use crate::error::{ContentError, Result, reading};
use crate::git::Repository;

pub(super) const GITIGNORE: &str = ".gitignore";
pub(super) const STADOIGNORE: &str = ".stadoignore";
/// A name that only a rule such as `*` matches.
const ANY_NAME: &str = "\u{1}\u{1}\u{1}";

/// The rule files that apply in a folder. A later one wins.
#[derive(Clone, Default)]
pub(super) struct Rules(Vec<Rc<RuleFile>>);

#[derive(Clone)]
struct RuleFile {
    path: PathBuf,
    lines: Vec<String>,
    matcher: Gitignore,
}

/// Git's view of a folder.
#[derive(Clone, Default)]
pub(super) struct GitRules {
    pub rules: Rules,
    pub repository: Option<Rc<Repository>>,
    /// The folder is ignored, and was entered only for the files that git tracks in it.
    pub tracked_only: bool,
}

impl RuleFile {
    fn new(path: PathBuf, lines: Vec<String>, base: &Path) -> Self {
        let mut builder = GitignoreBuilder::new(base);
        for line in &lines {
            // A pattern that does not parse matches nothing, as in git.
            let _ = builder.add_line(Some(path.clone()), line);
        }
        Self { path, lines, matcher: builder.build().unwrap_or_else(|_| Gitignore::empty()) }
    }
}

impl Rules {
    /// Adds the rules in `file`, if it exists. They are relative to the folder `base`.
    pub fn add(&mut self, file: PathBuf, base: &Path) {
        if file.is_file()
            && let Ok(bytes) = fs::read(&file)
        {
            let text = String::from_utf8_lossy(&bytes);
            let lines = text.trim_start_matches('\u{feff}').lines().map(str::to_owned).collect();
            self.0.push(Rc::new(RuleFile::new(file, lines, base)));
        }
    }

    pub fn matched(&self, path: &Path, is_folder: bool) -> Match<&Glob> {
        let mut matches = self.0.iter().rev().map(|file| file.matcher.matched(path, is_folder));
        matches.find(|found| !found.is_none()).unwrap_or(Match::None)
    }

    /// Removes the rules that ignore any name in `folder`, and describes one of them.
    pub fn remove_catch_all(&mut self, folder: &Path) -> Option<String> {
        let any_file = folder.join(ANY_NAME);
        let mut removed = None;
        for file in &mut self.0 {
            while let Match::Ignore(rule) = file.matcher.matched(&any_file, false) {
                let mut lines = file.lines.clone();
                lines.retain(|line| line.trim_end() != rule.original().trim_end());
                if lines.len() == file.lines.len() {
                    break;
                }
                removed = Some(describe(rule));
                *file = Rc::new(RuleFile::new(file.path.clone(), lines, file.matcher.path()));
            }
        }
        removed
    }
}

impl GitRules {
    /// The rules in `folder`, and whether a repository above ignores the folder itself.
    pub fn starting_at(folder: &Path) -> (Self, bool) {
        let mut git = Self::default();
        let mut is_ignored = false;
        if let Some(repository) = folder.ancestors().find_map(|root| Repository::open(root, folder))
        {
            let mut current = repository.root.clone();
            git.use_repository(repository);
            for part in folder.iter().skip(current.iter().count()) {
                git.rules.add(current.join(GITIGNORE), &current);
                current.push(part);
                is_ignored |= git.rules.matched(&current, true).is_ignore();
            }
        }
        git.rules.add(folder.join(GITIGNORE), folder);
        (git, is_ignored)
    }

    /// The rules in `folder`, which is a child of the current folder.
    pub fn enter(&self, folder: &Path, tracked_only: bool) -> Self {
        let mut git = Self { tracked_only, ..self.clone() };
        if let Some(repository) = Repository::open(folder, folder) {
            // A repository's rules stop at a submodule.
            if git.repository.is_some() {
                git = Self::default();
            }
            git.use_repository(repository);
        }
        git.rules.add(folder.join(GITIGNORE), folder);
        git
    }

    fn use_repository(&mut self, repository: Repository) {
        self.rules.add(repository.exclude_file(), &repository.root);
        self.repository = Some(Rc::new(repository));
    }
}

pub(super) fn describe(rule: &Glob) -> String {
    format!("`{}` in {}", rule.original(), rule.from().unwrap_or(Path::new("")).display())
}

/// Refuses unreadable rule files, since the files that they name would otherwise be sent to a
/// rented machine.
pub(super) fn check_rules_are_text(folder: &Path) -> Result<()> {
    for rules in [GITIGNORE, STADOIGNORE].map(|name| folder.join(name)) {
        if !rules.is_file() {
            continue;
        }
        match fs::read(&rules) {
            Ok(bytes) if str::from_utf8(&bytes).is_err() => {
                return Err(ContentError::RulesNotText(rules));
            }
            Err(error) if rules.exists() => return Err(reading(&rules)(error)),
            _ => {}
        }
    }
    Ok(())
}
