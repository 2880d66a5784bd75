//! A file on the web.

use reqwest::{Method, Response, StatusCode};
use url::Url;

use crate::error::Answer;
use crate::http::{self, Http, MAX_REDIRECTS};
use crate::{Listing, Problem, Result};

/// Finds the file's size and version without downloading it.
pub(crate) async fn list(http: &Http, url: &Url) -> Result<Listing> {
    if let Ok(head) = follow(http, Method::HEAD, url).await
        && head.status() == StatusCode::OK
        // Some servers give a length of zero to every HEAD.
        && let Some(bytes @ 1..) = http::content_length(&head)
    {
        return Ok(Listing::of_file(Some(bytes), version(&head)));
    }
    // Some servers have no HEAD, and a URL that is signed for GET refuses it.
    let get = follow(http, Method::GET, url).await?;
    let total = http::header(&get, "content-range").and_then(|range| range.rsplit_once('/'));
    let bytes = match get.status().as_u16() {
        200 => http::content_length(&get),
        206 => total.and_then(|(_, total)| total.parse().ok()),
        // Only an empty file has no first byte.
        416 => Some(0),
        404 | 410 => return Err(Problem::NotFound),
        401 | 403 => return Err(Problem::NeedsLogin(Answer::new(get.status(), ""))),
        _ => return Err(Problem::Rejected(Answer::new(get.status(), ""))),
    };
    let version = if get.status().is_success() { version(&get) } else { String::new() };
    Ok(Listing::of_file(bytes, version))
}

async fn follow(http: &Http, method: Method, url: &Url) -> Result<Response> {
    let mut url = url.clone();
    for _ in 0..=MAX_REDIRECTS {
        let mut request = http.request(method.clone(), url.as_str()).await?;
        if method == Method::GET {
            request = request.header("range", "bytes=0-0");
        }
        let response = http::send(request).await?;
        match http::redirect(&response)? {
            Some(next) => url = next,
            None => return Ok(response),
        }
    }
    Err(Problem::InvalidAnswer("too many redirects"))
}

/// An ETag without quotes is malformed, and `If-Match` with quotes might never match it.
fn version(response: &Response) -> String {
    let etag = http::header(response, "etag").filter(|etag| etag.starts_with('"'));
    etag.map(http::version_of).unwrap_or_default()
}
