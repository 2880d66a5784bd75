//! Objects in S3, Google Cloud Storage or Azure Blob Storage.

mod append;
mod check;
mod chunks;
mod client;
pub(crate) mod signing;
#[cfg(any(feature = "s3", feature = "gcs", feature = "azure-blob"))]
mod transport;
mod upload;

use std::fmt::Display;
use std::fs::DirBuilder;
use std::io::{self, ErrorKind, Seek, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{Error, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use tokio::sync::Mutex;

use self::append::Tails;
use self::client::{CachedClient, Client};
pub(super) use self::client::{KeyError, KeySource, feature_of};
use super::{Edit, Folder, Key};

/// The size of one part of an upload.
const PART_BYTES: u64 = 8 << 20;
const MAX_CONCURRENT_REQUESTS: usize = 16;
const MAX_EDIT_RETRIES: usize = 19;
pub(super) const UNREACHABLE: ErrorKind = ErrorKind::HostUnreachable;
pub(super) const REFUSED: ErrorKind = ErrorKind::ConnectionRefused;

pub(super) struct Bucket {
    place: stado_model::Bucket,
    keys: KeySource,
    cached_client: Mutex<Option<CachedClient>>,
    spool: PathBuf,
    tails: Tails,
}

impl Bucket {
    pub fn new(place: stado_model::Bucket, spool: PathBuf, keys: KeySource) -> Self {
        let tails = Tails::default();
        Self { place, keys, spool, tails, cached_client: Mutex::default() }
    }

    pub fn location(&self, key: &Key) -> String {
        format!("{}/{}", self.place, key.0)
    }

    pub async fn size(&self, key: &Key) -> io::Result<u64> {
        if key.is_appendable() {
            return self.appended_size(key).await;
        }
        let found = found(self.client(key).await?.head(&self.path(key)).await);
        Ok(found.map_err(self.map_error(key))?.map_or(0, |object| object.size))
    }

    pub async fn read(&self, key: &Key, offset: u64, limit: usize) -> io::Result<Vec<u8>> {
        if key.is_appendable() {
            return self.read_appended(key, offset, limit).await;
        }
        let client = self.client(key).await?;
        let path = self.path(key);
        match found(client.get_range(&path, offset..offset.saturating_add(limit as u64)).await) {
            Ok(bytes) => Ok(bytes.unwrap_or_default().into()),
            // A range that starts at the end is refused with a generic error.
            Err(Error::Generic { .. }) if self.size(key).await? <= offset => Ok(Vec::new()),
            Err(error) => Err(self.map_error(key)(error)),
        }
    }

    /// The start of an object, or none if it does not exist.
    pub async fn read_existing(&self, key: &Key, limit: usize) -> io::Result<Option<Vec<u8>>> {
        let got = found(self.client(key).await?.get(&self.path(key)).await);
        let Some(object) = got.map_err(self.map_error(key))? else { return Ok(None) };
        if object.meta.size > limit as u64 {
            return self.read(key, 0, limit).await.map(Some);
        }
        Ok(Some(object.bytes().await.map_err(self.map_error(key))?.into()))
    }

    pub async fn put<F>(&self, key: &Key, fill: F) -> io::Result<()>
    where
        F: FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
    {
        let mut file = tempfile::tempfile_in(self.spool()?)?;
        let fill = move || fill(&mut file).and_then(|()| file.rewind()).map(|()| file);
        let file = tokio::task::spawn_blocking(fill).await?.map_err(|it| self.error(key, it))?;
        self.upload(key, file).await
    }

    pub async fn edit<T>(
        &self,
        key: &Key,
        mut change: impl FnMut(&[u8]) -> Edit<T>,
    ) -> io::Result<T> {
        let client = self.client(key).await?;
        let path = self.path(key);
        let mut delays = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(5))
            .with_max_delay(Duration::from_millis(50))
            .with_max_times(MAX_EDIT_RETRIES)
            .with_jitter()
            .build();
        loop {
            let (mode, old) = match found(client.get(&path).await).map_err(self.map_error(key))? {
                None => (PutMode::Create, Default::default()),
                Some(object) if object.meta.size > super::MAX_EDIT_BYTES as u64 => {
                    return Err(self.error(key, "it is larger than 1 MiB"));
                }
                Some(object) => {
                    let ObjectMeta { e_tag, version, .. } = object.meta.clone();
                    let bytes = object.bytes().await.map_err(self.map_error(key))?;
                    (PutMode::Update(UpdateVersion { e_tag, version }), bytes)
                }
            };
            let (new, answer) = change(&old);
            let Some(new) = new else { return Ok(answer) };
            match client.put_opts(&path, new.into(), mode.into()).await {
                Err(Error::Precondition { .. } | Error::AlreadyExists { .. }) => {}
                put => return put.map(|_| answer).map_err(self.map_error(key)),
            }
            let delay = delays.next();
            let conflict = || self.error(key, "others keep changing it; try again");
            tokio::time::sleep(delay.ok_or_else(conflict)?).await;
        }
    }

    pub async fn delete(&self, key: &Key) -> io::Result<()> {
        if key.is_appendable() {
            return self.delete_all(key).await;
        }
        let deleted = self.client(key).await?.delete(&self.path(key)).await;
        found(deleted).map_err(self.map_error(key))?;
        Ok(())
    }

    pub async fn delete_all(&self, prefix: &Key) -> io::Result<()> {
        self.tails.remove_below(prefix);
        let client = self.client(prefix).await?;
        let paths = client.list(Some(&self.path(prefix))).map_ok(|object| object.location);
        let paths = paths.try_collect().await.map_err(self.map_error(prefix))?;
        delete(&*client, paths).await.map_err(self.map_error(prefix))
    }

    pub async fn list_below(&self, prefix: &Key) -> io::Result<Vec<String>> {
        let listed = self.client(prefix).await?.list_with_delimiter(Some(&self.path(prefix))).await;
        let folders = listed.map_err(self.map_error(prefix))?.common_prefixes;
        Ok(folders.iter().filter_map(|folder| Some(folder.filename()?.to_owned())).collect())
    }

    fn spool(&self) -> io::Result<&PathBuf> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.spool);
        let with_path =
            |e: io::Error| io::Error::new(e.kind(), format!("{}: {e}", self.spool.display()));
        made.map(|()| &self.spool).map_err(with_path)
    }

    fn spool_folder(&self) -> io::Result<Folder> {
        self.spool().cloned().map(Folder::new)
    }

    async fn client(&self, key: &Key) -> io::Result<Arc<dyn Client>> {
        let client = self.current_client().await;
        client.map_err(|error| io::Error::new(REFUSED, format!("{}: {error}", self.location(key))))
    }

    fn path(&self, key: &Key) -> Path {
        Path::from(format!("{}/{}", self.place.prefix, key.0))
    }

    fn map_error(&self, key: &Key) -> impl Fn(Error) -> io::Error + use<> {
        let place = self.location(key);
        move |error| {
            let kind = if matches!(error, Error::Generic { .. }) { UNREACHABLE } else { REFUSED };
            io::Error::new(kind, format!("{place}: {error}"))
        }
    }

    fn error(&self, key: &Key, problem: impl Display) -> io::Error {
        io::Error::other(format!("{}: {problem}", self.location(key)))
    }
}

/// Returns none if the object does not exist. A bucket that does not exist is an error.
fn found<T>(result: object_store::Result<T>) -> object_store::Result<Option<T>> {
    let lacks_bucket = |error: &Error| {
        ["NoSuchBucket", "ContainerNotFound"].iter().any(|code| error.to_string().contains(code))
    };
    match result {
        Err(error @ Error::NotFound { .. }) if !lacks_bucket(&error) => Ok(None),
        other => other.map(Some),
    }
}

async fn delete(client: &dyn ObjectStore, paths: Vec<Path>) -> object_store::Result<()> {
    let paths = futures_util::stream::iter(paths).map(Ok).boxed();
    client.delete_stream(paths).map(found).try_for_each(async |_| Ok(())).await
}
