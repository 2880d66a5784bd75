//! Writes the body of a GET to a file, and remembers where the next request must continue.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use reqwest::header::{IF_RANGE, RANGE};
use reqwest::{Method, Response, StatusCode};
use stado_model::SignedRequest;
use tokio::time::timeout;

use super::http::{self, Http, STALL_TIMEOUT};
use super::retry::Failure;
use super::{RemoteError, blocking};
use crate::data::transfer::Progress;

const BUFFER_BYTES: usize = 512 << 10;

pub(super) struct Fetch {
    file: Arc<File>,
    /// The size that the file was listed with.
    file_bytes: Option<u64>,
    start: u64,
    /// None for the whole file.
    end: Option<u64>,
    position: u64,
    furthest: u64,
    /// Whether the URL gives only one version of the file.
    is_pinned: bool,
    /// The ETag of the last answer, by which a file that is not pinned can be continued.
    etag: Option<String>,
}

impl Fetch {
    pub fn new(
        file: Arc<File>,
        file_bytes: Option<u64>,
        range: Option<Range<u64>>,
        is_pinned: bool,
    ) -> Self {
        let start = range.as_ref().map_or(0, |range| range.start);
        let end = range.map(|range| range.end);
        Self {
            file,
            file_bytes,
            start,
            end,
            position: start,
            furthest: start,
            is_pinned,
            etag: None,
        }
    }

    /// It only grows, even if the download starts over.
    pub fn furthest(&self) -> u64 {
        self.furthest
    }

    /// Sends one request. Returns where the range or the file ended.
    pub async fn run(
        &mut self,
        http: &Http,
        url: &SignedRequest,
        progress: &Progress,
    ) -> Result<u64, Failure> {
        let mut request = http.request(Method::GET, url).await?;
        let continues = self.position > 0 && (self.is_pinned || self.etag.is_some());
        if continues || self.end.is_some() {
            let last = self.end.map(|end| (end - 1).to_string()).unwrap_or_default();
            request = request.header(RANGE, format!("bytes={}-{last}", self.position));
            if let Some(etag) = self.etag.as_ref().filter(|_| !self.is_pinned) {
                request = request.header(IF_RANGE, etag);
            }
        }
        let sent = timeout(STALL_TIMEOUT, request.send()).await.map_err(|_| http::stalled(url))?;
        let mut response = sent.map_err(|error| http::network_failure(url, error))?;
        let end = self.accept(url, &response).await?;
        let mut buffer = Vec::new();
        loop {
            let piece = match timeout(STALL_TIMEOUT, response.chunk()).await {
                Ok(piece) => piece.map_err(|error| http::network_failure(url, error)),
                Err(_) => Err(http::stalled(url)),
            };
            if let Ok(Some(piece)) = &piece {
                buffer.extend_from_slice(piece);
                if end.is_some_and(|end| self.position + buffer.len() as u64 > end) {
                    return Err(invalid(url, "more than the file has"));
                } else if buffer.len() < BUFFER_BYTES {
                    continue;
                }
            }
            buffer = self.write(buffer, progress).await?;
            match piece {
                Ok(Some(_)) => {}
                _ if end == Some(self.position) => return Ok(self.position),
                Ok(None) if end.is_none() => return Ok(self.position),
                Ok(None) => return Err(http::cut(url, "the answer ended early")),
                Err(failure) => return Err(failure),
            }
        }
    }

    /// Checks the head of the answer. Returns where the download is to end, if that is known.
    async fn accept(
        &mut self,
        url: &SignedRequest,
        response: &Response,
    ) -> Result<Option<u64>, Failure> {
        let changed = || Failure::Final(RemoteError::Changed(url.location().to_owned()).into());
        let total = match response.status() {
            StatusCode::OK if self.start > 0 => return Err(invalid(url, "the wrong range")),
            StatusCode::OK => {
                if std::mem::take(&mut self.position) > 0 {
                    let file = self.file.clone();
                    blocking(move || file.set_len(0)).await?;
                }
                self.end = None;
                let etag = http::header(response, "etag").filter(|etag| etag.starts_with('"'));
                self.etag = etag.map(str::to_owned);
                response.content_length()
            }
            StatusCode::PARTIAL_CONTENT => match content_range(response) {
                Some((first, total)) if first == self.position => total,
                _ => return Err(invalid(url, "the wrong range")),
            },
            StatusCode::PRECONDITION_FAILED | StatusCode::RANGE_NOT_SATISFIABLE => {
                return Err(changed());
            }
            _ => return Err(http::refusal(url, response)),
        };
        if total.zip(self.file_bytes).is_some_and(|(total, listed)| total != listed) {
            return Err(changed());
        }
        Ok(self.end.or(self.file_bytes).or(total))
    }

    /// Returns the buffer, emptied.
    async fn write(
        &mut self,
        mut buffer: Vec<u8>,
        progress: &Progress,
    ) -> Result<Vec<u8>, Failure> {
        if buffer.is_empty() {
            return Ok(buffer);
        }
        let (file, position, length) = (self.file.clone(), self.position, buffer.len() as u64);
        buffer = blocking(move || file.write_all_at(&buffer, position).map(|()| buffer)).await?;
        buffer.clear();
        self.position += length;
        let new_bytes = self.position.saturating_sub(self.furthest);
        self.furthest += new_bytes;
        if self.file_bytes.is_none() {
            progress.add_total(new_bytes);
        }
        progress.add_done(new_bytes);
        Ok(buffer)
    }
}

/// The first byte and the file's size, from a header such as `bytes 0-99/1000`.
fn content_range(response: &Response) -> Option<(u64, Option<u64>)> {
    let range = http::header(response, "content-range")?.strip_prefix("bytes ")?;
    let (first, rest) = range.split_once('-')?;
    Some((first.parse().ok()?, rest.split_once('/')?.1.parse().ok()))
}

fn invalid(url: &SignedRequest, what: &'static str) -> Failure {
    Failure::Final(RemoteError::InvalidAnswer { location: url.location().to_owned(), what }.into())
}
