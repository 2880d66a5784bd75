//! The values of the options that name data or other jobs: `--input`, `--mount`, `--output-to`,
//! `--after` and `--after-any`.

use std::path::{Path, PathBuf};

use stado_content::InvalidInputName;
use stado_spec::{
    MountError, RemoteUrl, Source, SpecError, Target, check_stage_name, normalise_mount_path,
};

use crate::values::expand_home;

#[derive(Debug, thiserror::Error)]
pub enum DataError {
    #[error("write NAME=PATH or NAME=SOURCE, as in --input data=./images")]
    InputSyntax,
    #[error("write PATH=SOURCE, as in --mount data=volume:images")]
    MountSyntax,
    #[error("results can be copied only to a bucket; write s3://, gs:// or az:// and a folder")]
    NotABucket,
    #[error(transparent)]
    InputName(#[from] InvalidInputName),
    #[error(transparent)]
    MountPath(#[from] MountError),
    #[error(transparent)]
    Spec(#[from] SpecError),
}

type Result<T> = std::result::Result<T, DataError>;

/// Where an input or a mount comes from.
#[derive(Debug, Clone, PartialEq)]
pub enum Origin {
    /// A file or folder to upload.
    Path(PathBuf),
    Source(Source),
    /// The results of the stage with this name.
    Stage(String),
}

/// Data that the job reads under a name.
#[derive(Debug, Clone, PartialEq)]
pub struct Input {
    pub name: String,
    pub origin: Origin,
}

/// Data that the job finds at a path, which is normalised.
#[derive(Debug, Clone, PartialEq)]
pub struct Mount {
    pub path: String,
    pub origin: Origin,
}

/// What a batch waits for.
#[derive(Debug, Clone, PartialEq)]
pub enum After {
    Id(Target),
    Stage(String),
}

impl Origin {
    /// Makes a relative path start from `folder`.
    pub(crate) fn within(self, folder: &Path) -> Self {
        match self {
            Self::Path(path) => Self::Path(folder.join(path)),
            other => other,
        }
    }
}

pub fn input(text: &str) -> Result<Input> {
    let (name, source) = split(text).ok_or(DataError::InputSyntax)?;
    stado_content::check_input_name(name)?;
    Ok(Input { name: name.to_owned(), origin: origin(source)? })
}

pub fn mount(text: &str) -> Result<Mount> {
    let (path, source) = split(text).ok_or(DataError::MountSyntax)?;
    Ok(Mount { path: normalise_mount_path(path)?, origin: origin(source)? })
}

pub fn bucket(text: &str) -> Result<RemoteUrl> {
    if !is_url(text) {
        return Err(DataError::NotABucket);
    }
    Some(text.parse()?).filter(RemoteUrl::is_bucket).ok_or(DataError::NotABucket)
}

pub fn after(text: &str) -> Result<After> {
    if check_stage_name(text).is_ok() {
        return Ok(After::Stage(text.to_owned()));
    }
    Ok(After::Id(text.parse()?))
}

fn split(text: &str) -> Option<(&str, &str)> {
    text.split_once('=').filter(|(_, source)| !source.is_empty())
}

/// A path that looks like a source is written with `./` first.
fn origin(text: &str) -> Result<Origin> {
    if let Some(name) = text.strip_prefix("results:") {
        return Ok(match after(name)? {
            After::Id(target) => Origin::Source(Source::Results(target)),
            After::Stage(name) => Origin::Stage(name),
        });
    }
    if text.starts_with("volume:") || is_url(text) {
        return Ok(Origin::Source(text.parse()?));
    }
    Ok(Origin::Path(expand_home(text)))
}

/// Any scheme counts, so that a wrong one is not reported as a missing file.
fn is_url(text: &str) -> bool {
    let scheme = text.split_once("://").map(|(scheme, _)| scheme);
    scheme.is_some_and(|it| !it.is_empty() && it.chars().all(|c| c.is_ascii_alphanumeric()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_is_told_from_a_path_by_how_it_starts() {
        for text in ["volume:x", "results:b7.3", "s3://bucket/a=b", "https://example.com/x"] {
            let origin = Origin::Source(text.parse().unwrap());
            assert_eq!(input(&format!("a={text}")).unwrap().origin, origin);
        }
        for text in ["./volume:x", "./results:b7", "./s3://x", "a:b", "/data", "a=b"] {
            assert_eq!(mount(&format!("a={text}")).unwrap().origin, Origin::Path(text.into()));
        }
        assert_eq!(input("a=results:train").unwrap().origin, Origin::Stage("train".into()));
    }

    #[test]
    fn what_only_resembles_a_source_is_refused() {
        for text in
            ["a=ftp://x/y", "a=volume:", "a=volume:../x", "a=results:", "a=results:7.x", "a="]
        {
            assert!(input(text).is_err(), "{text}");
        }
        for text in ["out", "volume:x", "https://example.com/x", "hf://org/model"] {
            assert!(bucket(text).is_err(), "{text}");
        }
        assert!(bucket("s3://bucket/results").is_ok());
    }
}
