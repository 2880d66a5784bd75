//! `$STADO_INPUT_DIR`: one read-only folder for all the jobs that have the same inputs.
//!
//! Its large files are hard links to their parts, so they take no more disk. Modes do not stop
//! root, so before each job the folder is compared with how it was made, and made anew if it differs.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File, Metadata, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use stado_content::{WholeFile, check_input_name};
use stado_model::Bundle;
use tokio::sync::Mutex;

use crate::content::{self, Content, Fetched, blocking};
use crate::scratch::Scratch;
use crate::trouble;

const DOING: &str = "make the inputs";

/// The folder is deleted when this is dropped.
pub struct Inputs {
    /// What is moved and deleted is the folder around it, which can be written.
    dir: PathBuf,
    named: BTreeMap<String, Bundle>,
    content: Content,
    scratch: Scratch,
    made: Arc<Mutex<Option<Made>>>,
}

struct Made {
    fingerprint: u64,
    linked: HashMap<PathBuf, Linked>,
    _parts: Vec<(String, Fetched)>,
}

/// Its status also changes when its part is linked elsewhere, so only its hash can settle that.
struct Linked {
    content: Bundle,
    known_right_at: Option<(i64, i64)>,
}

impl Inputs {
    pub fn new(
        dir: PathBuf,
        named: BTreeMap<String, Bundle>,
        content: Content,
        scratch: Scratch,
    ) -> Self {
        Self { dir, named, content, scratch, made: Arc::default() }
    }

    /// Returns once the folder holds what was submitted, and nothing else.
    pub async fn ready(self: &Arc<Self>) -> Result<(), String> {
        let (mut made, inputs) = (self.made.clone().lock_owned().await, self.clone());
        let (is_intact, mut made) = blocking(move || {
            Ok((made.as_mut().is_some_and(|made| made.is_intact(&inputs.dir)), made))
        })
        .await?;
        if is_intact {
            return Ok(());
        }
        if made.is_some() {
            tracing::warn!("a job changed {}, which is made anew", self.dir.display());
        }
        let mut parts = Vec::new();
        for (name, root) in &self.named {
            check_input_name(name)?;
            parts.push((name.clone(), self.content.fetch(root, "input").await?));
        }
        let inputs = self.clone();
        blocking(move || inputs.make(parts).map(|anew| *made = Some(anew))).await
    }

    fn make(&self, parts: Vec<(String, Fetched)>) -> Result<Made, String> {
        let broke = |error| trouble::with_file(DOING, &error);
        let draft = self.scratch.place("inputs");
        let dir = draft.path.join(self.dir.file_name().unwrap_or_default());
        fs::create_dir_all(&dir).map_err(broke)?;
        let mut linked = HashMap::new();
        for (name, Fetched { manifest, .. }) in &parts {
            let place = |file: &WholeFile, to: &Path| {
                let part = self.content.path(&file.content);
                // Links share a mode.
                if file.is_executable || fs::hard_link(&part, to).is_err() {
                    return content::copy(&part, to, file.is_executable);
                }
                let path = self.dir.join(to.strip_prefix(&dir).unwrap_or(to));
                linked.insert(path, Linked { content: file.content.clone(), known_right_at: None });
                fs::set_permissions(to, Permissions::from_mode(0o444))?;
                content::fix_time(&File::open(to)?)
            };
            let unpacked = manifest.unpack(&dir.join(name), |part| self.content.path(part), place);
            unpacked.map_err(|error| trouble::with_archive(DOING, &error))?;
        }
        visit(&dir, &mut |path, found| match found.mode() {
            mode if found.is_symlink() || mode & 0o222 == 0 => Ok(()),
            mode => fs::set_permissions(path, Permissions::from_mode(mode & 0o555)),
        })
        .map_err(broke)?;

        // Jobs that are running must not find it missing.
        if renameat_with(CWD, &draft.path, CWD, self.around(), RenameFlags::EXCHANGE).is_err() {
            self.scratch.throw_away(self.around());
            fs::rename(&draft.path, self.around()).map_err(broke)?;
        }
        let fingerprint = fingerprint(&self.dir, &mut linked).map_err(broke)?;
        Ok(Made { fingerprint, linked, _parts: parts })
    }

    fn around(&self) -> &Path {
        self.dir.parent().unwrap_or(&self.dir)
    }
}

impl Drop for Inputs {
    fn drop(&mut self) {
        self.scratch.throw_away(self.around());
    }
}

impl Made {
    fn is_intact(&mut self, dir: &Path) -> bool {
        fingerprint(dir, &mut self.linked).is_ok_and(|now| now == self.fingerprint)
    }
}

/// Changes with any write below `dir`, even one whose time of modification was put back.
fn fingerprint(dir: &Path, linked: &mut HashMap<PathBuf, Linked>) -> io::Result<u64> {
    let mut sum = 0_u64;
    visit(dir, &mut |path, found| {
        let mut hasher = DefaultHasher::new();
        (path, found.mode()).hash(&mut hasher);
        if !found.is_dir() {
            (found.len(), found.mtime(), found.mtime_nsec()).hash(&mut hasher);
            let changed = (found.ctime(), found.ctime_nsec());
            match linked.get_mut(path) {
                None => changed.hash(&mut hasher),
                Some(file) => {
                    if file.known_right_at.is_some_and(|at| at != changed)
                        && !content::is_right(path, &file.content)
                    {
                        return Err(io::Error::other("it has changed"));
                    }
                    file.known_right_at = Some(changed);
                }
            }
        }
        sum = sum.wrapping_add(hasher.finish());
        Ok(())
    })?;
    Ok(sum)
}

/// Follows no link.
fn visit(path: &Path, each: &mut impl FnMut(&Path, &Metadata) -> io::Result<()>) -> io::Result<()> {
    let found = fs::symlink_metadata(path)?;
    if found.is_dir() {
        fs::read_dir(path)?.try_for_each(|child| visit(&child?.path(), each))?;
    }
    each(path, &found)
}
