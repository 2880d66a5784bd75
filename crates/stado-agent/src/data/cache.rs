//! The content cache: the parts of working folders and inputs, stored by hash for later batches.
//!
//! Nothing here is synced, and a job can write to it, so a part is verified each time it is used.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::{StreamExt, TryStreamExt, stream};
use stado_content::{ArchiveError, Digest, FIXED_MTIME, Manifest, WholeFile};
use stado_core::Size;
use stado_model::Bundle;

use crate::data::error::{BundleKind, DataError, Result, blocking};
use crate::data::{Download, Downloads};
use crate::os::{self, DiskSpace};
use crate::util::{dir_entries, lock};

const MAX_CONCURRENT_FETCHES: usize = 16;
const MAX_UNUSED_AGE: Duration = Duration::from_hours(7 * 24);
/// The disk is low when less than this is free, or less than a tenth of a small one.
const MIN_FREE: Size = Size::gib(5);
const DRAFT_EXTENSION: &str = "part";

#[derive(Clone)]
pub struct ContentCache {
    root: Arc<Path>,
    downloads: Downloads,
    in_use: Arc<Mutex<HashMap<PathBuf, Weak<PartLock>>>>,
}

/// Locked while a part is fetched or verified. The part is not evicted while this exists.
type PartLock = tokio::sync::Mutex<()>;

/// A working folder or an input whose parts are all cached, and stay so until this is dropped.
pub struct Fetched {
    pub manifest: Manifest,
    _pins: Vec<Arc<PartLock>>,
}

impl ContentCache {
    pub fn new(root: PathBuf, downloads: Downloads) -> Self {
        Self { root: root.into(), downloads, in_use: Arc::default() }
    }

    /// The hash is untrusted text, so only its hex digits go into the path.
    pub fn path(&self, bundle: &Bundle) -> PathBuf {
        let hash: String = bundle.sha256.chars().filter(char::is_ascii_hexdigit).take(64).collect();
        self.root.join(format!("{hash}-{}", bundle.bytes))
    }

    pub async fn fetch(&self, root: &Bundle, name: &'static str) -> Result<Fetched> {
        let kind = BundleKind { name, remedy: "submit the job again" };
        let mut pins = vec![self.pin(root)];
        self.fetch_part(root.clone(), kind).await?;
        let cache = self.clone();
        let bundle = root.clone();
        let (manifest, parts, more) = blocking(move || {
            let manifest = Manifest::read(&bundle, &cache.path(&bundle));
            let manifest = manifest.map_err(|error| DataError::Manifest(error.into()))?;
            let parts: BTreeSet<_> =
                manifest.parts().filter(|it| **it != bundle).cloned().collect();
            let pins: Vec<_> = parts.iter().map(|part| cache.pin(part)).collect();
            let missing = parts.iter().filter(|part| !cache.path(part).exists());
            cache.downloads.expect(missing.clone());
            cache.make_room(missing.map(|part| part.bytes).sum::<u64>() + manifest.packed_bytes);
            Ok((manifest, parts, pins))
        })
        .await?;
        pins.extend(more);
        let parts = stream::iter(parts).map(|part| self.fetch_part(part, kind));
        parts.buffer_unordered(MAX_CONCURRENT_FETCHES).try_collect::<()>().await?;
        Ok(Fetched { manifest, _pins: pins })
    }

