//! Requests about one repository. The token is sent to the hub's own origin and to no other.

use std::ops::Range;

use reqwest::{Method, Response};
use serde::de::DeserializeOwned;
use stado_core::credential::Credential;
use stado_model::{DataRole, RepositoryUrl};
use url::Url;

use crate::error::Answer;
use crate::http::{self, Http, MAX_REDIRECTS};
use crate::{Problem, Result};

/// The hub answers 401 both to a bad token and for a repository that it hides.
const BAD_TOKEN: &str = "Invalid credentials";

pub(crate) struct HubClient<'a> {
    pub http: &'a Http,
    pub hub: Url,
    pub url: &'a RepositoryUrl,
    pub token: Token,
}

pub(crate) enum Token {
    Stored(Credential),
    Missing,
    /// The user is not allowed to use it for this repository.
    Withheld,
}

pub(super) struct HubRequest {
    pub method: Method,
    pub url: Url,
    pub form: Option<String>,
    /// It is not empty.
    pub range: Option<Range<u64>>,
}

pub(super) enum Reply {
    Success(Response),
    /// A redirect to another origin, which is where large files are.
    Elsewhere(Url),
}

impl HubRequest {
    pub fn new(method: Method, url: Url) -> Self {
        Self { method, url, form: None, range: None }
    }
}

impl HubClient<'_> {
    /// The repository's URL in the API, followed by `segments`, which are percent-encoded here.
    pub(super) fn api_url<'s>(&'s self, segments: impl IntoIterator<Item = &'s str>) -> Url {
        let repository = self.url.repository.split('/');
        self.hub_url(["api", self.url.kind.plural()].into_iter().chain(repository).chain(segments))
    }

    pub(super) fn file_url(&self, commit: &str, path: &str) -> Url {
        let repository = format!("{}{}", self.url.kind.prefix(), self.url.repository);
        self.hub_url(repository.split('/').chain(["resolve", commit]).chain(path.split('/')))
    }

    fn hub_url<'s>(&self, segments: impl Iterator<Item = &'s str>) -> Url {
        let mut url = self.hub.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        url
    }

    /// Follows redirects for as long as they stay at the request's origin, as for a renamed repository.
    pub(super) async fn send(&self, request: &HubRequest) -> Result<Reply> {
        let mut url = request.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let mut builder = self.http.request(request.method.clone(), url.as_str()).await?;
            let is_hub = url.origin() == self.hub.origin();
            if let (Token::Stored(token), true) = (&self.token, is_hub) {
                builder = builder.bearer_auth(token.expose("token"));
            }
            if let Some(form) = &request.form {
                builder = builder.header("content-type", "application/x-www-form-urlencoded");
                builder = builder.body(form.clone());
            }
            if let Some(Range { start, end }) = request.range {
                builder = builder.header("range", format!("bytes={start}-{}", end - 1));
            }
            let response = http::send(builder).await?;
            match http::redirect(&response)? {
                Some(next) if next.origin() == url.origin() => url = next,
                Some(next) => return Ok(Reply::Elsewhere(next)),
                None if response.status().is_success() => return Ok(Reply::Success(response)),
                None if is_hub => return Err(self.classify(&response)),
                None => return Err(Problem::Rejected(Answer::new(response.status(), ""))),
            }
        }
        Err(Problem::InvalidAnswer("too many redirects"))
    }

    pub(super) async fn call(&self, request: &HubRequest) -> Result<Response> {
        match self.send(request).await? {
            Reply::Success(response) => Ok(response),
            Reply::Elsewhere(_) => Err(Problem::InvalidAnswer("a redirect to another hub")),
        }
    }

    fn classify(&self, response: &Response) -> Problem {
        let header = |name| http::header(response, name).unwrap_or_default();
        let answer = Answer::new(response.status(), header("x-error-code"));
        let origin = match (answer.status, answer.code.as_str(), &self.token) {
            (_, "RevisionNotFound", _) => return Problem::NoSuchRevision,
            (_, "EntryNotFound", _) => return Problem::NotFound,
            (401 | 403 | 404, _, Token::Missing) => return Problem::RepositoryNeedsToken,
            (401 | 403 | 404, _, Token::Withheld) => return Problem::RepositoryNotAllowed,
            (401 | 403 | 404, _, Token::Stored(token)) => token.origin().to_owned(),
            _ => return Problem::Rejected(answer),
        };
        if answer.code == "GatedRepo" {
            Problem::Gated(origin)
        } else if answer.status == 403 || header("x-error-message").starts_with(BAD_TOKEN) {
            Problem::KeyRefused { role: DataRole::HuggingFace, origin, answer }
        } else {
            Problem::NoSuchRepository(origin)
        }
    }
}

pub(super) async fn json<T: DeserializeOwned>(response: Response) -> Result<T> {
    let parsed = serde_json::from_slice(&http::body(response).await?);
    parsed.map_err(|_| Problem::InvalidAnswer("something other than the hub's JSON"))
}

pub(super) fn is_commit(revision: &str) -> bool {
    matches!(revision.len(), 40 | 64) && revision.chars().all(|c| c.is_ascii_hexdigit())
}
