//! Splits a working folder or an input into parts, so that an edit changes few of them.
//!
//! A large file is a part of its own. The rest goes into archives called packs. Whether a pack ends
//! after a file depends only on that file's path and rough size, so adding or removing a file moves
//! no distant boundary.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest;
use bytes::Bytes;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use stado_core::text::sha256_hex;
use stado_model::Bundle;

use crate::archive::{Attributes, Writer};
use crate::digest::Digest;
use crate::error::{ArchiveError, Result, listing, reading, writing};
use crate::manifest::{Manifest, WholeFile};
use crate::notice::Notice;

/// The smallest size of a large file, and the average size of a pack.
const PART_BYTES: u64 = 512 << 10;
const MAX_PACK_WEIGHT: u64 = 4 * PART_BYTES;
/// The least that an entry counts towards the size of a pack.
const MIN_WEIGHT: u64 = 2 << 10;

/// The entries to send of a working folder or an input.
pub struct Listing {
    pub(super) root: PathBuf,
    pub(super) entries: Vec<Entry>,
    pub(super) kind: ListingKind,
    /// The `.env` files that no rule named and that were left out all the same, relative to the
    /// folder.
    pub left_out: Vec<PathBuf>,
    pub notices: Vec<Notice>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ListingKind {
    /// Modes and times are kept. Files are sent as they are found, since a working folder often
    /// contains a growing log or an editor's temporary files.
    Workdir,
    /// The parts depend on content alone, and an input that changes while it is read is refused.
    Input,
}

pub(super) struct Entry {
    /// The entry's path in the copy. It is empty for an input that is one file.
    pub name: PathBuf,
    /// The path that the entry is read from.
    pub path: PathBuf,
    pub metadata: Metadata,
    /// The symlink's text, if the entry is sent as a symlink.
    pub link: Option<PathBuf>,
}

pub struct Part {
    pub bundle: Bundle,
    pub body: Body,
    /// How many of the listing's [bytes](Listing::bytes) this part contains.
    pub covers: u64,
    /// Whether the body is a file that another program may change before it is sent. If that
    /// happens, pass its path to [`Listing::split`].
    pub may_change: bool,
    /// The unnamed file that the body is read from.
    _copy: Option<File>,
}

pub enum Body {
    Bytes(Bytes),
    /// The first `bundle.bytes` bytes of this file.
    File(PathBuf),
}

impl Entry {
    pub fn bytes(&self) -> u64 {
        if self.metadata.is_file() { self.metadata.len() } else { 0 }
    }

    pub fn is_folder(&self) -> bool {
        self.link.is_none() && self.metadata.is_dir()
    }

    fn differs_from(&self, now: &Metadata) -> bool {
        (now.len(), now.modified().ok()) != (self.metadata.len(), self.metadata.modified().ok())
    }

    fn is_whole(&self) -> bool {
        self.bytes() >= PART_BYTES || self.name == Path::new("")
    }

    fn weight(&self) -> u64 {
        self.bytes().next_power_of_two().max(MIN_WEIGHT)
    }

    fn ends_pack(&self) -> bool {
        let hash = digest::digest(&digest::SHA256, self.name.as_os_str().as_encoded_bytes());
        let number =
            hash.as_ref().iter().take(4).fold(0, |number, byte| number << 8 | u64::from(*byte));
        number % PART_BYTES < self.weight()
    }
}

impl Listing {
    pub fn bytes(&self) -> u64 {
        self.entries.iter().map(Entry::bytes).sum()
    }

    pub fn contains(&self, name: &Path) -> bool {
        self.entries.iter().any(|entry| !entry.metadata.is_dir() && entry.name.starts_with(name))
    }

    /// Changes when a file or symlink outside `except` does. No content is read. Folders do not count,
    /// since an ignored file changes the time of its folder.
    pub fn fingerprint(&self, except: &Path) -> String {
        let mut digest = Digest::default();
        for Entry { name, metadata, .. } in &self.entries {
            if !metadata.is_dir() && !name.starts_with(except) {
                let mode = metadata.mode();
                let bytes = metadata.len();
                let seconds = metadata.mtime();
                let nanos = metadata.mtime_nsec();
                digest.update(name.as_os_str().as_encoded_bytes());
                digest.update(format!("\0{mode} {bytes} {seconds} {nanos}\0").as_bytes());
            }
        }
        digest.finish().sha256
    }

