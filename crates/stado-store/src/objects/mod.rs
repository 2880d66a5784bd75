//! The object store: working folders, inputs, logs, outputs, checkpoints and the quota overlay.

mod bucket;
mod folder;
mod key;
mod overlay;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::{FutureExt, TryFutureExt};
use stado_core::credential::Credential;
use stado_model::{BatchId, Bundle, Service, Storage};
use tokio::io::AsyncRead;

pub use self::bucket::signing::{BucketRequest, SignError, UrlSigner, http_client};
use self::bucket::{Bucket, KeyError, KeySource};
use self::folder::Folder;
pub use self::key::{Key, ObjectKind};
pub use self::overlay::OverlayError;

const MAX_EDIT_BYTES: usize = 1 << 20;

/// An object's new bytes, if it is to change, and what the edit returns.
type Edit<T> = (Option<Vec<u8>>, T);

/// An object store. Errors name the object, and a missing object reads as an empty one.
#[derive(Clone)]
pub struct Objects(Backend);

#[derive(Clone)]
enum Backend {
    Folder(Folder),
    Bucket(Arc<Bucket>),
}

macro_rules! dispatch {
    ($objects:expr, $backend:ident => $call:expr) => {
        match &$objects.0 {
            Backend::Folder($backend) => $call,
            Backend::Bucket($backend) => $call,
        }
    };
}
use dispatch;

impl Objects {
    /// Nothing is read or created yet. Uploads to a bucket are buffered in the folder `spool`.
    /// `read_key` reads a bucket's key from the credential store.
    pub fn new<R, E>(
        storage: &Storage,
        spool: PathBuf,
        read_key: impl Fn(Service) -> R + Send + Sync + 'static,
    ) -> Self
    where
        R: Future<Output = Result<Credential, E>> + Send + 'static,
        E: Into<KeyError> + 'static,
    {
        let place = match storage {
            Storage::Folder(root) => return Self::in_folder(root.clone()),
            Storage::Bucket(place) => place.clone(),
        };
        let keys: KeySource = Box::new(move |service| read_key(service).map_err(E::into).boxed());
        Self(Backend::Bucket(Arc::new(Bucket::new(place, spool, keys))))
    }

    /// The folder is created by the first write.
    pub fn in_folder(root: PathBuf) -> Self {
        Self(Backend::Folder(Folder::new(root)))
    }

    /// The cargo feature that this build lacks for `service`, if it does.
    pub fn feature_missing_for(service: Service) -> Option<&'static str> {
        let (feature, is_enabled) = bucket::feature_of(service);
        (!is_enabled).then_some(feature)
    }

    /// Whether a bucket did not answer, or failed, so that a retry may succeed.
    pub fn is_outage(error: &io::Error) -> bool {
        error.kind() == bucket::UNREACHABLE
    }

    /// Where an object is, for messages.
    pub fn location(&self, key: &Key) -> String {
        match &self.0 {
            Backend::Folder(folder) => folder.location(key).display().to_string(),
            Backend::Bucket(bucket) => bucket.location(key),
        }
    }

    /// How many bytes to read in one request when `chunk` are needed. Requests to a bucket are slow.
    pub fn read_ahead(&self, chunk: usize) -> usize {
        if matches!(self.0, Backend::Folder(_)) { chunk } else { chunk.max(4 << 20) }
    }

    pub async fn size(&self, key: &Key) -> io::Result<u64> {
        dispatch!(self, it => it.size(key).await)
    }

    /// Reads up to `limit` bytes from `offset`. The result is empty only at the end of the object.
    pub async fn read(&self, key: &Key, offset: u64, limit: usize) -> io::Result<Vec<u8>> {
        dispatch!(self, it => it.read(key, offset, limit).await)
    }

    /// Writes a part of a log, outputs or a checkpoint. A part may be written twice, but never past
    /// the end. It is durable only after [`sync`](Self::sync).
    pub async fn write_at<B>(&self, key: &Key, offset: u64, bytes: B) -> io::Result<()>
    where
        B: AsRef<[u8]> + Send + 'static,
    {
        dispatch!(self, it => it.write_at(key, offset, bytes).await)
    }

    /// Makes an object durable, and returns its size.
    pub async fn sync(&self, key: &Key) -> io::Result<u64> {
        dispatch!(self, it => it.sync(key).await)
    }

    /// Stores the parts that have been buffered in memory for `age` or longer.
    pub async fn flush(&self, age: Duration) -> io::Result<()> {
        if let Backend::Bucket(bucket) = &self.0 { bucket.flush(age).await } else { Ok(()) }
    }

    /// Replaces an object, durably and atomically, with what `fill` writes. If `fill` fails,
    /// nothing changes. It runs on a thread that may block.
    pub async fn put<F>(&self, key: &Key, fill: F) -> io::Result<()>
    where
        F: FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
    {
        dispatch!(self, it => it.put(key, fill).await)
    }

    /// Replaces a small object with the bytes that `change` returns, if any, without losing a
    /// concurrent edit. `change` may be called more than once.
    pub async fn edit<T>(&self, key: &Key, change: impl FnMut(&[u8]) -> Edit<T>) -> io::Result<T> {
        dispatch!(self, it => it.edit(key, change).await)
    }

    pub async fn delete(&self, key: &Key) -> io::Result<()> {
        dispatch!(self, it => it.delete(key).await)
    }

    /// Deletes every object below `prefix`.
    pub async fn delete_all(&self, prefix: &Key) -> io::Result<()> {
        dispatch!(self, it => it.delete_all(prefix).await)
    }

    /// The batches that have an object of this kind.
    pub async fn batches_with(
        &self,
        kind: ObjectKind,
        namespace: &str,
    ) -> io::Result<Vec<BatchId>> {
        let names = dispatch!(self, it => it.list_below(&Key::prefix(kind, namespace)).await)?;
        Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// Whether an object could be written now. This leaves nothing behind, not even the store's
    /// folder.
    pub async fn check(&self) -> io::Result<()> {
        dispatch!(self, it => it.check().await)
    }

    /// Checks that a bucket also supports listing, reading and conditional writes.
    pub async fn check_operations(&self) -> io::Result<()> {
        if let Backend::Bucket(bucket) = &self.0 { bucket.check_operations().await } else { Ok(()) }
    }

    /// The bytes received of each bundle, or none if it is complete. That also marks it as used.
    pub async fn progress_of(&self, bundles: Vec<Bundle>) -> io::Result<Vec<Option<u64>>> {
        dispatch!(self, it => it.progress_of(bundles).await)
    }

    /// Receives the `rest` of a bundle from `offset`. An interrupted upload is kept, so that it can
    /// resume. A complete one is stored durably if `verify` accepts it, and the result is whether
    /// it was. A stalled sender blocks no thread and no other sender.
    pub async fn receive(
        &self,
        bundle: &Bundle,
        offset: u64,
        rest: impl AsyncRead + Unpin,
        verify: impl FnOnce(&Path) -> io::Result<bool> + Send + 'static,
    ) -> io::Result<bool> {
        dispatch!(self, it => it.receive(bundle, offset, rest, verify).await)
    }

    /// Deletes the bundles, complete or not, that were last used before `since` and are not
    /// `needed`.
    pub async fn expire(&self, since: SystemTime, needed: &[Bundle]) -> io::Result<()> {
        dispatch!(self, it => it.expire(since, needed).await)
    }
}
