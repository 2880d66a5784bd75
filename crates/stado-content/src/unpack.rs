//! Writes a manifest's entries to a disk. Everything here blocks.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;

use crate::download::files_in_order;
use crate::error::{ContentError, Result, unpacking, writing};
use crate::manifest::is_plain;
use crate::{Chunk, Entry, Kind, MAX_CHUNK_BYTES, Manifest};

/// The time of an input's files, in seconds since 1970. It is in 2000, since tools that make zip
/// files refuse a date before 1980.
pub(crate) const FIXED_MTIME: u64 = 946_684_800;

/// How the modes and times of a manifest are applied.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Modes {
    Exact,
    /// The owner can read and write each file, the umask applies, and folders get only their times.
    Writable,
    /// Nobody can write, and an entry without a time gets a fixed one.
    ReadOnly,
}

impl Modes {
    /// Gives an open file or folder the mode and time of `entry`.
    pub fn apply(self, entry: &Entry, file: &File) -> io::Result<()> {
        self.time(entry).map_or(Ok(()), |time| file.set_modified(time))?;
        self.mode(entry).map_or(Ok(()), |mode| file.set_permissions(Permissions::from_mode(mode)))
    }

    pub fn are_applied(self, entry: &Entry, file: &Metadata) -> bool {
        self.time(entry).is_none_or(|time| file.modified().is_ok_and(|it| it == time))
            && self.mode(entry).is_none_or(|mode| file.permissions().mode() & 0o7777 == mode)
    }

    fn time(self, entry: &Entry) -> Option<SystemTime> {
        entry.modified.or((self != Self::Writable).then(fixed_time))
    }

    fn mode(self, entry: &Entry) -> Option<u32> {
        match self {
            Self::Exact => Some(entry.mode),
            Self::Writable => None,
            Self::ReadOnly => {
                Some(entry.mode & 0o555 | if entry.is_folder() { 0o500 } else { 0o400 })
            }
        }
    }
}

pub(crate) fn fixed_time() -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(FIXED_MTIME)
}

pub(crate) struct Unpacker<'a> {
    root: &'a Path,
    modes: Modes,
    is_atomic: bool,
    /// The folder of the last entry, which is known to be one.
    last_folder: PathBuf,
}

impl<'a> Unpacker<'a> {
    pub fn new(root: &'a Path, modes: Modes, is_atomic: bool) -> Self {
        Self { root, modes, is_atomic, last_folder: PathBuf::new() }
    }

    /// `next_chunk` gives the chunks in the order of the files, without consecutive repeats.
    pub fn unpack(
        mut self,
        manifest: &Manifest,
        mut next_chunk: impl FnMut() -> Result<Bytes>,
    ) -> Result<u64> {
        let folders = || manifest.entries().iter().filter(|entry| entry.is_folder());
        if !manifest.is_single_file() {
            fs::create_dir_all(self.root).map_err(writing(self.root))?;
        }
        folders().try_for_each(|folder| make_folders(self.root, &folder.path).map(|_| ()))?;

        let files = files_in_order(manifest);
        let mut current: (Option<Chunk>, Bytes) = Default::default();
        for entry in &files {
            let path = self.place(entry)?;
            let created = NewFile::create(&path, entry, self.is_atomic);
            let mut file = created.map_err(unpacking(&path))?;
            for (chunk, within) in manifest.pieces(entry) {
                if current.0 != Some(chunk) {
                    current = (Some(chunk), next_chunk()?);
                }
                file.file.write_all(&current.1[within]).map_err(unpacking(&path))?;
            }
            file.finish(entry, self.modes).map_err(unpacking(&path))?;
        }
        // Links come after the files, so that no file is written through one.
        for entry in manifest.entries() {
            if let Kind::Link(target) = &entry.kind {
                let path = self.place(entry)?;
                let folder = path.parent().unwrap_or(&path);
                let link = tempfile::Builder::new().make_in(folder, |at| symlink(target, at));
                link.and_then(|link| Ok(link.persist(&path)?)).map_err(unpacking(&path))?;
            }
        }
        // Folders come last, children first: filling a folder changes its time, and its mode may
        // forbid writing.
        for entry in folders().rev() {
            let path = entry.path_in(self.root);
            File::open(&path)
                .and_then(|it| self.modes.apply(entry, &it))
                .map_err(unpacking(&path))?;
        }
        Ok(files.len() as u64)
    }

