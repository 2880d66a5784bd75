//! Lists the files of an `--input`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::error::{ArchiveError, Result, reading};
use crate::parts::{Entry, Listing, ListingKind, is_env_file, resolve_below};

#[derive(Debug, Clone, thiserror::Error)]
#[error(
    "{name:?} cannot name an input; use up to 100 letters, digits, _, - and ., with no . or - first"
)]
pub struct InvalidInputName {
    name: String,
}

/// An input's name becomes a file name on the machine, and is written in shell scripts.
pub fn check_input_name(name: &str) -> Result<(), InvalidInputName> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    if (1..=100).contains(&name.len())
        && name.chars().all(is_plain)
        && !name.starts_with(['.', '-'])
    {
        return Ok(());
    }
    Err(InvalidInputName { name: name.to_owned() })
}

/// Lists the file or folder `path`, without `.git`, `.env` files and the paths in `exclude` that
/// lie below it. Ignore rules do not apply, and symlinks are followed.
pub fn list_input(path: &Path, exclude: &[PathBuf]) -> Result<Listing> {
    let root = path.canonicalize().map_err(reading(path))?;
    let metadata = fs::metadata(&root).map_err(reading(path))?;
    let mut entries = Vec::new();
    let mut left_out = Vec::new();
    if metadata.is_file() {
        entries.push(Entry { name: PathBuf::new(), path: root.clone(), metadata, link: None });
    } else if metadata.is_dir() {
        let exclude = resolve_below(&root, exclude);
        let walk = ignore::WalkBuilder::new(&root)
            .standard_filters(false)
            .follow_links(true)
            .sort_by_file_name(Ord::cmp)
            .filter_entry(move |found| {
                found.file_name() != ".git" && !exclude.iter().any(|out| found.path() == out)
            })
            .build();
        for found in walk {
            let found = found.map_err(ArchiveError::ListInput)?;
            let name = found.path().strip_prefix(&root).ok().filter(|_| found.depth() > 0);
            let Some(name) = name.map(Path::to_owned) else { continue };
            let metadata = fs::metadata(found.path()).map_err(reading(found.path()))?;
            if is_env_file(found.file_name(), &metadata) {
                left_out.push(name);
            } else {
                entries.push(Entry { name, path: found.into_path(), metadata, link: None });
            }
        }
    } else {
        return Err(reading(path)(io::Error::other("it is not a file or a folder")));
    }
    Ok(Listing { root, entries, kind: ListingKind::Input, left_out, notices: Vec::new() })
}
