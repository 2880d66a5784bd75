//! The location of the object store.

use std::fmt;
use std::path::PathBuf;

use crate::Service;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Storage {
    Folder(PathBuf),
    Bucket(Bucket),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Bucket {
    pub service: Service,
    /// An endpoint that replaces the cloud's default.
    pub endpoint: Option<String>,
    pub name: String,
    /// The prefix of every key, without a slash at either end. It may be empty.
    pub prefix: String,
    /// Only S3 uses a region.
    pub region: String,
}

impl Storage {
    pub fn folder(&self) -> Option<&PathBuf> {
        if let Self::Folder(path) = self { Some(path) } else { None }
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.endpoint {
            Some(endpoint) => write!(f, "{endpoint}/{}", self.name)?,
            None => write!(f, "{}://{}", self.service.scheme(), self.name)?,
        }
        if self.prefix.is_empty() { Ok(()) } else { write!(f, "/{}", self.prefix) }
    }
}
