//! `s3://`, `gs://` and `az://` addresses.

use std::fmt;

use super::{RemotePath, UrlProblem};
use crate::Service;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BucketUrl {
    pub service: Service,
    pub bucket: String,
    pub path: RemotePath,
}

impl BucketUrl {
    /// `text` is what follows the scheme.
    pub(super) fn parse(service: Service, text: &str) -> Result<Self, UrlProblem> {
        let (bucket, path) = text.split_once('/').unwrap_or((text, ""));
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        if bucket.is_empty() {
            Err(UrlProblem::NoBucket)
        } else if bucket.contains('@') || (bucket.contains(':') && path.contains('@')) {
            Err(UrlProblem::Login)
        } else if !bucket.chars().all(is_allowed) || bucket.starts_with(['-', '_', '.']) {
            Err(UrlProblem::BucketName)
        } else {
            Ok(Self { service, bucket: bucket.to_owned(), path: path.parse()? })
        }
    }
}

impl fmt::Display for BucketUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", self.service.scheme(), self.bucket, self.path)
    }
}
