//! Copies of inputs, mounts and results that outlast their jobs.
//!
//! ```text
//! replicas/ID/about.json   what it is a copy of, and where its files are while they are in use
//! replicas/ID/manifest     what it contains, or is being filled with
//! replicas/ID/stamps       the state of its files, once it is complete
//! replicas/ID/files        a folder or a single file, while it is not in use
//! ```

use std::cmp::Reverse;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use stado_content::Manifest;
use stado_core::text::sha256_hex;
use stado_model::Bundle;

use super::Cache;
use super::scan::{self, Stamps};
use crate::data::{Scratch, scratch};
use crate::os;
use crate::util::{dir_entries, lock, read_json, warn_if_unwritten, write_json};

/// Results are kept only for the next stage of a pipeline.
const MAX_RESULTS_AGE: Duration = Duration::from_hours(1);
const RESULTS_ORIGIN: &str = "results";

/// What a job needs a copy of.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub root: Bundle,
    /// A name that later versions of the same data also have.
    pub origin: String,
    pub is_read_only: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct About {
    pub request: Request,
    pub used_at: SystemTime,
    /// Stamps are trusted only until the machine restarts, since no file was synced.
    boot: String,
    lent_to: Option<PathBuf>,
    #[serde(skip)]
    pub home: PathBuf,
    #[serde(skip)]
    pub is_in_use: bool,
}

pub(super) struct Index {
    root: PathBuf,
    all: Mutex<Vec<About>>,
}

/// A replica that is in use. Dropping it returns it to the cache.
pub struct Replica {
    pub(super) cache: Cache,
    pub(super) about: About,
    pub(super) stamps: Option<Stamps>,
}

impl About {
    pub fn files(&self) -> PathBuf {
        self.lent_to.clone().unwrap_or_else(|| self.home.join("files"))
    }

    pub fn manifest(&self) -> Option<Manifest> {
        Manifest::decode(&fs::read(self.home.join("manifest")).ok()?).ok()
    }

    pub fn is_results(&self) -> bool {
        self.request.origin == RESULTS_ORIGIN
    }

    fn save(&self) {
        let path = self.home.join("about.json");
        warn_if_unwritten(&path, write_json(&path, self));
    }

    /// Moves its files home, and returns whether it has any.
    fn take_back(&mut self) -> bool {
        let lent_to = self.lent_to.take();
        let files = self.files();
        lent_to.is_some_and(|from| move_files(&from, &files).is_ok()) || files.exists()
    }
}

impl Index {
    pub fn load(root: PathBuf, scratch: &Scratch) -> Self {
        let mut all = Vec::new();
        for home in dir_entries(&root).map(|entry| entry.path()) {
            let about =
                read_json(&home.join("about.json")).map(|it| About { home: home.clone(), ..it });
            match about.and_then(|mut about| about.take_back().then_some(about)) {
                Some(about) => all.push(about),
                None => scratch.rename_and_delete(&home),
            }
        }
        Self { root, all: all.into() }
    }

    /// The most recently used first.
    pub fn list(&self) -> Vec<About> {
        let mut all = lock(&self.all).clone();
        all.sort_by_key(|about| Reverse(about.used_at));
        all
    }

    /// Deletes the unused replica that was used longest ago, if `is_unwanted` accepts that time.
    /// Returns whether it did. It blocks.
    pub fn evict_oldest(&self, is_unwanted: impl Fn(SystemTime) -> bool) -> bool {
        let oldest = self.list().into_iter().rfind(|about| !about.is_in_use);
        oldest.filter(|about| is_unwanted(about.used_at)).map(|about| self.evict(&about)).is_some()
    }

    pub fn evict_old_results(&self) {
        let is_old = |it: &&About| {
            it.is_results() && it.used_at.elapsed().is_ok_and(|age| age > MAX_RESULTS_AGE)
        };
        self.list().iter().filter(is_old).for_each(|about| self.evict(about));
    }

    fn evict(&self, about: &About) {
        let is_it = |other: &mut About| other.home == about.home && !other.is_in_use;
        let was_unused = lock(&self.all).extract_if(.., is_it).count() > 0;
        if was_unused {
            scratch::delete(&about.home);
        }
    }

    fn update(&self, about: &About) {
        let mut all = lock(&self.all);
        all.retain(|other| other.home != about.home);
        all.push(about.clone());
    }
}

impl Cache {
    /// Takes the replica, unless another job has been quicker. It blocks.
    pub(super) fn claim(&self, wanted: &About) -> Option<Replica> {
        let mut all = lock(&self.0.replicas.all);
        let about = all.iter_mut().find(|it| it.home == wanted.home && !it.is_in_use)?;
        about.is_in_use = true;
        let about = about.clone();
        drop(all);
        let stored =
            fs::read(about.home.join("stamps")).ok().filter(|_| about.boot == os::boot_id());
        let stamps = stored
            .map(|bytes| bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect());
        Some(Replica { cache: self.clone(), about, stamps })
    }

    pub(super) fn new_replica(&self, request: Request) -> io::Result<Replica> {
        let home = self.0.replicas.root.join(format!("{:016x}", fastrand::u64(..)));
        fs::create_dir_all(&home)?;
        let used_at = SystemTime::now();
        let about =
            About { request, used_at, boot: String::new(), lent_to: None, home, is_in_use: true };
        Ok(Replica { cache: self.clone(), about, stamps: None })
    }

