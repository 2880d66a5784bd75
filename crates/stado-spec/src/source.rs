//! Where a job's data comes from, other than the submitter's disk.

use std::fmt;
use std::str::FromStr;

use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::id::serialized_as_text;
use crate::{Bundle, RemoteUrl, SpecError, Target};

/// Data that the coordinator looks up, written as on the command line.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub enum Source {
    Volume(VolumeName),
    /// The results of a job, or of a batch with a folder for each job of a sweep.
    Results(Target),
    Remote(RemoteUrl),
}

impl Source {
    /// Whether what a job writes under a mount of this source goes back to it.
    pub fn is_writable(&self) -> bool {
        match self {
            Self::Volume(_) => true,
            Self::Results(_) => false,
            Self::Remote(url) => url.is_bucket(),
        }
    }
}

impl FromStr for Source {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        match text.split_once(':') {
            Some(("volume", name)) => name.parse().map(Self::Volume),
            Some(("results", id)) => id.parse().map(Self::Results),
            _ => text.parse().map(Self::Remote),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Volume(name) => write!(f, "volume:{name}"),
            Self::Results(target) => write!(f, "results:{target}"),
            Self::Remote(url) => url.fmt(f),
        }
    }
}

/// A volume's name. It is safe in a path and in a URL.
#[derive(
    Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Display, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "String", into = "String")]
pub struct VolumeName(String);

impl FromStr for VolumeName {
    type Err = SpecError;

    fn from_str(name: &str) -> Result<Self, SpecError> {
        let is_valid = is_plain_name(name);
        is_valid.then(|| Self(name.to_owned())).ok_or(SpecError::InvalidVolumeName(name.to_owned()))
    }
}

/// Whether `name` needs no quoting in a file name, a URL or a shell script.
pub fn is_plain_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    (1..=100).contains(&name.len()) && name.chars().all(is_plain) && !name.starts_with(['.', '-'])
}

/// Data that a job finds at a path of its choice.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Mount {
    /// Relative to the working folder, or starting with `~/` or `/`. It has no `.` or `..`.
    pub path: String,
    /// None for a file or folder that the submitter uploaded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    /// The upload, or what the source held when the batch became ready to run. A job gets the
    /// latest content of a writable source instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<Bundle>,
}

serialized_as_text!(Source, VolumeName);
