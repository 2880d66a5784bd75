//! Downloads the checkpoint that an attempt starts from.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use stado_content::{Download, Entry, Kind, Links, Manifest, Modes};
use stado_core::Size;
use stado_model::Bundle;

use crate::data::cache::Cache;
use crate::data::error::{DataError, Result, blocking};
use crate::data::transfer::Downloads;
use crate::data::workdir::CLOCK_TICK;
use crate::data::{Scratch, TempPath};

const ACTION: &str = "restore the checkpoint";
/// Files that were written further apart than this belong to different saves.
const SAVE_GAP: Duration = Duration::from_millis(100);
/// Ordering each save takes a tick of the clock.
const MAX_ORDERED_SAVES: usize = 5;

/// A checkpoint that is on this disk, and not yet in its job's folder.
pub struct Restore {
    draft: TempPath,
    pub manifest: Arc<Manifest>,
}

impl Restore {
    pub async fn fetch(
        root: &Bundle,
        downloads: &Downloads,
        cache: Cache,
        scratch: &Scratch,
    ) -> Result<Self> {
        let failed = DataError::fetching("checkpoint");
        let given = downloads.given(root);
        let (manifest, _) = given.manifest().await.map_err(&failed)?;
        // It comes from another machine. No size limit is needed, since the disk bounds it.
        manifest.check(Links::Inner, Size::mib(u64::MAX)).map_err(DataError::content(ACTION))?;
        let bytes = manifest.bytes();
        let make_room = move || {
            cache.make_room(bytes);
            Ok(())
        };
        blocking(make_room).await?;
        let draft = scratch.temp_path("checkpoint");
        let download = Download::new(manifest.clone(), draft.path.clone(), Modes::Writable);
        given.run(Download { is_atomic: false, ..download }, &given).await.map_err(failed)?;
        let restore = Self { draft, manifest };
        blocking(move || restore.order_by_age().map(|()| restore).map_err(DataError::io(ACTION)))
            .await
    }

    /// Atomically replaces `dir` with the checkpoint.
    pub fn place(self, dir: &Path) -> Result<Arc<Manifest>> {
        if dir.symlink_metadata().is_ok() {
            self.draft.scratch.rename_and_delete(dir);
        }
        let placed = fs::create_dir_all(dir.parent().unwrap_or(dir))
            .and_then(|()| fs::rename(&self.draft.path, dir));
        placed.map(|()| self.manifest).map_err(DataError::io(ACTION))
    }

    /// A script may find its latest save by the ctime, which can only be set to the present.
    fn order_by_age(&self) -> io::Result<()> {
        let entries = self.manifest.entries().iter().filter(|it| !matches!(it.kind, Kind::Link(_)));
        let mut entries: Vec<_> = entries.collect();
        entries.sort_by_key(|entry| entry.modified);
        let is_same_save = |a: &&Entry, b: &&Entry| {
            a.modified.and_then(|it| it.checked_add(SAVE_GAP)) >= b.modified
        };
        let saves: Vec<_> = entries.chunk_by(is_same_save).collect();
        for (position, save) in saves.iter().enumerate() {
            if position > 0 && saves.len() - position <= MAX_ORDERED_SAVES {
                std::thread::sleep(CLOCK_TICK);
            }
            for entry in *save {
                Modes::Writable.apply(entry, &File::open(entry.path_in(&self.draft.path))?)?;
            }
        }
        Ok(())
    }
}
