//! A path in a bucket or a repository.

use std::fmt;
use std::str::FromStr;

use super::PathProblem;

/// A path that is safe as a relative path, and may be empty. It is literal: `%`, `+`, `?` and `#`
/// stand for themselves.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RemotePath {
    text: String,
    ends_with_slash: bool,
}

impl RemotePath {
    /// The path without a slash at either end.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Whether it can only be a folder. Any other path may name either a file or a folder.
    pub fn is_folder(&self) -> bool {
        self.ends_with_slash || self.text.is_empty()
    }

    /// What the key of each file below this path starts with.
    pub fn folder_prefix(&self) -> String {
        if self.text.is_empty() { String::new() } else { format!("{}/", self.text) }
    }

    pub fn segments(&self) -> impl Iterator<Item = &str> {
        self.text.split_terminator('/')
    }

    /// Whether `other` is this path or is below it, comparing whole segments.
    pub fn contains(&self, other: &Self) -> bool {
        other.folder_prefix().starts_with(&self.folder_prefix())
    }

    pub fn join(&self, relative: &str) -> Result<Self, PathProblem> {
        format!("{}{relative}", self.folder_prefix()).parse()
    }
}

impl FromStr for RemotePath {
    type Err = PathProblem;

    fn from_str(text: &str) -> Result<Self, PathProblem> {
        if text.contains(char::is_control) {
            return Err(PathProblem::ControlCharacter);
        }
        // Some services read a backslash as a slash.
        if text.split(['/', '\\']).any(|segment| matches!(segment, "." | "..")) {
            return Err(PathProblem::DotSegment);
        }
        if text.split_terminator('/').any(str::is_empty) {
            return Err(PathProblem::EmptySegment);
        }
        let trimmed = text.strip_suffix('/');
        Ok(Self { text: trimmed.unwrap_or(text).to_owned(), ends_with_slash: trimmed.is_some() })
    }
}

/// Shows the path as it ends a URL: with a slash first, unless it is empty.
impl fmt::Display for RemotePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.text.as_str(), self.ends_with_slash) {
            ("", _) => Ok(()),
            (text, true) => write!(f, "/{text}/"),
            (text, false) => write!(f, "/{text}"),
        }
    }
}
