//! The address of data outside Stado.

mod bucket;
mod error;
mod hugging_face;
mod path;
#[cfg(test)]
mod tests;
mod web;

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

pub use self::bucket::BucketUrl;
pub use self::error::{PathProblem, UrlProblem};
pub use self::hugging_face::{RepositoryKind, RepositoryUrl};
pub use self::path::RemotePath;
pub use self::web::is_loopback;
use crate::id::serialized_as_text;
use crate::{Service, SpecError};

/// An object or a folder in a bucket, a Hugging Face repository, or a file on the web.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct RemoteUrl(#[schemars(with = "String")] Location);

/// The parts of a [`RemoteUrl`].
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Location {
    Bucket(BucketUrl),
    HuggingFace(RepositoryUrl),
    Web(Box<Url>),
}

impl RemoteUrl {
    pub fn location(&self) -> &Location {
        &self.0
    }

    pub fn is_bucket(&self) -> bool {
        matches!(self.0, Location::Bucket(_))
    }

    /// The address of a file below this one, or this address if `relative` is empty. `relative` is
    /// not percent-encoded, and cannot lead out of the folder.
    pub fn join(&self, relative: &str) -> Result<Self, SpecError> {
        if relative.is_empty() {
            return Ok(self.clone());
        }
        let refuse = |problem| invalid(&format!("{}/{relative}", self.redacted()), problem);
        let mut location = self.0.clone();
        match &mut location {
            Location::Bucket(BucketUrl { path, .. })
            | Location::HuggingFace(RepositoryUrl { path, .. }) => {
                *path = path.join(relative).map_err(|problem| refuse(problem.into()))?;
            }
            Location::Web(_) => return Err(refuse(UrlProblem::NotFolder)),
        }
        Ok(Self(location))
    }

    /// The last part of the path, if that is safe as a file's name.
    pub fn file_name(&self) -> Option<String> {
        match &self.0 {
            Location::Bucket(BucketUrl { path, .. })
            | Location::HuggingFace(RepositoryUrl { path, .. }) => {
                path.segments().last().map(str::to_owned)
            }
            Location::Web(url) => web::file_name(url),
        }
    }

    /// The address for messages. A web address loses its query, which may be a secret.
    pub fn redacted(&self) -> String {
        match &self.0 {
            Location::Web(url) => url[..url::Position::AfterPath].to_owned(),
            _ => self.to_string(),
        }
    }
}

impl FromStr for RemoteUrl {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        let unknown = || SpecError::InvalidSource(text.to_owned());
        let (scheme, rest) = text.split_once("://").ok_or_else(unknown)?;
        let scheme = scheme.to_ascii_lowercase();
        let service = Service::ALL.into_iter().find(|service| service.scheme() == scheme);
        let location = match (service, scheme.as_str()) {
            (Some(service), _) => BucketUrl::parse(service, rest).map(Location::Bucket),
            (_, "hf") => RepositoryUrl::parse(rest).map(Location::HuggingFace),
            (_, "https" | "http") => web::parse(text).map(|url| Location::Web(Box::new(url))),
            _ => return Err(unknown()),
        };
        location.map(Self).map_err(|problem| invalid(text, problem))
    }
}

/// An error that quotes `text` without a password or a query.
fn invalid(text: &str, problem: UrlProblem) -> SpecError {
    let (scheme, rest) = text.split_once("://").unwrap_or_default();
    let rest = match rest.rsplit_once('@') {
        // A secret key may contain slashes, so the login can reach beyond the first one.
        Some((login, host)) if problem == UrlProblem::Login || login.contains(':') => {
            format!("***@{host}")
        }
        _ => rest.to_owned(),
    };
    let rest = rest.split('?').next().unwrap_or_default();
    SpecError::InvalidUrl { url: format!("{scheme}://{rest}"), problem }
}

impl fmt::Display for RemoteUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Location::Bucket(url) => url.fmt(f),
            Location::HuggingFace(url) => url.fmt(f),
            Location::Web(url) => url.fmt(f),
        }
    }
}

impl fmt::Debug for RemoteUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RemoteUrl").field(&self.redacted()).finish()
    }
}

serialized_as_text!(RemoteUrl);
