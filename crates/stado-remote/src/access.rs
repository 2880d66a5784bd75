//! Who may use which address. Nothing here makes a request.

use stado_config::DataSettings;
use stado_model::{Bucket, BucketUrl, Location, RemoteUrl, RepositoryUrl, Service};

use crate::bucket::data_endpoint;
use crate::{Problem, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    /// This includes deleting.
    Write,
}

impl Access {
    pub(crate) fn verb(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write to",
        }
    }

    pub(crate) fn setting(self) -> &'static str {
        match self {
            Self::Read => "data.allow_read",
            Self::Write => "data.allow_write",
        }
    }
}

pub(crate) struct Rules {
    pub settings: DataSettings,
    /// Stado's own store, if that is a bucket.
    pub store: Option<Bucket>,
}

impl Rules {
    pub fn check(&self, url: &RemoteUrl, user: Option<&str>, access: Access) -> Result<()> {
        let url = match (url.location(), access) {
            (Location::Bucket(url), _) => url,
            (_, Access::Read) => return Ok(()),
            (_, Access::Write) => return Err(Problem::ReadOnly),
        };
        let allowed = match access {
            Access::Read => &self.settings.allow_read,
            Access::Write => &self.settings.allow_write,
        };
        let covers = |entry: &RemoteUrl| match entry.location() {
            Location::Bucket(entry) => {
                (entry.service, &entry.bucket) == (url.service, &url.bucket)
                    && entry.path.contains(&url.path)
            }
            _ => false,
        };
        match (user, access) {
            (None, Access::Read) => Ok(()),
            (Some(user), _) if !allowed.iter().any(covers) => {
                Err(Problem::NotAllowed { user: user.to_owned(), access })
            }
            _ if self.overlaps_store(url) => Err(Problem::OwnStore),
            _ => Ok(()),
        }
    }

    /// Whether requests for `user` carry the Hugging Face token.
    pub fn may_use_token(&self, url: &RepositoryUrl, user: Option<&str>) -> bool {
        let covers = |entry: &RemoteUrl| match entry.location() {
            Location::HuggingFace(entry) => {
                entry.kind == url.kind
                    && entry.repository.eq_ignore_ascii_case(&url.repository)
                    && (entry.revision.is_none() || entry.revision == url.revision)
                    && entry.path.contains(&url.path)
            }
            _ => false,
        };
        user.is_none() || self.settings.allow_read.iter().any(covers)
    }

    /// Whether `url` is in the store's folder, or contains it. Two endpoints can be one server,
    /// so a bucket of the same name at the same kind of service counts as the store's.
    fn overlaps_store(&self, url: &BucketUrl) -> bool {
        let Some(store) = &self.store else { return false };
        let is_same_server = || {
            let google = |service| (service == Service::Gcs).then(|| GOOGLE.to_owned());
            let endpoint = data_endpoint(&self.settings, url.service).or(google(url.service));
            endpoint.is_some() && endpoint == store.endpoint.clone().or(google(store.service))
        };
        let mut pairs = loose_segments(url.path.as_str()).zip(loose_segments(&store.prefix));
        url.bucket.eq_ignore_ascii_case(&store.name)
            && (url.service == store.service || is_same_server())
            && pairs.all(|(one, other)| one.eq_ignore_ascii_case(other))
    }
}

/// Google also serves the S3 API here.
const GOOGLE: &str = "https://storage.googleapis.com";

/// The segments as the most lenient service reads them: a backslash separates too, and a segment
/// loses the dots at its end.
fn loose_segments(path: &str) -> impl Iterator<Item = &str> {
    let segments = path.split(['/', '\\']).map(|segment| segment.trim_end_matches('.'));
    segments.filter(|segment| !segment.is_empty())
}
