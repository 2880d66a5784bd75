//! Periodic work on the object store: flushing buffered writes and deleting expired objects.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use stado_config::{Profile, Retention};
use stado_model::{Batch, BatchId};
use stado_store::ObjectKind::{self, Checkpoints, Logs, Outputs};
use stado_store::{Key, Objects, Store, StoreError};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::storage::Records;
use crate::storage::checkpoints::resume_of;
use crate::storage::lineage::previous_run;

/// How much of a log is lost if its machine and the coordinator die together. It is not shorter
/// because a bucket bills each write.
const MAX_BUFFER_TIME: Duration = Duration::from_secs(20);

pub(crate) async fn flush_periodically(objects: Objects) {
    loop {
        sleep(MAX_BUFFER_TIME / 4).await;
        if let Err(error) = objects.flush(MAX_BUFFER_TIME * 3 / 4).await {
            tracing::warn!("cannot store the latest of a log: {error}");
        }
    }
}

pub(crate) async fn expire_periodically(
    records: Records,
    mut profiles: watch::Receiver<Arc<Profile>>,
) {
    loop {
        let retention = profiles.borrow().retention;
        if let Err(error) = expire(&records, retention).await {
            tracing::warn!("cannot delete what is past its retention: {error}");
        }
        let Retention { logs, outputs, inputs } = retention;
        let shortest = logs.into_iter().chain(outputs).fold(inputs, Duration::min);
        let interval = (shortest / 10).clamp(Duration::from_secs(1), Duration::from_hours(24));
        let has_changed = |profile: &Arc<Profile>| profile.retention != retention;
        let _ = timeout(interval, async { profiles.wait_for(has_changed).await.map(|_| ()) }).await;
    }
}

async fn expire(records: &Records, retention: Retention) -> io::Result<()> {
    let Retention { logs, outputs, inputs } = retention;
    for (kind, retention) in [(Logs, logs), (Outputs, outputs), (Checkpoints, outputs)] {
        if let Some(retention) = retention {
            delete_expired(records, kind, Timestamp::now() - retention).await?;
        }
    }
    let Records { store, objects, content, .. } = records;
    // An unfinished batch of release 0.1.0 gets its files migrated before their parts expire.
    for batch in store.live().await.map_err(io::Error::other)?.batches {
        for root in batch.spec.content() {
            if store.holder(&content.root_key(root)).await.map_err(io::Error::other)?.is_none() {
                content.open_root(root).await?;
            }
        }
    }
    objects.delete_drafts().await?;
    objects.expire_legacy_parts(SystemTime::now() - inputs).await
}

async fn delete_expired(records: &Records, kind: ObjectKind, cutoff: Timestamp) -> io::Result<()> {
    let Records { store, objects, namespace, .. } = records;
    let mut expired = Vec::new();
    let mut resumed = BTreeSet::new();
    for id in objects.batches_with(kind, namespace).await? {
        let Some(batch) = store.batch(id).await.map_err(io::Error::other)? else { continue };
        if batch.state.ended_at.is_some_and(|end| end < cutoff) {
            expired.push(id);
        } else {
            resumed.extend(resumed_by(&batch));
        }
    }
    if kind != Logs && !expired.is_empty() {
        let live = store.live().await.map_err(io::Error::other)?.batches;
        // A checkpoint lasts as long as the reruns that start from it, queued ones included.
        resumed.extend(live.iter().flat_map(resumed_by));
        expired.retain(|id| kind != Checkpoints || !resumed.contains(id));
        let awaited = awaited_results(store, &live).await.map_err(io::Error::other)?;
        expired.retain(|id| !awaited.contains(id));
    }
    for id in expired {
        records.content.delete_below(&Key::batch_prefix(kind, namespace, id)).await?;
    }
    Ok(())
}

/// The batches whose results a waiting batch has yet to look up, with their earlier runs.
async fn awaited_results(store: &Store, live: &[Batch]) -> Result<BTreeSet<BatchId>, StoreError> {
    let waiting = live.iter().filter(|batch| batch.spec.needs_lookup);
    let mut awaited = BTreeSet::new();
    for target in Vec::from_iter(waiting.flat_map(|batch| batch.spec.result_sources())) {
        let mut next = Some(target.batch());
        while let Some(id) = next.filter(|id| awaited.insert(*id)) {
            next = store.batch(id).await?.as_ref().and_then(previous_run);
        }
    }
    Ok(awaited)
}

fn resumed_by(batch: &Batch) -> Vec<BatchId> {
    resume_of(&batch.spec).map(|resume| resume.batches.clone()).unwrap_or_default()
}
