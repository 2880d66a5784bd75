//! What an agent reports about the files that a job wrote.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ResultSummary {
    /// Files and folders that the job wrote and that were not returned, largest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_behind: Vec<LeftBehind>,
    /// How many more were left behind than are listed.
    pub more_left_behind: u64,
    /// The largest files and folders of the results. It is empty unless they are large.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub largest: Vec<PathSize>,
    /// The folder of the results that the job's stored checkpoint belongs in. It is absent if the
    /// job has no checkpoint, or if the outputs already contain those files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint_path: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl ResultSummary {
    /// The most entries in each list.
    pub const MAX_LISTED: usize = 20;
    /// Results of this size get a note that lists their largest paths.
    pub const LARGE_BYTES: u64 = 64 << 20;

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LeftBehind {
    /// The path within the results. A folder ends with a slash.
    pub path: String,
    pub bytes: u64,
    pub reason: String,
    /// Whether it matches a `--discard` pattern.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_discarded: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PathSize {
    /// The path within the results. A folder ends with a slash.
    pub path: String,
    pub bytes: u64,
}
