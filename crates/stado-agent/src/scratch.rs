//! Files that last no longer than one run of the agent, and deleting without holding up the rest.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use stado_core::Size;
use tokio::sync::Notify;

use crate::host;

const WORTH_TELLING: Size = Size::mib(16);

#[derive(Clone)]
pub struct Scratch {
    root: Arc<Path>,
    to_delete: mpsc::Sender<PathBuf>,
    freed: Arc<Notify>,
}

/// A path. Whatever is there is deleted when this is dropped, unless it has been spared.
pub struct Place {
    pub path: PathBuf,
    is_spared: AtomicBool,
    scratch: Scratch,
}

impl Scratch {
    /// Deletes what an earlier run left. A working folder is not reused: it was never synced, so a
    /// power cut may have emptied its files.
    pub fn new(root: PathBuf) -> io::Result<Self> {
        let (to_delete, paths) = mpsc::channel::<PathBuf>();
        let scratch = Self { root: root.into(), to_delete, freed: Arc::default() };
        let (root, freed) = (scratch.root.clone(), scratch.freed.clone());
        // Even an empty folder can take longer to delete than a small job takes to run.
        std::thread::Builder::new().name("delete".to_owned()).spawn(move || {
            let free = || host::disk(&root).unwrap_or_default().1;
            for path in paths {
                let before = free();
                delete(&path);
                if free().saturating_sub(before) >= WORTH_TELLING {
                    freed.notify_one();
                }
            }
        })?;
        scratch.entries().for_each(|path| scratch.delete_later(path));
        Ok(scratch)
    }

    pub fn place(&self, label: &str) -> Place {
        self.place_in(&self.root, label)
    }

    pub fn place_in(&self, folder: &Path, label: &str) -> Place {
        self.place_at(folder.join(format!("{label}-{:012x}", fastrand::u64(..1 << 48))))
    }

    pub fn place_at(&self, path: PathBuf) -> Place {
        Place { path, is_spared: AtomicBool::new(false), scratch: self.clone() }
    }

    /// Frees the name at once, and the space soon.
    pub fn throw_away(&self, path: &Path) {
        if fs::rename(path, &self.place("deleted").path).is_err() {
            // On a full disk even a new name may not fit.
            delete(path);
        }
    }

    /// Waits for a deletion that frees much space.
    pub async fn freed(&self) {
        self.freed.notified().await;
    }

    pub async fn empty(self) {
        let _ = tokio::task::spawn_blocking(move || self.entries().for_each(|p| delete(&p))).await;
    }

    fn entries(&self) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(&self.root).into_iter().flatten().flatten().map(|entry| entry.path())
    }

    fn delete_later(&self, path: PathBuf) {
        let _ = self.to_delete.send(path);
    }
}

impl Place {
    pub fn spare(&self) {
        self.is_spared.store(true, Ordering::Relaxed);
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if !*self.is_spared.get_mut() {
            self.scratch.delete_later(std::mem::take(&mut self.path));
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

fn make_writable(path: &Path) -> io::Result<()> {
    if fs::symlink_metadata(path)?.is_dir() {
        fs::set_permissions(path, Permissions::from_mode(0o700))?;
        fs::read_dir(path)?.try_for_each(|entry| make_writable(&entry?.path()))?;
    }
    Ok(())
}
