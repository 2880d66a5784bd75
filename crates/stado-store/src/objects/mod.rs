//! The object store: working folders, inputs, logs, outputs, checkpoints and the quota overlay.

mod bucket;
mod folder;
mod key;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use stado_core::quota::Overlay;
use stado_core::registry::Registry;
use stado_model::{BatchId, Bundle, Service, Storage};
use tokio::io::AsyncRead;

use self::bucket::Bucket;
pub use self::bucket::KeySource;
use self::folder::Folder;
pub use self::key::{Key, Shelf};

const LARGEST_EDITED: usize = 1 << 20;
/// Each tick reads the overlay, and a bucket that hangs must not hold up the reaper.
const OVERLAY_PATIENCE: Duration = Duration::from_secs(5);

/// Errors name the object. One that does not exist reads as an empty one.
#[derive(Clone)]
pub struct Objects(Backend);

#[derive(Clone)]
enum Backend {
    Folder(Folder),
    Bucket(Arc<Bucket>),
}

macro_rules! either {
    ($objects:expr, $backend:ident => $call:expr) => {
        match &$objects.0 {
            Backend::Folder($backend) => $call,
            Backend::Bucket($backend) => $call,
        }
    };
}

impl Objects {
    /// Nothing is read or made yet. Uploads to a bucket gather in the folder `spool`.
    pub fn new(storage: &Storage, spool: PathBuf, keys: impl KeySource) -> Self {
        match storage {
            Storage::Folder(root) => Self::in_folder(root.clone()),
            Storage::Bucket(place) => {
                Self(Backend::Bucket(Arc::new(Bucket::new(place.clone(), spool, keys))))
            }
        }
    }

    /// The folder is made by the first write.
    pub fn in_folder(root: PathBuf) -> Self {
        Self(Backend::Folder(Folder::new(root)))
    }

