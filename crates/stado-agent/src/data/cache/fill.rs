//! Makes a replica match a manifest, with as little downloading and writing as it can.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use stado_content::{
    Chunk, ChunkId, Download, Entry, Kind, LocalChunks, Manifest, Modes, make_folders,
};

use super::replica::{About, Replica, Request};
use super::{Cache, scan};
use crate::data::error::{DataError, Result, blocking};
use crate::data::scratch;
use crate::data::transfer::Given;

/// How many other replicas are searched for content, each at the cost of reading its manifest.
const MAX_SEARCHED: usize = 32;
/// A file of this size is checked by its hashes, or linked, where a smaller one is written again.
const LARGE_BYTES: u64 = 512 << 10;

/// What is left to do for a replica.
struct Plan {
    download: Download,
    /// What the manifest does not list. It is deleted last, since it may contain wanted chunks.
    extras: Vec<PathBuf>,
}

impl Cache {
    /// A complete copy of what `request` names. `what` is its kind, for messages.
    pub async fn replica(&self, request: Request, what: &'static str) -> Result<Replica> {
        let turn = self.turn_for(&request.origin);
        let _turn = turn.lock().await;
        let cache = self.clone();
        let wanted = request.clone();
        let find = move || {
            let is_same = |it: &&About| {
                (&it.request.root, it.request.is_read_only) == (&wanted.root, wanted.is_read_only)
            };
            Ok(cache.0.replicas.list().iter().filter(is_same).find_map(|about| cache.claim(about)))
        };
        if let Some(replica) = blocking(find).await? {
            return replica.restored(what).await;
        }
        let given = self.0.downloads.given(&request.root);
        let (manifest, stored) = given.manifest().await.map_err(DataError::fetching(what))?;
        let (cache, new, wanted) = (self.clone(), manifest.clone(), request.clone());
        let take = move || match cache.claim_earlier_version(&wanted, &new) {
            Some(replica) => Ok(replica),
            None => cache.new_replica(wanted).map_err(DataError::io(&format!("keep the {what}"))),
        };
        blocking(take).await?.fill(request, manifest, stored, &given, what).await
    }

    /// An unused replica most of which `new` still has. One that differs more may be wanted again.
    fn claim_earlier_version(&self, request: &Request, new: &Manifest) -> Option<Replica> {
        let is_version = |it: &About| {
            !it.is_in_use
                && (&it.request.origin, it.request.is_read_only)
                    == (&request.origin, request.is_read_only)
        };
        let chunks: HashSet<_> = new.stored_chunks().collect();
        let is_mostly_kept = |about: &About| {
            about.manifest().is_some_and(|old| {
                let is_kept = |entry: &&Entry| {
                    matches!(entry.kind, Kind::Remote { .. })
                        && new.get(&entry.path).is_some_and(|it| it.kind == entry.kind)
                };
                let remote: u64 = old.entries().iter().filter(is_kept).map(Entry::bytes).sum();
                let chunked = old
                    .stored_chunks()
                    .filter(|it| chunks.contains(it))
                    .map(|it| u64::from(it.bytes));
                let is_small = old.bytes() < 8 * LARGE_BYTES;
                old.is_single_file() == new.is_single_file()
                    && (is_small || (remote + chunked.sum::<u64>()) * 2 >= old.bytes())
            })
        };
        let versions = self.0.replicas.list().into_iter().filter(is_version).take(MAX_SEARCHED);
        versions.filter(is_mostly_kept).find_map(|about| self.claim(&about))
    }
}

impl Replica {
    /// Undoes whatever a job has changed in it.
    pub async fn restored(self, what: &'static str) -> Result<Self> {
        let check = move || Ok((self.is_intact(), self));
        let (is_intact, replica) = blocking(check).await?;
        if is_intact {
            return Ok(replica);
        }
        let request = replica.about.request.clone();
        let given = replica.cache.0.downloads.given(&request.root);
        let (manifest, stored) = given.manifest().await.map_err(DataError::fetching(what))?;
        replica.fill(request, manifest, stored, &given, what).await
    }

