//! Many small objects in a bucket, handled a batch at a time.

use std::collections::{HashMap, HashSet};
use std::io;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};

use super::upload::with_retries;
use super::{Bucket, Key, MAX_CONCURRENT_REQUESTS, delete, found};

/// From this many objects in one folder on, a listing takes fewer requests than asking for each.
const MIN_LISTED: usize = 8;
/// Release 0.1.0 recorded each later use of an object in an empty one with this suffix.
const MARKER_SUFFIX: &str = ".used";
/// It did not record a use this soon after the upload.
const MARKER_DELAY: Duration = Duration::from_hours(1);

impl Bucket {
    pub async fn put_new(&self, objects: Vec<(Key, Bytes)>) -> io::Result<()> {
        let put = |(key, bytes): (Key, Bytes)| async move {
            let (client, path) = (self.client(&key).await?, self.path(&key));
            let sent = with_retries(bytes.into(), |body| client.put(&path, body)).await;
            sent.map(|_| ()).map_err(self.map_error(&key))
        };
        stream::iter(objects).map(put).buffer_unordered(MAX_CONCURRENT_REQUESTS).try_collect().await
    }

    pub async fn read_each(&self, keys: &[Key], max_bytes: u64) -> io::Result<Vec<Option<Bytes>>> {
        let read = |key: Key| async move {
            let got = found(self.client(&key).await?.get(&self.path(&key)).await);
            match got.map_err(self.map_error(&key))? {
                Some(object) if object.meta.size <= max_bytes => {
                    object.bytes().await.map(Some).map_err(self.map_error(&key))
                }
                _ => Ok(None),
            }
        };
        stream::iter(keys.to_vec()).map(read).buffered(MAX_CONCURRENT_REQUESTS).try_collect().await
    }

    pub async fn exist(&self, keys: &[Key]) -> io::Result<Vec<bool>> {
        let mut by_folder = HashMap::<Key, Vec<Path>>::new();
        for key in keys {
            by_folder.entry(key.parent()).or_default().push(self.path(key));
        }
        let mut lookups = Vec::new();
        for (folder, paths) in by_folder {
            match paths.len() {
                MIN_LISTED.. => lookups.push((folder, HashSet::from_iter(paths))),
                _ => lookups
                    .extend(paths.into_iter().map(|it| (folder.clone(), HashSet::from([it])))),
            }
        }
        let lookups = stream::iter(lookups).map(|(folder, paths)| self.present_in(folder, paths));
        let present: Vec<_> =
            lookups.buffer_unordered(MAX_CONCURRENT_REQUESTS).try_concat().await?;
        let present: HashSet<_> = present.into_iter().collect();
        Ok(keys.iter().map(|key| present.contains(&self.path(key))).collect())
    }

    async fn present_in(&self, folder: Key, paths: HashSet<Path>) -> io::Result<Vec<Path>> {
        let client = self.client(&folder).await?;
        let present = match Vec::from_iter(&paths)[..] {
            [path] => {
                found(client.head(path).await).map(|it| Vec::from_iter(it.map(|_| path.clone())))
            }
            _ => {
                let listed =
                    client.list(Some(&self.path(&folder))).map_ok(|object| object.location);
                listed
                    .try_filter(|path| std::future::ready(paths.contains(path)))
                    .try_collect()
                    .await
            }
        };
        present.map_err(self.map_error(&folder))
    }

    pub async fn delete_each(&self, keys: &[Key]) -> io::Result<()> {
        let Some(first) = keys.first() else { return Ok(()) };
        let paths = keys.iter().map(|key| self.path(key)).collect();
        delete(&*self.client(first).await?, paths).await.map_err(self.map_error(first))
    }

    pub async fn delete_older(&self, prefix: &Key, cutoff: SystemTime) -> io::Result<()> {
        self.spool_folder()?.delete_older(prefix, cutoff).await?;
        let client = self.client(prefix).await?;
        let listed = client.list(Some(&self.path(prefix))).try_collect().await;
        let listed: Vec<ObjectMeta> = listed.map_err(self.map_error(prefix))?;
        let name =
            |it: &ObjectMeta| it.location.as_ref().trim_end_matches(MARKER_SUFFIX).to_owned();
        let is_recent =
            |it: &&ObjectMeta| SystemTime::from(it.last_modified) + MARKER_DELAY >= cutoff;
        let kept: HashSet<_> = listed.iter().filter(is_recent).map(name).collect();
        let unused = listed.into_iter().filter(|object| !kept.contains(&name(object)));
        let paths = unused.map(|object| object.location).collect();
        delete(&*client, paths).await.map_err(self.map_error(prefix))
    }
}
