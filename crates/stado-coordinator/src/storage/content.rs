//! Reads the manifests of working folders and inputs in the object store.

use std::io;

use stado_content::{Digest, Manifest};
use stado_core::Size;
use stado_model::{Bundle, JobSpec};
use stado_store::{Key, Objects};
use tokio::sync::Semaphore;

/// A manifest is read into memory. This lists a terabyte of small files, or a million large ones.
const MAX_MANIFEST_BYTES: usize = 256 << 20;

const SMALL_MANIFEST_BYTES: usize = 64 << 10;

/// Larger manifests are read one at a time.
static LARGE_MANIFEST_PERMIT: Semaphore = Semaphore::const_new(1);

/// The parts that `root` lists. A root that is missing from the store has none.
pub(crate) async fn parts_of(objects: &Objects, root: &Bundle) -> io::Result<Vec<Bundle>> {
    Ok(outline(objects, root).await?.0)
}

/// The disk that the job's working folder and inputs take on a machine.
pub(crate) async fn disk_for(objects: &Objects, spec: &JobSpec) -> io::Result<Size> {
    let mut inputs = 0_u64;
    for root in spec.inputs.values() {
        inputs = inputs.saturating_add(bytes_on_disk(objects, root).await?);
    }
    let mut workdir = 0;
    if let Some(root) = &spec.bundle {
        workdir = bytes_on_disk(objects, root).await?;
    }
    Ok(JobSpec::disk_for_data(workdir, inputs))
}

/// A machine keeps the parts, and unpacks those that are packs.
async fn bytes_on_disk(objects: &Objects, root: &Bundle) -> io::Result<u64> {
    let (parts, packed_bytes) = outline(objects, root).await?;
    Ok(parts.iter().fold(packed_bytes, |sum, part| sum.saturating_add(part.bytes)))
}

async fn outline(objects: &Objects, root: &Bundle) -> io::Result<(Vec<Bundle>, u64)> {
    let key = Key::bundle(root);
    let mut bytes = objects.read(&key, 0, SMALL_MANIFEST_BYTES).await?;
    if !Manifest::is_start(&bytes) {
        return Ok((Vec::from_iter((!bytes.is_empty()).then(|| root.clone())), 0));
    }
    let mut permit = None;
    if bytes.len() == SMALL_MANIFEST_BYTES {
        permit = Some(LARGE_MANIFEST_PERMIT.acquire().await);
        bytes = objects.read(&key, 0, MAX_MANIFEST_BYTES).await?;
    }
    let location = objects.location(&key);
    let read = move || {
        let _permit = permit;
        let damaged =
            |error| io::Error::other(format!("{location} is damaged, or over 256 MiB: {error}"));
        Manifest::outline(&bytes).map_err(damaged)
    };
    tokio::task::spawn_blocking(read).await?
}

/// Whether every part is stored. Checking also keeps them from expiring.
pub(crate) async fn is_complete(objects: &Objects, root: &Bundle) -> io::Result<bool> {
    let mut parts = parts_of(objects, root).await?;
    parts.push(root.clone());
    Ok(objects.progress_of(parts).await?.iter().all(Option::is_none))
}

pub(crate) async fn sha256_of(objects: &Objects, key: &Key) -> io::Result<String> {
    const READ_BYTES: usize = 4 << 20;
    let mut digest = Digest::default();
    while let part @ [_, ..] = &objects.read(key, digest.bytes, READ_BYTES).await?[..] {
        digest.update(part);
    }
    Ok(digest.finish().sha256)
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use stado_model::Command;

    use super::*;

    #[tokio::test]
    async fn the_disk_for_a_job_counts_its_whole_files_and_its_packs_once_unpacked() {
        let folder = tempfile::tempdir().unwrap();
        let objects = Objects::in_folder(folder.path().into());
        let part = |gib: u64| json!({"sha256": "34", "bytes": gib << 30});
        let manifest = json!({"packs": [part(1)], "packed_bytes": 2_u64 << 30, "files": [{"content": part(7)}]});
        let root = Bundle { sha256: "12".into(), bytes: 0 };
        objects.put(&Key::bundle(&root), move |to| write!(to, "{manifest}")).await.unwrap();

        let mut spec = JobSpec::new(Command::Shell("true".into()));
        spec.inputs.insert("data".into(), root.clone());
        assert_eq!(disk_for(&objects, &spec).await.unwrap(), Size::gib(10));
        spec.bundle = Some(root);
        assert_eq!(disk_for(&objects, &spec).await.unwrap(), Size::gib(40));
    }
}
