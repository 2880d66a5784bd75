//! Unpacks an archive that was made on a rented machine, and so may be hostile.

use std::cell::Cell;
use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use stado_core::Size;
use tar::{Entry, EntryType};

use crate::archive::Attributes;
use crate::error::{ArchiveError, Result, unpacking, writing};

pub const DEFAULT_MAX_OUTPUTS: Size = Size::gib(200);
/// The tar reader keeps a long name in memory, whatever length it claims.
const MAX_HEADER_BYTES: u64 = 1 << 20;
/// The least that an entry counts towards the size limit, so that their number is bounded too.
const MIN_ENTRY_BYTES: u64 = 64 << 10;

/// A reader that fails once the shared count of remaining bytes is used up.
struct LimitedReader<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(source, left) = self;
        if left.get() == 0 {
            return Err(io::Error::other("the archive has a header of over 1 MiB"));
        }
        let length = source.take(left.get()).read(buffer)?;
        left.set(left.get() - length as u64);
        Ok(length)
    }
}

/// Unpacks a job's outputs into `dir`, replacing files of the same name, and counts the files.
///
/// Anything but a file or folder inside `dir` is refused, no symlink in `dir` is followed, and no
/// special mode is kept. No file is started that would exceed `limit` or the free disk.
pub fn unpack_outputs(from: impl Read, dir: &Path, limit: Size) -> Result<u64> {
    unpack(from, dir, limit, false)
}

fn unpack(archive: impl Read, dir: &Path, limit: Size, allows_symlinks: bool) -> Result<u64> {
    let mut folder_times = Vec::new();
    let read_limit = Cell::new(MAX_HEADER_BYTES);
    let decoder = zstd::Decoder::new(archive).map_err(unpacking(dir))?;
    let mut tar = tar::Archive::new(LimitedReader(decoder, &read_limit));
    fs::create_dir_all(dir).map_err(writing(dir))?;
    let mut files = 0;
    let mut left = limit.as_mib().saturating_mul(1 << 20);
    for entry in tar.entries().map_err(unpacking(dir))? {
        let mut entry = entry.map_err(unpacking(dir))?;
        let name = entry.path().map_err(unpacking(dir))?.into_owned();
        // Each part of a name can be a new folder.
        let folders = new_folders(dir, &name) * MIN_ENTRY_BYTES;
        let cost = entry.size().max(MIN_ENTRY_BYTES).saturating_add(folders);
        left = left.checked_sub(cost).ok_or(ArchiveError::UnpacksTooLarge(limit))?;
        let inside = is_plain(&name);
        let attributes = Attributes::read(&mut entry).map_err(unpacking(dir))?;
        let target = entry.link_name().map_err(unpacking(dir))?.map(|it| it.into_owned());
        let path = dir.join(&name);
        match (entry.header().entry_type(), name.parent(), target) {
            (EntryType::Directory, ..) if inside => {
                folder_times.push((make_folders(dir, &name)?, attributes));
            }
            (EntryType::Regular, Some(parent), _) if inside => {
                make_folders(dir, parent)?;
                read_limit.set(entry.size().saturating_add(1));
                write_file(&mut entry, attributes, &path).map_err(unpacking(&path))?;
                files += 1;
            }
            (EntryType::Symlink, Some(parent), Some(target))
                if inside && allows_symlinks && is_inner_link(&name, &target) =>
            {
                let folder = make_folders(dir, parent)?;
                let link = tempfile::Builder::new().make_in(folder, |at| symlink(&target, at));
                link.and_then(|link| Ok(link.persist(&path)?)).map_err(unpacking(&path))?;
            }
            _ => return Err(ArchiveError::UnsafeEntry(name)),
        }
        read_limit.set(MAX_HEADER_BYTES);
    }
    // The checksum comes after the last entry.
    io::copy(&mut tar.into_inner().0.take(1 << 20), &mut io::sink()).map_err(unpacking(dir))?;
    for (folder, attributes) in folder_times {
        File::open(&folder).and_then(|it| set_time(&it, attributes)).map_err(unpacking(&folder))?;
    }
    Ok(files)
}

