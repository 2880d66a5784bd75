//! `$STADO_INPUT_DIR`: one read-only folder for all the jobs that have the same inputs.
//!
//! Large files are hard links into the content cache, so they take no more disk. File modes do not
//! stop root, so the folder is checked before each job, and rebuilt if it has changed.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use stado_content::{WholeFile, check_input_name};
use stado_model::Bundle;
use stado_protocol::link::AgentJob;
use tokio::sync::Mutex;

use crate::data::Scratch;
use crate::data::cache::{self, ContentCache, Fetched};
use crate::data::error::{DataError, Result, blocking};
use crate::util::{hash, walk};

const ACTION: &str = "make the inputs";

/// The folder is deleted when this is dropped.
pub struct Inputs {
    /// This folder is read-only, so its parent is what gets moved and deleted.
    dir: PathBuf,
    bundles: BTreeMap<String, Bundle>,
    cache: ContentCache,
    scratch: Scratch,
    built: Arc<Mutex<Option<Built>>>,
}

struct Built {
    fingerprint: u64,
    linked: HashMap<PathBuf, Linked>,
    _parts: Vec<(String, Fetched)>,
}

/// A file that is a hard link into the cache. Another link to the part also changes its ctime, so a
/// new ctime is followed by a check of its hash.
struct Linked {
    content: Bundle,
    verified_ctime: Option<(i64, i64)>,
}

impl Inputs {
    pub fn new(dir: PathBuf, spec: &AgentJob, cache: ContentCache, scratch: Scratch) -> Self {
        Self { dir, bundles: spec.inputs.clone(), cache, scratch, built: Arc::default() }
    }

    /// Returns once the folder contains what was submitted, and nothing else.
    pub async fn ready(self: &Arc<Self>) -> Result<()> {
        let mut built = self.built.clone().lock_owned().await;
        let inputs = self.clone();
        let is_intact = move |built: &mut Built| {
            fingerprint(&inputs.dir, &mut built.linked).is_ok_and(|now| now == built.fingerprint)
        };
        let check = move || Ok((built.as_mut().is_some_and(is_intact), built));
        let (is_intact, mut built) = blocking(check).await?;
        if is_intact {
            return Ok(());
        }
        if built.is_some() {
            tracing::warn!("a job changed {}, which is being rebuilt", self.dir.display());
        }
        let mut parts = Vec::new();
        for (name, root) in &self.bundles {
            check_input_name(name)?;
            parts.push((name.clone(), self.cache.fetch(root, "input").await?));
        }
        let inputs = self.clone();
        blocking(move || inputs.build(parts).map(|rebuilt| *built = Some(rebuilt))).await
    }

    fn build(&self, parts: Vec<(String, Fetched)>) -> Result<Built> {
        let failed = DataError::io(ACTION);
        let draft = self.scratch.temp_path("inputs");
        let dir = draft.path.join(self.dir.file_name().unwrap_or_default());
        fs::create_dir_all(&dir).map_err(failed)?;
        let mut linked = HashMap::new();
        for (name, Fetched { manifest, .. }) in &parts {
            let place = |file: &WholeFile, to: &Path| {
                let part = self.cache.path(&file.content);
                // Hard links share one mode.
                if file.is_executable || fs::hard_link(&part, to).is_err() {
                    return cache::copy(&part, to, file.is_executable);
                }
                let path = self.dir.join(to.strip_prefix(&dir).unwrap_or(to));
                linked.insert(path, Linked { content: file.content.clone(), verified_ctime: None });
                fs::set_permissions(to, Permissions::from_mode(0o444))?;
                cache::set_fixed_mtime(&File::open(to)?)
            };
            let unpacked = manifest.unpack(&dir.join(name), |part| self.cache.path(part), place);
            unpacked.map_err(DataError::archive(ACTION))?;
        }
        make_read_only(&dir).map_err(failed)?;

        // The swap is atomic, so running jobs never find the folder missing.
        if renameat_with(CWD, &draft.path, CWD, self.parent(), RenameFlags::EXCHANGE).is_err() {
            self.scratch.rename_and_delete(self.parent());
            fs::rename(&draft.path, self.parent()).map_err(failed)?;
        }
        let fingerprint = fingerprint(&self.dir, &mut linked).map_err(failed)?;
        Ok(Built { fingerprint, linked, _parts: parts })
    }

    fn parent(&self) -> &Path {
        self.dir.parent().unwrap_or(&self.dir)
    }
}

impl Drop for Inputs {
    fn drop(&mut self) {
        self.scratch.rename_and_delete(self.parent());
    }
}

/// A number that changes with any write below `dir`, even one whose mtime was reset.
fn fingerprint(dir: &Path, linked: &mut HashMap<PathBuf, Linked>) -> io::Result<u64> {
    let mut sum = 0_u64;
    for entry in walk(dir) {
        let entry = entry?;
        let metadata = entry.metadata()?;
        let mut ctime = Some((metadata.ctime(), metadata.ctime_nsec()));
        if let Some(file) = linked.get_mut(entry.path()).filter(|_| !metadata.is_dir()) {
            let may_differ = file.verified_ctime.is_some() && file.verified_ctime != ctime;
            if may_differ && !cache::is_intact(entry.path(), &file.content) {
                return Err(io::Error::other("it has changed"));
            }
            file.verified_ctime = ctime.take();
        }
        let file = (metadata.len(), metadata.mtime(), metadata.mtime_nsec(), ctime);
        let file = (!metadata.is_dir()).then_some(file);
        sum = sum.wrapping_add(hash((entry.path(), metadata.mode(), file)));
    }
    Ok(sum)
}

fn make_read_only(dir: &Path) -> io::Result<()> {
    for entry in walk(dir) {
        let entry = entry?;
        let mode = entry.metadata()?.mode();
        if !entry.path_is_symlink() && mode & 0o222 != 0 {
            fs::set_permissions(entry.path(), Permissions::from_mode(mode & 0o555))?;
        }
    }
    Ok(())
}
