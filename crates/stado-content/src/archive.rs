//! Presents a manifest's files as a `.tar.zst`, for a client that has only HTTP and `tar`.
//!
//! The archive is never stored. Its zstd blocks are not compressed, so the position of every byte
//! follows from the manifest, and any part can be made from a few chunks.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::time::UNIX_EPOCH;

use bytes::Bytes;
use tar::{EntryType, Header};

use crate::error::{ContentError, Result};
use crate::unpack::FIXED_MTIME;
use crate::{Chunk, ChunkId, Entry, Kind, Manifest};

/// The magic number, no optional field, and a window of one block.
const FRAME_HEADER: [u8; 6] = [0x28, 0xb5, 0x2f, 0xfd, 0, 7 << 3];
const BLOCK_BYTES: u64 = 128 << 10;
const BLOCK_HEADER_BYTES: u64 = 3;
const BLOCKS_PER_PART: u64 = 31;
const TAR_RECORD_BYTES: u64 = 512;

/// Up to 4 MiB of the archive.
pub struct ArchivePart {
    /// The part of the tar file that its blocks contain.
    pieces: Vec<Piece>,
    is_first: bool,
    is_last: bool,
    /// How far into its first block, or into the frame's header, it starts.
    skipped: usize,
}

enum Piece {
    Bytes(Vec<u8>),
    Chunk(Chunk, Range<usize>),
}

impl ArchivePart {
    pub fn new(manifest: &Manifest, offset: u64) -> Result<Self> {
        let stride = BLOCK_HEADER_BYTES + BLOCK_BYTES;
        let in_blocks = offset.saturating_sub(FRAME_HEADER.len() as u64);
        let first_block = in_blocks / stride;
        let start = first_block * BLOCK_BYTES;
        let wanted = start..start.saturating_add(BLOCKS_PER_PART * BLOCK_BYTES);

        let mut tar = Layout { wanted, position: 0, pieces: Vec::new() };
        for entry in manifest.entries() {
            if tar.position > tar.wanted.end {
                break;
            }
            tar.add_bytes(&header(entry).map_err(ContentError::BadManifest)?);
            if let Kind::File { start, bytes } = entry.kind {
                let within = tar.advance(bytes);
                let pieces = manifest.pieces_of(start + within.start..start + within.end);
                tar.pieces.extend(pieces.map(|(chunk, within)| Piece::Chunk(chunk, within)));
                tar.add_bytes(&vec![
                    0;
                    (bytes.next_multiple_of(TAR_RECORD_BYTES) - bytes) as usize
                ]);
            }
        }
        tar.add_bytes(&[0; 2 * TAR_RECORD_BYTES as usize]);
        let is_first = first_block == 0;
        let skipped = if is_first { offset } else { in_blocks % stride } as usize;
        Ok(Self { is_last: tar.position <= tar.wanted.end, pieces: tar.pieces, is_first, skipped })
    }

    pub fn chunks(&self) -> impl Iterator<Item = Chunk> {
        self.pieces.iter().filter_map(|piece| match piece {
            Piece::Chunk(chunk, _) => Some(*chunk),
            Piece::Bytes(_) => None,
        })
    }

    /// `chunks` has the bytes of [`chunks`](Self::chunks). The result is empty past the end.
    pub fn render(&self, chunks: &HashMap<ChunkId, Bytes>) -> Result<Vec<u8>> {
        let mut tar = Vec::new();
        for piece in &self.pieces {
            tar.extend_from_slice(match piece {
                Piece::Bytes(bytes) => bytes,
                Piece::Chunk(chunk, within) => {
                    let bytes = chunks.get(&chunk.id).and_then(|bytes| bytes.get(within.clone()));
                    bytes.ok_or(ContentError::MissingChunk)?
                }
            });
        }
        let mut part = if self.is_first { FRAME_HEADER.to_vec() } else { Vec::new() };
        let mut blocks = tar.chunks(BLOCK_BYTES as usize).peekable();
        while let Some(block) = blocks.next() {
            let is_last = self.is_last && blocks.peek().is_none();
            let header = (block.len() as u32) << 3 | u32::from(is_last);
            part.extend_from_slice(&header.to_le_bytes()[..BLOCK_HEADER_BYTES as usize]);
            part.extend_from_slice(block);
        }
        Ok(part.split_off(self.skipped.min(part.len())))
    }
}

/// Goes through the tar file, and keeps what lies in `wanted`.
struct Layout {
    wanted: Range<u64>,
    position: u64,
    pieces: Vec<Piece>,
}

impl Layout {
    /// Passes the next `bytes`, and returns which of them are wanted.
    fn advance(&mut self, bytes: u64) -> Range<u64> {
        let within = |at: u64| at.saturating_sub(self.position).min(bytes);
        let wanted = within(self.wanted.start)..within(self.wanted.end);
        self.position += bytes;
        wanted
    }

    fn add_bytes(&mut self, bytes: &[u8]) {
        let Range { start, end } = self.advance(bytes.len() as u64);
        if start < end {
            self.pieces.push(Piece::Bytes(bytes[start as usize..end as usize].to_vec()));
        }
    }
}

/// The records that come before an entry's content. A long name takes several.
fn header(entry: &Entry) -> io::Result<Vec<u8>> {
    let modified = entry.modified.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let mut header = Header::new_gnu();
    header.set_mode(entry.mode);
    header.set_mtime(modified.map_or(FIXED_MTIME, |time| time.as_secs()));
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(0);
    let mut tar = tar::Builder::new(Vec::new());
    match &entry.kind {
        Kind::Folder => header.set_entry_type(EntryType::Directory),
        Kind::File { bytes, .. } => header.set_size(*bytes),
        // Results have neither, and a hostile machine's must not reach a user's `tar`.
        Kind::Link(_) | Kind::Remote { .. } => return Ok(Vec::new()),
    }
    tar.append_data(&mut header, &entry.path, io::empty())?;
    Ok(std::mem::take(tar.get_mut()))
}
