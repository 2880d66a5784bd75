//! `https://` addresses.

use percent_encoding::percent_decode_str;
use url::{Host, Url};

use super::{PathProblem, RemotePath, UrlProblem};

pub(super) fn parse(text: &str) -> Result<Url, UrlProblem> {
    // The parser would drop or resolve these, and so change the address without a word.
    if text.contains(char::is_control) {
        return Err(PathProblem::ControlCharacter.into());
    }
    let before_query = text.split(['?', '#']).next().unwrap_or(text);
    let is_parent = |segment| percent_decode_str(segment).eq(*b"..");
    if before_query.split(['/', '\\']).any(is_parent) {
        return Err(PathProblem::DotSegment.into());
    }
    let mut url = Url::parse(text).map_err(UrlProblem::Malformed)?;
    url.set_fragment(None);
    if !url.username().is_empty() || url.password().is_some() {
        Err(UrlProblem::Login)
    } else if url.scheme() == "http" && !is_loopback(&url) {
        Err(UrlProblem::PlainHttp)
    } else if url.path() == "/" && url.query().is_none() {
        Err(UrlProblem::NoFile)
    } else if is_hugging_face_page(&url) {
        Err(UrlProblem::HuggingFacePage)
    } else {
        Ok(url)
    }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

/// Such an address, copied from a browser, would give the job HTML in place of a model.
fn is_hugging_face_page(url: &Url) -> bool {
    let serves_file = |segment| matches!(segment, "resolve" | "raw" | "api");
    matches!(url.host_str(), Some("huggingface.co" | "hf.co"))
        && !url.path().split('/').any(serves_file)
}

pub(super) fn file_name(url: &Url) -> Option<String> {
    let name = percent_decode_str(url.path_segments()?.next_back()?).decode_utf8().ok()?;
    let is_safe = !name.is_empty() && !name.contains('/') && name.parse::<RemotePath>().is_ok();
    is_safe.then(|| name.into_owned())
}