    async fn fill(
        mut self,
        request: Request,
        manifest: Arc<Manifest>,
        stored: Bytes,
        given: &Given,
        what: &'static str,
    ) -> Result<Self> {
        let failed = move |error| DataError::io(&format!("make the {what}"))(error);
        let is_folder = !manifest.is_single_file();
        let plan = move || Ok((self.plan(request, &manifest, &stored).map_err(failed)?, self));
        let (Plan { download, extras }, mut replica) = blocking(plan).await?;
        if is_folder || download.manifest.is_single_file() {
            given.run(download, given).await.map_err(DataError::fetching(what))?;
        }
        let finish = move || -> io::Result<Self> {
            let root = replica.path();
            extras.iter().try_for_each(|path| delete_entry(path))?;
            if is_folder {
                let mode = if replica.about.request.is_read_only { 0o555 } else { 0o755 };
                fs::set_permissions(&root, Permissions::from_mode(mode))?;
            }
            replica.set_stamps(scan::stamps(&root)?);
            Ok(replica)
        };
        blocking(move || finish().map_err(failed)).await
    }

    fn plan(&mut self, request: Request, new: &Manifest, stored: &[u8]) -> io::Result<Plan> {
        let root = self.path();
        let modes = if request.is_read_only { Modes::ReadOnly } else { Modes::Exact };
        let old = self.about.manifest().unwrap_or_default();
        let stamps: HashSet<_> = self.stamps.iter().flatten().copied().collect();
        self.begin(request, stored)?;

        let (present, mut extras) = prepare_folder(&root, new)?;
        let is_current = |entry: &Entry| {
            let Some(stamp) = present.get(&entry.path) else { return false };
            let Some(before) =
                old.get(&entry.path).filter(|it| old.content_key(it) == new.content_key(entry))
            else {
                return false;
            };
            if stamps.contains(stamp)
                && (before.mode, before.modified) == (entry.mode, entry.modified)
            {
                return true;
            }
            // A new link to a file changes its stamp too.
            adopt(&entry.path_in(&root), new, entry, modes).is_ok()
        };
        let mut wanted = new.filtered(|entry| entry.is_folder() || !is_current(entry));

        let mut local = LocalChunks::default();
        let chunks: HashSet<_> = wanted.stored_chunks().map(|chunk| chunk.id).collect();
        local.add(&root, &old, &chunks);
        let others =
            self.cache.0.replicas.list().into_iter().filter(|it| it.home != self.about.home);
        for other in others.take(if chunks.is_empty() { 0 } else { MAX_SEARCHED }) {
            let Some(manifest) = other.manifest() else { continue };
            if modes == Modes::ReadOnly {
                wanted = link_large_files(wanted, &root, &other, &manifest);
            }
            local.add(&other.files(), &manifest, &chunks);
        }

        self.cache.make_room(wanted.bytes());
        if self.cache.is_short_of(wanted.bytes()) {
            extras.drain(..).try_for_each(|path| delete_entry(&path))?;
        }
        let download = Download::new(wanted.into(), root, modes);
        Ok(Plan {
            download: Download { is_atomic: !present.is_empty(), local: local.into(), ..download },
            extras,
        })
    }
}

