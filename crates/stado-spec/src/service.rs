//! The services that keep buckets.

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
