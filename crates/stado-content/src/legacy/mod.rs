//! Reads what release 0.1.0 stored, so that it can be migrated. Everything here blocks.
//!
//! Results and checkpoints were `.tar.zst` files. A working folder or an input was one such file,
//! or a list in JSON of several, and of large files that were stored whole.

mod tar;

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use stado_model::Bundle;

pub use self::tar::unpack_archive;
use crate::error::{ContentError, Result, writing};
use crate::make_folders;
use crate::manifest::StoredPath;

#[derive(Deserialize)]
pub struct PartList {
    pub packs: Vec<Bundle>,
    pub files: Vec<WholeFile>,
}

#[derive(Deserialize)]
pub struct WholeFile {
    /// Empty if the file is the entire input.
    path: StoredPath<'static>,
    pub content: Bundle,
    is_executable: bool,
}

impl PartList {
    /// `stored` is the object that a spec names as `root`. Only its start is needed of an archive.
    pub fn read(root: &Bundle, stored: &[u8]) -> Result<Self> {
        if !stored.starts_with(b"{") {
            return Ok(Self { packs: vec![root.clone()], files: Vec::new() });
        }
        serde_json::from_slice(stored).map_err(|error| ContentError::BadManifest(error.into()))
    }
}

impl WholeFile {
    /// Moves the file `content` to its place in the copy at `root`.
    pub fn place(self, content: &Path, root: &Path) -> Result<()> {
        let name = PathBuf::from(self.path);
        let path = match name.parent().zip(name.file_name()) {
            Some((folder, name)) => {
                fs::create_dir_all(root).map_err(writing(root))?;
                make_folders(root, folder)?.join(name)
            }
            None => root.to_owned(),
        };
        let place = || -> io::Result<()> {
            let mode = if self.is_executable { 0o755 } else { 0o644 };
            let file = File::open(content)?;
            file.set_permissions(Permissions::from_mode(mode))?;
            file.set_modified(crate::unpack::fixed_time())?;
            fs::rename(content, &path)
        };
        place().map_err(writing(&path))
    }
}
