//! The parts of working folders and inputs, kept by hash for later batches and later runs.
//!
//! Nothing here is synced, and a job can reach it, so a part is checked each time it is taken.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::{StreamExt, TryStreamExt, stream};
use stado_content::{ArchiveError, Digest, MODIFIED, Manifest, WholeFile};
use stado_core::Size;
use stado_model::Bundle;

use crate::download::{Contents, Destination, Downloads};
use crate::{host, trouble};

const FETCHES_AT_ONCE: usize = 16;
const KEPT_UNUSED: Duration = Duration::from_hours(7 * 24);
/// The disk runs short when less than this is free, or less than a tenth of a small one.
const RESERVE: Size = Size::gib(5);
const DRAFT: &str = "part";

#[derive(Clone)]
pub struct Content {
    root: Arc<Path>,
    pub downloads: Downloads,
    held: Arc<Mutex<HashMap<PathBuf, Weak<Turn>>>>,
}

/// Locked by whoever is fetching or checking a part, which is not evicted while this exists.
type Turn = tokio::sync::Mutex<()>;

/// A working folder or an input whose parts are all here, and stay while this is held.
pub struct Fetched {
    pub manifest: Manifest,
    _holds: Vec<Arc<Turn>>,
}

impl Content {
    pub fn new(root: PathBuf, downloads: Downloads) -> Self {
        Self { root: root.into(), downloads, held: Arc::default() }
    }

    /// The hash is the sender's text, so only its digits go into the path.
    pub fn path(&self, bundle: &Bundle) -> PathBuf {
        let hash: String = bundle.sha256.chars().filter(char::is_ascii_hexdigit).take(64).collect();
        self.root.join(format!("{hash}-{}", bundle.bytes))
    }

    pub async fn fetch(&self, root: &Bundle, name: &'static str) -> Result<Fetched, String> {
        let contents = Contents { name, remedy: "submit the job again" };
        let mut holds = vec![self.hold(root)];
        self.obtain(root.clone(), contents).await?;
        let (content, bundle) = (self.clone(), root.clone());
        let (manifest, parts, more) = blocking(move || {
            let manifest = Manifest::read(&bundle, &content.path(&bundle));
            let manifest = manifest.map_err(|error| error.to_string())?;
            let parts: BTreeSet<_> =
                manifest.parts().filter(|it| **it != bundle).cloned().collect();
            let holds: Vec<_> = parts.iter().map(|part| content.hold(part)).collect();
            let missing = parts.iter().filter(|part| !content.path(part).exists());
            content.downloads.expect(missing.clone());
            content.make_room(missing.map(|part| part.bytes).sum::<u64>() + manifest.packed_bytes);
            Ok((manifest, parts, holds))
        })
        .await?;
        holds.extend(more);
        let parts = stream::iter(parts).map(|part| self.obtain(part, contents));
        parts.buffer_unordered(FETCHES_AT_ONCE).try_collect::<()>().await?;
        Ok(Fetched { manifest, _holds: holds })
    }

    async fn obtain(&self, bundle: Bundle, contents: Contents) -> Result<(), String> {
        let (hold, path) = (self.hold(&bundle), self.path(&bundle));
        let _turn = hold.lock().await;
        loop {
            let (download, may_try_again) = match self.downloads.under_way(&bundle) {
                Some(download) => (download, true),
                None => {
                    let (kept, wanted) = (path.clone(), bundle.clone());
                    let Some(received) = blocking(move || Ok(examine(&kept, &wanted))).await?
                    else {
                        return Ok(());
                    };
                    // What an earlier run left may be what is wrong.
                    let is_resumed = received.bytes > 0;
                    let (path, draft) = (path.clone(), path.with_extension(DRAFT));
                    let to = Destination { path, draft, received, hold: hold.clone() };
                    (self.downloads.fetch(&bundle, contents, to), is_resumed)
                }
            };
            match download.arrived().await {
                Ok(arrived) if arrived == path => return Ok(()),
                // It was also a checkpoint, and went elsewhere.
                Ok(_) => {}
                Err(_) if may_try_again && !path.with_extension(DRAFT).exists() => {}
                Err(reason) => return Err(reason),
            }
        }
    }

