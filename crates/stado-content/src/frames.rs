//! Chunks in the body of a request or a response. Each is its 32-byte name, the length of its
//! stored form as 32 bits with the least significant byte first, and that form.

use bytes::{Buf, Bytes};

use crate::{BATCH_BYTES, ChunkId, MAX_BATCH_CHUNKS, MAX_CHUNK_BYTES, StoredChunk};

const HEADER_BYTES: usize = 36;
/// The largest body.
pub const MAX_BYTES: usize = BATCH_BYTES + MAX_CHUNK_BYTES + MAX_BATCH_CHUNKS * HEADER_BYTES;

/// The body in pieces, so that no chunk is copied.
pub fn encode(chunks: &[StoredChunk]) -> Vec<Bytes> {
    let pieces = |StoredChunk { id, data }: &StoredChunk| {
        [[&id.0[..], &(data.len() as u32).to_le_bytes()].concat().into(), data.clone()]
    };
    chunks.iter().flat_map(pieces).collect()
}

/// Returns `None` if the body is cut short or has too many chunks. No chunk is verified.
pub fn decode(mut body: Bytes) -> Option<Vec<StoredChunk>> {
    let mut chunks = Vec::new();
    while !body.is_empty() && chunks.len() < MAX_BATCH_CHUNKS {
        let mut id = ChunkId([0; 32]);
        body.try_copy_to_slice(&mut id.0).ok()?;
        let length = body.try_get_u32_le().ok()? as usize;
        let data = (length <= body.len()).then(|| body.split_to(length))?;
        chunks.push(StoredChunk { id, data });
    }
    body.is_empty().then_some(chunks)
}
