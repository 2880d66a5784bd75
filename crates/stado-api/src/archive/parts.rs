//! Cuts a working folder or an input into parts, so that an edit changes few of them.
//!
//! A large file is a part. The rest goes into packs, and whether a pack ends after a file depends
//! on that file's path and rough size, so one file more or less moves no boundary far from it.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use aws_lc_rs::digest;
use bytes::Bytes;
use stado_model::Bundle;

use super::manifest::{Digest, Manifest, WholeFile};
use super::writer::{Attributes, Writer};
use super::{ArchiveError, reading, writing};

/// The least that a large file holds, and about what a pack does.
const PART_BYTES: u64 = 512 << 10;
const FULL_PACK: u64 = 4 * PART_BYTES;
/// What an entry counts for, however small it is.
const LEAST_WEIGHT: u64 = 2 << 10;

/// What is to be sent of a file or folder.
pub struct Listing {
    pub(super) root: PathBuf,
    pub(super) entries: Vec<Entry>,
    /// A working folder is sent as it is found, since it often holds a log that grows.
    pub(super) must_hold_still: bool,
    /// The `.env` files that no rule named and that were left out all the same, relative to the
    /// folder.
    pub left_out: Vec<PathBuf>,
}

pub(super) struct Entry {
    /// Empty for an input that is one file.
    pub name: PathBuf,
    pub metadata: Metadata,
}

pub struct Part {
    pub bundle: Bundle,
    pub body: Body,
    /// How many of the listing's [bytes](Listing::bytes) it stands for.
    pub covers: u64,
}

pub enum Body {
    Bytes(Bytes),
    /// The start of this file.
    File(PathBuf),
}

impl Entry {
    pub fn bytes(&self) -> u64 {
        if self.metadata.is_file() { self.metadata.len() } else { 0 }
    }

    fn is_whole(&self) -> bool {
        self.bytes() >= PART_BYTES || self.name == Path::new("")
    }

    fn weight(&self) -> u64 {
        self.bytes().next_power_of_two().max(LEAST_WEIGHT)
    }

    fn ends_pack(&self) -> bool {
        let hash = digest::digest(&digest::SHA256, self.name.as_os_str().as_encoded_bytes());
        let draw = hash.as_ref().iter().take(4).fold(0, |draw, byte| draw << 8 | u64::from(*byte));
        draw % PART_BYTES < self.weight()
    }
}

impl Listing {
    pub fn bytes(&self) -> u64 {
        self.entries.iter().map(Entry::bytes).sum()
    }

    /// Changes when a file or link outside `except` does. No content is read. Folders do not count,
    /// since an ignored file changes the time of its folder.
    pub fn fingerprint(&self, except: &Path) -> String {
        let mut digest = Digest::default();
        for Entry { name, metadata, .. } in &self.entries {
            if !metadata.is_dir() && !name.starts_with(except) {
                let (mode, bytes) = (metadata.mode(), metadata.len());
                let (seconds, nanos) = (metadata.mtime(), metadata.mtime_nsec());
                digest.update(name.as_os_str().as_encoded_bytes());
                digest.update(format!("\0{mode} {bytes} {seconds} {nanos}\0").as_bytes());
            }
        }
        digest.finish().sha256
    }

    /// Hands each part to `emit`, and returns the one that names the rest. The same content gives
    /// the same parts. `on_read` is told of bytes as they are read. Either can end the work.
    pub fn split(
        &self,
        on_read: impl Fn(u64) -> io::Result<()>,
        mut emit: impl FnMut(Part) -> io::Result<()>,
    ) -> Result<Bundle, ArchiveError> {
        let mut emit = |part: Part| {
            let bundle = part.bundle.clone();
            emit(part).map(|()| bundle).map_err(reading(&self.root))
        };
        let mut manifest = Manifest::default();
        let (whole, small): (Vec<_>, Vec<_>) = self.entries.iter().partition(|it| it.is_whole());
        let mut weight = 0;
        let packs = small.split_inclusive(|entry| {
            weight += entry.weight();
            let ends = weight >= FULL_PACK || entry.ends_pack();
            weight = if ends { 0 } else { weight };
            ends
        });
        for entries in packs {
            let pack = self.pack(entries)?;
            on_read(pack.covers).map_err(reading(&self.root))?;
            manifest.packed_bytes += pack.covers;
            manifest.packs.push(emit(pack)?);
        }
        for entry in whole {
            let (path, covers) = (self.path_of(entry), entry.bytes());
            let digest = File::open(&path).and_then(|file| Digest::of(file.take(covers), &on_read));
            let bundle = digest.map_err(reading(&path))?.finish();
            if bundle.bytes != covers {
                return Err(ArchiveError::Changed(path));
            }
            self.check_unchanged(entry)?;
            let content = emit(Part { bundle, body: Body::File(path), covers })?;
            let is_executable = entry.metadata.permissions().mode() & 0o100 != 0;
            manifest.files.push(WholeFile::new(entry.name.clone(), content, is_executable));
        }
        if let ([only], []) = (&manifest.packs[..], &manifest.files[..]) {
            return Ok(only.clone());
        }
        let text = serde_json::to_vec(&manifest).map_err(io::Error::from);
        emit(Part::of(text.map_err(writing(&self.root))?, 0))
    }

    fn pack(&self, entries: &[&Entry]) -> Result<Part, ArchiveError> {
        let mut writer = Writer::new(Vec::new(), &self.root)?;
        for entry in entries {
            let (Entry { name, metadata }, path) = (entry, self.path_of(entry));
            if metadata.is_dir() {
                writer.folder(name, Attributes::normalized(metadata))?;
            } else if metadata.is_symlink() {
                writer.link(name, &fs::read_link(&path).map_err(reading(&path))?)?;
            } else if metadata.is_file() {
                writer.file(
                    name,
                    File::open(&path).map_err(reading(&path))?,
                    Attributes::normalized,
                )?;
                self.check_unchanged(entry)?;
            }
        }
        Ok(Part::of(writer.finish()?, entries.iter().map(|entry| entry.bytes()).sum()))
    }

    fn check_unchanged(&self, entry: &Entry) -> Result<(), ArchiveError> {
        let state = |metadata: &Metadata| (metadata.len(), metadata.modified().ok());
        let path = self.path_of(entry);
        if self.must_hold_still
            && state(&fs::metadata(&path).map_err(reading(&path))?) != state(&entry.metadata)
        {
            return Err(ArchiveError::Changed(path));
        }
        Ok(())
    }

    fn path_of(&self, entry: &Entry) -> PathBuf {
        self.root.iter().chain(&entry.name).collect()
    }
}

impl Part {
    fn of(bytes: Vec<u8>, covers: u64) -> Self {
        let mut digest = Digest::default();
        digest.update(&bytes);
        Self { bundle: digest.finish(), body: Body::Bytes(bytes.into()), covers }
    }
}
