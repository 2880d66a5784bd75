//! The manifest, which lists the files of a folder and the chunks that they are made of.

mod builder;
mod format;
mod merge;
mod tree;

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use bytes::Bytes;
use stado_core::Size;

pub use self::builder::Builder;
pub(crate) use self::format::StoredPath;
pub use self::format::Summary;
pub use self::merge::{Conflict, Merge};
pub use self::tree::Tree;
use crate::error::{ContentError, Result};
use crate::{Chunk, ChunkId};

/// The least that an entry counts towards a size limit, so that their number is bounded too.
const MIN_ENTRY_BYTES: u64 = 64 << 10;

/// The chunks, one after another, form a stream, and each file is a range of that stream. So a
/// large file spans chunks, and small files share one.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct Manifest {
    /// Sorted by path. An input that is one file has one entry, whose path is empty.
    entries: Vec<Entry>,
    chunks: Vec<Chunk>,
    /// Where each chunk ends in the stream.
    ends: Vec<u64>,
    /// The chunks that the manifest itself contains. A small folder then takes a single request.
    inline: HashMap<ChunkId, Bytes>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    pub path: PathBuf,
    pub kind: Kind,
    /// The permission bits.
    pub mode: u32,
    /// None in an input, whose manifest depends on its content alone.
    pub modified: Option<SystemTime>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Kind {
    Folder,
    File {
        start: u64,
        bytes: u64,
    },
    Link(PathBuf),
    /// A file that stays at its source, such as a bucket. Its version changes with its content.
    Remote {
        bytes: Option<u64>,
        version: Box<str>,
    },
}

/// The symlinks that a manifest may have.
#[derive(Clone, Copy, PartialEq)]
pub enum Links {
    None,
    /// See [`is_inner_link`].
    Inner,
}

impl Entry {
    pub fn bytes(&self) -> u64 {
        match self.kind {
            Kind::File { bytes, .. } | Kind::Remote { bytes: Some(bytes), .. } => bytes,
            _ => 0,
        }
    }

    pub fn is_folder(&self) -> bool {
        self.kind == Kind::Folder
    }

    pub fn is_file(&self) -> bool {
        matches!(self.kind, Kind::File { .. } | Kind::Remote { .. })
    }

    /// Where it is in a copy at `root`.
    pub fn path_in(&self, root: &Path) -> PathBuf {
        root.iter().chain(&self.path).collect()
    }
}

impl Manifest {
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn get(&self, path: &Path) -> Option<&Entry> {
        let index = self.entries.binary_search_by(|entry| entry.path.as_path().cmp(path));
        index.ok().map(|index| &self.entries[index])
    }

    /// Whether it describes one file, and not a folder.
    pub fn is_single_file(&self) -> bool {
        self.get(Path::new("")).is_some()
    }

    /// The total size of its files.
    pub fn bytes(&self) -> u64 {
        self.entries.iter().map(Entry::bytes).fold(0, u64::saturating_add)
    }

    /// The chunks that are stored apart from it. One may occur more than once.
    pub fn stored_chunks(&self) -> impl Iterator<Item = Chunk> {
        self.chunks.iter().copied().filter(|chunk| !self.inline.contains_key(&chunk.id))
    }

    pub fn inline_chunk(&self, id: &ChunkId) -> Option<&Bytes> {
        self.inline.get(id)
    }

    /// Removes the chunks that it contains, which the caller must store.
    pub fn take_inline(&mut self) -> HashMap<ChunkId, Bytes> {
        std::mem::take(&mut self.inline)
    }

    /// The parts of chunks that make up a file, in order.
    pub fn pieces(&self, entry: &Entry) -> impl Iterator<Item = (Chunk, Range<usize>)> + use<'_> {
        match entry.kind {
            Kind::File { start, bytes } => self.pieces_of(start..start + bytes),
            _ => self.pieces_of(0..0),
        }
    }

    pub(crate) fn pieces_of(
        &self,
        range: Range<u64>,
    ) -> impl Iterator<Item = (Chunk, Range<usize>)> {
        let first = self.ends.partition_point(|end| *end <= range.start);
        self.chunks[first..].iter().zip(&self.ends[first..]).map_while(move |(chunk, &end)| {
            let start = end - u64::from(chunk.bytes);
            let within =
                range.start.saturating_sub(start)..range.end.min(end).checked_sub(start)?;
            (!within.is_empty()).then_some((*chunk, within.start as usize..within.end as usize))
        })
    }

    /// Entries with the same key have the same content. The reverse holds for large files, but a
    /// small file's key also depends on the files that share its chunk.
    pub fn content_key(&self, entry: &Entry) -> ChunkId {
        let mut hasher = blake3::Hasher::new();
        match &entry.kind {
            Kind::Folder => hasher.update(b"folder"),
            Kind::Link(target) => {
                hasher.update(b"link").update(target.as_os_str().as_encoded_bytes())
            }
            Kind::Remote { version, .. } => hasher.update(b"remote").update(version.as_bytes()),
            Kind::File { .. } => hasher.update(b"file"),
        };
        for (chunk, range) in self.pieces(entry) {
            hasher.update(&chunk.id.0);
            hasher.update(&(range.start as u64).to_le_bytes());
            hasher.update(&(range.end as u64).to_le_bytes());
        }
        ChunkId(hasher.finalize().into())
    }

    /// A copy with only the entries that `keep` accepts, and only their chunks.
    pub fn filtered(&self, mut keep: impl FnMut(&Entry) -> bool) -> Self {
        let mut builder = Builder::default();
        for entry in self.entries.iter().filter(|entry| keep(entry)) {
            builder.add(self, entry.clone());
        }
        builder.finish()
    }

    /// Checks a manifest from a rented machine before it is unpacked.
    pub fn check(&self, links: Links, limit: Size) -> Result<()> {
        let mut total = 0_u64;
        let mut previous = Path::new("");
        for entry in &self.entries {
            let is_allowed = match &entry.kind {
                Kind::Link(target) => links == Links::Inner && is_inner_link(&entry.path, target),
                Kind::Remote { .. } => false,
                Kind::Folder | Kind::File { .. } => entry.path != Path::new(""),
            };
            if !is_allowed {
                return Err(ContentError::UnsafeEntry(entry.path.clone()));
            }
            let parents = entry.path.ancestors().skip(1);
            let unlisted = parents.take_while(|folder| !previous.starts_with(folder)).count();
            let cost = entry.bytes().max(MIN_ENTRY_BYTES);
            total = total.saturating_add(cost).saturating_add(unlisted as u64 * MIN_ENTRY_BYTES);
            previous = &entry.path;
        }
        let fits = total <= limit.as_mib().saturating_mul(1 << 20);
        fits.then_some(()).ok_or(ContentError::UnpacksTooLarge(limit))
    }

    /// Appends a chunk to the stream, and returns where it starts.
    fn push_chunk(&mut self, chunk: Chunk) -> u64 {
        let start = self.ends.last().copied().unwrap_or(0);
        self.chunks.push(chunk);
        self.ends.push(start + u64::from(chunk.bytes));
        start
    }
}

/// Whether a symlink at `name` leads to a place inside its folder, whatever other such symlinks it
/// passes through.
pub fn is_inner_link(name: &Path, target: &Path) -> bool {
    let mut parts = target.components().skip_while(|part| *part == Component::CurDir).peekable();
    let ups = std::iter::from_fn(|| parts.next_if_eq(&Component::ParentDir)).count();
    ups < name.iter().count() && parts.all(|part| matches!(part, Component::Normal(_)))
}

/// Whether a path is relative and has no `..`.
pub(crate) fn is_plain(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_)))
}
