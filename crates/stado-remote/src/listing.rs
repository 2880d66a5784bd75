//! The files at an address, each of which can be written below one folder.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use stado_model::RemotePath;

use crate::{Problem, Result};

const MAX_NAME_BYTES: usize = 255;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    /// At least one, in the order of their paths.
    pub files: Vec<RemoteFile>,
    /// The commit that a repository was listed at.
    pub revision: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemoteFile {
    /// Relative to the address. It is empty if the address names this one file.
    pub path: String,
    /// It can be unknown only for a file on the web.
    pub bytes: Option<u64>,
    /// An ETag without quotes, a git blob's id, or an LFS file's SHA-256. If it is empty, a change
    /// of the file cannot be noticed.
    pub version: String,
}

impl Listing {
    pub(crate) fn of_file(bytes: Option<u64>, version: String) -> Self {
        Self { files: vec![RemoteFile { path: String::new(), bytes, version }], revision: None }
    }
}

/// Collects the pages of a folder's listing.
pub(crate) struct FolderListing {
    prefix: String,
    max_files: u32,
    pages: u32,
    files: Vec<RemoteFile>,
}

impl FolderListing {
    pub fn new(folder: &RemotePath, max_files: u32) -> Self {
        Self { prefix: folder.folder_prefix(), max_files, pages: 0, files: Vec::new() }
    }

    /// Counts a page, so that a server cannot keep a listing going for ever.
    pub fn begin_page(&mut self) -> Result<()> {
        self.pages += 1;
        if self.pages > 100 + self.max_files / 100 {
            return Err(Problem::InvalidAnswer("a listing that does not end"));
        }
        Ok(())
    }

    pub fn add(&mut self, key: &str, bytes: u64, version: String) -> Result<()> {
        let outside = Problem::InvalidAnswer("a file from outside the folder");
        let path = key.strip_prefix(&self.prefix).ok_or(outside)?;
        // Consoles and Hadoop mark a folder with such an object.
        if bytes == 0 && (key.ends_with('/') || key.ends_with("_$folder$")) {
            return Ok(());
        }
        let unsafe_key = |cause| Problem::UnsafeKey { key: key.to_owned(), cause };
        let parsed: RemotePath = path.parse().map_err(unsafe_key)?;
        if parsed.is_folder() {
            return Err(Problem::FileAndFolder(key.to_owned()));
        } else if parsed.segments().any(|name| name.len() > MAX_NAME_BYTES) {
            return Err(Problem::NameTooLong(key.to_owned()));
        } else if self.files.len() >= self.max_files as usize {
            return Err(Problem::TooManyFiles(self.max_files));
        }
        self.files.push(RemoteFile { path: path.to_owned(), bytes: Some(bytes), version });
        Ok(())
    }

    pub fn finish(mut self) -> Result<Listing> {
        self.files.sort_by(|one, other| one.path.cmp(&other.path));
        self.files.dedup_by(|one, other| one.path == other.path);
        let paths = self.files.iter().map(|file| file.path.as_str());
        let folders: HashSet<&str> = paths.flat_map(parents).collect();
        let mut files = Vec::new();
        for file in &self.files {
            if !folders.contains(file.path.as_str()) {
                files.push(file.clone());
            // An empty object with a folder's name is one more way to mark that folder.
            } else if file.bytes != Some(0) {
                return Err(Problem::FileAndFolder(format!("{}{}", self.prefix, file.path)));
            }
        }
        if files.is_empty() {
            Err(Problem::NotFound)
        } else {
            Ok(Listing { files, revision: None })
        }
    }
}

fn parents(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(index, _)| &path[..index])
}
