use std::fmt;
use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use tar::EntryType;

use super::writer::Writer;
use super::{ArchiveError, open, unpacking, writing};

#[derive(Debug, Default, Clone, PartialEq)]
pub struct PackedOutputs {
    /// The size of the archive. It is zero, and there is no file, if nothing was there to pack.
    pub bytes: u64,
    pub skipped: Vec<Skipped>,
}

/// Something in an output folder that cannot be brought back.
#[derive(Debug, Clone, PartialEq)]
pub struct Skipped {
    /// Relative to the folder.
    pub name: PathBuf,
    pub reason: String,
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.name, self.reason)
    }
}

enum Output {
    Folder(Vec<PathBuf>),
    File(File),
}

/// Packs the files and folders in `dir` into the file `to`. A link to a file is packed as that
/// file.
pub fn pack_outputs(dir: &Path, to: &Path) -> Result<PackedOutputs, ArchiveError> {
    let mut skipped = Vec::new();
    let names = top_level(dir, &mut skipped);
    if names.is_empty() {
        return Ok(PackedOutputs { bytes: 0, skipped });
    }
    let mut writer = Writer::new(File::create(to).map_err(writing(to))?, to)?;
    add_all(&mut writer, dir, names, &mut skipped)?;
    let bytes = writer.finish()?.metadata().map_err(writing(to))?.len();
    Ok(PackedOutputs { bytes, skipped })
}

pub(super) fn top_level(dir: &Path, skipped: &mut Vec<Skipped>) -> Vec<PathBuf> {
    children(dir, Path::new("")).unwrap_or_else(|error| {
        if error.kind() != io::ErrorKind::NotFound {
            skipped.push(Skipped { name: ".".into(), reason: error.to_string() });
        }
        Vec::new()
    })
}

pub(super) fn add_all(
    writer: &mut Writer<impl Write>,
    dir: &Path,
    mut pending: Vec<PathBuf>,
    skipped: &mut Vec<Skipped>,
) -> Result<(), ArchiveError> {
    while let Some(name) = pending.pop() {
        match output(dir, &name) {
            Ok(Output::Folder(children)) => {
                writer.folder(&name)?;
                pending.extend(children);
            }
            Ok(Output::File(file)) => writer.file(&name, file)?,
            Err(error) => skipped.push(Skipped { name, reason: error.to_string() }),
        }
    }
    Ok(())
}

fn output(dir: &Path, name: &Path) -> io::Result<Output> {
    let path = dir.join(name);
    let target = fs::metadata(&path)?;
    if target.is_file() {
        File::open(&path).map(Output::File)
    } else if !target.is_dir() {
        Err(io::Error::other("it is not a file or a folder"))
    } else if path.is_symlink() {
        Err(io::Error::other("it is a link to a folder"))
    } else {
        children(dir, name).map(Output::Folder)
    }
}

/// Last first, since they are taken from the end.
fn children(dir: &Path, folder: &Path) -> io::Result<Vec<PathBuf>> {
    let names = fs::read_dir(dir.join(folder))?.map(|child| Ok(folder.join(child?.file_name())));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.sort_by(|a, b| b.cmp(a));
    Ok(names)
}

/// Unpacks a job's outputs into `dir`, replacing files of the same name, and counts the files.
///
/// The archive was made on a rented host, so anything but a file or folder inside `dir` is
/// refused, no link in `dir` is followed, and of a file's mode only the executable bit is kept.
pub fn unpack_outputs(archive: &Path, dir: &Path) -> Result<u64, ArchiveError> {
    let mut tar = open(archive)?;
    fs::create_dir_all(dir).map_err(writing(dir))?;
    let mut files = 0;
    for entry in tar.entries().map_err(unpacking(dir))? {
        let mut entry = entry.map_err(unpacking(dir))?;
        let name = entry.path().map_err(unpacking(dir))?.into_owned();
        let inside = name.components().all(|part| matches!(part, Component::Normal(_)));
        match (entry.header().entry_type(), name.parent()) {
            (EntryType::Directory, _) if inside => drop(make_folders(dir, &name)?),
            (EntryType::Regular, Some(parent)) if inside => {
                let folder = make_folders(dir, parent)?;
                let path = dir.join(&name);
                write_file(&mut entry, &folder, &path).map_err(unpacking(&path))?;
                files += 1;
            }
            _ => return Err(ArchiveError::UnsafeEntry(name)),
        }
    }
    // The checksum comes after the last entry.
    io::copy(&mut tar.into_inner().take(1 << 20), &mut io::sink()).map_err(unpacking(dir))?;
    Ok(files)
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