    /// Passes each part to `emit`, and returns the root part, which lists the others. The same
    /// content gives the same parts. `on_read` gets the length of each read. Either callback can
    /// abort by returning an error.
    ///
    /// Each file in `changing` is hashed and sent from a copy.
    pub fn split(
        &self,
        changing: &HashSet<PathBuf>,
        on_read: impl Fn(u64) -> io::Result<()>,
        mut emit: impl FnMut(Part) -> io::Result<()>,
    ) -> Result<Bundle> {
        let mut emit = |part: Part| {
            let bundle = part.bundle.clone();
            emit(part).map(|()| bundle).map_err(reading(&self.root))
        };
        let mut manifest = Manifest::default();
        let (mut whole, small): (Vec<_>, Vec<_>) =
            self.entries.iter().partition(|it| it.is_whole());
        let mut weight = 0;
        let packs = small.split_inclusive(|entry| {
            weight += entry.weight();
            let ends = weight >= MAX_PACK_WEIGHT || entry.ends_pack();
            weight = if ends { 0 } else { weight };
            ends
        });
        for entries in packs {
            let (pack, grown) = match self.pack(entries, false) {
                // A file shrank after its size had gone into the archive.
                Err(ArchiveError::Read { .. }) if self.kind == ListingKind::Workdir => {
                    self.pack(entries, true)?
                }
                packed => packed?,
            };
            whole.extend(grown);
            on_read(pack.covers).map_err(reading(&self.root))?;
            manifest.packed_bytes += pack.covers;
            manifest.packs.push(emit(pack)?);
        }
        for entry in whole {
            let Some((file, metadata)) = self.open(entry)? else { continue };
            let is_changing = changing.contains(&entry.path) || entry.differs_from(&metadata);
            let part = self.whole_part(entry, file, is_changing, &on_read)?;
            let content = emit(part)?;
            let is_executable = metadata.mode() & 0o100 != 0;
            let attributes =
                (self.kind == ListingKind::Workdir).then(|| Attributes::exact(&metadata));
            let name = entry.name.clone();
            manifest.files.push(WholeFile::new(name, content, is_executable, attributes));
        }
        if let ([only], []) = (&manifest.packs[..], &manifest.files[..]) {
            return Ok(only.clone());
        }
        let text = serde_json::to_vec(&manifest).map_err(io::Error::from);
        emit(Part::in_memory(text.map_err(writing(&self.root))?, 0))
    }

