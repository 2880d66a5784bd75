//! Working folders and inputs in the store, and the parts that they have.

use std::io;

use stado_api::archive::Manifest;
use stado_model::Bundle;
use stado_store::{Key, Objects};

/// It is read into memory. So much names a terabyte of small files, or a million large ones.
const LARGEST_MANIFEST: usize = 256 << 20;

/// The parts that `root` names. A root that the store lacks has none.
pub(crate) async fn parts_of(objects: &Objects, root: &Bundle) -> io::Result<Vec<Bundle>> {
    let (key, root) = (Key::bundle(root), root.clone());
    let mut bytes = objects.read(&key, 0, 1).await?;
    if Manifest::is_start(&bytes) {
        bytes = objects.read(&key, 0, LARGEST_MANIFEST).await?;
    } else if bytes.is_empty() {
        return Ok(Vec::new());
    }
    let place = objects.place(&key);
    let read = move || match Manifest::from_reader(&root, &bytes[..]) {
        Ok(manifest) => Ok(manifest.parts().cloned().collect()),
        Err(error) => {
            Err(io::Error::other(format!("{place} is damaged, or over 256 MiB: {error}")))
        }
    };
    tokio::task::spawn_blocking(read).await?
}

/// Whether all of it is stored. Asking keeps it from expiring.
pub(crate) async fn is_whole(objects: &Objects, root: &Bundle) -> io::Result<bool> {
    let mut parts = parts_of(objects, root).await?;
    parts.push(root.clone());
    Ok(objects.progress_of(parts).await?.iter().all(Option::is_none))
}
