//! A manifest as it is stored and sent: lines of JSON under zstd. The first is a header. Each chunk
//! and then each entry has one. An inline chunk's line is followed by its bytes.
//!
//! A manifest may come from a hostile machine, so reading checks all that [`Manifest`] relies on.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Entry, Kind, Manifest, is_plain};
use crate::error::{ContentError, Result};
use crate::{Chunk, ChunkId, MAX_CHUNK_BYTES};

const VERSION: u32 = 1;
/// Room for a path and a link's target, with every byte escaped.
const MAX_LINE_BYTES: u64 = 64 << 10;
const MAX_PATH_BYTES: usize = 4096;
const MAX_TEXT_BYTES: u64 = 2 << 30;
/// What a file takes on a disk beyond its content.
const ENTRY_DISK_BYTES: u64 = 4 << 10;

#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
    chunks: usize,
    entries: usize,
}

#[derive(Serialize, Deserialize)]
struct ChunkLine {
    id: ChunkId,
    bytes: u32,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    inline: bool,
}

/// The fields that are present give the kind. A folder has none of the last four.
#[derive(Serialize, Deserialize)]
struct EntryLine<'a> {
    path: StoredPath<'a>,
    mode: u32,
    /// Seconds and nanoseconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    modified: Option<(u64, u32)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    start: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    link: Option<StoredPath<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<Cow<'a, str>>,
}

/// Text, or an array of bytes for a name that is not UTF-8.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum StoredPath<'a> {
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
}

impl<'a> From<&'a Path> for StoredPath<'a> {
    fn from(path: &'a Path) -> Self {
        let bytes = || Self::Bytes(path.as_os_str().as_encoded_bytes().into());
        path.to_str().map_or_else(bytes, |text| Self::Text(text.into()))
    }
}

impl From<StoredPath<'_>> for PathBuf {
    fn from(path: StoredPath) -> Self {
        match path {
            StoredPath::Text(text) => text.into_owned().into(),
            StoredPath::Bytes(bytes) => OsString::from_vec(bytes.into_owned()).into(),
        }
    }
}

/// What a store needs to know about a manifest. It takes no memory for each entry.
pub struct Summary {
    /// The chunks that are stored apart from it, each once.
    pub chunks: Vec<Chunk>,
    /// The number of its files, folders and symlinks.
    pub entries: usize,
    /// The total size of its files.
    pub bytes: u64,
    /// The room that its files take on a disk.
    pub disk_bytes: u64,
    /// A hash of its names and content, without modes and times.
    pub content: ChunkId,
}

impl Manifest {
    pub const MAX_ENTRIES: usize = 10_000_000;
    /// About 3 TB of large files.
    pub const MAX_CHUNKS: usize = 4_000_000;
    /// The most that the inline chunks may come to.
    pub const MAX_INLINE_BYTES: usize = 4 << 20;
    /// The largest stored form.
    pub const MAX_STORED_BYTES: usize = 256 << 20;

    pub fn inline_bytes(&self) -> usize {
        let inline = self.chunks.iter().filter(|chunk| self.inline.contains_key(&chunk.id));
        inline.map(|chunk| chunk.bytes as usize).sum()
    }

    pub fn encode(&self) -> Result<Bytes> {
        if self.entries.len() > Self::MAX_ENTRIES || self.chunks.len() > Self::MAX_CHUNKS {
            return Err(ContentError::TooManyFiles);
        }
        let stored = self.write().map_err(ContentError::BadManifest)?;
        (stored.len() <= Self::MAX_STORED_BYTES)
            .then(|| stored.into())
            .ok_or(ContentError::TooManyFiles)
    }

    fn write(&self) -> io::Result<Vec<u8>> {
        fn line(to: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
            serde_json::to_writer(&mut *to, value)?;
            to.write_all(b"\n")
        }
        let mut encoder = zstd::Encoder::new(Vec::new(), 1)?;
        encoder.include_checksum(true)?;
        let mut to = BufWriter::with_capacity(64 << 10, encoder);
        let header =
            Header { version: VERSION, chunks: self.chunks.len(), entries: self.entries.len() };
        line(&mut to, &header)?;
        for &Chunk { id, bytes } in &self.chunks {
            let inline = self.inline.get(&id);
            line(&mut to, &ChunkLine { id, bytes, inline: inline.is_some() })?;
            to.write_all(inline.map_or(&[], |bytes| bytes))?;
        }
        for entry in &self.entries {
            line(&mut to, &EntryLine::from(entry))?;
        }
        to.into_inner()?.finish()
    }

    pub fn decode(stored: &[u8]) -> Result<Self> {
        let mut entries = Vec::new();
        let manifest = read(stored, Self::MAX_CHUNKS, |_, entry| entries.push(entry));
        Ok(Self { entries, ..manifest.map_err(ContentError::BadManifest)? })
    }
}

impl Summary {
    /// Checks a stored manifest as [`Manifest::decode`] does.
    pub fn read(stored: &[u8], max_chunks: usize) -> Result<Self> {
        let mut content = blake3::Hasher::new();
        let mut bytes = 0_u64;
        let mut entries = 0;
        let count = |manifest: &Manifest, entry: Entry| {
            content.update(entry.path.as_os_str().as_encoded_bytes()).update(b"\0");
            content.update(&manifest.content_key(&entry).0);
            bytes = bytes.saturating_add(entry.bytes());
            entries += 1;
        };
        let manifest = read(stored, max_chunks, count).map_err(ContentError::BadManifest)?;
        let mut seen = HashSet::new();
        Ok(Self {
            chunks: manifest.stored_chunks().filter(|chunk| seen.insert(*chunk)).collect(),
            entries,
            bytes,
            disk_bytes: bytes.saturating_add(entries as u64 * ENTRY_DISK_BYTES),
            content: ChunkId(content.finalize().into()),
        })
    }
}