    async fn fetch_part(&self, bundle: Bundle, kind: BundleKind) -> Result<()> {
        let pin = self.pin(&bundle);
        let path = self.path(&bundle);
        let draft = path.with_extension(DRAFT_EXTENSION);
        let _lock = pin.lock().await;
        loop {
            let (download, may_retry) = match self.downloads.in_progress(&bundle) {
                Some(download) => (download, true),
                None => {
                    let cached = path.clone();
                    let wanted = bundle.clone();
                    let partial = blocking(move || Ok(verify(&cached, &wanted))).await?;
                    let Some(received) = partial else { return Ok(()) };
                    // If this download fails, the part that an earlier run left may be the cause.
                    let is_resumed = received.bytes > 0;
                    let download = Download::new(kind, path.clone(), draft.clone(), pin.clone());
                    (self.downloads.fetch(&bundle, download, received), is_resumed)
                }
            };
            match download.wait().await {
                Ok(arrived) if arrived == path => return Ok(()),
                // The bundle was being downloaded as a checkpoint, to another path.
                Ok(_) => {}
                Err(_) if may_retry && !draft.exists() => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Builds the working folder at `to`. It blocks.
    pub fn unpack_workdir(&self, fetched: &Fetched, to: &Path) -> Result<(), ArchiveError> {
        self.make_room(fetched.manifest.files.iter().map(|file| file.content.bytes).sum());
        let place =
            |file: &WholeFile, to: &Path| copy(&self.path(&file.content), to, file.is_executable);
        fetched.manifest.unpack(to, |part| self.path(part), place)
    }

    fn pin(&self, bundle: &Bundle) -> Arc<PartLock> {
        let mut in_use = lock(&self.in_use);
        let known = in_use.entry(self.path(bundle)).or_default();
        let pin = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&pin);
        pin
    }

    /// Evicts unused parts until `bytes` more would not leave the disk low. It blocks.
    fn make_room(&self, bytes: u64) {
        if let shortfall @ 1.. = self.shortfall(bytes) {
            self.evict(shortfall, UNIX_EPOCH);
        }
    }

    /// Evicts long-unused parts, and more if the disk is low. It blocks.
    pub fn evict_if_needed(&self) {
        self.evict(self.shortfall(0), SystemTime::now() - MAX_UNUSED_AGE);
    }

    pub fn shortfall(&self, bytes: u64) -> u64 {
        let Some(DiskSpace { total, free }) = os::disk_space(&self.root) else { return 0 };
        let reserve = MIN_FREE.as_mib().min(total.as_mib() / 10) << 20;
        bytes.saturating_add(reserve).saturating_sub(free.as_mib() << 20)
    }

    /// Deletes at least `bytes`, least recently used first, and every part last used `before`.
    fn evict(&self, mut bytes: u64, before: SystemTime) {
        lock(&self.in_use).retain(|_, pin| pin.strong_count() > 0);
        let files = dir_entries(&self.root);
        let files = files.filter_map(|file| Some((file.path(), file.metadata().ok()?)));
        // Using a part updates its ctime, while its mtime is fixed.
        let mut files: Vec<_> = files.map(|(path, it)| (it.ctime(), it.len(), path)).collect();
        files.sort();
        for (used, length, path) in files {
            if bytes == 0 && UNIX_EPOCH + Duration::from_secs(used.unsigned_abs()) >= before {
                break;
            }
            // Closing the file frees its space, which is slow, so that happens outside the lock.
            let _open = File::open(&path);
            let in_use = lock(&self.in_use);
            let is_in_use =
                in_use.get(&path.with_extension("")).is_some_and(|it| it.strong_count() > 0);
            if !is_in_use && fs::remove_file(&path).is_ok() {
                bytes = bytes.saturating_sub(length);
            }
        }
    }
}

/// Returns `None` if the part is cached and intact, or else the hash of its partial download.
fn verify(path: &Path, bundle: &Bundle) -> Option<Digest> {
    if is_intact(path, bundle) && File::open(path).and_then(|file| set_fixed_mtime(&file)).is_ok() {
        return None;
    }
    let _ = fs::remove_file(path);
    let draft = path.with_extension(DRAFT_EXTENSION);
    Some(Digest::from_file(&draft).unwrap_or_else(|_| {
        let _ = fs::remove_file(draft);
        Digest::default()
    }))
}

pub fn is_intact(path: &Path, bundle: &Bundle) -> bool {
    Digest::from_file(path).is_ok_and(|digest| digest.finish() == *bundle)
}

/// Gives a file the modification time that the files of a pack have.
pub fn set_fixed_mtime(file: &File) -> io::Result<()> {
    file.set_modified(UNIX_EPOCH + Duration::from_secs(FIXED_MTIME))
}

/// Copies a part to a file that does not exist yet.
pub fn copy(part: &Path, to: &Path, is_executable: bool) -> io::Result<()> {
    let mut file = File::create_new(to)?;
    io::copy(&mut File::open(part)?, &mut file)?;
    file.set_permissions(fs::Permissions::from_mode(if is_executable { 0o755 } else { 0o644 }))?;
    set_fixed_mtime(&file)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::scratch::Scratch;

    #[test]
    fn eviction_frees_enough_and_skips_parts_in_use() {
        let folder = tempfile::tempdir().unwrap();
        let work = tempfile::tempdir().unwrap();
        let downloads = Downloads::new(Scratch::new(work.path().into()).unwrap(), Arc::default());
        let cache = ContentCache::new(folder.path().into(), downloads);
        let parts = ["a", "b", "c", "d"].map(|name| Bundle { sha256: name.into(), bytes: 4 });
        for part in &parts {
            fs::write(cache.path(part), "1234").unwrap();
        }
        let kept = || parts.each_ref().map(|part| cache.path(part).exists());

        let pin = cache.pin(&parts[0]);
        cache.evict(0, SystemTime::now() - MAX_UNUSED_AGE);
        assert_eq!(kept(), [true; 4]);
        cache.evict(3, UNIX_EPOCH);
        assert_eq!(kept(), [true, false, true, true]);
        cache.make_room(u64::MAX);
        assert_eq!(kept(), [true, false, false, false]);
        drop(pin);
        cache.evict(0, SystemTime::now() + MAX_UNUSED_AGE);
        assert_eq!(kept(), [false; 4]);
    }
}
