//! The coordinator's routes for files, over a store in memory.

use std::collections::HashMap;
use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use stado_content::{ChunkId, HashCache, Manifest, StoredChunk, frames, list_input};
use stado_model::Bundle;
use stado_protocol::ApiError;
use stado_protocol::content::{AGENT_PATH, ChunkQuery, Missing};
use tempfile::TempDir;

#[derive(Clone, Default)]
pub struct Store(Arc<Mutex<State>>);

#[derive(Default)]
pub struct State {
    pub manifests: HashMap<String, Bytes>,
    pub chunks: HashMap<ChunkId, Bytes>,
    /// The manifests that were stored, in order, by their attempts and targets.
    saved: HashMap<String, Vec<Bundle>>,
    /// Each chunk that was sent or received, with repeats.
    pub moved: Vec<ChunkId>,
    /// Once this many have moved, every request with chunks fails as in an outage.
    pub max_moved: Option<usize>,
}

impl Store {
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// Stores a folder with one file, named `data`.
    pub fn add(&self, data: &[u8]) -> Bundle {
        let dir = TempDir::new().unwrap();
        fs::write(dir.path().join("data"), data).unwrap();
        let mut state = self.lock();
        let mut keep = |chunk: stado_content::Chunk, bytes: Option<Bytes>| {
            state.chunks.insert(chunk.id, bytes.unwrap());
            Ok(())
        };
        let split = list_input(dir.path(), &[]).unwrap().split(&HashCache::default(), &mut keep);
        state.add_manifest(split.unwrap().manifest.encode().unwrap())
    }

    /// What `attempt` has stored as its `outputs` or its `checkpoint`, oldest first.
    pub fn saved(&self, attempt: &str, target: &str) -> Vec<Bundle> {
        self.lock().saved.get(&format!("{attempt}/{target}")).cloned().unwrap_or_default()
    }

    pub fn file(&self, root: &Bundle, name: &str) -> Vec<u8> {
        let state = self.lock();
        let manifest = Manifest::decode(&state.manifests[&root.sha256]).unwrap();
        let mut bytes = Vec::new();
        for (chunk, within) in manifest.pieces(manifest.get(name.as_ref()).expect(name)) {
            let stored = || StoredChunk { id: chunk.id, data: state.chunks[&chunk.id].clone() };
            let data = manifest.inline_chunk(&chunk.id).cloned().or_else(|| stored().decode());
            bytes.extend_from_slice(&data.unwrap()[within]);
        }
        bytes
    }

    /// Answers requests until the agent closes the connection.
    pub fn serve(&self, pipe: impl Read + Write) -> io::Result<()> {
        let mut pipe = BufReader::new(pipe);
        loop {
            let lines = (&mut pipe).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let path = head.first().and_then(|line| line.split([' ', '?']).nth(1));
            let Some(path) = path.and_then(|path| path.strip_prefix(AGENT_PATH)) else {
                return Ok(());
            };
            assert!(head.contains(&"authorization: Bearer link".to_owned()), "{head:?}");
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
            let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
            pipe.read_exact(&mut body)?;
            let (status, body) = self.lock().answer(path, body.into());
            let head = format!("HTTP/1.1 {status} -\r\ncontent-length: {}\r\n\r\n", body.len());
            pipe.get_mut().write_all(&[head.as_bytes(), &body].concat())?;
            pipe.get_mut().flush()?;
        }
    }
}

impl State {
    fn add_manifest(&mut self, stored: Bytes) -> Bundle {
        let root = Bundle { sha256: stado_core::text::sha256_hex(&stored), bytes: 0 };
        self.manifests.insert(root.sha256.clone(), stored);
        root
    }

    fn answer(&mut self, path: &str, body: Bytes) -> (u16, Vec<u8>) {
        let asked = || serde_json::from_slice::<ChunkQuery>(&body).unwrap().chunks;
        let missing = |state: &Self, mut ids: Vec<ChunkId>| {
            ids.retain(|id| !state.chunks.contains_key(id));
            Missing { missing: ids }
        };
        let is_down = self.max_moved.is_some_and(|max| self.moved.len() >= max);
        match path.split('/').skip(1).collect::<Vec<_>>()[..] {
            [.., "chunks"] if is_down => (503, Vec::new()),
            ["given", hash] => match self.manifests.get(hash) {
                Some(stored) => (200, stored.to_vec()),
                None => (404, serde_json::to_vec(&ApiError::refused("it is gone")).unwrap()),
            },
            ["given", _, "chunks"] => {
                let read = |id| Some(StoredChunk { id, data: self.chunks.get(&id)?.clone() });
                let chunks: Vec<_> = asked().into_iter().filter_map(read).collect();
                self.moved.extend(chunks.iter().map(|chunk| chunk.id));
                (200, frames::encode(&chunks).concat())
            }
            ["attempts", _, _, "missing"] => {
                (200, serde_json::to_vec(&missing(self, asked())).unwrap())
            }
            ["attempts", _, _, "chunks"] => {
                for chunk in frames::decode(body).unwrap() {
                    self.moved.push(chunk.id);
                    self.chunks.insert(chunk.id, chunk.data);
                }
                (200, b"null".to_vec())
            }
            ["attempts", attempt, target, "manifest"] => {
                let manifest = Manifest::decode(&body).unwrap();
                let answer =
                    missing(self, manifest.stored_chunks().map(|chunk| chunk.id).collect());
                if answer.missing.is_empty() {
                    let root = self.add_manifest(body);
                    let saved = self.saved.entry(format!("{attempt}/{target}")).or_default();
                    saved.push(root);
                    saved.dedup();
                }
                (200, serde_json::to_vec(&answer).unwrap())
            }
            _ => panic!("an unexpected request for {path}"),
        }
    }
}
