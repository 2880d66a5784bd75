//! An attempt's checkpoint: restored before the job starts, and saved as it runs.

mod outbox;
mod saver;
mod survey;

use std::fs;
use std::path::Path;
use std::sync::{Arc, Weak};

use stado_content::unpack_checkpoint;
use stado_core::Size;
use stado_model::Bundle;
use tokio::sync::Notify;

pub use self::outbox::Outbox;
pub use self::saver::{Exit, LastSave, Saver};
use crate::content::blocking;
use crate::download::{Download, Downloads};
use crate::folder::AttemptFiles;
use crate::scratch::Scratch;
use crate::trouble;

pub struct Checkpoint {
    files: AttemptFiles,
    scratch: Scratch,
    outbox: Outbox,
    packed: Arc<Notify>,
    max_bytes: u64,
    to_restore: Option<Arc<Download>>,
    /// The last that was restored or put in the outbox.
    archive: Option<Bundle>,
}

impl Checkpoint {
    pub fn new(
        files: AttemptFiles,
        scratch: Scratch,
        outbox: Outbox,
        packed: Arc<Notify>,
        max_bytes: u64,
    ) -> Self {
        Self { files, scratch, outbox, packed, max_bytes, to_restore: None, archive: None }
    }

    pub fn start_from(&mut self, archive: Bundle, downloads: &Downloads) -> Weak<Download> {
        let download = self.to_restore.insert(downloads.get_checkpoint(&archive));
        self.archive = Some(archive);
        Arc::downgrade(download)
    }

    /// Replaces `dir`, whole or not at all, if there is a checkpoint to start from.
    pub async fn restore(&mut self, dir: &Path) -> Result<(), String> {
        const DOING: &str = "restore the checkpoint";
        let Some(download) = self.to_restore.take() else { return Ok(()) };
        let packed = download.arrived().await?.to_owned();
        let draft = self.scratch.place("checkpoint");
        let draft = blocking(move || {
            let packed =
                fs::File::open(packed).map_err(|error| trouble::with_file(DOING, &error))?;
            // The disk is this job's own, and bounds it.
            match unpack_checkpoint(packed, &draft.path, Path::new(""), Size::mib(u64::MAX)) {
                Ok(_) => Ok(draft),
                Err(error) => Err(trouble::with_archive(DOING, &error)),
            }
        })
        .await?;
        if dir.symlink_metadata().is_ok() {
            self.scratch.throw_away(dir);
        }
        fs::create_dir_all(dir.parent().unwrap_or(dir))
            .and_then(|()| fs::rename(&draft.path, dir))
            .map_err(|error| trouble::with_file(DOING, &error))
    }
}
