//! Each job's `$TMPDIR`. It is under the system's temporary folder, since a socket's path may have
//! only 107 bytes, and a program that drops root, as apt does, must still reach it.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::folder::random_hex;
use crate::scratch::{self, Place, Scratch};

const PREFIX: &str = "stado-";
/// Leaves 65 bytes for a socket's name, which is what Ray needs.
const MAX_BASE_BYTES: usize = 17;

#[derive(Clone)]
pub struct TempDirs {
    /// A link to the root, so that the next run of the agent can delete what this one leaves.
    record: PathBuf,
    scratch: Scratch,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    root: Option<PathBuf>,
    /// Empty folders, since making and deleting one takes a good part of a small job's time.
    unused: Vec<Place>,
}

impl TempDirs {
    /// The jobs of an earlier run must have ended.
    pub fn new(record: PathBuf, scratch: Scratch) -> Self {
        let dirs = Self { record, scratch, state: Arc::default() };
        dirs.delete_all();
        dirs
    }

    /// Dropping the result deletes the folder.
    pub fn take(&self) -> io::Result<Place> {
        let mut state = self.state();
        // The system cleans its temporary folder, and another user could then take the name.
        let root = match state.root.take().filter(|root| is_ours(root)) {
            Some(root) => root,
            None => {
                state.unused.clear();
                self.make_root()?
            }
        };
        let root = state.root.insert(root).clone();
        if let Some(unused) = state.unused.pop().filter(|unused| unused.path.is_dir()) {
            return Ok(unused);
        }
        let path = root.join(random_hex::<4>()?);
        fs::create_dir(&path)?;
        fs::set_permissions(&path, Permissions::from_mode(mode()))?;
        Ok(self.scratch.place_at(path))
    }

    pub fn give_back(&self, dir: Place) {
        let has_mode = |found: fs::Metadata| found.is_dir() && found.mode() & 0o7777 == mode();
        if dir.path.symlink_metadata().is_ok_and(has_mode)
            && fs::read_dir(&dir.path).is_ok_and(|mut entries| entries.next().is_none())
        {
            self.state().unused.push(dir);
        }
    }

    /// It blocks.
    pub fn delete_all(&self) {
        if let Some(root) = self.record.read_link().ok().filter(|root| is_ours(root)) {
            scratch::delete(&root);
        }
        let _ = fs::remove_file(&self.record);
    }

    fn make_root(&self) -> io::Result<PathBuf> {
        let name = PREFIX.to_owned() + &random_hex::<4>()?;
        let own = Some(std::env::temp_dir()).filter(|it| it.as_os_str().len() <= MAX_BASE_BYTES);
        let last_resort = self.record.parent().map(Path::to_owned);
        let mut made = Err(io::ErrorKind::NotFound.into());
        for base in own.into_iter().chain(["/tmp".into()]).chain(last_resort) {
            let root = base.join(&name);
            made = DirBuilder::new().mode(0o711).create(&root).and_then(|()| root.canonicalize());
            if made.is_ok() {
                break;
            }
        }
        let root = made?;
        fs::set_permissions(&root, Permissions::from_mode(0o711))?;
        let _ = fs::remove_file(&self.record);
        std::os::unix::fs::symlink(&root, &self.record)?;
        Ok(root)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Only root's programs can become another user.
fn mode() -> u32 {
    if rustix::process::geteuid().is_root() { 0o1777 } else { 0o700 }
}

fn is_ours(root: &Path) -> bool {
    let is_named = root.file_name().is_some_and(|it| it.to_string_lossy().starts_with(PREFIX));
    let user = rustix::process::geteuid().as_raw();
    is_named && root.symlink_metadata().is_ok_and(|found| found.is_dir() && found.uid() == user)
}
