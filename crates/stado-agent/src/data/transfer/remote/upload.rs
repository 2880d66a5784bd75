//! Writes and deletes the files in one of an attempt's bucket folders.

use std::fs::Metadata;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use serde::de::DeserializeOwned;
use stado_model::{AttemptId, Bundle, MultipartUpload, RemotePath, SignedRequest};
use stado_protocol::content::{OpenedMount, Target};
use stado_protocol::remote::{
    Answer, FinishRequest, MAX_FILES, NewObject, PartRequest, StoredResultsRequest, Upload,
};
use tokio::sync::Semaphore;

use super::http::Http;
use super::put::{Put, SourceFile};
use super::retry::Retries;
use super::{CONCURRENT_REQUESTS, RemoteError, ask};
use crate::data::transfer::{Client, Progress, TransferError};

type Result<T> = std::result::Result<T, TransferError>;

pub struct Bucket {
    client: Client,
    path: String,
    progress: Progress,
    http: Http,
    requests: Semaphore,
}

/// A regular file to upload.
#[derive(Clone)]
pub struct LocalFile {
    /// Its path below the bucket's folder.
    pub name: String,
    pub path: PathBuf,
    pub metadata: Metadata,
    /// Whether the bytes that it has now are of use even if more are added meanwhile.
    pub may_grow: bool,
}

pub enum Sent {
    /// The ETag is without quotes, and may be empty.
    Stored {
        etag: String,
    },
    /// The file changed while it was read, so the object is as it was.
    Changed,
    Unreadable(String),
}

impl LocalFile {
    /// The error says why a bucket cannot have the file. It blocks.
    pub fn new(name: &Path, path: PathBuf) -> std::result::Result<Self, String> {
        let name = name.to_str().filter(|name| name.parse::<RemotePath>().is_ok());
        let name = name.ok_or("its name is not valid in a bucket")?.to_owned();
        let metadata = path.symlink_metadata().map_err(|error| error.to_string())?;
        if !metadata.is_file() {
            return Err("a bucket holds only regular files".to_owned());
        }
        Ok(Self { name, path, metadata, may_grow: false })
    }

    fn as_object(&self) -> NewObject {
        NewObject { path: self.name.clone(), bytes: self.metadata.len() }
    }
}

impl Bucket {
    /// The bucket of [`Target::Outputs`] is that of `--output-to`.
    pub fn new(client: Client, attempt: AttemptId, target: Target, progress: Progress) -> Self {
        Self {
            client,
            path: format!("attempts/{attempt}/{target}/bucket"),
            progress,
            http: Http::default(),
            requests: Semaphore::new(CONCURRENT_REQUESTS),
        }
    }

    /// What the attempt starts with in a mount. Asking again gives a new listing.
    pub async fn open(&self) -> Result<OpenedMount> {
        self.ask("open", &()).await
    }

    pub async fn stored_results(&self, request: &StoredResultsRequest) -> Result<Option<Bundle>> {
        self.ask("stored", request).await
    }

    pub async fn delete(&self, names: &[String]) -> Result<()> {
        for names in names.chunks(MAX_FILES) {
            self.ask::<()>("delete", &names).await?;
        }
        Ok(())
    }

