//! Working folders and inputs in the store, and the parts that they have.

use std::io;

use stado_api::archive::Manifest;
use stado_model::Bundle;
use stado_store::{Key, Objects};
use tokio::sync::Semaphore;

/// It is read into memory. So much names a terabyte of small files, or a million large ones.
const LARGEST_MANIFEST: usize = 256 << 20;

const SMALL_MANIFEST: usize = 64 << 10;

/// Others are read one at a time.
static LARGE: Semaphore = Semaphore::const_new(1);

/// The parts that `root` names. A root that the store lacks has none.
pub(crate) async fn parts_of(objects: &Objects, root: &Bundle) -> io::Result<Vec<Bundle>> {
    let (key, root) = (Key::bundle(root), root.clone());
    let start = objects.read(&key, 0, SMALL_MANIFEST).await?;
    if !Manifest::is_start(&start) {
        return Ok(Vec::from_iter((!start.is_empty()).then_some(root)));
    }
    let (turn, bytes) = match start.len() {
        SMALL_MANIFEST => {
            (Some(LARGE.acquire().await), objects.read(&key, 0, LARGEST_MANIFEST).await?)
        }
        _ => (None, start),
    };
    let place = objects.place(&key);
    let read = move || {
        let _turn = turn;
        let damaged =
            |error| io::Error::other(format!("{place} is damaged, or over 256 MiB: {error}"));
        Manifest::parts_in(&bytes).map_err(damaged)
    };
    tokio::task::spawn_blocking(read).await?
}

/// Whether all of it is stored. Asking keeps it from expiring.
pub(crate) async fn is_whole(objects: &Objects, root: &Bundle) -> io::Result<bool> {
    let mut parts = parts_of(objects, root).await?;
    parts.push(root.clone());
    Ok(objects.progress_of(parts).await?.iter().all(Option::is_none))
}