    /// The cargo feature that this build lacks for `service`, if it does.
    pub fn feature_missing_for(service: Service) -> Option<&'static str> {
        bucket::feature_missing_for(service)
    }

    /// Whether a bucket did not answer, or failed, which passes by itself.
    pub fn is_outage(error: &io::Error) -> bool {
        error.kind() == bucket::UNREACHABLE
    }

    /// Where an object is, for messages.
    pub fn place(&self, key: &Key) -> String {
        match &self.0 {
            Backend::Folder(folder) => folder.place(key).display().to_string(),
            Backend::Bucket(bucket) => bucket.place(key),
        }
    }

    /// How much is worth reading at once, where `chunk` is what is wanted.
    pub fn read_ahead(&self, chunk: usize) -> usize {
        if matches!(self.0, Backend::Folder(_)) { chunk } else { chunk.max(4 << 20) }
    }

    pub async fn size(&self, key: &Key) -> io::Result<u64> {
        either!(self, it => it.size(key).await)
    }

    /// Up to `limit` bytes from `offset`. Only at the object's end are there none.
    pub async fn read(&self, key: &Key, offset: u64, limit: usize) -> io::Result<Vec<u8>> {
        either!(self, it => it.read(key, offset, limit).await)
    }

    /// The quota overlay, which is empty until it is written.
    pub async fn overlay(&self, registry: &Registry) -> Result<Overlay, String> {
        let key = Key::overlay();
        let read = async { either!(self, it => it.read_existing(&key, LARGEST_EDITED + 1).await) };
        let bytes = tokio::time::timeout(OVERLAY_PATIENCE, read).await;
        let bytes = bytes.map_err(|_| format!("{} does not answer", self.place(&key)))?;
        match bytes.map_err(|error| error.to_string())? {
            Some(bytes) => self.parse_overlay(&bytes, registry),
            None => Ok(Overlay::default()),
        }
    }

    /// The overlay in what an [edit](Self::edit) is given, which is nothing until it is written.
    pub fn overlay_in(&self, bytes: &[u8], registry: &Registry) -> Result<Overlay, String> {
        if bytes.is_empty() { Ok(Overlay::default()) } else { self.parse_overlay(bytes, registry) }
    }

    fn parse_overlay(&self, bytes: &[u8], registry: &Registry) -> Result<Overlay, String> {
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let overlay = if bytes.len() > LARGEST_EDITED {
            Err("it is larger than 1 MiB".to_owned())
        } else if text.trim_ascii().is_empty() {
            // As no limits, it would lift those that lower a vendor's own.
            Err("it is empty; restore it, or delete it to start with no quota".to_owned())
        } else {
            Overlay::parse(bytes, registry).map_err(|error| error.to_string())
        };
        let place = self.place(&Key::overlay());
        overlay.map_err(|cause| format!("mend the quota overlay {place}: {cause}"))
    }

    /// Writes a part of a log, outputs or a checkpoint. A part may be written twice, but never past
    /// the end. It is durable only after [`sync`](Self::sync).
    pub async fn write_at<B>(&self, key: &Key, offset: u64, bytes: B) -> io::Result<()>
    where
        B: AsRef<[u8]> + Send + 'static,
    {
        either!(self, it => it.write_at(key, offset, bytes).await)
    }

    /// Makes an object durable, and returns its size.
    pub async fn sync(&self, key: &Key) -> io::Result<u64> {
        either!(self, it => it.sync(key).await)
    }

    /// Stores the parts that have been held in memory for `age` or longer.
    pub async fn flush(&self, age: Duration) -> io::Result<()> {
        if let Backend::Bucket(bucket) = &self.0 { bucket.flush(age).await } else { Ok(()) }
    }

    /// Replaces an object, durably and whole, with what `fill` writes. If `fill` fails, nothing
    /// changes. It runs on a thread that may block.
    pub async fn put<F>(&self, key: &Key, fill: F) -> io::Result<()>
    where
        F: FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
    {
        either!(self, it => it.put(key, fill).await)
    }

    /// Replaces a small object with what `change` makes of it, if anything, and loses no edit that
    /// another makes meanwhile. `change` may be asked more than once.
    pub async fn edit<T>(
        &self,
        key: &Key,
        mut change: impl FnMut(&[u8]) -> (Option<Vec<u8>>, T),
    ) -> io::Result<T> {
        let folder = match &self.0 {
            Backend::Bucket(bucket) => return bucket.edit(key, change).await,
            Backend::Folder(folder) => folder,
        };
        let _editing = folder.lock(key).await?;
        let (new, answer) = change(&folder.read(key, 0, LARGEST_EDITED + 1).await?);
        if let Some(new) = new {
            folder.put(key, move |to| to.write_all(&new)).await?;
        }
        Ok(answer)
    }

    pub async fn delete(&self, key: &Key) -> io::Result<()> {
        either!(self, it => it.delete(key).await)
    }

    /// Deletes every object below `prefix`.
    pub async fn delete_all(&self, prefix: &Key) -> io::Result<()> {
        either!(self, it => it.delete_all(prefix).await)
    }

    /// The batches that have something on `shelf`.
    pub async fn batches_on(&self, shelf: Shelf, namespace: &str) -> io::Result<Vec<BatchId>> {
        let names = either!(self, it => it.names_below(&Key::shelf(shelf, namespace)).await)?;
        Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// Whether an object could be written now. This leaves nothing, not even the store's folder.
    pub async fn check(&self) -> io::Result<()> {
        either!(self, it => it.check().await)
    }

    /// Whether a bucket also lists, reads and writes on a condition. A folder always does.
    pub async fn check_operations(&self) -> io::Result<()> {
        if let Backend::Bucket(bucket) = &self.0 { bucket.check_operations().await } else { Ok(()) }
    }

    /// For each, nothing if it is whole, which counts as a use; or else how much of it has come.
    pub async fn progress_of(&self, bundles: Vec<Bundle>) -> io::Result<Vec<Option<u64>>> {
        either!(self, it => it.progress_of(bundles).await)
    }

    /// Takes the `rest` of a bundle from `offset`. What came before a cut is kept for the next
    /// try. Once all has come it is stored durably if `is_right`, and the answer says whether.
    /// A sender that stalls holds no thread, and holds up no other sender.
    pub async fn receive(
        &self,
        bundle: &Bundle,
        offset: u64,
        rest: impl AsyncRead + Unpin,
        is_right: impl FnOnce(&Path) -> io::Result<bool> + Send + 'static,
    ) -> io::Result<bool> {
        either!(self, it => it.receive(bundle, offset, rest, is_right).await)
    }

    /// Deletes the bundles, whole or not, that were last used before `since` and are not `needed`.
    pub async fn expire(&self, since: SystemTime, needed: &[Bundle]) -> io::Result<()> {
        either!(self, it => it.expire(since, needed).await)
    }
}