    /// Also returns the files that have grown too large for a pack since they were listed.
    fn pack<'a>(&self, entries: &[&'a Entry], use_copies: bool) -> Result<(Part, Vec<&'a Entry>)> {
        let attributes = match self.kind {
            ListingKind::Workdir => Attributes::exact,
            ListingKind::Input => Attributes::normalised,
        };
        let mut writer = Writer::new(Vec::new(), &self.root)?;
        let mut grown = Vec::new();
        let mut covers = 0;
        for &entry in entries {
            if let Some(text) = &entry.link {
                writer.symlink(&entry.name, text)?;
            } else if entry.is_folder() {
                writer.folder(&entry.name, attributes(&entry.metadata))?;
            } else if entry.metadata.is_file()
                && let Some((file, metadata)) = self.open(entry)?
            {
                if metadata.len() >= PART_BYTES {
                    grown.push(entry);
                    continue;
                }
                let file = if use_copies { temporary_copy(file, &entry.path)? } else { file };
                let bytes = file.metadata().map_err(reading(&entry.name))?.len();
                writer.file(&entry.name, file.take(bytes), attributes(&metadata))?;
                self.check_unchanged(entry)?;
                covers += entry.bytes();
            }
        }
        Ok((Part::in_memory(writer.finish()?, covers), grown))
    }

    fn whole_part(
        &self,
        entry: &Entry,
        file: File,
        is_changing: bool,
        on_read: impl Fn(u64) -> io::Result<()>,
    ) -> Result<Part> {
        let covers = entry.bytes();
        let is_workdir = self.kind == ListingKind::Workdir;
        if is_workdir && is_changing {
            let copy = temporary_copy(file, &entry.path)?;
            let bundle =
                Digest::from_reader(&copy, on_read).map_err(reading(&entry.path))?.finish();
            let body = Body::File(format!("/dev/fd/{}", copy.as_raw_fd()).into());
            return Ok(Part { bundle, body, covers, may_change: false, _copy: Some(copy) });
        }
        let bundle =
            Digest::from_reader(file.take(covers), on_read).map_err(reading(&entry.path))?.finish();
        self.check_unchanged(entry)?;
        let body = Body::File(entry.path.clone());
        Ok(Part { bundle, body, covers, may_change: is_workdir, _copy: None })
    }

    /// Returns `None` if a file of the working folder no longer exists.
    fn open(&self, Entry { path, .. }: &Entry) -> Result<Option<(File, Metadata)>> {
        let file = match self.kind {
            ListingKind::Input => File::open(path).map_err(reading(path))?,
            ListingKind::Workdir => {
                // A symlink or a pipe may have taken its place.
                let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
                let file = match rustix::fs::open(path, flags, Mode::empty()) {
                    Err(Errno::LOOP | Errno::NXIO) => return Ok(None),
                    opened => unless_gone(path, opened.map_err(io::Error::from)),
                };
                let Some(file) = file.map_err(listing)? else { return Ok(None) };
                File::from(file)
            }
        };
        let metadata = file.metadata().map_err(reading(path))?;
        Ok(metadata.is_file().then_some((file, metadata)))
    }

    fn check_unchanged(&self, entry: &Entry) -> Result<()> {
        if self.kind == ListingKind::Input
            && entry.differs_from(&fs::metadata(&entry.path).map_err(reading(&entry.path))?)
        {
            return Err(ArchiveError::Changed(entry.path.clone()));
        }
        Ok(())
    }
}

/// The copy has no name, so an interrupted command leaves nothing behind.
fn temporary_copy(file: File, path: &Path) -> Result<File> {
    let bytes = file.metadata().map_err(reading(path))?.len();
    let make = || {
        let mut copy = tempfile::tempfile()?;
        io::copy(&mut file.take(bytes), &mut copy)?;
        copy.rewind()?;
        Ok(copy)
    };
    make().map_err(|cause: io::Error| {
        let problem = format!("it is changing, and cannot be copied to TMPDIR: {cause}");
        listing(reading(path)(io::Error::other(problem)))
    })
}

impl Part {
    fn in_memory(bytes: Vec<u8>, covers: u64) -> Self {
        let bundle = Bundle { sha256: sha256_hex(&bytes), bytes: bytes.len() as u64 };
        Self { bundle, body: Body::Bytes(bytes.into()), covers, may_change: false, _copy: None }
    }
}

/// Resolves `paths`, and keeps the ones below `dir`.
pub(super) fn resolve_below(dir: &Path, paths: &[PathBuf]) -> Vec<PathBuf> {
    let real = paths.iter().filter_map(|path| path.canonicalize().ok());
    real.filter(|path| path.starts_with(dir) && path != dir).collect()
}

pub(super) fn is_env_file(name: &OsStr, metadata: &Metadata) -> bool {
    !metadata.is_dir() && (name == ".env" || name.as_encoded_bytes().starts_with(b".env."))
}

/// Returns `None` if another program has deleted `path`, or replaced it with another type of file.
pub(super) fn unless_gone<T>(path: &Path, read: io::Result<T>) -> Result<Option<T>> {
    use ErrorKind::{InvalidInput, NotADirectory, NotFound, StaleNetworkFileHandle};
    match read.map_err(|error| (error.kind(), error)) {
        Ok(value) => Ok(Some(value)),
        Err((NotFound | NotADirectory | InvalidInput | StaleNetworkFileHandle, _)) => Ok(None),
        Err((_, error)) => Err(reading(path)(error)),
    }
}
