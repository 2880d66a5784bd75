//! Sending a file to a bucket, in parts that are each retried.

use std::fs::File;
use std::io;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use object_store::{Error, ObjectStoreExt, PutPayload};
use tokio::io::AsyncReadExt;

use super::{Bucket, PART_BYTES};
use crate::objects::Key;

/// S3's limit. A very large object gets larger parts.
const MAX_PARTS: u64 = 10_000;
/// A request body up to this size is sent within the client's own retry timeout, on any network.
pub(super) const SMALL_BODY_BYTES: usize = 64 << 10;

impl Bucket {
    pub(super) async fn upload(&self, key: &Key, file: File) -> io::Result<()> {
        let size = file.metadata()?.len();
        let part_bytes = PART_BYTES.max(size.div_ceil(MAX_PARTS));
        let mut file = tokio::fs::File::from_std(file);
        let mut next_part = async || {
            let mut part = Vec::with_capacity(part_bytes.min(size) as usize);
            (&mut file).take(part_bytes).read_to_end(&mut part).await.map(|_| part.into())
        };
        let client = self.client(key).await?;
        let path = self.path(key);
        if size <= part_bytes {
            let put = |content| client.put(&path, content);
            let content = next_part().await?;
            let is_small = size <= SMALL_BODY_BYTES as u64;
            let sent = if is_small { put(content).await } else { with_retries(content, put).await };
            return sent.map(|_| ()).map_err(self.map_error(key));
        }
        let id = client.create_multipart(&path).await.map_err(self.map_error(key))?;
        let sent = async {
            let mut parts = Vec::new();
            for index in 0..size.div_ceil(part_bytes) as usize {
                let put = |part| client.put_part(&path, &id, index, part);
                let part = with_retries(next_part().await?, put).await;
                parts.push(part.map_err(self.map_error(key))?);
            }
            client.complete_multipart(&path, &id, parts).await.map_err(self.map_error(key))
        };
        let Err(error) = sent.await else { return Ok(()) };
        // Parts that are left behind are billed.
        let _ = client.abort_multipart(&path, &id).await;
        Err(error)
    }
}

/// Retries `send`. The retry timeout of `object_store` counts from the start of a request, so on a
/// slow network it expires during the first attempt.
pub(super) async fn with_retries<T, F>(
    body: PutPayload,
    send: impl Fn(PutPayload) -> F,
) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    let backoff = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(500))
        .with_factor(3.0)
        .with_max_times(3)
        .with_jitter();
    let attempt = || send(body.clone());
    attempt.retry(backoff).when(|error| matches!(error, Error::Generic { .. })).await
}
