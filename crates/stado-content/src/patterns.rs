//! The patterns of `--discard` and `--include`, which are written as in a `.gitignore` file.

use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

const MAX_PATTERN_BYTES: usize = 1024;

/// Each variant starts with the flag.
#[derive(Debug, thiserror::Error)]
pub enum PatternError {
    #[error("{} takes {} patterns at most", .0, Discard::MAX_PATTERNS)]
    TooMany(&'static str),
    #[error("{0} needs a pattern of up to 1 KB, such as '*.tmp'")]
    BadLength(&'static str),
    #[error("{0}: {1}; write it as in a .gitignore file")]
    BadPattern(&'static str, ignore::Error),
}

/// The files that are left out of a job's results.
#[derive(Clone)]
pub struct Discard(Gitignore);

impl Discard {
    pub const MAX_PATTERNS: usize = 100;

    pub fn new(patterns: &[String]) -> Result<Self, PatternError> {
        compile("--discard", patterns).map(Self)
    }

    /// `path` is relative to the results.
    pub fn matches(&self, path: &Path, is_folder: bool) -> bool {
        matches(&self.0, path, is_folder)
    }
}

impl Default for Discard {
    fn default() -> Self {
        Self(Gitignore::empty())
    }
}

/// The files that are fetched. With no pattern, that is all of them.
#[derive(Clone, Default)]
pub struct Include(Option<Gitignore>, Vec<String>);

impl Include {
    pub fn new(patterns: &[String]) -> Result<Self, PatternError> {
        let compiled = (!patterns.is_empty()).then(|| compile("--include", patterns));
        Ok(Self(compiled.transpose()?, patterns.to_vec()))
    }

    pub fn patterns(&self) -> &[String] {
        &self.1
    }

    pub fn is_all(&self) -> bool {
        self.0.is_none()
    }

    pub fn matches(&self, path: &Path, is_folder: bool) -> bool {
        self.0.as_ref().is_none_or(|patterns| matches(patterns, path, is_folder))
    }
}

fn compile(flag: &'static str, patterns: &[String]) -> Result<Gitignore, PatternError> {
    if patterns.len() > Discard::MAX_PATTERNS {
        return Err(PatternError::TooMany(flag));
    }
    let bad_pattern = |error| PatternError::BadPattern(flag, error);
    let mut builder = GitignoreBuilder::new(".");
    for pattern in patterns {
        if pattern.trim().is_empty() || pattern.len() > MAX_PATTERN_BYTES {
            return Err(PatternError::BadLength(flag));
        }
        // People write `./data`, which matches nothing in a `.gitignore` file.
        let line = pattern.strip_prefix('.').filter(|rest| rest.starts_with('/'));
        builder.add_line(None, line.unwrap_or(pattern)).map_err(bad_pattern)?;
    }
    builder.build().map_err(bad_pattern)
}

fn matches(patterns: &Gitignore, path: &Path, is_folder: bool) -> bool {
    path.is_relative() && patterns.matched_path_or_any_parents(path, is_folder).is_ignore()
}