    /// Yields each file as its upload ends. An error is the reason why the coordinator refused that
    /// file, or else is a failure that the other files would have too.
    pub fn put_all(
        &self,
        files: Vec<LocalFile>,
    ) -> BoxStream<'_, Result<(LocalFile, Answer<Sent>)>> {
        self.progress.add_total(files.iter().map(|file| file.metadata.len()).sum());
        let begin = move |batch: Vec<LocalFile>| async move {
            let objects = Vec::from_iter(batch.iter().map(LocalFile::as_object));
            let uploads = self.begin(&objects).await?;
            Result::Ok(stream::iter(batch.into_iter().zip(uploads)).map(Result::Ok))
        };
        let put = move |(file, upload): (LocalFile, Answer<Upload>)| async move {
            let sent = match upload {
                Ok(upload) => Ok(self.put(&file, upload).await?),
                Err(refusal) => Err(refusal),
            };
            Ok((file, sent))
        };
        let begun = stream::iter(files).chunks(MAX_FILES).then(begin).try_flatten();
        begun.map_ok(put).try_buffer_unordered(CONCURRENT_REQUESTS).boxed()
    }

    async fn begin(&self, objects: &[NewObject]) -> Result<Vec<Answer<Upload>>> {
        let uploads: Vec<_> = self.ask("begin", &objects).await?;
        (uploads.len() == objects.len()).then_some(uploads).ok_or(TransferError::BadAnswer)
    }

    async fn put(&self, file: &LocalFile, upload: Upload) -> Result<Sent> {
        let source = match SourceFile::open(file).await {
            Ok(source) => source,
            Err(_) if !file.path.exists() => return Ok(Sent::Changed),
            Err(error) => return Ok(Sent::Unreadable(error.to_string())),
        };
        let sent = match upload {
            Upload::Single(url) => self.put_whole(file, &source, url).await,
            Upload::Parts(upload) => self.put_parts(file, &source, upload).await,
        };
        match sent {
            Ok(etag) => Ok(Sent::Stored { etag: etag.trim_matches('"').to_owned() }),
            Err(error) => source.take_problem().ok_or(error),
        }
    }

    async fn put_whole(
        &self,
        file: &LocalFile,
        source: &Arc<SourceFile>,
        url: SignedRequest,
    ) -> Result<String> {
        let renew = || async {
            match self.begin(&[file.as_object()]).await?.pop() {
                Some(Ok(Upload::Single(url))) => Ok(url),
                Some(Err(refusal)) => Err(RemoteError::Reported(refusal.message).into()),
                _ => Err(TransferError::BadAnswer),
            }
        };
        self.put_range(source, 0..file.metadata.len(), Some(url), renew).await
    }

    async fn put_parts(
        &self,
        file: &LocalFile,
        source: &Arc<SourceFile>,
        upload: MultipartUpload,
    ) -> Result<String> {
        let parts = stream::iter(0..upload.part_count()).map(|index| {
            let request = PartRequest { path: file.name.clone(), upload: upload.clone(), index };
            self.put_part(source, request)
        });
        // `buffered` would let one slow part hold up those after it.
        let parts = parts.buffer_unordered(CONCURRENT_REQUESTS).boxed();
        let mut etags: Vec<_> = parts.try_collect().await?;
        etags.sort();
        let etags = etags.into_iter().map(|(_, etag)| etag).collect();
        self.ask("finish", &FinishRequest { path: file.name.clone(), upload, etags }).await
    }

    async fn put_part(
        &self,
        source: &Arc<SourceFile>,
        request: PartRequest,
    ) -> Result<(u32, String)> {
        let range = request.upload.part(request.index).ok_or(TransferError::BadAnswer)?;
        let etag = self.put_range(source, range, None, || self.ask("part", &request)).await?;
        Ok((request.index, etag))
    }

    /// Repeats the PUT until it succeeds, and returns the ETag of its answer.
    async fn put_range<F: Future<Output = Result<SignedRequest>>>(
        &self,
        source: &Arc<SourceFile>,
        range: Range<u64>,
        mut url: Option<SignedRequest>,
        sign: impl Fn() -> F,
    ) -> Result<String> {
        let _request = self.requests.acquire().await;
        let put = Put::new(source.clone(), range, self.progress.clone());
        let mut retries = Retries::default();
        loop {
            // A server may close the connection on an expired URL without an answer, so each try
            // has a new one.
            let signed = match url.take() {
                Some(signed) => signed,
                None => sign().await?,
            };
            match put.run(&self.http, &signed).await {
                Ok(etag) => return Ok(etag),
                Err(failure) => retries.wait(failure).await?,
            }
        }
    }

    async fn ask<T: DeserializeOwned>(&self, action: &str, body: &impl Serialize) -> Result<T> {
        ask(&self.client, format!("{}/{action}", self.path), body).await
    }
}
