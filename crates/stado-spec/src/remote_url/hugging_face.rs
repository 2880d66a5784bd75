//! `hf://` addresses, as the `huggingface_hub` library writes them.

use std::fmt;

use percent_encoding::percent_decode_str;

use super::{RemotePath, UrlProblem};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RepositoryUrl {
    pub kind: RepositoryKind,
    /// The owner and the name, with a slash between them.
    pub repository: String,
    /// A branch, a tag or a commit.
    pub revision: Option<String>,
    pub path: RemotePath,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RepositoryKind {
    Model,
    Dataset,
    Space,
}

impl RepositoryKind {
    const ALL: [Self; 3] = [Self::Model, Self::Dataset, Self::Space];

    pub fn plural(self) -> &'static str {
        match self {
            Self::Model => "models",
            Self::Dataset => "datasets",
            Self::Space => "spaces",
        }
    }

    /// What comes before a repository's name in an address.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Model => "",
            Self::Dataset => "datasets/",
            Self::Space => "spaces/",
        }
    }
}

impl RepositoryUrl {
    /// `text` is what follows the scheme.
    pub(super) fn parse(text: &str) -> Result<Self, UrlProblem> {
        let (first, rest) = split_segment(text);
        let (kind, text) = match RepositoryKind::ALL.into_iter().find(|it| it.plural() == first) {
            Some(kind) => (kind, rest),
            None if first == "buckets" => return Err(UrlProblem::HuggingFaceBucket),
            None if first.contains(':') && text.contains('@') => return Err(UrlProblem::Login),
            None => (RepositoryKind::Model, text),
        };
        let (owner, rest) = split_segment(text);
        let (name, rest) = rest.split_at(rest.find(['/', '@']).unwrap_or(rest.len()));
        // Such an owner is a misspelled kind, or would be read as a kind when it is parsed again.
        let is_kind =
            matches!(owner.trim_end_matches('s'), "model" | "dataset" | "space" | "bucket");
        if is_kind || !is_name(owner) || !is_name(name) {
            return Err(UrlProblem::NoRepository);
        }
        let (revision, path) = match rest.strip_prefix('@') {
            Some(rest) => split_revision(rest).map(|(revision, path)| (Some(revision), path))?,
            None => (None, rest.strip_prefix('/').unwrap_or(rest)),
        };
        Ok(Self { kind, repository: format!("{owner}/{name}"), revision, path: path.parse()? })
    }
}

fn split_segment(text: &str) -> (&str, &str) {
    text.split_once('/').unwrap_or((text, ""))
}

fn is_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    !name.is_empty() && name.chars().all(is_allowed) && !name.starts_with('.')
}

/// A slash in a revision is written `%2F`, except in `refs/pr/N` and `refs/convert/NAME`.
fn split_revision(text: &str) -> Result<(String, &str), UrlProblem> {
    let segments = if is_special_ref(text) { 3 } else { 1 };
    let end = text.match_indices('/').nth(segments - 1).map_or(text.len(), |(index, _)| index);
    let (revision, path) = text.split_at(end);
    let revision = percent_decode_str(revision).decode_utf8().map_err(|_| UrlProblem::Revision)?;
    if !revision.parse::<RemotePath>().is_ok_and(|revision| !revision.is_folder()) {
        return Err(UrlProblem::Revision);
    }
    Ok((revision.into_owned(), path.strip_prefix('/').unwrap_or(path)))
}

fn is_special_ref(text: &str) -> bool {
    text.starts_with("refs/pr/") || text.starts_with("refs/convert/")
}

impl fmt::Display for RepositoryUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "hf://{}{}", self.kind.prefix(), self.repository)?;
        if let Some(revision) = &self.revision {
            let escaped = revision.replace('%', "%25");
            match escaped.as_str() {
                special if is_special_ref(special) && special.split('/').count() == 3 => {
                    write!(f, "@{special}")?;
                }
                // Followed by a path, it could be read as a special ref.
                "refs" => f.write_str("@%72efs")?,
                other => write!(f, "@{}", other.replace('/', "%2F"))?,
            }
        }
        self.path.fmt(f)
    }
}
