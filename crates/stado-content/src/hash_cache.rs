//! Remembers the chunks of files, so that a file that has not changed is not read again.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use stado_model::Bundle;

use crate::{Chunk, ChunkId};

/// A file's times advance in ticks, so a second write in the tick of the first leaves no trace.
const CLOCK_TICK: Duration = Duration::from_millis(20);
/// The tick of file systems that keep no fractions of a second.
const COARSE_CLOCK_TICK: Duration = Duration::from_secs(2);

/// The chunks of one folder, as it was last split.
#[derive(Default, Clone, Serialize, Deserialize)]
pub struct HashCache {
    /// The chunks of each large file and of each group of small files, by their [`Stamp`].
    pub(crate) chunks: HashMap<ChunkId, Vec<Chunk>>,
    /// The [stamp](crate::Listing::stamp) of the whole folder, and the manifest that it gave.
    pub root: Option<(ChunkId, Bundle)>,
}

impl HashCache {
    /// A file that is missing or damaged gives an empty cache.
    pub fn load(path: &Path) -> Self {
        fs::read(path).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
    }

    pub fn save(&self, path: &Path) -> io::Result<()> {
        let folder = path.parent().unwrap_or(path);
        let draft = tempfile::NamedTempFile::new_in(folder)?;
        fs::write(&draft, serde_json::to_vec(self)?)?;
        draft.persist(path)?;
        Ok(())
    }
}

/// A hash that changes when one of its files is written, even if its time is then set back.
pub(crate) struct Stamp {
    hasher: blake3::Hasher,
    /// When the files' metadata began to be read.
    listed_at: SystemTime,
    is_reliable: bool,
}

impl Stamp {
    pub fn new(listed_at: SystemTime) -> Self {
        Self { hasher: blake3::Hasher::new(), listed_at, is_reliable: true }
    }

    pub fn add_name(&mut self, name: &Path) {
        self.hasher.update(name.as_os_str().as_encoded_bytes()).update(b"\0");
    }

    pub fn add_file(&mut self, file: &Metadata) {
        let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
        let numbers =
            [[file.dev(), file.ino(), file.len(), file.mode().into()], times.map(|it| it as u64)];
        self.hasher
            .update(numbers.map(|row| row.map(u64::to_le_bytes)).as_flattened().as_flattened());

        let tick = if file.ctime_nsec() == 0 { COARSE_CLOCK_TICK } else { CLOCK_TICK };
        let changed = Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32);
        let now = self.listed_at.duration_since(UNIX_EPOCH).unwrap_or_default();
        self.is_reliable &= changed.saturating_add(tick) < now;
    }

    /// `None` if a file changed so recently that it could change again unnoticed.
    pub fn finish(self) -> Option<ChunkId> {
        self.is_reliable.then(|| ChunkId(self.hasher.finalize().into()))
    }
}
