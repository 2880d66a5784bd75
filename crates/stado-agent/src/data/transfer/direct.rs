//! Moves chunks to and from the coordinator's bucket by signed URLs. Whatever fails here goes
//! through the coordinator instead, since a machine need not be able to reach the bucket.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use reqwest::{Method, StatusCode};
use stado_content::{MAX_CHUNK_BYTES, StoredChunk};
use stado_model::SignedRequest;
use stado_protocol::content::SignedChunk;

use super::remote::Http;
use crate::util::lock;

const TIMEOUT: Duration = Duration::from_mins(2);
/// For each batch of chunks, of which several are in flight.
const CONCURRENCY: usize = 8;
/// How long the bucket is left alone after a whole batch has failed.
const PAUSE: Duration = Duration::from_mins(5);

#[derive(Default)]
pub(super) struct Direct {
    http: Http,
    failed_at: Mutex<Option<Instant>>,
}

impl Direct {
    pub fn is_worth_trying(&self) -> bool {
        lock(&self.failed_at).is_none_or(|at| at.elapsed() >= PAUSE)
    }

    /// Returns the chunks that could be read. They are not verified.
    pub async fn read(&self, signed: Vec<SignedChunk>) -> Vec<StoredChunk> {
        let read = |SignedChunk { id, request }| async move {
            let response = self.send(Method::GET, &request, None).await?;
            response.content_length().filter(|bytes| *bytes <= MAX_CHUNK_BYTES as u64)?;
            Some(StoredChunk { id, data: response.bytes().await.ok()? })
        };
        self.collect(Vec::from_iter(signed.into_iter().map(read))).await
    }

    /// Returns the chunks that were not written.
    pub async fn write(
        &self,
        chunks: &[StoredChunk],
        signed: Vec<SignedChunk>,
    ) -> Vec<StoredChunk> {
        let write = |SignedChunk { id, request }| async move {
            let body = chunks.iter().find(|chunk| chunk.id == id)?.data.clone();
            self.send(Method::PUT, &request, Some(body)).await.map(|_| id)
        };
        let written = self.collect(Vec::from_iter(signed.into_iter().map(write))).await;
        chunks.iter().filter(|chunk| !written.contains(&chunk.id)).cloned().collect()
    }

    async fn collect<T>(&self, transfers: Vec<impl Future<Output = Option<T>>>) -> Vec<T> {
        let has_any = !transfers.is_empty();
        let ended: Vec<_> = stream::iter(transfers).buffer_unordered(CONCURRENCY).collect().await;
        let done = Vec::from_iter(ended.into_iter().flatten());
        if has_any && done.is_empty() {
            *lock(&self.failed_at) = Some(Instant::now());
        }
        done
    }

    async fn send(
        &self,
        method: Method,
        signed: &SignedRequest,
        body: Option<Bytes>,
    ) -> Option<reqwest::Response> {
        let mut request = self.http.request(method, signed).await.ok()?.timeout(TIMEOUT);
        let is_write = body.is_some();
        if let Some(body) = body {
            request = request.body(body);
        }
        let response = request.send().await.map_err(reqwest::Error::without_url);
        let response =
            response.inspect_err(|error| tracing::info!("cannot reach the bucket: {error}"));
        let already_exists = |status| is_write && status == StatusCode::PRECONDITION_FAILED;
        response.ok().filter(|it| it.status().is_success() || already_exists(it.status()))
    }
}