    /// Keeps the files of delivered results, in which a later job may find its input. It blocks.
    pub fn keep_results(&self, files: &Path, manifest: &Manifest) -> io::Result<()> {
        let root = Bundle { sha256: String::new(), bytes: manifest.bytes() };
        let request = Request { root, origin: RESULTS_ORIGIN.to_owned(), is_read_only: false };
        let mut replica = self.new_replica(request.clone())?;
        replica.begin(request, &manifest.encode()?)?;
        fs::rename(files, replica.path())
    }

    /// Takes back the files of [`Replica::into_files`], as [`Replica::record`] describes them.
    pub fn keep_replica(
        &self,
        files: &Path,
        request: Request,
        manifest: &Manifest,
        stamps: Stamps,
    ) -> io::Result<()> {
        let mut replica = self.new_replica(request)?;
        replica.record(manifest, stamps)?;
        move_files(files, &replica.path())
    }
}

impl Replica {
    pub fn request(&self) -> &Request {
        &self.about.request
    }

    pub fn root(&self) -> &Bundle {
        &self.about.request.root
    }

    /// What it contains, and the stamps that its files had then. It blocks.
    pub fn state(&self) -> Option<(Manifest, Stamps)> {
        self.about.manifest().zip(self.stamps.clone())
    }

    /// Whether no file has changed. It blocks.
    pub fn is_intact(&self) -> bool {
        self.stamps.is_some() && scan::stamps(&self.path()).ok() == self.stamps
    }

    /// Records that the files with these stamps are now as `manifest` says. It blocks.
    pub fn record(&mut self, manifest: &Manifest, stamps: Stamps) -> io::Result<()> {
        let stored = manifest.encode()?;
        let root = Bundle { sha256: sha256_hex(&stored), bytes: manifest.bytes() };
        self.begin(Request { root, ..self.about.request.clone() }, &stored)?;
        self.set_stamps(stamps);
        Ok(())
    }

    /// Moves its files to `to`, and out of the cache. It blocks.
    pub fn into_files(self, to: &Path) -> io::Result<()> {
        move_files(&self.path(), to)
    }

    /// Undoes [`move_to`](Self::move_to). It blocks.
    pub fn move_home(&mut self) -> io::Result<()> {
        let Some(from) = self.about.lent_to.clone() else { return Ok(()) };
        let is_intact_file = from.is_file() && self.is_intact();
        self.about.lent_to = None;
        self.cache.0.replicas.update(&self.about);
        move_files(&from, &self.path())?;
        if is_intact_file {
            self.restamp_single_file();
        }
        Ok(())
    }

    /// Where its files are.
    pub fn path(&self) -> PathBuf {
        self.about.files()
    }

    /// Moves its files to `to`, which does not exist. It blocks.
    pub fn move_to(&mut self, to: &Path) -> io::Result<()> {
        let from = self.path();
        About { lent_to: Some(to.to_owned()), ..self.about.clone() }.save();
        move_files(&from, to)?;
        self.about.lent_to = Some(to.to_owned());
        self.cache.0.replicas.update(&self.about);
        self.restamp_single_file();
        Ok(())
    }

    /// Records what the files are about to become.
    pub(super) fn begin(&mut self, request: Request, manifest: &[u8]) -> io::Result<()> {
        let _ = fs::remove_file(self.about.home.join("stamps"));
        self.stamps = None;
        // If the next write fails, the replica is a copy of nothing that a job could ask for.
        self.about.request.root.sha256.clear();
        self.about.save();
        fs::write(self.about.home.join("manifest"), manifest)?;
        self.about.request = request;
        self.about.save();
        self.cache.0.replicas.update(&self.about);
        Ok(())
    }

    /// Records that the files are now as the manifest says.
    pub(super) fn set_stamps(&mut self, stamps: Stamps) {
        let path = self.about.home.join("stamps");
        let bytes = Vec::from_iter(stamps.iter().flat_map(|stamp| stamp.to_le_bytes()));
        warn_if_unwritten(&path, fs::write(&path, bytes));
        self.stamps = Some(stamps);
        self.about.boot = os::boot_id().to_owned();
    }

    /// Moving a file changes its ctime. Only one that was intact before the move may be restamped.
    fn restamp_single_file(&mut self) {
        if self.stamps.is_some()
            && self.path().is_file()
            && let Ok(stamps) = scan::stamps(&self.path())
        {
            self.set_stamps(stamps);
        }
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        let _ = self.move_home();
        let state = self.cache.0.clone();
        if !self.path().exists() {
            lock(&state.replicas.all).retain(|other| other.home != self.about.home);
            return state.scratch.rename_and_delete(&self.about.home);
        }
        self.about.is_in_use = false;
        self.about.used_at = SystemTime::now();
        self.about.save();
        state.replicas.update(&self.about);
    }
}

/// A folder must be writable to get another parent, and so must the parent that it leaves.
fn move_files(from: &Path, to: &Path) -> io::Result<()> {
    let metadata = from.symlink_metadata()?;
    if metadata.is_symlink() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let parent = from.parent().unwrap_or(from);
    let parent_mode = parent.metadata()?.permissions();
    let set_mode =
        |path: &Path, mode| if path.is_dir() { fs::set_permissions(path, mode) } else { Ok(()) };
    set_mode(parent, Permissions::from_mode(parent_mode.mode() | 0o700))?;
    set_mode(from, Permissions::from_mode(0o700))?;
    let moved = fs::rename(from, to);
    set_mode(if moved.is_ok() { to } else { from }, metadata.permissions())?;
    set_mode(parent, parent_mode)?;
    moved
}
