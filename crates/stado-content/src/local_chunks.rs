//! Finds chunks in files that are already on this disk, so that they need not be downloaded.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use rustix::fs::{Mode, OFlags};

use crate::{Chunk, ChunkId, Manifest};

/// The files may have changed or gone, so each chunk is checked against its hash as it is read.
#[derive(Default)]
pub struct LocalChunks(HashMap<ChunkId, Vec<Vec<Piece>>>);

/// A range of a file that is a range of a chunk.
struct Piece {
    file: Arc<Path>,
    offset: u64,
    within: std::ops::Range<usize>,
}

impl LocalChunks {
    /// Notes where the `wanted` chunks are, if `root` has the files of `manifest`.
    pub fn add(&mut self, root: &Path, manifest: &Manifest, wanted: &HashSet<ChunkId>) {
        let mut found = HashMap::<Chunk, Vec<Piece>>::new();
        for entry in manifest.entries() {
            let mut file = None;
            let mut offset = 0;
            for (chunk, within) in manifest.pieces(entry) {
                let length = within.len() as u64;
                if wanted.contains(&chunk.id) {
                    let file = file.get_or_insert_with(|| Arc::<Path>::from(entry.path_in(root)));
                    let pieces = found.entry(chunk).or_default();
                    if pieces.last().map_or(0, |last| last.within.end) == within.start {
                        pieces.push(Piece { file: file.clone(), offset, within });
                    }
                }
                offset += length;
            }
        }
        for (chunk, pieces) in found {
            if pieces.last().is_some_and(|last| last.within.end == chunk.bytes as usize) {
                self.0.entry(chunk.id).or_default().push(pieces);
            }
        }
    }

    pub fn contains(&self, id: &ChunkId) -> bool {
        self.0.contains_key(id)
    }

    /// This blocks.
    pub fn read(&self, chunk: Chunk) -> Option<Bytes> {
        let read = |pieces: &Vec<Piece>| -> io::Result<Vec<u8>> {
            let mut bytes = vec![0; pieces.last().map_or(0, |last| last.within.end)];
            for Piece { file, offset, within } in pieces {
                // A pipe may have taken its place.
                let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
                let file = File::from(rustix::fs::open(&**file, flags, Mode::empty())?);
                file.read_exact_at(&mut bytes[within.clone()], *offset)?;
            }
            Ok(bytes)
        };
        let mut copies = self.0.get(&chunk.id)?.iter().flat_map(read);
        copies.find(|bytes| Chunk::of(bytes) == chunk).map(Bytes::from)
    }
}
