use std::fmt;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::writer::{Attributes, Writer};
use super::{ArchiveError, writing};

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
                writer.folder(&name, Attributes::fixed(0o755))?;
                pending.extend(children);
            }
            Ok(Output::File(file)) => writer.file(&name, file, Attributes::of)?,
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
