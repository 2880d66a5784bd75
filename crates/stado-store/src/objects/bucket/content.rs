//! Bundles in a bucket. One gathers in the spool, and is sent on once it is whole and right.
//!
//! An object's time cannot be renewed, so the use of an old one is marked by an empty object.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::{Duration, SystemTime};

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStoreExt};
use stado_model::Bundle;
use tokio::io::AsyncRead;

use super::{AT_ONCE, Bucket, Key, delete, found};
use crate::objects::key::BUNDLES;

const MARK: &str = ".used";
/// A use this soon after the upload is not marked, and expiry allows for that.
const UNMARKED: Duration = Duration::from_hours(1);

impl Bucket {
    pub async fn progress_of(&self, bundles: Vec<Bundle>) -> io::Result<Vec<Option<u64>>> {
        let _no_expiry = self.expiry.read().await;
        let progress = |bundle: Bundle| async move {
            if self.mark_used(&bundle).await? {
                return Ok(None);
            }
            // One that is whole in the spool has yet to be sent on, which an empty rest brings about.
            let drafted = self.drafts()?.progress_of(vec![bundle.clone()]).await?.pop().flatten();
            Ok(Some(drafted.unwrap_or(bundle.bytes)))
        };
        stream::iter(bundles).map(progress).buffered(AT_ONCE).try_collect().await
    }

    pub async fn receive(
        &self,
        bundle: &Bundle,
        offset: u64,
        rest: impl AsyncRead + Unpin,
        is_right: impl FnOnce(&Path) -> io::Result<bool> + Send + 'static,
    ) -> io::Result<bool> {
        let (drafts, key) = (self.drafts()?, Key::bundle(bundle));
        let is_whole = drafts.receive(bundle, offset, rest, is_right).await?;
        match File::open(drafts.place(&key)) {
            Ok(file) if is_whole => self.upload(&key, file).await?,
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            // Another client that sent the same may have finished first.
            _ => return self.mark_used(bundle).await,
        }
        drafts.delete(&key).await.map(|()| true)
    }

    pub async fn expire(&self, since: SystemTime, needed: &[Bundle]) -> io::Result<()> {
        self.drafts()?.expire(since, &[]).await?;
        let folder = Key(BUNDLES.to_owned());
        let (client, _no_use) = (self.client(&folder).await?, self.expiry.write().await);
        let listed = client.list(Some(&self.path(&folder))).try_collect().await;
        let listed: Vec<ObjectMeta> = listed.map_err(self.naming(&folder))?;
        let bundle_of = |it: &ObjectMeta| it.location.as_ref().trim_end_matches(MARK).to_owned();
        let mut last_used = HashMap::new();
        for object in &listed {
            let used = last_used.entry(bundle_of(object)).or_insert(SystemTime::UNIX_EPOCH);
            *used = SystemTime::from(object.last_modified).max(*used);
        }
        let needed: HashSet<_> =
            needed.iter().map(|bundle| self.path(&Key::bundle(bundle)).to_string()).collect();
        last_used.retain(|bundle, used| *used + UNMARKED < since && !needed.contains(bundle));
        let unused = listed.into_iter().filter(|object| last_used.contains_key(&bundle_of(object)));
        delete(&*client, unused.map(|it| it.location).collect()).await.map_err(self.naming(&folder))
    }

    /// Says whether the bucket has it.
    async fn mark_used(&self, bundle: &Bundle) -> io::Result<bool> {
        let key = Key::bundle(bundle);
        let client = self.client(&key).await?;
        let object = found(client.head(&self.path(&key)).await).map_err(self.naming(&key))?;
        let Some(object) = object.filter(|object| object.size == bundle.bytes) else {
            return Ok(false);
        };
        if SystemTime::from(object.last_modified) + UNMARKED < SystemTime::now() {
            let mark = self.path(&Key(format!("{}{MARK}", key.0)));
            client.put(&mark, Default::default()).await.map_err(self.naming(&key))?;
        }
        Ok(true)
    }
}
