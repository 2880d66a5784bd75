//! The location of the object store.

use std::fmt;
use std::path::PathBuf;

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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Service {
    S3,
    Gcs,
    Azure,
}

impl Service {
    pub const ALL: [Self; 3] = [Self::S3, Self::Gcs, Self::Azure];

    /// The service's name in `storage.backend`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::S3 => "s3",
            Self::Gcs => "gcs",
            Self::Azure => "azure",
        }
    }

    pub fn scheme(self) -> &'static str {
        match self {
            Self::S3 => "s3",
            Self::Gcs => "gs",
            Self::Azure => "az",
        }
    }

    /// The role of the service's credential in the credential store.
    pub fn role(self) -> String {
        format!("storage-{}", self.as_str())
    }

    /// The fields of that credential, the [required](Self::required_fields) ones first.
    pub fn fields(self) -> &'static [&'static str] {
        match self {
            Self::S3 => &["access_key_id", "secret_access_key", "session_token"],
            Self::Gcs => &["client_email", "private_key", "private_key_id"],
            Self::Azure => &["account", "access_key"],
        }
    }

    pub fn required_fields(self) -> &'static [&'static str] {
        if self == Self::S3 { &self.fields()[..2] } else { self.fields() }
    }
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