/// Makes the folders below `root` writable, and deletes what is in the way of `new`. Returns the
/// stamps of what remains, and the topmost of those paths that `new` does not list.
fn prepare_folder(
    root: &Path,
    new: &Manifest,
) -> io::Result<(HashMap<PathBuf, u64>, Vec<PathBuf>)> {
    let is_folder = root.symlink_metadata().map(|metadata| metadata.is_dir());
    match is_folder {
        Ok(is_folder) if is_folder == new.is_single_file() => delete_entry(root)?,
        Ok(true) => scratch::make_writable(root)?,
        _ => {}
    }
    let mut present = HashMap::new();
    let mut extras = Vec::new();
    // The last path that is to go, with all that is below it.
    let mut removed: Option<PathBuf> = None;
    for scan::Scanned { name, is_folder, stamp } in scan::scan(root)? {
        if removed.as_ref().is_some_and(|removed| name.starts_with(removed)) {
            continue;
        }
        let path: PathBuf = root.iter().chain(&name).collect();
        let next = new.entries().partition_point(|entry| entry.path < name);
        match new.entries().get(next).filter(|entry| entry.path.starts_with(&name)) {
            Some(entry) if is_folder == (entry.is_folder() || entry.path != name) => {
                present.insert(name, stamp);
                continue;
            }
            Some(_) => delete_entry(&path)?,
            None => extras.push(path),
        }
        removed = Some(name);
    }
    Ok((present, extras))
}

/// Links the large files that `other` has too, and returns what is still wanted.
fn link_large_files(wanted: Manifest, root: &Path, other: &About, theirs: &Manifest) -> Manifest {
    if !other.request.is_read_only && !other.is_results() {
        return wanted;
    }
    let is_large =
        |entry: &&Entry| matches!(entry.kind, Kind::File { .. }) && entry.bytes() >= LARGE_BYTES;
    // Links share one mode and one time.
    let key = |manifest: &Manifest, entry: &Entry| {
        (
            manifest.content_key(entry),
            other.request.is_read_only.then_some((entry.mode, entry.modified)),
        )
    };
    let files: HashMap<(ChunkId, _), _> =
        theirs.entries().iter().filter(is_large).map(|it| (key(theirs, it), it)).collect();
    let link = |entry: &Entry| -> io::Result<()> {
        let from =
            files.get(&key(&wanted, entry)).ok_or(io::ErrorKind::NotFound)?.path_in(&other.files());
        // A job may have linked one of the user's own files into its results.
        if other.is_results() && from.symlink_metadata()?.nlink() > 1 {
            return Err(io::ErrorKind::TooManyLinks.into());
        }
        adopt(&from, &wanted, entry, Modes::ReadOnly)?;
        if let Some(folder) = entry.path.parent() {
            fs::create_dir_all(root)?;
            make_folders(root, folder)?;
        }
        fs::hard_link(from, entry.path_in(root))
    };
    if files.is_empty() {
        wanted
    } else {
        wanted.filtered(|entry| !is_large(&entry) || link(entry).is_err())
    }
}

/// Accepts the large file at `path` as `entry`, if its hashes match.
fn adopt(path: &Path, manifest: &Manifest, entry: &Entry, modes: Modes) -> io::Result<()> {
    let differs = || Err(io::ErrorKind::InvalidData.into());
    let metadata = path.symlink_metadata()?;
    let is_chunked = matches!(entry.kind, Kind::File { .. }) && entry.bytes() >= LARGE_BYTES;
    if !is_chunked || !metadata.is_file() || metadata.len() != entry.bytes() {
        return differs();
    }
    let mut file = File::open(path)?;
    let mut buffer = Vec::new();
    for (chunk, within) in manifest.pieces(entry) {
        buffer.resize(within.len(), 0);
        file.read_exact(&mut buffer)?;
        if Chunk::of(&buffer) != chunk {
            return differs();
        }
    }
    // Setting them needlessly would change the stamp of every other link to it.
    if modes.are_applied(entry, &metadata) { Ok(()) } else { modes.apply(entry, &file) }
}

/// Deletes a file or a folder, and leaves the mode and the time of its parent as they were.
fn delete_entry(path: &Path) -> io::Result<()> {
    let parent = File::open(path.parent().unwrap_or(path))?;
    let before = parent.metadata()?;
    parent.set_permissions(Permissions::from_mode(before.mode() | 0o700))?;
    scratch::delete(path);
    parent.set_modified(before.modified()?)?;
    parent.set_permissions(before.permissions())
}
