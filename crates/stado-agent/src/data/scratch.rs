//! Temporary files that last for one run of the agent, and deletion in the background.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use stado_core::Size;
use tokio::sync::Notify;

use crate::os;
use crate::util::dir_entries;

/// A deletion that frees this much triggers a check of the free disk space.
const LARGE_DELETION: Size = Size::mib(16);

#[derive(Clone)]
pub struct Scratch {
    root: Arc<Path>,
    to_delete: mpsc::Sender<PathBuf>,
    /// Notified after a deletion that frees much space.
    pub freed: Arc<Notify>,
}

/// A value that keeps files from being deleted until it is dropped.
pub type Guard = Arc<dyn Send + Sync>;

/// A path whose file or folder is deleted on drop, unless [`keep`](Self::keep) was called.
pub struct TempPath {
    pub path: PathBuf,
    is_kept: AtomicBool,
    pub scratch: Scratch,
}

impl Scratch {
    /// Deletes what an earlier run left. A working folder is not reused: it was never fsynced, so
    /// a power cut may have emptied its files.
    pub fn new(root: PathBuf) -> io::Result<Self> {
        let (to_delete, paths) = mpsc::channel::<PathBuf>();
        let scratch = Self { root: root.into(), to_delete, freed: Arc::default() };
        let root = scratch.root.clone();
        let freed = scratch.freed.clone();
        // Even an empty folder can take longer to delete than a small job takes to run.
        std::thread::Builder::new().name("delete".to_owned()).spawn(move || {
            let free = || os::disk_space(&root).unwrap_or_default().free;
            for path in paths {
                let before = free();
                delete(&path);
                if free().saturating_sub(before) >= LARGE_DELETION {
                    freed.notify_one();
                }
            }
        })?;
        for entry in dir_entries(&scratch.root) {
            let _ = scratch.to_delete.send(entry.path());
        }
        Ok(scratch)
    }

    pub fn temp_path(&self, label: &str) -> TempPath {
        self.temp_path_in(&self.root, label)
    }

    pub fn temp_path_in(&self, folder: &Path, label: &str) -> TempPath {
        self.delete_on_drop(folder.join(format!("{label}-{:012x}", fastrand::u64(..1 << 48))))
    }

    pub fn delete_on_drop(&self, path: PathBuf) -> TempPath {
        TempPath { path, is_kept: AtomicBool::new(false), scratch: self.clone() }
    }

    /// Renames `path` immediately, and deletes it in the background.
    pub fn rename_and_delete(&self, path: &Path) {
        if fs::rename(path, &self.temp_path("deleted").path).is_err() {
            // On a full disk even a new name may not fit.
            delete(path);
        }
    }

    pub async fn clear(self) {
        let delete_all = move || dir_entries(&self.root).for_each(|entry| delete(&entry.path()));
        let _ = tokio::task::spawn_blocking(delete_all).await;
    }
}

impl TempPath {
    pub fn keep(&self) {
        self.is_kept.store(true, Ordering::Relaxed);
    }
}

impl Drop for TempPath {
    fn drop(&mut self) {
        if !*self.is_kept.get_mut() {
            let _ = self.scratch.to_delete.send(std::mem::take(&mut self.path));
        }
    }
}

/// Deletes a file or a folder, also one that a job made read-only. It blocks.
pub fn delete(path: &Path) {
    let deleted = match fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::NotADirectory => fs::remove_file(path),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            make_writable(path).and_then(|()| fs::remove_dir_all(path))
        }
        deleted => deleted,
    };
    if let Some(error) = deleted.err().filter(|error| error.kind() != ErrorKind::NotFound) {
        tracing::warn!("cannot delete {}: {error}", path.display());
    }
}

/// Lets the owner change `path` and every folder below it.
pub fn make_writable(path: &Path) -> io::Result<()> {
    if fs::symlink_metadata(path)?.is_dir() {
        fs::set_permissions(path, Permissions::from_mode(0o700))?;
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                make_writable(&entry.path())?;
            }
        }
    }
    Ok(())
}