/// Returns the manifest without its entries, which go to `on_entry` with the chunks.
fn read(
    stored: &[u8],
    max_chunks: usize,
    mut on_entry: impl FnMut(&Manifest, Entry),
) -> io::Result<Manifest> {
    let text = BufReader::new(zstd::Decoder::with_buffer(stored)?.take(MAX_TEXT_BYTES));
    let mut lines = Lines { text, line: Vec::new() };
    let header: Header = lines.next()?;
    check(header.version == VERSION, "it is of a later release; upgrade Stado")?;
    check(header.chunks <= max_chunks, "it has too many chunks")?;
    check(header.entries <= Manifest::MAX_ENTRIES, "it has too many files")?;

    let mut manifest = Manifest::default();
    let mut inline_bytes = 0;
    for _ in 0..header.chunks {
        let ChunkLine { id, bytes, inline } = lines.next()?;
        let chunk = Chunk { id, bytes };
        check((1..=MAX_CHUNK_BYTES).contains(&(bytes as usize)), "a chunk has a wrong size")?;
        if inline {
            inline_bytes += bytes as usize;
            check(inline_bytes <= Manifest::MAX_INLINE_BYTES, "it contains too much data")?;
            let mut data = vec![0; bytes as usize];
            lines.text.read_exact(&mut data)?;
            check(Chunk::of(&data) == chunk, "a chunk in it does not match its hash")?;
            manifest.inline.insert(id, data.into());
        }
        manifest.push_chunk(chunk);
    }
    let has_its_size =
        |it: &Chunk| manifest.inline.get(&it.id).is_none_or(|data| data.len() == it.bytes as usize);
    check(manifest.chunks.iter().all(has_its_size), "a chunk has two sizes")?;

    let stream_bytes = manifest.ends.last().copied().unwrap_or(0);
    // The last path, and whether it is a folder.
    let mut previous: Option<(PathBuf, bool)> = None;
    // Files may share a small file's chunk, but a long range only by listing its chunks again. That
    // bounds the work of going through every file's pieces.
    let mut pieces_left = header.chunks + header.entries;
    for _ in 0..header.entries {
        let entry = lines.next::<EntryLine>()?.into_entry(stream_bytes)?;
        let follows = |(path, is_folder): &(PathBuf, bool)| {
            *path < entry.path && (*is_folder || !entry.path.starts_with(path))
        };
        check(previous.as_ref().is_none_or(follows), "a path is repeated or out of order")?;
        let pieces = manifest.pieces(&entry).count();
        check(pieces <= pieces_left, "its files overlap")?;
        pieces_left -= pieces;
        previous = Some((entry.path.clone(), entry.is_folder()));
        on_entry(&manifest, entry);
    }
    // Reaching the end also verifies the checksum.
    check(lines.text.fill_buf()?.is_empty(), "it goes on after its last entry")?;
    Ok(manifest)
}

struct Lines<R> {
    text: R,
    line: Vec<u8>,
}

impl<R: BufRead> Lines<R> {
    fn next<T: serde::de::DeserializeOwned>(&mut self) -> io::Result<T> {
        self.line.clear();
        (&mut self.text).take(MAX_LINE_BYTES).read_until(b'\n', &mut self.line)?;
        Ok(serde_json::from_slice(&self.line)?)
    }
}

fn check(holds: bool, problem: &'static str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::new(io::ErrorKind::InvalidData, problem)) }
}

impl<'a> From<&'a Entry> for EntryLine<'a> {
    fn from(Entry { path, kind, mode, modified }: &'a Entry) -> Self {
        let modified = modified.map(|time| time.duration_since(UNIX_EPOCH).unwrap_or_default());
        let folder = Self {
            path: path.as_path().into(),
            mode: *mode,
            modified: modified.map(|time| (time.as_secs(), time.subsec_nanos())),
            start: None,
            bytes: None,
            link: None,
            version: None,
        };
        match kind {
            Kind::Folder => folder,
            Kind::File { start, bytes } => {
                Self { start: Some(*start), bytes: Some(*bytes), ..folder }
            }
            Kind::Link(target) => Self { link: Some(target.as_path().into()), ..folder },
            Kind::Remote { bytes, version } => {
                Self { bytes: *bytes, version: Some((&**version).into()), ..folder }
            }
        }
    }
}

impl EntryLine<'_> {
    fn into_entry(self, stream_bytes: u64) -> io::Result<Entry> {
        let is_name = |path: &Path| {
            let bytes = path.as_os_str().as_encoded_bytes();
            bytes.len() <= MAX_PATH_BYTES && !bytes.contains(&0)
        };
        let kind = match (self.start, self.link, self.version) {
            (Some(start), ..) => {
                let bytes = self.bytes.unwrap_or(0);
                check(start.saturating_add(bytes) <= stream_bytes, "a file lies past its chunks")?;
                Kind::File { start, bytes }
            }
            (_, Some(target), _) => {
                let target = PathBuf::from(target);
                check(is_name(&target), "a link has no valid target")?;
                Kind::Link(target)
            }
            (.., Some(version)) => Kind::Remote { bytes: self.bytes, version: version.into() },
            _ => Kind::Folder,
        };
        let time = |(seconds, nanos)| {
            UNIX_EPOCH.checked_add(Duration::new(seconds, nanos % 1_000_000_000))
        };
        let entry = Entry {
            path: self.path.into(),
            kind,
            mode: self.mode & 0o777,
            modified: self.modified.and_then(time),
        };
        let path = &entry.path;
        let is_valid =
            is_name(path) && is_plain(path) && (entry.is_file() || path != Path::new(""));
        check(is_valid, "a path leads outside its folder")?;
        Ok(entry)
    }
}