/// Whether a symlink at `name` leads to a place inside the archive's folder, whatever other such symlinks
/// it passes through.
pub fn is_inner_link(name: &Path, target: &Path) -> bool {
    let mut parts = target.components().skip_while(|part| *part == Component::CurDir).peekable();
    let ups = std::iter::from_fn(|| parts.next_if_eq(&Component::ParentDir)).count();
    ups < name.iter().count() && parts.all(|part| matches!(part, Component::Normal(_)))
}

/// Unpacks a checkpoint into the folder `inside` of `dir`, as outputs are, with its inner symlinks.
pub fn unpack_checkpoint(from: impl Read, dir: &Path, inside: &Path, limit: Size) -> Result<u64> {
    if !is_plain(inside) {
        return Err(ArchiveError::UnsafeEntry(inside.to_owned()));
    }
    unpack(from, &make_folders(dir, inside)?, limit, true)
}

/// Whether a path is relative and has no `.` or `..`.
pub(super) fn is_plain(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_)))
}

fn new_folders(dir: &Path, name: &Path) -> u64 {
    name.ancestors().skip(1).take_while(|folder| !dir.join(folder).exists()).count() as u64
}

pub(super) fn make_folders(dir: &Path, name: &Path) -> Result<PathBuf> {
    let mut path = dir.to_owned();
    for part in name {
        path.push(part);
        match fs::symlink_metadata(&path) {
            Ok(found) if found.is_dir() => {}
            Ok(_) => return Err(ArchiveError::InTheWay(path)),
            Err(_) => fs::create_dir_all(&path).map_err(writing(&path))?,
        }
    }
    Ok(path)
}

/// The file appears complete or not at all, and takes the place of a symlink without following it.
fn write_file(entry: &mut Entry<impl Read>, attributes: Attributes, path: &Path) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let disk = rustix::fs::statvfs(folder)?;
    if disk.f_blocks > 0 && entry.size() > disk.f_bavail.saturating_mul(disk.f_frsize) {
        return Err(io::Error::new(ErrorKind::StorageFull, "the disk has no room for it"));
    }
    let mode = attributes.mode | 0o600;
    let mut fill = |file: &File| {
        let mut buffered = BufWriter::with_capacity(128 << 10, file);
        if io::copy(entry, &mut buffered)? != entry.size() {
            return Err(io::Error::other("the archive ends in the middle of it"));
        }
        buffered.flush()?;
        set_time(file, attributes)
    };
    #[cfg(target_os = "linux")]
    if let Some((file, handle)) = unnamed_file(folder, mode) {
        use rustix::fs::{AtFlags, CWD, linkat};
        fill(&file)?;
        let link = |at: &Path| Ok(linkat(CWD, &handle, CWD, at, AtFlags::SYMLINK_FOLLOW)?);
        if link(path).is_err() {
            tempfile::Builder::new().make_in(folder, link)?.persist(path)?;
        }
        return Ok(());
    }
    let file =
        tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
    fill(file.as_file())?;
    file.persist(path)?;
    Ok(())
}

/// A file that vanishes if the process is killed, and the path by which it can be given a name.
#[cfg(target_os = "linux")]
fn unnamed_file(folder: &Path, mode: u32) -> Option<(File, PathBuf)> {
    use std::os::fd::AsRawFd;

    use rustix::fs::{Mode, OFlags};
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let file = rustix::fs::open(folder, flags, Mode::from_raw_mode(mode)).ok()?;
    let handle = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
    handle.exists().then(|| (file.into(), handle))
}

/// An entry with the fixed time had none recorded, and keeps the current time.
fn set_time(file: &File, attributes: Attributes) -> io::Result<()> {
    if attributes == Attributes::fixed(attributes.mode) {
        return Ok(());
    }
    file.set_modified(attributes.modified)
}
