//! The requests by which an agent reaches buckets, repositories and the web without a key.
//!
//! These routes are below [`AGENT_PATH`](crate::content::AGENT_PATH). Each response is an [`Answer`].
//!
//! ```text
//! POST given/{sha256}/urls                        [path] -> [FileAccess]
//! POST given/{sha256}/relay                       RelayRequest -> the bytes, in Base64
//! POST attempts/{attempt}/{target}/bucket/open    -> OpenedMount, for a mount
//! POST attempts/{attempt}/outputs/bucket/stored   StoredResultsRequest -> a Bundle, or null
//! POST attempts/{attempt}/{target}/bucket/begin   [NewObject] -> [Answer<Upload>]
//! POST attempts/{attempt}/{target}/bucket/part    PartRequest -> SignedRequest
//! POST attempts/{attempt}/{target}/bucket/finish  FinishRequest -> the object's ETag, or ""
//! POST attempts/{attempt}/{target}/bucket/delete  [path]
//! ```
//!
//! The bucket of the target `outputs` is that of `--output-to`. A path is relative to its folder.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use stado_core::text::sha256_hex;
use stado_model::{MultipartUpload, RemoteUrl, SignedRequest};

/// The most files that one request names.
pub const MAX_FILES: usize = 64;
pub const MAX_RELAY_BYTES: u64 = 2 << 20;

/// A failure of the source is not an HTTP error, since an agent waits those out without a limit.
pub type Answer<T> = Result<T, RemoteFailure>;

#[derive(Debug, Clone, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct RemoteFailure {
    pub message: String,
    /// Whether the same request may succeed later.
    pub is_outage: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileAccess {
    Direct(SignedRequest),
    /// Only the coordinator can read the file.
    Relay,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RelayRequest {
    pub path: String,
    /// It is cut off at [`MAX_RELAY_BYTES`].
    pub range: Range<u64>,
}

/// Asks for the part of a job's results that is not the attempt's own outputs: its checkpoint, and
/// the outputs of the attempts that it resumed from.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StoredResultsRequest {
    /// Where the checkpoint belongs in the results, if it does.
    pub checkpoint_path: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NewObject {
    pub path: String,
    pub bytes: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Upload {
    Single(SignedRequest),
    Parts(MultipartUpload),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PartRequest {
    pub path: String,
    pub upload: MultipartUpload,
    pub index: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FinishRequest {
    pub path: String,
    pub upload: MultipartUpload,
    /// Those of the parts, in order.
    pub etags: Vec<String>,
}

/// The version of a remote file in a manifest. A machine keeps a file whose version is unchanged.
#[derive(Debug, Clone, PartialEq)]
pub struct Version {
    /// A hash of the source's address, since two servers may use the same ETag.
    source: String,
    /// The commit of a repository, or empty.
    pub revision: String,
    /// If it is empty, a change of the file cannot be noticed.
    pub etag: String,
}

impl Version {
    /// Without an ETag, the result equals no other version.
    pub fn new(source: &RemoteUrl, revision: &str, etag: &str) -> Self {
        let mut name = source.to_string();
        if etag.is_empty() {
            name += &format!(" {}", jiff::Timestamp::now().as_nanosecond());
        }
        let mut source = sha256_hex(name.as_bytes());
        source.truncate(32);
        Self { source, revision: revision.to_owned(), etag: etag.to_owned() }
    }

    pub fn parse(text: &str) -> Self {
        let mut parts = text.splitn(3, ':').map(str::to_owned);
        let mut next = || parts.next().unwrap_or_default();
        Self { source: next(), revision: next(), etag: next() }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.source, self.revision, self.etag)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_read_back_and_depends_on_its_source() {
        let version = |url: &str| Version::new(&url.parse().unwrap(), "", "a:b");
        let one = version("https://one.example/file");
        assert_eq!(Version::parse(&one.to_string()), one);
        assert_ne!(version("https://two.example/file"), one);
    }
}