    fn hold(&self, bundle: &Bundle) -> Arc<Turn> {
        let mut held = self.held();
        let known = held.entry(self.path(bundle)).or_default();
        let hold = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&hold);
        hold
    }

    /// Evicts what no job needs until `bytes` more would not make the disk run short. It blocks.
    pub fn make_room(&self, bytes: u64) {
        if let shortfall @ 1.. = self.shortfall(bytes) {
            self.evict(shortfall, UNIX_EPOCH);
        }
    }

    /// Evicts for a disk that has run short, and what has long been unused. It blocks.
    pub fn tidy(&self) {
        self.evict(self.shortfall(0), SystemTime::now() - KEPT_UNUSED);
    }

    pub fn shortfall(&self, bytes: u64) -> u64 {
        let Some((size, free)) = host::disk(&self.root) else { return 0 };
        let reserve = RESERVE.as_mib().min(size.as_mib() / 10) << 20;
        bytes.saturating_add(reserve).saturating_sub(free.as_mib() << 20)
    }

    /// Deletes at least `bytes`, least recently used first, and all that was last used `before`.
    fn evict(&self, mut bytes: u64, before: SystemTime) {
        self.held().retain(|_, hold| hold.strong_count() > 0);
        let files = fs::read_dir(&self.root).into_iter().flatten().flatten();
        let files = files.filter_map(|file| Some((file.path(), file.metadata().ok()?)));
        // Taking a part changes its status, while its time of modification is fixed.
        let mut files: Vec<_> = files.map(|(path, it)| (it.ctime(), it.len(), path)).collect();
        files.sort();
        for (used, length, path) in files {
            if bytes == 0 && UNIX_EPOCH + Duration::from_secs(used.unsigned_abs()) >= before {
                break;
            }
            // Its space is freed as it is closed, which takes long, and so after the lock.
            let _open = File::open(&path);
            let held = self.held();
            let is_held =
                held.get(&path.with_extension("")).is_some_and(|it| it.strong_count() > 0);
            if !is_held && fs::remove_file(&path).is_ok() {
                bytes = bytes.saturating_sub(length);
            }
        }
    }

    fn held(&self) -> MutexGuard<'_, HashMap<PathBuf, Weak<Turn>>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Nothing if the part is here and right, or else what has come of it.
fn examine(path: &Path, bundle: &Bundle) -> Option<Digest> {
    if is_right(path, bundle) && File::open(path).and_then(|file| fix_time(&file)).is_ok() {
        return None;
    }
    let _ = fs::remove_file(path);
    let draft = path.with_extension(DRAFT);
    Some(Digest::of_file(&draft).unwrap_or_else(|_| {
        let _ = fs::remove_file(draft);
        Digest::default()
    }))
}

pub fn is_right(path: &Path, bundle: &Bundle) -> bool {
    Digest::of_file(path).is_ok_and(|digest| digest.finish() == *bundle)
}

/// Gives a file the time that the files of a pack have.
pub fn fix_time(file: &File) -> io::Result<()> {
    file.set_modified(UNIX_EPOCH + Duration::from_secs(MODIFIED))
}

/// Makes the working folder at `to` from parts that have been fetched. It blocks.
pub fn unpack_workdir(
    content: &Content,
    manifest: &Manifest,
    to: &Path,
) -> Result<(), ArchiveError> {
    content.make_room(manifest.files.iter().map(|file| file.content.bytes).sum());
    let place =
        |file: &WholeFile, to: &Path| copy(&content.path(&file.content), to, file.is_executable);
    manifest.unpack(to, |part| content.path(part), place)
}

/// Copies a part to a file that does not exist yet.
pub fn copy(part: &Path, to: &Path, is_executable: bool) -> io::Result<()> {
    let mut file = File::create_new(to)?;
    io::copy(&mut File::open(part)?, &mut file)?;
    file.set_permissions(fs::Permissions::from_mode(if is_executable { 0o755 } else { 0o644 }))?;
    fix_time(&file)
}

pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|error| trouble::with_file("prepare the job's files", &error.into()))?
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scratch::Scratch;

    #[test]
    fn eviction_takes_what_it_must_and_nothing_that_is_held() {
        let (folder, work) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let downloads = Downloads::new(Scratch::new(work.path().into()).unwrap(), Arc::default());
        let content = Content::new(folder.path().into(), downloads);
        let parts = ["a", "b", "c", "d"].map(|name| Bundle { sha256: name.into(), bytes: 4 });
        parts.iter().for_each(|part| fs::write(content.path(part), "1234").unwrap());
        let kept = || parts.each_ref().map(|part| content.path(part).exists());

        let hold = content.hold(&parts[0]);
        content.evict(0, SystemTime::now() - KEPT_UNUSED);
        assert_eq!(kept(), [true; 4]);
        content.evict(3, UNIX_EPOCH);
        assert_eq!(kept(), [true, false, true, true]);
        content.make_room(u64::MAX);
        assert_eq!(kept(), [true, false, false, false]);
        drop(hold);
        content.evict(0, SystemTime::now() + KEPT_UNUSED);
        assert_eq!(kept(), [false; 4]);
    }
}
