//! Finds which of a replica's files have changed, without reading them. Everything here blocks.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use stado_content::{Found, walk_in_parallel};

use crate::util::hash;

/// For each entry of a folder, a number that any change to it alters, even one whose mtime was
/// reset. The numbers are in the order of the names.
pub type Stamps = Vec<u64>;

pub struct Scanned {
    pub name: PathBuf,
    pub is_folder: bool,
    pub stamp: u64,
}

pub fn stamps(root: &Path) -> io::Result<Stamps> {
    scan_with(root, |name, metadata| stamp(&name, metadata))
}

/// Lists what is below `root`, or `root` itself if it is not a folder.
pub fn scan(root: &Path) -> io::Result<Vec<Scanned>> {
    scan_with(root, |name, metadata| Scanned {
        stamp: stamp(&name, metadata),
        is_folder: metadata.is_dir(),
        name,
    })
}

fn scan_with<T: Send>(root: &Path, describe: fn(PathBuf, &Metadata) -> T) -> io::Result<Vec<T>> {
    match root.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Ok(metadata) if !metadata.is_dir() => Ok(vec![describe(PathBuf::new(), &metadata)]),
        _ => {
            let visit = |Found { name, metadata, .. }| {
                Ok(Some((describe(name, &metadata), metadata.is_dir())))
            };
            Ok(walk_in_parallel(root, visit)?)
        }
    }
}

fn stamp(name: &Path, metadata: &Metadata) -> u64 {
    let times = (metadata.mtime(), metadata.mtime_nsec(), metadata.ctime(), metadata.ctime_nsec());
    let file = (!metadata.is_dir()).then_some((metadata.ino(), metadata.len(), times));
    hash((name.as_os_str(), metadata.mode(), file))
}
