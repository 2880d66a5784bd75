//! Each job's `$TMPDIR`. It is under the system's temporary folder, since a socket's path may have
//! only 107 bytes, and a program that drops root, as apt does, must still reach it.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::data::{Scratch, TempPath, scratch};
use crate::util::{lock, random_hex};

const PREFIX: &str = "stado-";
/// This leaves 65 bytes for a socket's name, which is what Ray needs.
const MAX_BASE_BYTES: usize = 17;

#[derive(Clone)]
pub struct TempDirs {
    /// A symlink to the root, so that the next run of the agent can delete what this one leaves.
    symlink: PathBuf,
    scratch: Scratch,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    root: Option<PathBuf>,
    /// Empty folders for reuse, since creating and deleting one takes much of a short job's time.
    unused: Vec<TempPath>,
}

impl TempDirs {
    /// The jobs of an earlier run must have ended.
    pub fn new(symlink: PathBuf, scratch: Scratch) -> Self {
        let dirs = Self { symlink, scratch, state: Arc::default() };
        dirs.delete_all();
        dirs
    }

    /// Dropping the result deletes the folder.
    pub fn take(&self) -> io::Result<TempPath> {
        let mut state = lock(&self.state);
        // The system cleans its temporary folder, and another user could then take the name.
        let root = match state.root.take().filter(|root| is_ours(root)) {
            Some(root) => root,
            None => {
                state.unused.clear();
                self.create_root()?
            }
        };
        let root = state.root.insert(root).clone();
        if let Some(unused) = state.unused.pop().filter(|unused| unused.path.is_dir()) {
            return Ok(unused);
        }
        let path = root.join(random_hex::<4>()?);
        fs::create_dir(&path)?;
        fs::set_permissions(&path, Permissions::from_mode(mode()))?;
        Ok(self.scratch.delete_on_drop(path))
    }

    pub fn release(&self, dir: TempPath) {
        let has_mode = |found: fs::Metadata| found.is_dir() && found.mode() & 0o7777 == mode();
        if dir.path.symlink_metadata().is_ok_and(has_mode)
            && fs::read_dir(&dir.path).is_ok_and(|mut entries| entries.next().is_none())
        {
            lock(&self.state).unused.push(dir);
        }
    }

    /// Deletes the root that `symlink` points at. It blocks.
    pub fn delete_all(&self) {
        if let Some(root) = self.symlink.read_link().ok().filter(|root| is_ours(root)) {
            scratch::delete(&root);
        }
        let _ = fs::remove_file(&self.symlink);
    }

    fn create_root(&self) -> io::Result<PathBuf> {
        let name = PREFIX.to_owned() + &random_hex::<4>()?;
        let own = Some(std::env::temp_dir()).filter(|it| it.as_os_str().len() <= MAX_BASE_BYTES);
        let last_resort = self.symlink.parent().map(Path::to_owned);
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
        let _ = fs::remove_file(&self.symlink);
        std::os::unix::fs::symlink(&root, &self.symlink)?;
        Ok(root)
    }
}

/// Only root's programs can switch to another user, who must then be able to write here.
fn mode() -> u32 {
    if rustix::process::geteuid().is_root() { 0o1777 } else { 0o700 }
}

fn is_ours(root: &Path) -> bool {
    let is_named = root.file_name().is_some_and(|it| it.to_string_lossy().starts_with(PREFIX));
    let user = rustix::process::geteuid().as_raw();
    is_named && root.symlink_metadata().is_ok_and(|found| found.is_dir() && found.uid() == user)
}
