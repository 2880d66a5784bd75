//! The XML of S3, which Google shares, and of Azure.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use stado_model::Service;

use crate::{Problem, Result};

pub(super) const NOT_A_LISTING: Problem =
    Problem::InvalidAnswer("something other than a bucket's listing");

pub(super) struct Page {
    pub objects: Vec<Object>,
    pub next: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Object {
    pub key: String,
    pub size: u64,
    #[serde(default, rename = "ETag")]
    pub etag: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct S3Page {
    /// It is required, so that another document is not read as an empty listing.
    is_truncated: bool,
    #[serde(default)]
    next_continuation_token: String,
    #[serde(default)]
    contents: Vec<Object>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct AzurePage {
    blobs: Blobs,
    #[serde(default)]
    next_marker: String,
}

#[derive(Deserialize)]
struct Blobs {
    #[serde(default, rename = "Blob")]
    blobs: Vec<Blob>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Blob {
    name: String,
    properties: BlobProperties,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct BlobProperties {
    #[serde(rename = "Content-Length")]
    size: u64,
    #[serde(default)]
    etag: String,
    /// Only an account with a hierarchical namespace has it.
    #[serde(default)]
    resource_type: String,
}

pub(super) fn page(service: Service, body: &[u8]) -> Result<Page> {
    if service == Service::Azure {
        let page: AzurePage = parse(body).ok_or(NOT_A_LISTING)?;
        let blobs = page.blobs.blobs.into_iter();
        let files = blobs.filter(|blob| blob.properties.resource_type != "directory");
        let object = |Blob { name, properties }| Object {
            key: name,
            size: properties.size,
            etag: properties.etag,
        };
        let next = Some(page.next_marker).filter(|marker| !marker.is_empty());
        return Ok(Page { objects: files.map(object).collect(), next });
    }
    let page: S3Page = parse(body).ok_or(NOT_A_LISTING)?;
    if page.is_truncated && page.next_continuation_token.is_empty() {
        return Err(Problem::InvalidAnswer("part of a listing, and no way to get the rest"));
    }
    let next = page.is_truncated.then_some(page.next_continuation_token);
    Ok(Page { objects: page.contents, next })
}

pub(super) fn error_code(body: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Error {
        #[serde(rename = "Code")]
        code: String,
    }
    parse::<Error>(body).map(|error| error.code)
}

pub(super) fn upload_id(body: &[u8]) -> Result<String> {
    #[derive(Deserialize)]
    struct Created {
        #[serde(rename = "UploadId")]
        id: String,
    }
    let id = parse::<Created>(body).map(|created| created.id).filter(|id| !id.is_empty());
    id.ok_or(Problem::InvalidAnswer("no id for the upload"))
}

pub(super) fn is_completion(body: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Completed {
        #[serde(rename = "ETag")]
        etag: Option<String>,
    }
    parse::<Completed>(body).is_some_and(|completed| completed.etag.is_some())
}

pub(super) fn part_list(etags: &[String]) -> Result<String> {
    #[derive(Serialize)]
    struct CompleteMultipartUpload<'a> {
        #[serde(rename = "Part")]
        parts: Vec<Part<'a>>,
    }
    #[derive(Serialize)]
    struct Part<'a> {
        #[serde(rename = "PartNumber")]
        number: u32,
        #[serde(rename = "ETag")]
        etag: &'a str,
    }
    let parts = (1..).zip(etags).map(|(number, etag)| Part { number, etag }).collect();
    write(&CompleteMultipartUpload { parts })
}

pub(super) fn block_list(ids: Vec<String>) -> Result<String> {
    #[derive(Serialize)]
    struct BlockList {
        #[serde(rename = "Latest")]
        ids: Vec<String>,
    }
    write(&BlockList { ids })
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Option<T> {
    // Azure starts with a byte-order mark, and S3 may start with spaces that keep a connection open.
    let text = str::from_utf8(body).ok()?.trim_start_matches('\u{feff}').trim_start();
    quick_xml::de::from_str(text).ok()
}

fn write(document: &impl Serialize) -> Result<String> {
    let text = quick_xml::se::to_string(document);
    let text = text.map_err(|_| Problem::InvalidRequest("an ETag is malformed"))?;
    Ok(format!(r#"<?xml version="1.0" encoding="utf-8"?>{text}"#))
}
