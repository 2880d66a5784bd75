//! The manifest, which lists the parts of a working folder or an input, and rebuilds it from them.
//!
//! A spec names one object: a manifest, or for a small folder its only pack.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};
use serde::{Deserialize, Serialize};
use stado_model::Bundle;

use crate::archive::{Attributes, open};
use crate::error::{Result, reading, unpacking, writing};
use crate::unpack::{is_plain, make_folders};

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// Archives of the folders, symlinks and small files.
    pub packs: Vec<Bundle>,
    /// The total size of the files in the packs.
    pub packed_bytes: u64,
    /// The files that are stored as they are. One with an empty path is the entire input.
    pub files: Vec<WholeFile>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WholeFile {
    path: StoredPath,
    pub content: Bundle,
    pub is_executable: bool,
    /// The permission bits and the time of a working folder's file. They are kept apart from the
    /// content, so that a change to either sends no content again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    mode: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    modified: Option<SystemTime>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum StoredPath {
    Text(String),
    Bytes(Vec<u8>),
}

impl WholeFile {
    pub(super) fn new(
        path: PathBuf,
        content: Bundle,
        is_executable: bool,
        attributes: Option<Attributes>,
    ) -> Self {
        let path = path.into_os_string().into_string();
        let path = path.map_or_else(|path| StoredPath::Bytes(path.into_vec()), StoredPath::Text);
        let (mode, modified) = attributes.map(|it| (it.mode, it.modified)).unzip();
        Self { path, content, is_executable, mode, modified }
    }

    fn path(&self) -> PathBuf {
        match &self.path {
            StoredPath::Text(text) => text.into(),
            StoredPath::Bytes(bytes) => OsString::from_vec(bytes.clone()).into(),
        }
    }
}

impl Manifest {
    /// Reads the object `root` from the file `stored`.
    pub fn read(root: &Bundle, stored: &Path) -> Result<Self> {
        let read = || -> io::Result<Self> {
            let mut file = BufReader::new(File::open(stored)?);
            if Self::is_start(file.fill_buf()?) {
                return Ok(serde_json::from_reader(file)?);
            }
            Ok(Self { packs: vec![root.clone()], ..Self::default() })
        };
        read().map_err(reading(stored))
    }

    /// Whether an object that starts with `start` is a manifest, and not a folder's only pack.
    pub fn is_start(start: &[u8]) -> bool {
        start.starts_with(b"{")
    }

    /// Reads only the [parts](Self::parts) and `packed_bytes` of the manifest in `json`, which
    /// avoids the memory that its paths would take.
    pub fn outline(json: &[u8]) -> serde_json::Result<(Vec<Bundle>, u64)> {
        #[derive(Deserialize)]
        struct Outline {
            packs: Vec<Bundle>,
            #[serde(default)]
            packed_bytes: u64,
            files: Vec<Entry>,
        }
        #[derive(Deserialize)]
        struct Entry {
            content: Bundle,
        }
        let Outline { packs, packed_bytes, files } = serde_json::from_slice(json)?;
        let parts = packs.into_iter().chain(files.into_iter().map(|file| file.content));
        Ok((parts.collect(), packed_bytes))
    }

    pub fn parts(&self) -> impl Iterator<Item = &Bundle> {
        self.packs.iter().chain(self.files.iter().map(|file| &file.content))
    }

    /// Builds `to` from the parts, whose paths `stored` returns. `place` creates each whole file,
    /// at a path that does not exist and passes through no symlink.
    pub fn unpack(
        &self,
        to: &Path,
        stored: impl Fn(&Bundle) -> PathBuf,
        mut place: impl FnMut(&WholeFile, &Path) -> io::Result<()>,
    ) -> Result<()> {
        if let ([], [file]) = (&self.packs[..], &self.files[..])
            && file.path() == Path::new("")
        {
            return place(file, to).map_err(writing(to));
        }
        fs::create_dir_all(to).map_err(writing(to))?;
        let mut folders = BTreeMap::new();
        for pack in &self.packs {
            unpack_pack(&stored(pack), to, &mut folders)?;
        }
        for file in &self.files {
            let name = file.path();
            let is_inside = is_plain(&name);
            let path = to.join(&name);
            let Some(parent) = name.parent().filter(|_| is_inside && !path.is_symlink()) else {
                return Err(unpacking(to)(io::Error::other(format!("{name:?} leads outside it"))));
            };
            make_folders(to, parent)?;
            place(file, &path).map_err(writing(&path))?;
            if let (Some(mode), Some(modified)) = (file.mode, file.modified) {
                apply_attributes(&path, Attributes { mode, modified })?;
            }
        }
        // Folders get their attributes last, children first: filling a folder changes its time, and
        // its mode may forbid writing.
        folders.iter().rev().try_for_each(|(path, attributes)| apply_attributes(path, *attributes))
    }
}

/// Adds the folders that it makes to `folders`, with the attributes that they have yet to get.
fn unpack_pack(pack: &Path, to: &Path, folders: &mut BTreeMap<PathBuf, Attributes>) -> Result<()> {
    let mut archive = open(pack)?;
    archive.set_preserve_mtime(false);
    for entry in archive.entries().map_err(unpacking(to))? {
        let mut entry = entry.map_err(unpacking(to))?;
        let attributes = Attributes::read(&mut entry).map_err(unpacking(to))?;
        let path = entry.path().map_err(unpacking(to))?;
        let name: PathBuf =
            path.components().filter(|part| matches!(part, Component::Normal(_))).collect();
        let kind = entry.header().entry_type();
        if name.as_os_str().is_empty() {
            continue;
        } else if kind.is_dir() {
            folders.insert(make_folders(to, &name)?, attributes);
        } else if entry.unpack_in(to).map_err(unpacking(to))? && kind.is_file() {
            set_time(&to.join(name), attributes.modified)?;
        }
    }
    Ok(())
}

fn apply_attributes(path: &Path, attributes: Attributes) -> Result<()> {
    set_time(path, attributes.modified)?;
    let permissions = Permissions::from_mode(attributes.mode & 0o777);
    fs::set_permissions(path, permissions).map_err(writing(path))
}

/// Uses the path, since a file's mode may not let its owner open it.
fn set_time(path: &Path, modified: SystemTime) -> Result<()> {
    let since_epoch = modified.duration_since(UNIX_EPOCH).unwrap_or_default();
    let time = Timespec::try_from(since_epoch).unwrap_or_default();
    let times = Timestamps { last_access: time, last_modification: time };
    rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)
        .map_err(|error| writing(path)(error.into()))
}
