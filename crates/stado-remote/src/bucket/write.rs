//! Uploads to a bucket, and deletes from it. Nothing is remembered between calls.

use reqwest::{Method, StatusCode};
use stado_model::{MultipartUpload, RemotePath, Service, SignedRequest};
use stado_store::BucketRequest;

use super::client::Identity;
use super::{BucketClient, UploadTerms, wire};
use crate::error::Answer;
use crate::{Problem, Result, Upload, http};

const MAX_OBJECT_BYTES: u64 = 5 << 40;
/// The name of the upload that tests a key. It never becomes an object.
const PROBE: &str = ".stado-probe";

impl BucketClient {
    pub async fn check_writable(&self, folder: &RemotePath, terms: UploadTerms) -> Result<()> {
        let key = format!("{}{PROBE}", folder.folder_prefix());
        self.sign_put(BucketRequest::put(self.service, &key, 1), terms).await?;
        let upload = self.create_multipart(&key, 1).await?;
        if self.service == Service::Azure {
            // Azure discards a block that is never committed.
            let block = self.part_request(&key, &upload, 0, 1)?;
            self.send_body(Identity::Key, block, "0".to_owned()).await?;
        }
        // The key need not be allowed to abort, and an upload without parts costs nothing.
        let _ = self.abort(&key, &upload).await;
        Ok(())
    }

    pub async fn begin_upload(&self, key: &str, bytes: u64, terms: UploadTerms) -> Result<Upload> {
        if bytes > MAX_OBJECT_BYTES {
            Err(Problem::TooLarge)
        } else if bytes > MultipartUpload::MIN_PART_BYTES {
            self.create_multipart(key, bytes).await.map(Upload::Parts)
        } else {
            let request = BucketRequest::put(self.service, key, bytes);
            self.sign_put(request, terms).await.map(Upload::Single)
        }
    }

    pub async fn sign_part(
        &self,
        key: &str,
        upload: &MultipartUpload,
        index: u32,
        terms: UploadTerms,
    ) -> Result<SignedRequest> {
        let part =
            upload.part(index).ok_or(Problem::InvalidRequest("the file has no such part"))?;
        let request = self.part_request(key, upload, index, part.end - part.start)?;
        self.sign_put(request, terms).await
    }

    pub async fn complete(
        &self,
        key: &str,
        upload: &MultipartUpload,
        etags: &[String],
    ) -> Result<()> {
        if etags.len() != upload.part_count() as usize {
            return Err(Problem::InvalidRequest("it needs one ETag for each part"));
        }
        if self.service == Service::Azure {
            // This can be repeated, since the list may name blocks that are committed already.
            let blocks = (0..upload.part_count()).map(|index| block_id(upload, index));
            let list = wire::block_list(blocks.collect::<Result<_>>()?)?;
            let request = BucketRequest::new(Method::PUT, key).query("comp", "blocklist");
            return self.send_body(Identity::Key, request, list).await.map(|_| ());
        }
        match self.complete_multipart(key, upload, etags).await {
            Err(Problem::UploadLost) if self.is_complete(key, upload).await? => Ok(()),
            other => other,
        }
    }

    pub async fn abort(&self, key: &str, upload: &MultipartUpload) -> Result<()> {
        // Azure has no such call. It discards blocks that are not committed within a week.
        if self.service == Service::Azure {
            return Ok(());
        }
        match self.send(Identity::Key, upload_request(Method::DELETE, key, upload)?).await {
            Ok(_) | Err(Problem::UploadLost | Problem::NotFound) => Ok(()),
            Err(problem) => Err(problem),
        }
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        match self.send(Identity::Key, BucketRequest::new(Method::DELETE, key)).await {
            Ok(_) | Err(Problem::NotFound) => Ok(()),
            Err(problem) => Err(problem),
        }
    }

    async fn create_multipart(&self, key: &str, bytes: u64) -> Result<MultipartUpload> {
        let tag = format!("{:032x}", fastrand::u128(..));
        if self.service == Service::Azure {
            return Ok(MultipartUpload { id: String::new(), tag, bytes });
        }
        let request = BucketRequest::new(Method::POST, key).query("uploads", "");
        let response = self.send(Identity::Key, request.header(self.tag_header(), &tag)).await?;
        Ok(MultipartUpload { id: wire::upload_id(&http::body(response).await?)?, tag, bytes })
    }

    fn part_request(
        &self,
        key: &str,
        upload: &MultipartUpload,
        index: u32,
        bytes: u64,
    ) -> Result<BucketRequest> {
        let request = match self.service {
            Service::S3 | Service::Gcs => {
                upload_request(Method::PUT, key, upload)?.query("partNumber", index + 1)
            }
            Service::Azure => {
                let request = BucketRequest::new(Method::PUT, key).query("comp", "block");
                request.query("blockid", block_id(upload, index)?)
            }
        };
        Ok(request.header("content-length", bytes))
    }

    async fn complete_multipart(
        &self,
        key: &str,
        upload: &MultipartUpload,
        etags: &[String],
    ) -> Result<()> {
        let request = upload_request(Method::POST, key, upload)?;
        let response = self.send_body(Identity::Key, request, wire::part_list(etags)?).await?;
        // S3 sends the status before it joins the parts, so a failure can come with a 200.
        let body = http::body(response).await?;
        match wire::error_code(&body) {
            Some(code) => Err(self.classify(Identity::Key, Answer::new(StatusCode::OK, &code))),
            None if wire::is_completion(&body) => Ok(()),
            None => Err(Problem::Truncated),
        }
    }

    /// Whether the object is this upload, and so an earlier call completed it. Its size would not
    /// tell: each checkpoint of a model has the same.
    async fn is_complete(&self, key: &str, upload: &MultipartUpload) -> Result<bool> {
        match self.send(Identity::Key, BucketRequest::new(Method::HEAD, key)).await {
            Ok(head) => Ok(http::header(&head, self.tag_header()) == Some(&upload.tag)),
            Err(problem) if problem.is_outage() => Err(problem),
            Err(_) => Ok(false),
        }
    }

    fn tag_header(&self) -> &'static str {
        match self.service {
            Service::Gcs => "x-goog-meta-stado-upload",
            _ => "x-amz-meta-stado-upload",
        }
    }
}

/// Without an id, a service could take the request to be about the object itself.
fn upload_request(method: Method, key: &str, upload: &MultipartUpload) -> Result<BucketRequest> {
    if upload.id.trim().is_empty() {
        return Err(Problem::InvalidRequest("the upload has no id"));
    }
    Ok(BucketRequest::new(method, key).query("uploadId", &upload.id))
}

/// A block's id is Base64, and all of a blob's have one length. Forty hexadecimal digits qualify.
fn block_id(upload: &MultipartUpload, index: u32) -> Result<String> {
    let tag = u128::from_str_radix(&upload.tag, 16);
    let tag = tag.map_err(|_| Problem::InvalidRequest("the upload's tag is malformed"))?;
    Ok(format!("{tag:032x}{index:08x}"))
}
