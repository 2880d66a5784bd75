//! Unpacks an archive that was made on a rented machine, and so may be hostile.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use stado_core::Size;
use tar::EntryType;

use crate::error::{ContentError, Result, unpacking, writing};
use crate::manifest::is_plain;
use crate::{Entry, Kind, Modes, NewFile, make_folders};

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

/// Unpacks files, folders and symlinks into `dir`. No symlink is followed, and no file is started
/// that would exceed `limit` or the free disk.
pub fn unpack_archive(archive: File, dir: &Path, limit: Size) -> Result<()> {
    let read_limit = Cell::new(MAX_HEADER_BYTES);
    let decoder = zstd::Decoder::new(archive).map_err(unpacking(dir))?;
    let mut tar = tar::Archive::new(LimitedReader(decoder, &read_limit));
    fs::create_dir_all(dir).map_err(writing(dir))?;
    let mut left = limit.as_mib().saturating_mul(1 << 20);
    for stored in tar.entries().map_err(unpacking(dir))? {
        let mut stored = stored.map_err(unpacking(dir))?;
        let name = stored.path().map_err(unpacking(dir))?.into_owned();
        let new_folders = name.ancestors().skip(1).take_while(|it| !dir.join(it).exists()).count();
        let cost =
            stored.size().max(MIN_ENTRY_BYTES).saturating_add(new_folders as u64 * MIN_ENTRY_BYTES);
        left = left.checked_sub(cost).ok_or(ContentError::UnpacksTooLarge(limit))?;
        let target = stored.link_name().map_err(unpacking(dir))?.map(|it| it.into_owned());
        let path = dir.join(&name);
        match (stored.header().entry_type(), name.parent().filter(|_| is_plain(&name)), target) {
            (EntryType::Directory, ..) => _ = make_folders(dir, &name)?,
            (EntryType::Regular, Some(parent), _) => {
                make_folders(dir, parent)?;
                read_limit.set(stored.size().saturating_add(1));
                write_file(&mut stored, &path).map_err(unpacking(&path))?;
            }
            (EntryType::Symlink, Some(parent), Some(target)) => {
                make_folders(dir, parent)?;
                symlink(target, &path).map_err(unpacking(&path))?;
            }
            _ => return Err(ContentError::UnsafeEntry(name)),
        }
        read_limit.set(MAX_HEADER_BYTES);
    }
    // The checksum comes after the last entry.
    io::copy(&mut tar.into_inner().0.take(1 << 20), &mut io::sink()).map_err(unpacking(dir))?;
    Ok(())
}

fn write_file(stored: &mut tar::Entry<impl Read>, path: &Path) -> io::Result<()> {
    let bytes = stored.size();
    let entry = Entry {
        path: path.to_owned(),
        kind: Kind::File { start: 0, bytes },
        mode: stored.header().mode()? & 0o777 | 0o600,
        modified: UNIX_EPOCH.checked_add(Duration::from_secs(stored.header().mtime()?)),
    };
    let file = NewFile::create(path, &entry, true)?;
    let mut buffered = BufWriter::with_capacity(128 << 10, &file.file);
    if io::copy(stored, &mut buffered)? != bytes {
        return Err(io::Error::other("the archive ends in the middle of it"));
    }
    buffered.flush()?;
    drop(buffered);
    file.finish(&entry, Modes::Exact)
}
