//! `--discard` patterns, which are written as in a `.gitignore` file.

use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

#[derive(Debug, thiserror::Error)]
pub enum DiscardError {
    #[error("--discard takes {} patterns at most", Discard::MAX_PATTERNS)]
    TooMany,
    #[error("--discard needs a pattern of up to 1 KB, such as '*.tmp'")]
    BadLength,
    #[error("--discard: {0}; write it as in a .gitignore file")]
    BadPattern(ignore::Error),
}

#[derive(Clone)]
pub struct Discard(Gitignore);

impl Discard {
    pub const MAX_PATTERNS: usize = 100;
    const MAX_PATTERN_BYTES: usize = 1024;

    pub fn new(patterns: &[String]) -> Result<Self, DiscardError> {
        if patterns.len() > Self::MAX_PATTERNS {
            return Err(DiscardError::TooMany);
        }
        let mut builder = GitignoreBuilder::new(".");
        for pattern in patterns {
            if pattern.trim().is_empty() || pattern.len() > Self::MAX_PATTERN_BYTES {
                return Err(DiscardError::BadLength);
            }
            // People write `./data`, which matches nothing in a `.gitignore` file.
            let line = pattern.strip_prefix('.').filter(|rest| rest.starts_with('/'));
            builder.add_line(None, line.unwrap_or(pattern)).map_err(DiscardError::BadPattern)?;
        }
        builder.build().map(Self).map_err(DiscardError::BadPattern)
    }

    /// `path` is relative to the results.
    pub fn matches(&self, path: &Path, is_folder: bool) -> bool {
        path.is_relative() && self.0.matched_path_or_any_parents(path, is_folder).is_ignore()
    }
}

impl Default for Discard {
    fn default() -> Self {
        Self(Gitignore::empty())
    }
}