    /// Makes the folders that lead to `entry`, and returns its path.
    fn place(&mut self, entry: &Entry) -> Result<PathBuf> {
        if let Some(folder) = entry.path.parent().filter(|folder| *folder != self.last_folder) {
            make_folders(self.root, folder)?;
            self.last_folder = folder.to_owned();
        }
        Ok(entry.path_in(self.root))
    }
}

/// Makes the folder `name` below `root`, and returns its path. No symlink is followed.
pub fn make_folders(root: &Path, name: &Path) -> Result<PathBuf> {
    if !is_plain(name) {
        return Err(ContentError::UnsafeEntry(name.to_owned()));
    }
    let mut path = root.to_owned();
    for part in name {
        path.push(part);
        match fs::symlink_metadata(&path) {
            Ok(found) if found.is_dir() => {}
            Ok(_) => return Err(ContentError::InTheWay(path)),
            Err(_) => fs::create_dir_all(&path).map_err(writing(&path))?,
        }
    }
    Ok(path)
}

/// A file that is being written.
pub struct NewFile {
    pub file: File,
    path: PathBuf,
    draft: Option<Draft>,
}

/// Where a file is until it is complete.
enum Draft {
    /// It has no name, so it vanishes if the process is killed. This path can give it one.
    #[cfg(target_os = "linux")]
    Unnamed(PathBuf),
    Named(tempfile::TempPath),
}

impl NewFile {
    /// An atomic file appears once it is finished, and then replaces a file or a symlink.
    pub fn create(path: &Path, entry: &Entry, is_atomic: bool) -> io::Result<Self> {
        let folder = path.parent().unwrap_or(path);
        if entry.bytes() > MAX_CHUNK_BYTES as u64 {
            let disk = rustix::fs::statvfs(folder)?;
            if disk.f_blocks > 0 && entry.bytes() > disk.f_bavail.saturating_mul(disk.f_frsize) {
                return Err(io::Error::new(ErrorKind::StorageFull, "the disk has no room for it"));
            }
        }
        let mode = entry.mode | 0o600;
        let (file, draft) = match is_atomic {
            true => Draft::create(folder, mode).map(|(file, draft)| (file, Some(draft)))?,
            false => (File::options().write(true).create_new(true).mode(mode).open(path)?, None),
        };
        Ok(Self { file, path: path.to_owned(), draft })
    }

    pub fn finish(self, entry: &Entry, modes: Modes) -> io::Result<()> {
        modes.apply(entry, &self.file)?;
        match self.draft {
            None => {}
            Some(Draft::Named(draft)) => draft.persist(&self.path)?,
            #[cfg(target_os = "linux")]
            Some(Draft::Unnamed(handle)) => {
                use rustix::fs::{AtFlags, CWD, linkat};
                let link = |at: &Path| Ok(linkat(CWD, &handle, CWD, at, AtFlags::SYMLINK_FOLLOW)?);
                if link(&self.path).is_err() {
                    let folder = self.path.parent().unwrap_or(&self.path);
                    tempfile::Builder::new().make_in(folder, link)?.persist(&self.path)?;
                }
            }
        }
        Ok(())
    }
}

impl Draft {
    fn create(folder: &Path, mode: u32) -> io::Result<(File, Self)> {
        #[cfg(target_os = "linux")]
        {
            use std::os::fd::AsRawFd;

            use rustix::fs::{Mode, OFlags};
            let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
            if let Ok(file) = rustix::fs::open(folder, flags, Mode::from_raw_mode(mode)) {
                let handle = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
                if handle.exists() {
                    return Ok((file.into(), Self::Unnamed(handle)));
                }
            }
        }
        let mut builder = tempfile::Builder::new();
        let (file, path) =
            builder.permissions(Permissions::from_mode(mode)).tempfile_in(folder)?.into_parts();
        Ok((file, Self::Named(path)))
    }
}
