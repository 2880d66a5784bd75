//! Bundles in a bucket. Each is received into the spool, and uploaded once it is verified.
//!
//! An object's timestamp cannot be updated, so an empty marker object records each later use.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::{Duration, SystemTime};

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStoreExt};
use stado_model::Bundle;
use tokio::io::AsyncRead;

use super::{Bucket, Key, MAX_CONCURRENT_REQUESTS, delete, found};
use crate::objects::key::BUNDLES;

const MARKER_SUFFIX: &str = ".used";
/// A use this soon after the upload is not marked, and expiry allows for that.
const MARKER_DELAY: Duration = Duration::from_hours(1);

impl Bucket {
    pub async fn progress_of(&self, bundles: Vec<Bundle>) -> io::Result<Vec<Option<u64>>> {
        let _shared_lock = self.expiry.read().await;
        let progress = |bundle: Bundle| async move {
            if self.mark_used(&bundle).await? {
                return Ok(None);
            }
            // A bundle that is complete in the spool is uploaded by an empty `receive`.
            let received =
                self.spool_folder()?.progress_of(vec![bundle.clone()]).await?.pop().flatten();
            Ok(Some(received.unwrap_or(bundle.bytes)))
        };
        stream::iter(bundles).map(progress).buffered(MAX_CONCURRENT_REQUESTS).try_collect().await
    }

    pub async fn receive(
        &self,
        bundle: &Bundle,
        offset: u64,
        rest: impl AsyncRead + Unpin,
        verify: impl FnOnce(&Path) -> io::Result<bool> + Send + 'static,
    ) -> io::Result<bool> {
        let spool_folder = self.spool_folder()?;
        let key = Key::bundle(bundle);
        let is_complete = spool_folder.receive(bundle, offset, rest, verify).await?;
        match File::open(spool_folder.location(&key)) {
            Ok(file) if is_complete => self.upload(&key, file).await?,
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            // Another client that sent the same may have finished first.
            _ => return self.mark_used(bundle).await,
        }
        spool_folder.delete(&key).await.map(|()| true)
    }

    pub async fn expire(&self, since: SystemTime, needed: &[Bundle]) -> io::Result<()> {
        self.spool_folder()?.expire(since, &[]).await?;
        let folder = Key(BUNDLES.to_owned());
        let client = self.client(&folder).await?;
        let _exclusive_lock = self.expiry.write().await;
        let listed = client.list(Some(&self.path(&folder))).try_collect().await;
        let listed: Vec<ObjectMeta> = listed.map_err(self.map_error(&folder))?;
        let bundle_of =
            |it: &ObjectMeta| it.location.as_ref().trim_end_matches(MARKER_SUFFIX).to_owned();
        let needed = needed.iter().map(|bundle| self.path(&Key::bundle(bundle)).to_string());
        let is_recent =
            |it: &&ObjectMeta| SystemTime::from(it.last_modified) + MARKER_DELAY >= since;
        let kept: HashSet<_> =
            listed.iter().filter(is_recent).map(bundle_of).chain(needed).collect();
        let unused = listed.into_iter().filter(|object| !kept.contains(&bundle_of(object)));
        let paths = unused.map(|object| object.location).collect();
        delete(&*client, paths).await.map_err(self.map_error(&folder))
    }

    /// Records a use of the bundle. Returns whether the bucket has it.
    async fn mark_used(&self, bundle: &Bundle) -> io::Result<bool> {
        let key = Key::bundle(bundle);
        let client = self.client(&key).await?;
        let object = found(client.head(&self.path(&key)).await).map_err(self.map_error(&key))?;
        let Some(object) = object.filter(|object| object.size == bundle.bytes) else {
            return Ok(false);
        };
        if SystemTime::from(object.last_modified) + MARKER_DELAY < SystemTime::now() {
            let mark = self.path(&Key(format!("{}{MARKER_SUFFIX}", key.0)));
            client.put(&mark, Default::default()).await.map_err(self.map_error(&key))?;
        }
        Ok(true)
    }
}
