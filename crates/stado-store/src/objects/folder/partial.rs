//! The file that receives a bundle until its upload is complete.
//!
//! A bundle has one shared partial file, which survives an interruption so that the upload can
//! resume. Its writer locks it. Nobody waits for that lock, since the sender may be suspended: a
//! second sender gets a private partial file instead.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use super::{check_free_space, folder_of, or_empty, sync_folders};

pub(super) const EXTENSION: &str = "part";

pub(super) struct PartialFile {
    file: File,
    path: PathBuf,
    /// The size of the file.
    pub bytes: u64,
    /// Deletes a private file when its upload ends.
    _private: Option<TempPath>,
}

impl PartialFile {
    /// Opens a partial file of the object at `target`, for a sender that starts at `offset`.
    pub fn open(target: &Path, offset: u64) -> io::Result<Self> {
        fs::create_dir_all(folder_of(target))?;
        let path = target.with_extension(EXTENSION);
        let shared = File::options().create(true).read(true).append(true).open(&path)?;
        match shared.try_lock() {
            // Its last writer may have renamed or deleted it just before unlocking it.
            Ok(()) if is_at(&shared, &path) => {
                let bytes = shared.metadata()?.len();
                Ok(Self { file: shared, path, bytes, _private: None })
            }
            Ok(()) | Err(TryLockError::WouldBlock) => {
                let suffix = format!(".{EXTENSION}");
                let private =
                    tempfile::Builder::new().suffix(&suffix).tempfile_in(folder_of(target));
                let (mut file, private) = private?.into_parts();
                let bytes = io::copy(&mut shared.take(offset), &mut file)?;
                Ok(Self { file, path: private.to_path_buf(), bytes, _private: Some(private) })
            }
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        if let Err(error) = check_free_space(&self.file) {
            self.delete()?;
            return Err(error);
        }
        self.file.write_all(bytes)?;
        self.bytes += bytes.len() as u64;
        Ok(())
    }

    /// Renames the file to `target` if `verify` accepts it, and returns whether it did.
    pub fn finish(
        self,
        target: &Path,
        root: &Path,
        verify: impl FnOnce(&Path) -> io::Result<bool>,
    ) -> io::Result<bool> {
        if !is_at(&self.file, &self.path) || !or_empty(verify(&self.path))? {
            return self.delete().map(|()| false);
        }
        self.file.sync_all()?;
        if !or_empty(fs::rename(&self.path, target).map(|()| true))? {
            return Ok(false);
        }
        // A sender that has stalled may never come back for its partial file.
        or_empty(fs::remove_file(target.with_extension(EXTENSION)))?;
        sync_folders(target, root).map(|()| true)
    }

    pub fn delete(&self) -> io::Result<()> {
        if is_at(&self.file, &self.path) { or_empty(fs::remove_file(&self.path)) } else { Ok(()) }
    }
}

/// Whether `path` still names the open `file`.
fn is_at(file: &File, path: &Path) -> bool {
    matches!((file.metadata(), fs::metadata(path)), (Ok(open), Ok(named)) if open.ino() == named.ino())
}
