//! Finds where a machine can get a file without the token, or reads it for the machine.

use std::ops::Range;

use bytes::Bytes;
use futures_util::{Stream, stream};
use reqwest::{Method, Response, StatusCode};
use stado_model::SignedRequest;
use url::Url;

use super::client::{HubRequest, Reply, is_commit};
use super::{HubClient, Token};
use crate::http::{self, MAX_REDIRECTS};
use crate::{Download, Problem, Result};

impl HubClient<'_> {
    pub async fn download(self, commit: Option<&str>, path: &str) -> Result<Download> {
        let request = HubRequest::new(Method::HEAD, self.pinned_url(commit, path)?);
        let direct = |url: &Url| {
            Download::Direct(SignedRequest { url: url.to_string(), headers: Default::default() })
        };
        let response = match self.send(&request).await? {
            Reply::Elsewhere(url) => return Ok(direct(&url)),
            Reply::Success(response) => response,
        };
        if !matches!(self.token, Token::Stored(_)) {
            return Ok(direct(response.url()));
        }
        // The hub serves this file itself, so a machine can get it only if anyone can.
        match (Self { token: Token::Missing, ..self }).send(&request).await {
            Ok(Reply::Success(response)) => Ok(direct(response.url())),
            _ => Ok(Download::Relay),
        }
    }

    /// `range` is not empty.
    pub async fn read(
        &self,
        commit: Option<&str>,
        path: &str,
        range: Range<u64>,
    ) -> Result<impl Stream<Item = Result<Bytes>> + use<>> {
        let mut request = HubRequest::new(Method::GET, self.pinned_url(commit, path)?);
        request.range = Some(range.clone());
        for _ in 0..=MAX_REDIRECTS {
            match self.send(&request).await? {
                Reply::Elsewhere(url) => request.url = url,
                Reply::Success(response) => {
                    let position = first_byte(&response).filter(|first| *first <= range.start);
                    let position = position.ok_or(Problem::InvalidAnswer("the wrong range"))?;
                    let body = RangeBody { response, position, range };
                    return Ok(stream::try_unfold(body, RangeBody::next));
                }
            }
        }
        Err(Problem::InvalidAnswer("too many redirects"))
    }

    /// A branch could move between two files, so only a commit will do.
    fn pinned_url(&self, commit: Option<&str>, path: &str) -> Result<Url> {
        let commit = commit.filter(|commit| is_commit(commit));
        Ok(self.file_url(
            commit.ok_or(Problem::InvalidRequest("it needs the listing's commit"))?,
            path,
        ))
    }
}

/// Where in the file the body starts. A server may ignore `Range`, and send all of it.
fn first_byte(response: &Response) -> Option<u64> {
    if response.status() != StatusCode::PARTIAL_CONTENT {
        return Some(0);
    }
    let range = http::header(response, "content-range")?.strip_prefix("bytes ")?;
    range.split_once('-')?.0.parse().ok()
}

/// The part of a body that is within `range`.
struct RangeBody {
    response: Response,
    /// Where in the file the next chunk starts.
    position: u64,
    range: Range<u64>,
}

impl RangeBody {
    async fn next(mut self) -> Result<Option<(Bytes, Self)>> {
        while self.position < self.range.end {
            let chunk = self.response.chunk().await?.ok_or(Problem::Truncated)?;
            let length = chunk.len() as u64;
            let start = self.range.start.saturating_sub(self.position).min(length);
            let end = (self.range.end - self.position).min(length);
            self.position = self.position.saturating_add(length);
            if start < end {
                return Ok(Some((chunk.slice(start as usize..end as usize), self)));
            }
        }
        Ok(None)
    }
}
