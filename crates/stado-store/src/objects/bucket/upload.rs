//! Sending a file to a bucket, in parts that are each retried.

use std::fs::File;
use std::io;
use std::time::Duration;

use object_store::{Error, ObjectStoreExt, PutPayload};
use tokio::io::AsyncReadExt;

use super::{Bucket, PART_BYTES};
use crate::objects::Key;

/// S3 takes no more, so the parts of a vast object are larger.
const MAX_PARTS: u64 = 10_000;
/// A request with no more than this is quick on any link.
pub(super) const SMALL_BODY: usize = 64 << 10;
const RETRY_PAUSES: [Duration; 3] =
    [Duration::from_millis(500), Duration::from_secs(2), Duration::from_secs(5)];

impl Bucket {
    pub(super) async fn upload(&self, key: &Key, file: File) -> io::Result<()> {
        let size = file.metadata()?.len();
        let part_bytes = PART_BYTES.max(size.div_ceil(MAX_PARTS));
        let mut file = tokio::fs::File::from_std(file);
        let mut next_part = async || {
            let mut part = Vec::with_capacity(part_bytes.min(size) as usize);
            (&mut file).take(part_bytes).read_to_end(&mut part).await.map(|_| part.into())
        };
        if size <= part_bytes {
            return self.put_whole(key, next_part().await?).await;
        }
        let (client, path) = (self.client(key).await?, self.path(key));
        let id = client.create_multipart(&path).await.map_err(self.naming(key))?;
        let sent = async {
            let mut parts = Vec::new();
            for index in 0..size.div_ceil(part_bytes) as usize {
                let part =
                    retried(next_part().await?, |part| client.put_part(&path, &id, index, part));
                parts.push(part.await.map_err(self.naming(key))?);
            }
            client.complete_multipart(&path, &id, parts).await.map_err(self.naming(key))
        };
        let Err(error) = sent.await else { return Ok(()) };
        // Parts that are left behind are billed.
        let _ = client.abort_multipart(&path, &id).await;
        Err(error)
    }

    async fn put_whole(&self, key: &Key, content: PutPayload) -> io::Result<()> {
        let (client, path) = (self.client(key).await?, self.path(key));
        let put = match content.content_length() {
            ..=SMALL_BODY => client.put(&path, content).await,
            _ => retried(content, |content| client.put(&path, content)).await,
        };
        put.map(|_| ()).map_err(self.naming(key))
    }
}

/// The client's own retries end some seconds after a request's start, and on a slow link that is
/// before a part has been sent once.
async fn retried<T, F>(body: PutPayload, send: impl Fn(PutPayload) -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    for pause in RETRY_PAUSES {
        match send(body.clone()).await {
            Err(Error::Generic { .. }) => tokio::time::sleep(pause).await,
            answer => return answer,
        }
    }
    send(body).await
}
