//! Lists a bucket, and signs downloads from it.

use std::time::Duration;

use reqwest::Method;
use stado_model::{RemotePath, Service, SignedRequest};
use stado_store::BucketRequest;

use super::client::Identity;
use super::{BucketClient, wire};
use crate::listing::FolderListing;
use crate::{Listing, Problem, Result, http};

impl BucketClient {
    pub async fn list(&self, path: &RemotePath, max_files: u32) -> Result<Listing> {
        let (listing, _) = self.with_key_or_without(|it| self.list_as(it, path, max_files)).await?;
        // A key may be allowed to list and not to read, which should show before a machine is rented.
        if let Some(file) = listing.files.first().filter(|file| !file.path.is_empty()) {
            self.reader(path, &format!("{}{}", path.folder_prefix(), file.path)).await?;
        }
        Ok(listing)
    }

    /// `file` is `source` or is below it.
    pub async fn sign_download(
        &self,
        source: &RemotePath,
        file: &RemotePath,
        version: &str,
        ttl: Duration,
    ) -> Result<SignedRequest> {
        let mut request = BucketRequest::new(Method::GET, file.as_str());
        request.headers.extend(http::if_match(version));
        self.sign(self.reader(source, file.as_str()).await?, request, ttl).await
    }

    /// Who can read the files at `source`, judging by the one with this key.
    async fn reader(&self, source: &RemotePath, key: &str) -> Result<Identity> {
        let head = |identity| self.send(identity, BucketRequest::new(Method::HEAD, key));
        let probe = async { Ok(self.with_key_or_without(head).await?.1) };
        match self.readers.get(source.clone(), probe).await {
            // This file was deleted, which says nothing about the others. Its download reports it.
            Err(Problem::NotFound) => Ok(Identity::Key),
            other => other,
        }
    }

    /// A key that is limited to its own buckets is refused even by a public one.
    async fn with_key_or_without<T, F>(&self, read: impl Fn(Identity) -> F) -> Result<(T, Identity)>
    where
        F: Future<Output = Result<T>>,
    {
        match read(Identity::Key).await {
            Err(refusal @ Problem::KeyRefused { .. }) => match read(Identity::Anonymous).await {
                Err(
                    Problem::NeedsKey(_)
                    | Problem::Rejected(_)
                    | Problem::NoSuchBucket
                    | Problem::InvalidAnswer(_),
                ) => Err(refusal),
                other => Ok((other?, Identity::Anonymous)),
            },
            other => Ok((other?, Identity::Key)),
        }
    }

    async fn list_as(
        &self,
        identity: Identity,
        path: &RemotePath,
        max_files: u32,
    ) -> Result<Listing> {
        let object = match path.is_folder() {
            true => None,
            false => self.find_object(identity, path).await?,
        };
        match object {
            None => self.list_folder(identity, path, max_files).await,
            // An empty object may be the marker of a folder of the same name.
            Some((0, version)) => match self.list_folder(identity, path, max_files).await {
                Err(Problem::NotFound | Problem::NeedsKey(_) | Problem::KeyRefused { .. }) => {
                    Ok(Listing::of_file(Some(0), version))
                }
                other => other,
            },
            Some((bytes, version)) => Ok(Listing::of_file(Some(bytes), version)),
        }
    }

    /// The size and version of the object at `path`.
    async fn find_object(
        &self,
        identity: Identity,
        path: &RemotePath,
    ) -> Result<Option<(u64, String)>> {
        let head = match self.send(identity, BucketRequest::new(Method::HEAD, path.as_str())).await
        {
            Ok(head) => head,
            Err(problem) if problem.is_outage() => return Err(problem),
            // A key for `data/` is refused `data`, and the listing gives a refusal's cause.
            Err(_) => return Ok(None),
        };
        let header = |name| http::header(&head, name).unwrap_or_default();
        if header("content-type").contains("-directory")
            || header("x-ms-meta-hdi_isfolder") == "true"
        {
            return Ok(None);
        }
        let stored = header("x-goog-stored-content-length").parse().ok();
        let bytes = stored.or(http::content_length(&head));
        let bytes = bytes.ok_or(Problem::InvalidAnswer("an object without a size"))?;
        Ok(Some((bytes, http::version_of(header("etag")))))
    }

    async fn list_folder(
        &self,
        identity: Identity,
        folder: &RemotePath,
        max_files: u32,
    ) -> Result<Listing> {
        let request = BucketRequest::new(Method::GET, "").query("prefix", folder.folder_prefix());
        let (first, cursor) = match self.service {
            Service::Azure => {
                (request.query("restype", "container").query("comp", "list"), "marker")
            }
            Service::S3 | Service::Gcs => (request.query("list-type", 2), "continuation-token"),
        };
        let mut listing = FolderListing::new(folder, max_files);
        let mut request = first.clone();
        loop {
            listing.begin_page()?;
            let body = match self.send(identity, request).await {
                // An empty folder is an empty listing, so this is not a bucket's answer.
                Err(Problem::NotFound) => return Err(wire::NOT_A_LISTING),
                response => http::body(response?).await?,
            };
            let page = wire::page(self.service, &body)?;
            for object in page.objects {
                listing.add(&object.key, object.size, http::version_of(&object.etag))?;
            }
            match page.next {
                Some(next) => request = first.clone().query(cursor, next),
                None => return listing.finish(),
            }
        }
    }
}
