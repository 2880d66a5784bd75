//! Volumes, and the mounts through which jobs write to them.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BatchId, Bundle, VolumeName};

/// A named folder in the object store.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Volume {
    pub name: VolumeName,
    /// The user who created it. Null for the owner.
    pub user: Option<String>,
    #[schemars(with = "String")]
    pub created_at: Timestamp,
    /// The latest comes last. A volume that nothing has been saved to has none.
    pub versions: Vec<VolumeVersion>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct VolumeVersion {
    pub number: u64,
    /// Its manifest, and the size of its files.
    pub content: Bundle,
    pub files: u64,
    #[schemars(with = "String")]
    pub saved_at: Timestamp,
    /// Null for `stado volume put`.
    pub saved_by: Option<BatchId>,
}

impl Volume {
    pub const MAX_VERSIONS: usize = 5;
    /// Folders count too.
    pub const MAX_FILES: usize = 1_000_000;

    pub fn latest(&self) -> Option<&VolumeVersion> {
        self.versions.last()
    }

    /// A batch keeps only its last version, so that its frequent saves do not push out the state
    /// from before it.
    pub fn add_version(
        &mut self,
        content: Bundle,
        files: u64,
        saved_by: Option<BatchId>,
        saved_at: Timestamp,
    ) {
        if self.latest().is_some_and(|latest| latest.content == content) {
            return;
        }
        let number = self.latest().map_or(1, |latest| latest.number + 1);
        self.versions.retain(|version| saved_by.is_none() || version.saved_by != saved_by);
        self.versions.push(VolumeVersion { number, content, files, saved_at, saved_by });
        self.versions.drain(..self.versions.len().saturating_sub(Self::MAX_VERSIONS));
    }
}

/// The state of one writable mount of an attempt.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AttemptMount {
    /// What the attempt started with.
    pub given: Bundle,
    /// What it last saved, or else `given`. Its next save is compared with this.
    pub base: Bundle,
    /// The number of that save.
    pub saves: u32,
    /// For the attempt's report.
    pub warnings: Vec<String>,
}
