//! Unpacking an archive that was made on a rented host, and so may be hostile.

use std::cell::Cell;
use std::fs::{self, Permissions};
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use stado_core::Size;
use tar::EntryType;

use super::{ArchiveError, open, unpacking, writing};

pub const USUAL_OUTPUTS: Size = Size::gib(200);
/// The tar reader holds a long name in memory, whatever length it claims.
const LONGEST_HEADER: u64 = 1 << 20;
/// What a file or folder counts for at least, so that their number is bounded too.
const LEAST_ENTRY: u64 = 64 << 10;

/// Ends after as many bytes as its owner allows at the time.
struct Rationed<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Rationed<'_, R> {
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
/// Anything but a file or folder inside `dir` is refused, no link in `dir` is followed, and of a
/// file's mode only the executable bit is kept. No file is begun that would pass `limit`, or that
/// the disk has no room for.
pub fn unpack_outputs(archive: &Path, dir: &Path, limit: Size) -> Result<u64, ArchiveError> {
    let ration = Cell::new(LONGEST_HEADER);
    let mut tar = tar::Archive::new(Rationed(open(archive)?.into_inner(), &ration));
    fs::create_dir_all(dir).map_err(writing(dir))?;
    let (mut files, mut left) = (0, limit.as_mib().saturating_mul(1 << 20));
    for entry in tar.entries().map_err(unpacking(dir))? {
        let mut entry = entry.map_err(unpacking(dir))?;
        let name = entry.path().map_err(unpacking(dir))?.into_owned();
        // Each part of a name can be a new folder.
        let cost =
            entry.size().max(LEAST_ENTRY).saturating_add(new_folders(dir, &name) * LEAST_ENTRY);
        left = left.checked_sub(cost).ok_or(ArchiveError::UnpacksTooLarge(limit))?;
        let inside = name.components().all(|part| matches!(part, Component::Normal(_)));
        match (entry.header().entry_type(), name.parent()) {
            (EntryType::Directory, _) if inside => drop(make_folders(dir, &name)?),
            (EntryType::Regular, Some(parent)) if inside => {
                let folder = make_folders(dir, parent)?;
                let path = dir.join(&name);
                ration.set(entry.size().saturating_add(1));
                write_file(&mut entry, &folder, &path).map_err(unpacking(&path))?;
                files += 1;
            }
            _ => return Err(ArchiveError::UnsafeEntry(name)),
        }
        ration.set(LONGEST_HEADER);
    }
    // The checksum comes after the last entry.
    io::copy(&mut tar.into_inner().0.take(1 << 20), &mut io::sink()).map_err(unpacking(dir))?;
    Ok(files)
}

/// Unpacks a checkpoint into the folder `inside` of `dir`, and counts the files.
pub fn unpack_checkpoint(
    archive: &Path,
    dir: &Path,
    inside: &Path,
    limit: Size,
) -> Result<u64, ArchiveError> {
    if !inside.components().all(|part| matches!(part, Component::Normal(_))) {
        return Err(ArchiveError::UnsafeEntry(inside.to_owned()));
    }
    unpack_outputs(archive, &make_folders(dir, inside)?, limit)
}

fn new_folders(dir: &Path, name: &Path) -> u64 {
    name.ancestors().skip(1).take_while(|folder| !dir.join(folder).exists()).count() as u64
}

pub(super) fn make_folders(dir: &Path, name: &Path) -> Result<PathBuf, ArchiveError> {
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

/// The file appears whole or not at all, and takes the place of a link without following it.
fn write_file(entry: &mut tar::Entry<impl Read>, folder: &Path, path: &Path) -> io::Result<()> {
    let disk = rustix::fs::statvfs(folder)?;
    if disk.f_blocks > 0 && entry.size() > disk.f_bavail.saturating_mul(disk.f_frsize) {
        return Err(io::Error::new(ErrorKind::StorageFull, "the disk has no room for it"));
    }
    let mode = if entry.header().mode()? & 0o100 == 0 { 0o666 } else { 0o777 };
    let mut file =
        tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
    let mut buffered = BufWriter::with_capacity(128 << 10, file.as_file_mut());
    if io::copy(entry, &mut buffered)? != entry.size() {
        return Err(io::Error::other("the archive ends in the middle of it"));
    }
    buffered.flush()?;
    drop(buffered);
    file.persist(path)?;
    Ok(())
}
