//! Builds a manifest from new chunks, or from the entries of other manifests.

use std::collections::HashMap;

use bytes::Bytes;

use super::{Entry, Kind, Manifest};
use crate::{Chunk, ChunkId};

#[derive(Default)]
pub struct Builder {
    manifest: Manifest,
    /// Where each chunk that holds whole files starts, so that those files share it.
    shared: HashMap<Chunk, u64>,
}

impl Builder {
    /// Adds an entry of `from`, possibly under another path. No content is read.
    pub fn add(&mut self, from: &Manifest, mut entry: Entry) {
        let pieces: Vec<_> = from.pieces(&entry).collect();
        let chunks: Vec<_> = pieces.iter().map(|(chunk, _)| *chunk).collect();
        for chunk in &chunks {
            if let Some(bytes) = from.inline.get(&chunk.id) {
                self.add_inline(chunk.id, bytes.clone());
            }
        }
        if let Kind::File { start, .. } = &mut entry.kind {
            *start = pieces.first().map_or(0, |(_, at)| self.add_chunks(&chunks) + at.start as u64);
        }
        self.add_entry(entry);
    }

    /// A file's range must lie in chunks that were added.
    pub fn add_entry(&mut self, entry: Entry) {
        self.manifest.entries.push(entry);
    }

    /// Returns where the first of them starts.
    pub(crate) fn add_chunks(&mut self, chunks: &[Chunk]) -> u64 {
        if let [chunk] = *chunks {
            return *self.shared.entry(chunk).or_insert_with(|| self.manifest.push_chunk(chunk));
        }
        let starts: Vec<_> = chunks.iter().map(|chunk| self.manifest.push_chunk(*chunk)).collect();
        starts.first().copied().unwrap_or(0)
    }

    pub(crate) fn add_inline(&mut self, id: ChunkId, bytes: Bytes) {
        self.manifest.inline.insert(id, bytes);
    }

    /// No path may have been added twice, or below one that is not a folder.
    pub fn finish(mut self) -> Manifest {
        self.manifest.entries.sort_by(|a, b| a.path.cmp(&b.path));
        self.manifest
    }
}
