//! Objects in S3, Google Cloud Storage or Azure Blob Storage.

mod check;
mod client;
mod content;
mod growing;
#[cfg(any(feature = "s3", feature = "gcs", feature = "azure-blob"))]
mod transport;
mod upload;

use std::fmt::Display;
use std::fs::DirBuilder;
use std::io::{self, ErrorKind, Seek, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use tokio::sync::RwLock;

pub use self::client::KeySource;
pub(super) use self::client::feature_missing_for;
use self::client::{Client, Clients};
use self::growing::Tails;
use super::{Folder, Key};

/// What one request carries.
const PART_BYTES: u64 = 8 << 20;
const AT_ONCE: usize = 16;
const MOST_EDITS: usize = 20;
pub(super) const UNREACHABLE: ErrorKind = ErrorKind::HostUnreachable;
pub(super) const REFUSED: ErrorKind = ErrorKind::ConnectionRefused;

pub(super) struct Bucket {
    place: stado_model::Bucket,
    clients: Clients,
    spool: PathBuf,
    tails: Tails,
    /// Held for writing while unused bundles are deleted.
    expiry: RwLock<()>,
}

impl Bucket {
    pub fn new(place: stado_model::Bucket, spool: PathBuf, keys: impl KeySource) -> Self {
        let clients = Clients::new(keys);
        Self { place, clients, spool, tails: Tails::default(), expiry: RwLock::default() }
    }

    pub fn place(&self, key: &Key) -> String {
        format!("{}/{}", self.place, key.0)
    }

    pub async fn size(&self, key: &Key) -> io::Result<u64> {
        if key.grows() {
            return self.size_of_growing(key).await;
        }
        let found = found(self.client(key).await?.head(&self.path(key)).await);
        Ok(found.map_err(self.naming(key))?.map_or(0, |object| object.size))
    }

    pub async fn read(&self, key: &Key, offset: u64, limit: usize) -> io::Result<Vec<u8>> {
        if key.grows() {
            return self.read_growing(key, offset, limit).await;
        }
        let (client, path) = (self.client(key).await?, self.path(key));
        match found(client.get_range(&path, offset..offset.saturating_add(limit as u64)).await) {
            Ok(bytes) => Ok(bytes.unwrap_or_default().into()),
            // A range that starts at the end is refused like any other fault.
            Err(Error::Generic { .. }) if self.size(key).await? <= offset => Ok(Vec::new()),
            Err(error) => Err(self.naming(key)(error)),
        }
    }

    /// The start of an object, or none if it does not exist.
    pub async fn read_existing(&self, key: &Key, limit: usize) -> io::Result<Option<Vec<u8>>> {
        let got = found(self.client(key).await?.get(&self.path(key)).await);
        let Some(object) = got.map_err(self.naming(key))? else { return Ok(None) };
        if object.meta.size > limit as u64 {
            return self.read(key, 0, limit).await.map(Some);
        }
        Ok(Some(object.bytes().await.map_err(self.naming(key))?.into()))
    }

    pub async fn put<F>(&self, key: &Key, fill: F) -> io::Result<()>
    where
        F: FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
    {
        let mut draft = tempfile::tempfile_in(self.spool()?)?;
        let fill = move || fill(&mut draft).and_then(|()| draft.rewind()).map(|()| draft);
        let draft = tokio::task::spawn_blocking(fill).await?.map_err(|it| self.blame(key, it))?;
        self.upload(key, draft).await
    }

    pub async fn edit<T>(
        &self,
        key: &Key,
        mut change: impl FnMut(&[u8]) -> (Option<Vec<u8>>, T),
    ) -> io::Result<T> {
        let (client, path) = (self.client(key).await?, self.path(key));
        for _ in 0..MOST_EDITS {
            let (mode, old) = match found(client.get(&path).await).map_err(self.naming(key))? {
                None => (PutMode::Create, Default::default()),
                Some(object) if object.meta.size > super::LARGEST_EDITED as u64 => {
                    return Err(self.blame(key, "it is larger than 1 MiB"));
                }
                Some(object) => {
                    let (e_tag, version) = (object.meta.e_tag.clone(), object.meta.version.clone());
                    let bytes = object.bytes().await.map_err(self.naming(key))?;
                    (PutMode::Update(UpdateVersion { e_tag, version }), bytes)
                }
            };
            let (new, answer) = change(&old);
            let Some(new) = new else { return Ok(answer) };
            match client.put_opts(&path, new.into(), mode.into()).await {
                Err(Error::Precondition { .. } | Error::AlreadyExists { .. }) => {}
                put => return put.map(|_| answer).map_err(self.naming(key)),
            }
        }
        Err(self.blame(key, "others keep changing it; try again"))
    }

    pub async fn delete(&self, key: &Key) -> io::Result<()> {
        if key.grows() {
            return self.delete_all(key).await;
        }
        let deleted = self.client(key).await?.delete(&self.path(key)).await;
        found(deleted).map(drop).map_err(self.naming(key))
    }

    pub async fn delete_all(&self, prefix: &Key) -> io::Result<()> {
        self.tails.forget_below(prefix);
        let client = self.client(prefix).await?;
        let paths = client.list(Some(&self.path(prefix))).map_ok(|object| object.location);
        delete(&*client, paths.try_collect().await.map_err(self.naming(prefix))?)
            .await
            .map_err(self.naming(prefix))
    }

    pub async fn names_below(&self, prefix: &Key) -> io::Result<Vec<String>> {
        let listed = self.client(prefix).await?.list_with_delimiter(Some(&self.path(prefix))).await;
        let folders = listed.map_err(self.naming(prefix))?.common_prefixes;
        Ok(folders.iter().filter_map(|folder| Some(folder.filename()?.to_owned())).collect())
    }

    fn spool(&self) -> io::Result<&PathBuf> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.spool);
        let naming =
            |e: io::Error| io::Error::new(e.kind(), format!("{}: {e}", self.spool.display()));
        made.map(|()| &self.spool).map_err(naming)
    }

    fn drafts(&self) -> io::Result<Folder> {
        self.spool().cloned().map(Folder::new)
    }

    async fn client(&self, key: &Key) -> io::Result<Arc<dyn Client>> {
        let client = self.clients.get(&self.place).await;
        let naming = |problem| format!("{}: {problem}", self.place(key));
        client.map_err(|problem| io::Error::new(REFUSED, naming(problem)))
    }

    fn path(&self, key: &Key) -> Path {
        Path::from(format!("{}/{}", self.place.prefix, key.0))
    }

    fn naming(&self, key: &Key) -> impl Fn(Error) -> io::Error + use<> {
        let place = self.place(key);
        move |error| {
            let kind = if matches!(error, Error::Generic { .. }) { UNREACHABLE } else { REFUSED };
            io::Error::new(kind, format!("{place}: {error}"))
        }
    }

    fn blame(&self, key: &Key, problem: impl Display) -> io::Error {
        io::Error::other(format!("{}: {problem}", self.place(key)))
    }
}

/// None if the object does not exist. A bucket that does not exist is an error.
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
