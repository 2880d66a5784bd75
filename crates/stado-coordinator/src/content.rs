//! Working folders and inputs in the store: which parts they have, and when they are deleted.

use std::io;
use std::time::{Duration, SystemTime};

use stado_api::archive::Manifest;
use stado_model::Bundle;
use stado_store::{Key, Objects};

use crate::hub::Records;

const KEPT_UNUSED: Duration = Duration::from_hours(30 * 24);
const BETWEEN_EXPIRIES: Duration = Duration::from_hours(24);

/// The parts that `root` names. A root that the store lacks has none.
pub(crate) async fn parts_of(objects: &Objects, root: &Bundle) -> io::Result<Vec<Bundle>> {
    let (stored, root) = (objects.place(&Key::bundle(root)), root.clone());
    let read = move || {
        if !stored.try_exists()? {
            return Ok(Vec::new());
        }
        let manifest = Manifest::read(&root, &stored).map_err(io::Error::other)?;
        Ok(manifest.parts().cloned().collect())
    };
    tokio::task::spawn_blocking(read).await?
}

/// Whether all of it is stored. Asking keeps it from expiring.
pub(crate) async fn is_whole(objects: &Objects, root: &Bundle) -> io::Result<bool> {
    let mut parts = parts_of(objects, root).await?;
    parts.push(root.clone());
    Ok(objects.progress_of(parts).await?.iter().all(Option::is_none))
}

pub(crate) async fn keep_expiring(records: Records) {
    loop {
        if let Err(error) = expire(&records).await {
            tracing::warn!("cannot delete unused working folders and inputs: {error}");
        }
        tokio::time::sleep(BETWEEN_EXPIRIES).await;
    }
}

async fn expire(Records { store, objects, .. }: &Records) -> io::Result<()> {
    let mut needed = Vec::new();
    for batch in store.live().await.map_err(io::Error::other)?.batches {
        for root in batch.spec.content() {
            needed.extend(parts_of(objects, root).await?);
            needed.push(root.clone());
        }
    }
    objects.expire(SystemTime::now() - KEPT_UNUSED, &needed).await
}
